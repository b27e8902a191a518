"""The culprit, the title and the size of a repro, for each kind of case that is easily misread."""

import shutil

import numpy as np
import onnx
import pytest
from support import NEW, NEW_CPU, ROOT, case_of, crasher_of, model_of, ortfuzz

from ortfuzz.fuzz.store.reading import read_folder
from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.validator import known_part_error
from ortfuzz.oracles.arbiter import Arbiter
from ortfuzz.oracles.registry import symptoms

STRINGS_IN_A_LOOP = """g (float[2] f, string[2] s) => (float[2] g, string[2] t) <int64 n = {2}> {
    g, t = Loop<body = b (int64 i, bool c, float[2] a, string[2] u) => (bool d, float[2] e, string[2] v) {
        d = Identity(c)  e = Sin(a)  v = Identity(u) }>(n, "", f, s) }"""
UNREAD_IN_A_BRANCH = """g (bool c, uint64[2] x, float[2] f) => (float[2] y) { y = If<
    then_branch = t () => (float[2] a) { unread = ReduceLogSum(x)  a = Identity(f) },
    else_branch = e () => (float[2] b) { b = Identity(f) }>(c) }"""
UNWRITTEN = """g (float[1,1,2] x, float[1,1,2] s, float[2] w) => (float[?,?,?] y) {
    n, "", v = com.microsoft.SkipLayerNormalization(x, s, w)  y = Relu(v) }"""
HALF_THROUGH_RESHAPE = """g (uint8[2,2] x) => (float16[?] y) <float16 s = {15360}, int64[1] k = {4}> {
    d = DequantizeLinear<output_dtype = 10>(x, s)  r = Reshape(d, k)  y = Abs(r) }"""
CAUSAL = """g (float[1,1,2,2] q, float[1,1,2,2] k, float[1,1,2,2] v) => (float[?,?,?,?] y) {
    y = Attention<is_causal = 1>(q, k, v) }"""
IN_A_MAP = """g (float[2] a) => (seq(int64[?,?]) y) <float s = {1}> { q = SequenceConstruct(s, s)
    y = SequenceMap<body = b (float e) => (int64[?,?] f) { f = NonZero(e) }>(q) }"""
NO_SIZE = "g (float[1,1,1] x, float[1,1,1] w, float[1,1,1] r) => (float[?,?,?,?] y) { y = RNN(x, w, r) }"


@pytest.mark.parametrize(
    ("build", "text", "opset", "beginning"),
    [
        (NEW, STRINGS_IN_A_LOOP, 21, "Loop on CUDA crashes (SIGSEGV) when v_initial is string"),
        (
            NEW_CPU,
            UNREAD_IN_A_BRANCH,
            25,
            "ReduceLogSum on CPU, as its function body, fails to load when data is uint64",
        ),
        (NEW, UNWRITTEN, 17, "SkipLayerNormalization on CUDA fails to run"),
        (NEW_CPU, HALF_THROUGH_RESHAPE, 24, "CastFloat16Transformer, brought in by QDQPropagationTransformer,"),
        (NEW, CAUSAL, 28, "Squeeze on CUDA crashes (SIGSEGV) when Attention's is_causal is 1"),
        (NEW_CPU, IN_A_MAP, 21, "NonZero on CPU"),
        (NEW_CPU, NO_SIZE, 22, "RNN on CPU fails to load when hidden_size is left out"),
    ],
    ids=["loop", "unread", "unwritten", "mandatory", "body", "map", "absent"],
)
def test_the_title_names_the_code_at_fault(examiner, build, text, opset, beginning):
    assert crasher_of(examiner(build), case_of(text, opset)).finding.title.startswith(beginning)


def test_a_loop_loses_the_state_that_its_crash_does_not_need(examiner):
    model = crasher_of(examiner(NEW), case_of(STRINGS_IN_A_LOOP, 21)).case.model
    assert ([len(node.output) for node in model.graph.node], len(model.opset_import)) == ([1], 1)


def test_an_empty_tensor_shrinks_and_a_default_goes(examiner):
    case = case_of("g (float[4,5,0,6] x) => (float[?,?,?,?] y) { y = LRN<size = 3, bias = 1.0>(x) }")
    shrunk = crasher_of(examiner(NEW), case).case
    assert [each.shape for each in shrunk.feeds.values()] == [(1, 1, 0, 1)]
    assert [each.name for each in shrunk.model.graph.node[0].attribute] == ["size"]


