"""A title names what the reduced case needs to fail."""

import itertools
import json
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import NEW, NEW_CPU, OLD_CPU, PADDED_MAX_POOL, case_of, catalog_for, crasher_of, explained, stored

from ortfuzz.fuzz.cause.experiment import specimen_of
from ortfuzz.fuzz.cause.explaining import explain
from ortfuzz.fuzz.examine.probes import kernels_of
from ortfuzz.generators.case import Case
from ortfuzz.generators.conditions import KINDS, Condition
from ortfuzz.generators.conditions.values import within
from ortfuzz.generators.dtypes import FLOAT
from ortfuzz.generators.operator_source import OperatorSource
from ortfuzz.generators.pattern_source import PatternSource
from ortfuzz.generators.patterns import all_patterns
from ortfuzz.generators.steps import with_step
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import fingerprint


@pytest.mark.parametrize(
    ("build", "text", "ending"),
    [
        (
            NEW_CPU,
            "g (float[3,0,3] x) => (float[?,?,?] y) { y = Unique<axis = 0>(x) }",
            "when axis is 0 and X is empty along axis 1 or 2",
        ),
        (
            NEW,
            "g (float[2,3,0] x) => (float[?,?,?,?] y) { y = com.microsoft.UnfoldTensor<dim = 1, size = 2>(x) }",
            "on CUDA fails to run when input is empty",
        ),
        (
            NEW,
            "g (float[3] x, float[3] s, uint8[3] z) => (uint8[3] y) { y = QuantizeLinear<axis = 0>(x, s, z) }",
            "on CUDA fails to run when x has one axis",
        ),
        (
            NEW_CPU,
            "g (float[1,2,2] x) => (float[?,?,?] y) { y = LRN<size = 3>(x) }",
            "when X has 2, 3 or 5 axes: X_shape.NumDimensions() == 4",
        ),
        (
            NEW_CPU,
            "g () => (int64[1] y) <int64[2] a = {9007199254740993, 2}> { y = ReduceSum(a) }",
            "when an integer reaches about 2^53",
        ),
        (
            NEW_CPU,
            "g () => (int64[1] y) <int64[1] a = {2405519420}> { y = ReduceSumSquare(a) }",
            "when an integer reaches about 2^53",
        ),
        (
            NEW_CPU,
            """g (float[1,1,6] x) => (float[?,?,?] y) {
                y = MaxPool<auto_pad = "SAME_UPPER", dilations = [2], kernel_shape = [2]>(x) }""",
            "when auto_pad is SAME_UPPER or SAME_LOWER and dilations is set (here to [2])",
        ),
        (
            NEW_CPU,
            "g () => (int64[1] y) <int64[1] a = {9007199254740993}> { y = Shrink(a) }",
            "when an integer reaches about 2^24",
        ),
        (
            NEW_CPU,
            """g (float[2] x) => (float[?,?] y) {
                y = ai.onnx.ml.SVMRegressor<coefficients = [1.0, 2.0], rho = [0.5]>(x) }""",
            "when kernel_params is left out: No attribute with this name is defined",
        ),
        (
            NEW_CPU,
            """g (uint8[1,1,2,2] x, float s, float t, uint8 z) => (uint8[?,?,?,?] y) {
                y = com.microsoft.QLinearAveragePool<kernel_shape = [2, 2]>(x, s, "", t, z) }""",
            "when x_zero_point is not given: Input data type does not match the expected data type",
        ),
    ],
)
def test_a_kernels_title_has_what_its_passing_neighbour_lacks(examiner, tmp_path, build, text, ending):
    crasher = crasher_of(examiner(build), case_of(text))
    assert crasher.finding.title.endswith(ending)
    readme = (stored(tmp_path, crasher).path / "README.md").read_text()
    assert "It passes with this change, which takes one condition away: " in readme
    assert ("| Platform | Linux |" in readme, f"the spec of {crasher.finding.kernel}" in readme) == (True, True)


@pytest.mark.parametrize(
    ("text", "opset", "title"),
    [
        (
            "g (float[1,1,1,1] x) => (float[?,?,?,?] y) { y = LRN<size = 2>(x) }",
            17,
            "LRN on CPU fails to load when size is 2",
        ),
        (
            """g (float[2,2] a, float[2,2] b, float[2,2] c) => (float[?] y) {
                y = Einsum<equation = "ij,ij,Zi">(a, b, c) }""",
            17,
            "Einsum on CPU fails to run when equation is ij,ij,Zi",
        ),
        (
            """g (float[2] x) => (int64[1] n) <string[1] s = {"\t"}> { y, n = StringSplit(s) }""",
            20,
            "StringSplit on CPU gives a wrong result when X has whitespace",
        ),
        (
            "g (float[2,3] x, float16[3] s) => (float16[2,3] y) { y = RMSNormalization(x, s) }",
            23,
            "RMSNormalization on CPU, as its function body, fails to load when scale is float16",
        ),
        (
            """g (float16[2] x) => (float16[2] y) <float16 s = {15360}> {
                q = QuantizeLinear(x, s)  d = DequantizeLinear<output_dtype = 10>(q, s)  y = Abs(d) }""",
            23,
            "CastFloat16Transformer on CPU fails to load",
        ),
    ],
    ids=["asserted", "quoted", "second output", "function body", "mandatory pass"],
)
def test_a_title_says_what_no_neighbour_can(examiner, text, opset, title):
    assert crasher_of(examiner(NEW_CPU), case_of(text, opset)).finding.title.startswith(title)


