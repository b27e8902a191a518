"""Stretched cases and the settings that choose other kernels."""

import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto
from packaging.version import Version
from support import NEW, NEW_CPU, case_of, model_of, runtime_for

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.examine.probes import kernels_of
from ortfuzz.fuzz.harness.death import outcome_of_death
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.worker import LOADED_MARK
from ortfuzz.generators import stretching
from ortfuzz.generators.case import Case, InvalidGraph, Settings
from ortfuzz.generators.operator_source import OperatorSource
from ortfuzz.generators.operators.checking import Given
from ortfuzz.generators.operators.node import Operand
from ortfuzz.generators.scripted_source import ScriptedSource, Stretches
from ortfuzz.generators.steps import with_step
from ortfuzz.generators.switches import Switches, undrawn
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import ON_HOST, Outcome, Status, Verdict
from ortfuzz.oracles.registry import sightings, symptoms
from ortfuzz.oracles.witnesses import verdict_of

ROTARY = (
    """g (float[1,1,1,2] x, float[1,1,1] c, float[1,1,1] s) => (float[1,1,1,2] y) { y = RotaryEmbedding(x, c, s) }"""
)


def stretched(case, axis, size):
    candidates = stretching.stretchings(case, stretching.anchors(case)[axis], size)
    return next(filter(None, (with_step(each, stretching.STEP) for each in candidates)), None)


def test_a_launch_past_the_grid_is_a_finding_without_a_gpu(examiner):
    case = case_of(ROTARY, 23)
    seen = [symptoms(examiner(NEW).examine(stretched(case, 0, size))) for size in (65_535, 65_536)]
    assert [[each.target.provider for each in found] for found in seen] == [[], ["cuda"]]


@pytest.mark.parametrize("text", ["Softmax<axis = 1>(x)", "Softmax<axis = 0>(x)", "ReduceSum(x)", "Transpose(x)"])
def test_a_right_kernel_is_clean_whether_or_not_its_rows_are_independent(examiner, text):
    case = stretched(case_of(f"g (float[2,3] x) => (float[a,b] y) {{ y = {text} }}"), 0, 70_000)
    assert len(case.serialized) < 200 and symptoms(examiner(NEW_CPU).examine(case)) == []


@pytest.mark.parametrize(
    ("turns_before", "most_rows", "size", "seen"),
    [(1, 2048, 4096, ["hang"]), (1, 256, 4096, ["hang"]), (500, 2048, 1 << 18, [])],
    ids=["at the full size", "at a probe", "slow before"],
)
def test_a_hang_at_a_large_size_counts_if_a_smaller_size_was_quick(monkeypatch, turns_before, most_rows, size, seen):
    case = case_of(f"""g (float[long] x) => (float[1] y) <int64 most = {{{most_rows}}}, int64 few = {{{turns_before}}},
        int64 endless = {{999999999999}}, float[1] a0 = {{1}}, int64 one = {{1}}, int64 two = {{2}}> {{
        rows = Size(x)  large = Greater(rows, most)  small = Greater(rows, two)  m = Where(small, few, one)  n = Where(large, endless, m)
        y = Loop<body = b (int64 i, bool c, float[1] a) => (bool d, float[1] e) {{ d = Identity(c)  e = Neg(a) }}>(n, "", a0) }}""")
    # No kernel is known to do this, and only a lone node is stretched.
    monkeypatch.setattr(stretching, "_checked", lambda case: SimpleNamespace(complete=True, results={}, limits=[]))
    case = replace(case, settings=Settings(steps=(stretching.STEP,), stretched={"long": str(size)}))
    with Examiner(runtime_for(NEW_CPU)) as on, on.impatient():
        evidence = on.examine(case)
    assert evidence.outcomes[ON_HOST].status is Status.HANG
    assert [each.kind for each in symptoms(evidence)] == seen


def test_a_stretched_case_may_run_out_of_memory():
    case = stretched(case_of("g (float[2,3] x) => (float[a,b] y) { y = Neg(x) }"), 0, 70_000)
    plain = Outcome(ON_HOST, Status.OK, True, outputs={"y": -case.feeds["x"]})
    for cause, seen in (("memory", []), ("SIGSEGV", ["crash"])):
        died = outcome_of_death(ON_HOST, cause, LOADED_MARK, Limits())
        evidence = Evidence(case, Version("1.32.0"), {ON_HOST: died}, without_steps={ON_HOST: plain})
        assert [each.kind for each in symptoms(evidence)] == seen


def test_a_shape_is_not_stretched_into_a_tensor_of_as_many_axes():
    case = case_of("g (int64[2] s) => (float[a,b] y) { y = ConstantOfShape(s) }")
    case = Case(case.model, {"s": case.feeds["s"] * 0 + 1})
    assert stretched(case, 0, 4) and stretched(case, 0, 70_000) is None


