"""An error of one quantization step is told from a tie, and from what integer kernels lose on purpose."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import KERNEL_BUGS, NEW_CPU, case_of, model_of

from ortfuzz.generators.case import Case
from ortfuzz.oracles.arbiter import Arbiter
from ortfuzz.oracles.outcome import Verdict
from ortfuzz.oracles.registry import symptoms

FUSED = ("QDQSelectorActionTransformer", "WeightBiasQuantization", "WhereDummyDq")
BEFORE_THE_FIXES = "cpu@1.23.2"


def verdict(text, feeds, result, fired=()):
    return Arbiter(Case(model_of(text, 21), feeds)).judge_all({"y": result}, fired).verdict


def test_an_exact_tie_must_round_to_even_and_a_near_one_may_go_either_way():
    text = "g (float[2] x, float s) => (uint8[2] y) { y = QuantizeLinear(x, s) }"
    exact = {"x": np.float32([17.5, 700]), "s": np.array(7, np.float32)}
    near = {"x": np.float32([0.35, 10]), "s": np.array(0.1, np.float32)}
    assert [verdict(text, exact, np.uint8([each, 100])) for each in (2, 3)] == [Verdict.CLEAN, Verdict.FAILS]
    assert [verdict(text, near, np.uint8([each, 100])) for each in (3, 4)] == [Verdict.CLEAN, Verdict.CLEAN]


def test_a_fused_kernel_may_turn_a_tie_but_not_truncate():
    text = """g (uint8[3] x) => (uint8[3] y) <float s = {0.25}, float t = {1}> {
        d = DequantizeLinear(x, s)  a = Abs(d)  y = QuantizeLinear(a, t) }"""
    feeds = {"x": np.uint8([10, 11, 200])}  # 2.5, 2.75 and 50 steps
    assert verdict(text, feeds, np.uint8([3, 3, 50]), FUSED) is Verdict.CLEAN
    assert verdict(text, feeds, np.uint8([2, 2, 50]), FUSED) is Verdict.FAILS


def test_a_resize_that_truncates_once_its_pair_is_dropped_is_a_finding(examiner):
    text = """g (uint8[1,1,2,1] x) => (uint8[1,1,4,1] y) <float s = {0.3}, uint8 z = {5}, float[4] k = {1, 1, 2, 1}> {
        d = DequantizeLinear(x, s, z)  r = Resize<mode = "linear">(d, "", k)  y = QuantizeLinear(r, s, z) }"""
    case = replace(case_of(text), feeds={"x": np.uint8([100, 101]).reshape(1, 1, 2, 1)})
    assert [(each.kind, each.target.optimized) for each in symptoms(examiner(BEFORE_THE_FIXES).examine(case))] == [
        ("mismatch", True)
    ]
    assert symptoms(examiner(NEW_CPU).examine(case)) == []


@pytest.mark.parametrize(
    ("op", "x", "weights"),
    [
        ("Conv", (1, 16, 20, 20), (16, 16, 3, 3)),
        ("ConvTranspose", (1, 16, 9, 9), (16, 16, 3, 3)),
        ("Gemm", (99, 64), (64, 16)),
    ],
)
def test_weights_that_ort_rounds_to_int8_raise_no_alarm_among_thousands_of_results(examiner, op, x, weights):
    rng = np.random.default_rng(0)
    model = model_of(
        f"""g (uint8{list(x)} x) => (uint8[{",".join("?" * len(x))}] y)
        <float s = {{0.02}}, uint8 z = {{30}}, float t = {{0.05}}, uint8 m = {{128}}> {{
        d = DequantizeLinear(x, s, z)  p = {op}(d, w, b)  y = QuantizeLinear(p, t, m) }}"""
    )
    for name, shape in (("w", weights), ("b", 16)):
        model.graph.initializer.append(numpy_helper.from_array(rng.uniform(-1, 1, shape).astype(np.float32), name))
    evidence = examiner(NEW_CPU).examine(Case(model, {"x": rng.integers(60, size=x, dtype=np.uint8)}))
    assert any("WeightBiasQuantization" in each.fired for each in evidence.outcomes.values())
    assert symptoms(evidence) == []


@pytest.mark.parametrize(
    ("op", "first", "second", "saturates"),
    [
        ("MatMulInteger", np.uint8(255), np.int8(65), True),
        ("MatMulInteger", np.uint8(255), np.int8(-64), False),
        ("MatMulInteger", np.int8(127), np.int8(127), False),
        ("ConvInteger", np.uint8(255), np.int8(127), False),
        ("ConvInteger", np.int8(127), np.uint8(255), True),
    ],
)
def test_only_products_that_can_saturate_may_be_off(examiner, op, first, second, saturates):
    shape = "[2,2,2,2]"
    text = f"g ({first.dtype}{shape} a, {second.dtype}{shape} b) => (int32[?,?,?,?] y) {{ y = {op}(a, b) }}"
    case = Case(model_of(text), {"a": np.full((2,) * 4, first), "b": np.full((2,) * 4, second)})
    evidence = examiner(NEW_CPU).examine(case)
    off = evidence.arbiter.judge("y", evidence.arbiter.expected(("y", 0)) // 2)
    assert (off.verdict, symptoms(evidence)) == (Verdict.UNJUDGED if saturates else Verdict.FAILS, [])


@pytest.mark.parametrize("name", ["qdq_linear_resize_truncates", "qlinearsoftmax_int8_wraps"])
def test_a_reported_bug_is_found_until_it_is_fixed(examiner, name):
    if not KERNEL_BUGS.is_dir():
        pytest.skip("the reported kernel bugs are absent")
    case = Case(onnx.load(KERNEL_BUGS / f"{name}.onnx"), dict(np.load(KERNEL_BUGS / f"{name}.npz")))
    assert [each.kind for each in symptoms(examiner(BEFORE_THE_FIXES).examine(case))] == ["mismatch"]
    assert symptoms(examiner(NEW_CPU).examine(case)) == []