def test_bound_outputs_are_not_named_as_the_cause_of_a_wrong_inference(examiner):
    text = """g (float[1,1,1,1] x, float[1,1,1,2] w) => (float[?,?,?,?] y) {
        y = ConvTranspose<auto_pad = "SAME_LOWER", output_padding = [1, 1], strides = [2, 2]>(x, w) }"""
    title = crasher_of(examiner(NEW_CPU), with_step(case_of(text, 22), "binding")).finding.title
    assert title.startswith("ConvTranspose on CPU gives another shape than was inferred when ")
    assert "bound" not in title


def test_a_readme_has_the_graph_after_the_optimizer(examiner, tmp_path):
    crasher = stored(tmp_path, crasher_of(examiner(OLD_CPU), case_of(PADDED_MAX_POOL)))
    after = (crasher.path / "README.md").read_text().partition("After the optimizer")[2].split("```")[1]
    assert ("MaxPool" in after, " Pad " in after) == (True, False)


def contents(case):
    return case.serialized, fingerprint(list(case.feeds.values())), case.settings


def drawn(on, seed):
    """A single node or a pattern, and the conditions that it has."""
    kernels = kernels_of([on])
    source = (
        OperatorSource(kernels, kernels.candidates()[seed % 7 :: 7])
        if seed % 3
        else PatternSource(catalog_for(on), [*all_patterns()][seed % 40 :: 40])
    )
    case = next(filter(None, (source.case(source.draw(seed, index)) for index in range(8))))
    specimen = specimen_of(on, case)
    facts = ((kind, fact) for kind in KINDS.values() for fact in specimen.facts(kind.facts))
    return specimen, list(dict.fromkeys(Condition.of(*each) for each in facts))


@pytest.mark.parametrize("seed", range(60))
def test_a_condition_holds_of_its_case_and_of_none_that_undoes_it(examiner, seed):
    specimen, conditions = drawn(examiner(NEW_CPU), seed)
    before = contents(replace(specimen.case))
    for condition in random.Random(seed).sample(conditions, min(len(conditions), 6)):
        assert condition.holds(specimen)
        for _, undone in itertools.islice(condition.undo(specimen), 2):
            assert not condition.holds(specimen.of(undone)), condition
    assert contents(replace(specimen.case)) == before


@pytest.mark.parametrize("seed", range(20))
def test_a_condition_survives_being_stored(examiner, seed):
    for condition in drawn(examiner(NEW_CPU), seed)[1]:
        read = Condition.from_json(json.loads(json.dumps(condition.to_json())))
        assert (repr(read), read.words()) == (repr(condition), condition.words())


def test_a_trees_title_has_its_rare_comparison_by_name(examiner):
    model = case_of("""g (float[1,1] x) => (float[?,?] y) { y = ai.onnx.ml.TreeEnsemble<n_targets = 1, tree_roots = [0],
        leaf_targetids = [0, 0], leaf_weights = float[2] {1, 2}, nodes_modes = uint8[1] {5},
        nodes_splits = float[1] {3}, nodes_featureids = [0], nodes_trueleafs = [1], nodes_truenodeids = [0],
        nodes_falseleafs = [1], nodes_falsenodeids = [1]>(x) }""").model
    model.opset_import[2].version = 5
    title = crasher_of(examiner(NEW_CPU), Case(model, {"x": np.float32([[np.nan]])})).finding.title
    assert title.endswith("when nodes_modes has BRANCH_NEQ and X has a NaN")


def test_a_bug_that_shows_with_a_nan_is_tried_with_an_infinity_and_explains_that(examiner):
    on, model = examiner(NEW_CPU), case_of("g (float[1,5,1,1] x) => (float[?,?,?,?] y) { y = LRN<size = 1>(x) }").model
    first, second = (Case(model, {"x": np.float32([x, 1, 1, 1, 1]).reshape(1, 5, 1, 1)}) for x in (np.nan, np.inf))
    cause, seen = crasher_of(on, first).finding, explained(on, second)
    assert cause.title.endswith("X has a NaN or an infinity")
    assert explain(on, seen.case, seen.finding, [cause]).cause is cause


def test_undoing_one_fact_keeps_the_inner_shapes_declared_and_true(examiner):
    case = case_of("g (float16[2] x) => (float16[2] y) <float16[2] a> { a = Neg(x)  y = Neg(a) }")
    undone = dict(
        Condition("element_type", "Neg", 0, ("float16",), ("float",)).undo(specimen_of(examiner(NEW_CPU), case))
    )
    assert [TensorType.from_proto(each.type)[:2] for each in undone["float"].model.graph.value_info] == [(FLOAT, (2,))]


@given(st.sampled_from("i1 i2 i4 i8 u1 u2 u4 u8".split()).flatmap(lambda dtype: arrays(dtype, 6)))
def test_integers_brought_within_a_bound_keep_their_signs_and_low_bits(array):
    for bits in range(1, 8 * array.itemsize - (array.dtype.kind == "i")):
        tamed, half = within(array, bits), 1 << bits - 1
        assert tamed.dtype == array.dtype
        for old, new in zip(array.tolist(), tamed.tolist(), strict=True):
            assert new == old if abs(old) < 2 * half else half <= abs(new) < 2 * half
            assert (new < 0, abs(new) % half) == (old < 0, abs(old) % half)