def test_a_new_key_of_the_build_is_drawn_or_named():
    keys, rng = ["mlas.brand_new_gemm", "ep.cuda.gemm_cache_dir", "ep.cuda.puzzle"], random.Random(0)
    model = model_of("g (float[2,2] x) => (float[2,2] y) { y = MatMul(x, x) }")
    assert {entry[0] for _ in range(100) if (entry := Switches(keys).draw(model, rng))} == {keys[0]}
    assert undrawn(keys) == keys[1:]


def test_a_librarys_refusal_of_the_large_size_alone_is_not_excused():
    case = stretched(case_of("g (float[2,3] x) => (float[a,b] y) { y = Neg(x) }"), 0, 70_000)
    message = "Non-zero status code returned while running Neg node. Name:'' Status Message: CUDNN failure 3000: CUDNN_STATUS_NOT_SUPPORTED"
    plain = Outcome(ON_HOST, Status.OK, True, outputs={"y": -case.feeds["x"]})
    evidence = Evidence(
        case,
        Version("1.32.0"),
        {ON_HOST: Outcome(ON_HOST, Status.ERROR, True, message)},
        without_steps={ON_HOST: plain},
    )
    assert [each.kind for each in symptoms(evidence)] == ["run-failure"]


@pytest.mark.parametrize(
    ("message", "seen"), [("mlas.tile must be fast or exact", []), ("the tile was lost", ["run-failure"])]
)
def test_a_refusal_is_the_settings_only_if_it_names_the_key(message, seen):
    case = case_of("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    case = Case(case.model, case.feeds, Settings({"mlas.tile": "1"}))
    evidence = Evidence(case, Version("1.32.0"), {ON_HOST: Outcome(ON_HOST, Status.ERROR, True, message)})
    assert [each.kind for each in sightings(evidence, Counter())] == seen


def test_a_simpler_recipe_of_a_stretched_case_does_not_grow_past_the_room(examiner):
    inner = OperatorSource(kernels_of([examiner(NEW)]), [("com.microsoft", "GroupNorm")])
    source = ScriptedSource(inner, 0, stretches=Stretches(1))
    drawn = [recipe for index in range(60) if source.case(recipe := source.draw(1, index))]
    simpler = [source.case(each) for recipe in drawn for each in source.simpler(recipe, other_shapes=True)]
    sizes = [max(stretching.elements(each)) for each in simpler if each and each.settings.stretched]
    assert sizes and max(sizes) <= 1 << 22


def test_an_axis_that_is_summed_over_is_drawn_past_65535_and_judged(examiner):
    on = examiner(NEW_CPU)
    source = OperatorSource(kernels_of([on]), [("", "CumSum")])
    cases = filter(None, (source.case(source.draw(1, index)) for index in range(3000)))
    case = next(each for each in cases if any(max(a.shape, default=0) > 65535 for a in each.feeds.values()))
    evidence = on.examine(case)
    assert verdict_of(evidence, evidence.outcomes[ON_HOST]) is Verdict.CLEAN


@pytest.mark.parametrize(("scales", "is_valid"), [("n", False), ("2", True)])
def test_a_scale_is_stretched_only_with_the_axis_that_it_belongs_to(scales, is_valid):
    text = """g (float[1,n] a, uint8[n,2] b, float[%s] s) => (float[?,?] y) {
        y = com.microsoft.DynamicQuantizeMatMul(a, b, s) }"""
    feeds = {"a": np.ones((1, 2), np.float32), "b": np.ones((2, 2), np.uint8), "s": np.ones(2, np.float32)}
    case = Case(model_of(text % scales), feeds, Settings(stretched={"n": "70000"}))
    assert stretching.stays_valid(case) is is_valid


def test_the_check_of_a_huge_node_draws_nothing_of_that_size():
    huge = Operand(TensorProto.FLOAT, (1, 1 << 50), None)
    with pytest.raises(InvalidGraph, match="a coefficient for each"):
        Given("LinearRegressor", "ai.onnx.ml", 1, {"coefficients": [1.0]}, [huge], [True]).check()


def test_the_check_of_a_huge_cache_draws_no_layout_for_it():
    query, cache, indices = (1, 1, 8), (1, 1, 1 << 40, 8), [(1, 2), (1, 1), (), (1,)]
    inputs = [Operand(TensorProto.FLOAT, each, None) for each in (query, query, query, cache, cache)]
    inputs += [Operand(TensorProto.INT32, each, None) for each in indices]
    attributes = {"num_heads": 1, "kv_num_heads": 1, "sparse_block_size": 16}
    given = Given("SparseAttention", "com.microsoft", 1, attributes, inputs, [True] * 3)
    given.check()
    assert given.complete