def test_a_fault_in_a_function_body_is_not_laid_on_the_optimizer_that_touched_the_graph(examiner):
    text = """g (float[2] x) => (float[2] y, int64[1] s) <float[2] p = {0, 1}> {
        q = Max(p, p)  y = Bernoulli(q)  s = Shape(x) }"""
    evidence = examiner(NEW).examine(case_of(text, 24))
    assert "ConstantFolding" in {name for each in evidence.outcomes.values() for name in each.fired}
    assert symptoms(evidence) == []


def test_a_function_with_an_operator_of_orts_own_does_not_hide_an_invalid_node():
    model = model_of("g (string[2,2,2] x) => (string[?,?,?] y) { y = StringNormalizer(x) }")
    node = onnx.helper.make_node("SimplifiedLayerNormalization", ["a", "b"], ["c"])
    model.functions.append(onnx.helper.make_function("local", "f", ["a", "b"], ["c"], [node], model.opset_import[:1]))
    model.opset_import.append(onnx.helper.make_opsetid("local", 1))
    assert "StringNormalizer" in known_part_error(Case(model))


def test_an_operator_of_orts_own_does_not_hide_an_invalid_node_after_it():
    text = "g (float[2] a, string[2,2,2] x) => (float[2] b, string[?,?,?] y) {{ b = {}(a)  y = StringNormalizer(x) }}"
    for first in ("Relu", "com.microsoft.Gelu"):
        assert "StringNormalizer" in known_part_error(Case(model_of(text.format(first))))


def test_reducing_a_released_store_again_keeps_its_ids_and_marks(tmp_path):
    store = shutil.copytree(ROOT / "tests" / "stores" / "format-1-unfinished", tmp_path / "store")
    before = {each.id: each for each in read_folder(store).all}
    run = ortfuzz("replay", store, "--reduce", "--ort", NEW, "--cuda", "dry", "--jobs", 1)
    after = {each.id: each for each in read_folder(store).all}
    assert (run.data["damaged"], after.keys()) == ([], before.keys())
    for name, old in before.items():
        new = after[name]
        assert (new.cause, new.record.muted, new.record.upstream) == (old.cause, old.record.muted, old.record.upstream)
        # The first write moves a duplicate that format 1 had set aside to its group.
        assert new.path == (
            before[old.cause].path / "variants" / old.path.name if ".state" in old.path.parts else old.path
        )
        assert len(new.case.serialized) <= len(old.case.serialized)
    assert any(each.record.system for each in after.values())


def test_a_convolution_with_two_kinds_of_padding_is_the_models_fault(examiner):
    text = """g (float[1,1,2,2] x, float[1,1,1,1] w) => (float[?,?,?,?] y) {
        y = Conv<auto_pad = "VALID", pads = [0, 0, 0, 0]>(x, w) }"""
    evidence = examiner(NEW_CPU).examine(case_of(text))
    assert ("exclude each other" in evidence.broken_rule, symptoms(evidence)) == (True, [])


@pytest.mark.parametrize(("error", "verdict"), [(1e-6, "clean"), (1e-3, "fails")])
def test_a_small_result_may_carry_the_rounding_of_ordinary_inputs(error, verdict):
    model = model_of("g (float[2] x) => (float[1] y) <int64[1] i = {0}> { y = Gather(x, i) }")
    arbiter = Arbiter(Case(model, {"x": np.float32([1e-3, 2])}))
    assert arbiter.judge("y", np.float32([1e-3 + error])).verdict == verdict


@pytest.mark.parametrize("steps", [(), ("binding",)], ids=["run", "only loaded"])
def test_a_kernel_that_reads_a_large_weight_back_raises_no_alarm_under_dry_cuda(examiner, steps):
    case = case_of("g (int32[300,300] x) => (int32[?,?] y) <int32 d = {1}> { y = Mod(x, d) }")
    case.model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.full((300, 300), 3, np.int32), "d"))
    evidence = examiner(NEW).examine(Case(case.model, case.feeds, Settings(steps=steps)))
    assert ("large weight" in evidence.device.message, symptoms(evidence)) == (True, [])
