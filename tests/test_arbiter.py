"""The reference and the arbiter: rounding passes, faults do not, and the undefined is not judged."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version
from support import NEW, NEW_CPU, OLD_CPU, case_of, catalog_for, model_of, recipe

from ortfuzz.fuzz.campaign.tally import category
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.oracles.arbiter import Arbiter
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.judgement import Judgement, distance, unless_gross
from ortfuzz.oracles.outcome import Target, Verdict
from ortfuzz.oracles.reference import tensor
from ortfuzz.oracles.reference.kernel import Undefined
from ortfuzz.oracles.registry import symptoms

FLOOR = "g (float[2] x) => (float[2] y) { s = Mul(x, x)  r = Sqrt(s)  y = Floor(r) }"


def rounded(arbiter):
    return tensor.rounded(arbiter.evaluation.outputs)


def gap(case):
    (reason,) = {*Arbiter(case).evaluation.gaps}
    return reason


@given(st.lists(st.floats(width=32), min_size=1, max_size=6), st.floats(width=32))
def test_distance_is_symmetric_and_zero_only_for_the_same_value(values, other):
    a, b = np.float32(values), np.full(len(values), other, np.float32)
    assert not distance(a, a).any()
    assert np.array_equal(distance(a, b), distance(b, a))
    assert np.array_equal(distance(a, b) == 0, (a == b) | (np.isnan(a) & np.isnan(b)))


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 0.5},
        {"softcap": 1.5},
        {"local_window_size": 1},
        {"GQA rotates": True},
        {"the softmax is smooth": True},
        {"GQA has head_sink": True},
        {"GQA has attention_bias": True},
        {"attention is not causal": True},
    ],
    ids=str,
)
def test_each_gqa_feature_agrees_with_ort_and_its_absence_is_caught_in_fp16(examiner, options):
    on, chunk = examiner(NEW), recipe("gqa", the_step="a later chunk")
    featured = catalog_for(on).case(chunk.plus(*(Twist("option", *item) for item in options.items())))
    outputs = [
        on.harness.session(case, Target("cpu", "disable")).outputs for case in (featured, catalog_for(on).case(chunk))
    ]
    assert [Arbiter(featured).judge_all(each).verdict for each in outputs] == [Verdict.CLEAN, Verdict.FAILS]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda y: y.reshape(1, 2), "has shape"),
        (lambda y: y.astype(np.float64), "has type"),
        (lambda y: y * np.float32([1, np.nan]), "is nan"),
        (lambda y: y + np.float32([np.inf, 0]), "is inf"),
        (lambda y: y * np.float32(1.001), "at ["),
    ],
)
def test_wrong_shapes_types_and_values_are_named(change, words):
    arbiter = Arbiter(case_of("g (float[2] x) => (float[2] y) { y = Exp(x) }"))
    assert arbiter.judge_all(rounded(arbiter)).verdict is Verdict.CLEAN
    judgement = arbiter.judge_all({"y": change(rounded(arbiter)["y"])})
    assert judgement.verdict is Verdict.FAILS
    assert words in judgement.message


def test_a_tie_is_unstable_and_not_wrong():
    arbiter = Arbiter(replace(case_of(FLOOR), feeds={"x": np.float32([2, 0.5])}))
    assert arbiter.judge_all({"y": np.float32([1, 0])}).verdict is Verdict.UNJUDGED
    assert arbiter.judge_all({"y": np.float32([2, 1])}).verdict is Verdict.FAILS


def test_a_one_pass_variance_is_rounding_and_a_lost_epsilon_is_not():
    text = (
        "g (float[4] x) => (float[4] y) <float[4] s = {1, 1, 1, 1}> { y = LayerNormalization<epsilon = 0.001>(x, s) }"
    )
    x = np.float32([8.178, 8.175, 8.191, 8.022])
    arbiter = Arbiter(replace(case_of(text), feeds={"x": x}))
    variance = np.square(x).mean() - np.square(x.mean())
    rulings = [
        arbiter.judge_all({"y": (x - x.mean()) / np.sqrt(variance + np.float32(e))}).verdict for e in (1e-3, 1e-5)
    ]
    assert rulings == [Verdict.CLEAN, Verdict.FAILS]


def test_cache_rows_past_the_length_are_ignored(examiner):
    arbiter = Arbiter(catalog_for(examiner(NEW)).case(recipe("gqa", spare_room_in_the_cache=3)))
    outputs = rounded(arbiter)
    outputs["gqa_1"][:, :, 3:] = 99
    assert arbiter.judge_all(outputs).verdict is Verdict.CLEAN
    outputs["gqa_1"][:, :, 2] = 99
    assert arbiter.judge_all(outputs).verdict is Verdict.FAILS


def test_feeds_that_break_a_kernels_rule_are_the_models_fault(examiner):
    case = catalog_for(examiner(NEW)).case(Recipe("gqa"))
    with pytest.raises(InvalidGraph, match="lengths"):
        Arbiter(Case(case.model, {**case.feeds, "seqlens_k": np.int32([1000])}))


def test_an_undefined_result_is_no_finding_though_ort_dies_of_it(examiner):
    case = case_of("g (int32[2] x) => (int32[2] y) { z = Sub(x, x)  y = Div(x, z) }")
    assert isinstance(gap(case), Undefined)
    assert symptoms(examiner(OLD_CPU).examine(case)) == []


@pytest.mark.parametrize(
    "text",
    [
        # ORT reads the largest integer as "to the end", whichever way the step goes.
        "g (float[3] x) => (float[?] y) <int64[1] s = {1}, int64[1] e = {9223372036854775807}, int64[1] a = {0}, int64[1] t = {-1}> { y = Slice(x, s, e, a, t) }",
        # The approximation's error is absolute, and the result small.
        "g (float[1] x) => (float[1] y) <float k = {-6.625}, float z = {0}> { n = Mul(x, z)  t = Add(n, k)  y = Sigmoid(t) }",
        "g (float[1] x) => (bool[1] y) <float k = {-30}, float z = {0}> { n = Mul(x, z)  t = Add(n, k)  s = Sigmoid(t)  y = Cast<to = 9>(s) }",
        # The sum is exactly zero in float32 alone.
        "g (float[1] x) => (bool[1] y) <float z = {0}, float a = {0.1}, float b = {0.7}, float c = {-0.8}> { n = Mul(x, z)  s = Add(n, a)  t = Add(s, b)  u = Add(t, c)  y = Cast<to = 9>(u) }",
        # The bias is rounded to the product of the scales, and weights of zero have scale 1.
        "g (float[1,1,1,1] x) => (uint8[1,1,1,1] y) <float s = {1.0625}, uint8 z = {128}, float[1,1,1,1] w = {0}, float[1] b = {0.221}, float t = {0.0625}> { q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  c = Conv(d, w, b)  y = QuantizeLinear(c, t, z) }",
    ],
    ids=["slice", "sigmoid", "sigmoid to bool", "exact zero", "rounded bias"],
)
def test_a_kernels_deliberate_ways_are_no_finding(examiner, text):
    assert symptoms(examiner(NEW_CPU).examine(case_of(text))) == []


def test_a_kernel_that_onnx_does_not_specify_and_only_the_reference_faults_has_low_confidence(examiner):
    on = examiner(NEW_CPU)
    (symptom,) = symptoms(on.examine(catalog_for(on).case(recipe("gqa", the_present="cut off"))))
    assert (symptom.kind, symptom.target.level, symptom.confidence) == ("mismatch", "disable", "low")


@pytest.mark.parametrize(
    "name", ["quantized_twice", "four_bit_weights", "approximated_gelu", "leftover_pair", "conv_with_float_weights"]
)
def test_what_ort_intends_is_judged_and_no_finding(examiner, name):
    on = examiner(NEW_CPU)
    for seed in range(5):
        evidence = on.examine(catalog_for(on).case(Recipe(name, seed=seed)))
        assert (symptoms(evidence), category(evidence)) == ([], "judged")


def test_bfloat16_is_judged_through_the_reference_under_dry_cuda(examiner):
    on = examiner(NEW)
    evidence = on.examine(catalog_for(on).case(Recipe("swiglu", (Twist("dtype", "dtype", "bfloat16"),))))
    assert evidence.outcomes[Target("cuda", "all")].evaluated_by == "the reference"
    assert (symptoms(evidence), category(evidence)) == ([], "judged")


def test_without_a_reference_the_unoptimized_session_judges(examiner, inverse_unknown):
    text = """g (float[1,1,2,2] x) => (float[1,1,3,3] y) <int64[8] p = {0,0,1,1,0,0,1,1}> {
        i = com.microsoft.Inverse(x)  a = Abs(i)  n = Neg(a)  t = Pad(n, p)  y = MaxPool<kernel_shape = [2, 2]>(t) }"""
    (symptom,) = symptoms(examiner(OLD_CPU).examine(case_of(text)))
    assert symptom.rests_on == "the unoptimized session"
    assert symptoms(examiner(NEW_CPU).examine(case_of(text))) == []


def test_the_reference_declines_where_new_keys_overflow_an_int8_cache(examiner):
    case = catalog_for(examiner(NEW)).case(recipe("gqa", the_cache_is_int8=True))
    assert Arbiter(case).evaluation.gaps == []
    assert "overflow" in str(gap(Case(case.model, {**case.feeds, "k": case.feeds["k"] * 100})))


def test_dequantizing_with_a_scale_of_zero_is_undefined():
    reason = gap(case_of("g (uint8[2] x) => (float[2] y) <float s = {0}> { y = DequantizeLinear(x, s) }"))
    assert (type(reason), "zero" in str(reason)) == (Undefined, True)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_breaks_ties_as_ort_does_and_has_no_order_unless_sorted(examiner, largest):
    text = "g (float[2,4] x) => (float[2,3] y, int64[2,3] i) <int64[1] k = {3}> { y, i = TopK<largest = %d, sorted = %d>(x, k) }"
    case = replace(case_of(text % (largest, 1)), feeds={"x": np.float32([[1, 2, 2, 0], [3, 3, 3, 3]])})
    theirs = examiner(NEW_CPU).examine(case).baselines["cpu"].outputs
    assert Arbiter(case).evaluation.outputs["i"].values.tolist() == theirs["i"].tolist()
    assert Arbiter(case_of(text % (largest, 0))).evaluation.outputs["i"].arbitrary


def test_a_partly_undefined_result_of_an_odd_type_can_go_to_another_process():
    model = case_of("g (float[2] x) => (float8e8m0[2] y) { y = Cast<to = 24>(x) }", 24).model
    expected = Arbiter(Case(model, {"x": np.float32([4, -1])})).expected(("y", 0))
    sent = pickle.loads(pickle.dumps(expected))
    assert (sent.mask.tolist(), float(sent.data[0])) == ([False, True], 4)


@pytest.mark.parametrize(
    "node",
    [
        *(
            f"Scan<num_scan_inputs = 1, body = b (float a) => (float c) {{ c = Neg(a) }}>({each})"
            for each in ('""', "k")
        ),
        "SequenceMap(x)",
    ],
)
def test_control_flow_that_a_reduction_has_broken_gets_no_reference(node):
    case = case_of(f"g (float[2] x) => (float[2] y) <float k = {{1}}> {{ y = {node} }}")
    assert not Evidence(case, Version("1.32")).sound


@pytest.mark.parametrize(("moved", "verdict"), [(1e-6, Verdict.CLEAN), (0.9, Verdict.UNJUDGED)])
def test_a_tolerance_that_hides_a_gross_difference_gives_unjudged(moved, verdict):
    baseline = np.ones(3, np.float32)
    assert unless_gross(Judgement(Verdict.CLEAN, tolerance=5.0), baseline + moved, baseline).verdict is verdict


def test_a_step_after_a_result_that_may_underflow_goes_either_way():
    model = model_of("g (float[1,2] x, float[2,1] w) => (float[1,1] y) { p = MatMul(x, w)  y = Ceil(p) }")
    arbiter = Arbiter(Case(model, {"x": np.float32([[1e-45, 1e-45]]), "w": np.float32([[0.4], [0.4]])}))
    assert arbiter.judge("y", np.float32([[0]])).verdict is not Verdict.FAILS
