"""Time and memory as an oracle. The rulings are tested on numbers, and only ratios far beyond noise on real builds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper
from support import HARMLESS, NEW_CPU, model_of, ortfuzz, run_repro, runtime_for, saved

from ortfuzz.fuzz.cost.weighing import FLOORS, Measure, Ruling, ruling

SLOW, FAST, HUNGRY = "cpu@1.29.0", "cpu@1.27.0", "cpu@1.23.2"
ROUNDS = st.lists(st.floats(1, 50), min_size=1, max_size=11)


@given(ROUNDS, ROUNDS, st.floats(1e-3, 10))
def test_noise_that_spares_one_round_of_each_side_is_no_difference(ours, theirs, seconds):
    noisy = [[seconds * each for each in (1, *own)] for own in (ours, theirs)]
    assert ruling(Measure.RUN, *noisy, 1.5) in (Ruling.SAME, Ruling.UNSURE)


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ([3] * 5, [1, 1, 1, 9, 9], Ruling.MORE),
        ([1] * 5, [3] * 5, Ruling.LESS),
        ([3] * 4, [1] * 4, Ruling.UNSURE),
        ([1, 1.1, 9], [1, 1, 1], Ruling.SAME),
        ([1, 3, 3, 3, 3], [1] * 5, Ruling.UNSURE),
        ([FLOORS[Measure.RUN] / 2] * 5, [1e-9] * 5, Ruling.SAME),
    ],
)
def test_a_ruling_takes_enough_rounds_and_a_difference_above_the_floor(ours, theirs, expected):
    assert ruling(Measure.RUN, ours, theirs, 2) is expected


@pytest.fixture
def half_product(tmp_path):
    model = model_of("g (float16[32,128] x) => (float16[32,128] y) { t = Relu(x)  [product] y = Gemm(t, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.full((128, 128), 0.25, np.float16), "w"))
    return saved(tmp_path / "model.onnx", model)


def test_a_slowdown_is_shown_always_and_with_cost_is_a_reduced_finding(half_product, tmp_path):
    builds = "--ort", SLOW, "--baseline", FAST
    shown = ortfuzz("compare", half_product, *builds)
    assert (shown.status, shown.findings, shown.data["cost"]["run"]["nodes"][0]["node"]) == (0, [], "product")
    judged = ortfuzz("compare", half_product, *builds, "--cost", "--out", tmp_path / "store")
    (finding,) = judged.findings
    assert (judged.status, finding["kind"], finding["operator"], finding["side"]) == (1, "slow", "Gemm", "new")
    assert ortfuzz("check", finding["path"], "--ort", SLOW).status == 125
    folder = tmp_path / finding["path"]
    assert run_repro(runtime_for(SLOW), folder, "--baseline", runtime_for(FAST).build.paths[0]).returncode == 1


def test_a_slowdown_between_two_fast_ends_is_bisected(half_product):
    run = ortfuzz(
        "bisect", half_product, "--cost", *(word for each in (FAST, SLOW, NEW_CPU) for word in ("--ort", each))
    )
    assert [(each["first_bad"], each["fixed_in"]) for each in run.data["ranges"]] == [(SLOW, NEW_CPU)]


def test_memory_that_folding_takes_is_placed_at_the_folded_node(tmp_path):
    text = """g (int64[1] at) => (float[1,4] y) <float[1,4] row = {1,2,3,4}, int64[2] to = {2000000, 4}> {
        [table] t = Expand(row, to)  y = Gather(t, at) }"""
    run = ortfuzz("compare", saved(tmp_path / "m.onnx", text), "--ort", NEW_CPU, "--baseline", HUNGRY, "--cost")
    (finding,) = run.findings
    assert (finding["kind"], finding["side"], finding["optimizers"]) == ("memory", "old", ["ConstantFolding"])
    assert finding["place"]["node"] == "table"


def test_equal_costs_are_no_finding(tmp_path):
    run = ortfuzz("compare", saved(tmp_path / "m.onnx", HARMLESS), "--ort", NEW_CPU, "--baseline", NEW_CPU, "--cost")
    assert (run.status, run.findings) == (0, [])
