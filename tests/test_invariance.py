"""Neither a model's names nor a node that is not connected to the rest changes its findings or its exit status."""

from dataclasses import replace
from functools import cache

import onnx
from hypothesis import given, settings
from hypothesis import strategies as st
from support import HARMLESS, HOSTILE, INTEGER_RECIPROCAL, NEW_CPU, case_of

from ortfuzz.fuzz.cause.severity import of_symptom
from ortfuzz.fuzz.investigate.diagnosis import diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.generators.editing import rename
from ortfuzz.generators.protos import all_graphs, copy_of, defined_in

OPSET = 20
MODELS = {
    "clean": HARMLESS,
    "an optimizer's wrong value": INTEGER_RECIPROCAL,
    "a crash": 'g (float[1,1,1] a) => (float[?,?,?] b) { b = DFT(a, "", "") }',
    "a refusal": 'g (float[1,1,8] a) => (float[?,?,?] b) { b = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [1], strides = [2]>(a) }',
    "a refusal to load": 'g (int8[2] a) => (int8[?] b) <float s = {0.5}> { b = com.microsoft.QLinearAdd(a, s, "", a, s, "", s, "") }',
    "a refusal that names a value": "g (float[1,2] x, int64[0] y) => (float[?,?] z) { z = ai.onnx.ml.ArrayFeatureExtractor(x, y) }",
    "a wrong value": "g () => (int64[1] p) <int64[1] a = {7}, int64[1] b = {19}> { p = Pow(a, b) }",
    "a wrong shape": "g (float f) => (int64[?,?] n) { a = Exp(f)  n = NonZero(a) }",
    "a bug in a step": "g (float[1,1,2] x) => (float[?,?,?] y) { y = MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(x) }",
    "unsupported": "g (bool[0] x) => (bool[1] y) { y = ReduceMin(x) }",
    "invalid": "g (float[2] x) => (float[?] y) <int64[1] s = {3}> { y = Reshape(x, s) }",
}
# ORT runs each of them rightly.
BYSTANDERS = [
    "g (float[3] u) => (float[3] v) { v = Relu(u) }",
    "g (float[3] u) => (float[3] v) { v = com.microsoft.Gelu(u) }",
    "g (float[3] u) => (float[3] v) { v = RandomUniformLike(u) }",
    "g (float[3] u) => (string[3] v) { v = Cast<to = 8>(u) }",
    "g (float[3] u) => (seq(float[3]) v) { v = SequenceConstruct(u) }",
    "g () => (float16[1] v) <float[1] u = {1e30}> { v = Cast<to = 10>(u) }",
    "g () => (float[1,1,0] v) <float[1,1,0] u = {}> { v = Softmax(u) }",
    "g (float[3] u) => (float[3] v) <float[1] k = {0}> { v = Div(u, k) }",
    "g (float[2,2] u) => (float[2,2] v) { v = com.microsoft.Inverse(u) }",
]
# Words that ORT's messages and ours turn on.
WORDS = [
    *("Reshape", "shape", "has shape [1], not [2]", "unsupported", "not supported", "NOT_IMPLEMENTED", "must be"),
    *("Kernel not found", "Missing Input", "ShapeInferenceError", "corrupted", "is nan", "x@step1", "Op (Add)"),
    *("/model/layers.0/attn/MatMul_output_0", "it's", "имя", HOSTILE),
]


def renamed(case, stems):
    model = copy_of(case.model)
    old = sorted({name for graph in all_graphs(model.graph) for name in defined_in(graph)} - {""})
    names = {name: f"{at}{stems[at % len(stems)]}" for at, name in enumerate(old)}
    rename(model.graph, names)
    for at, node in enumerate(model.graph.node):
        node.name = f"{stems[-1 - at % len(stems)]} {at}"
    return replace(case, model=model, feeds={names[name]: value for name, value in case.feeds.items()})


def beside(case, other, *, first):
    model, graphs = copy_of(case.model), [other.model.graph, case.model.graph][:: 1 if first else -1]
    model.graph.CopyFrom(onnx.GraphProto.FromString(b"".join(each.SerializeToString() for each in graphs)))
    return replace(case, model=model, feeds=case.feeds | other.feeds)


def outcome(examiner, case):
    diagnosis = diagnose(Investigator([examiner]), case)
    findings = [(each.id, each.title, of_symptom(each.symptom), each.symptom.confidence) for each in diagnosis.findings]
    return diagnosis.fault.exit_status, findings


@cache
def plain(examiner, name):
    case = case_of(MODELS[name], OPSET)
    return case, outcome(examiner, case)


def test_the_models_are_of_every_status_and_the_bystanders_of_none_that_blames(examiner):
    on = examiner(NEW_CPU)
    assert [plain(on, name)[1][0] for name in MODELS] == [0, *[1] * 8, 125, 2]
    assert {outcome(on, case_of(text, OPSET))[0] for text in BYSTANDERS} <= {0, 125}


@settings(max_examples=40)
@given(st.sampled_from(list(MODELS)), st.lists(st.sampled_from(WORDS), min_size=1, max_size=3))
def test_names_change_nothing(examiner, name, stems):
    case, expected = plain(examiner(NEW_CPU), name)
    assert outcome(examiner(NEW_CPU), renamed(case, stems)) == expected


@settings(max_examples=30)
@given(st.sampled_from(list(MODELS)), st.sampled_from(BYSTANDERS), st.booleans())
def test_a_node_that_is_not_connected_changes_nothing(examiner, name, text, first):
    case, expected = plain(examiner(NEW_CPU), name)
    assert outcome(examiner(NEW_CPU), beside(case, case_of(text, OPSET), first=first)) == expected
