"""One session takes several sets of inputs, and that hides nothing."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from support import GPU_BUILD, NEW, NEW_CPU, case_of

from ortfuzz.fuzz.campaign.batch import Batch
from ortfuzz.fuzz.campaign.drawing import draw, without_repeats
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.screening import examine_all
from ortfuzz.fuzz.campaign.sources import source_for
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.value import fingerprint
from ortfuzz.oracles.registry import symptoms

ABS = "g (float[3] x) => (float[3] y) { y = Abs(x) }"


def fed(on, *values):
    case = case_of(ABS)
    return [on.evidence(replace(case, feeds={"x": np.full(3, each, np.float32)})) for each in values]


def spoil(monkeypatch, on, when):
    """Outputs are off by one `when` their position in the session and their value say so."""
    session = on.harness.session

    def spoilt(*arguments, **options):
        outcome = session(*arguments, **options)
        outputs = {name: y + when(run, y[0]) for run, (name, y) in enumerate((outcome.outputs or {}).items())}
        return replace(outcome, outputs=outputs or None)

    monkeypatch.setattr(on.harness, "session", spoilt)


def test_a_refed_case_has_the_model_before_it_and_new_inputs_and_its_recipe_rebuilds_it(examiner):
    on, tally = examiner(NEW_CPU), Tally()
    plan = Plan(on.runtime, 1, operators=("Add", "Conv", "TopK", "Gather"))
    drawn = draw(plan, source_for(plan, [on]), on, Batch(range(96)), tally)
    cases, afresh = [each.case for _, each in drawn], source_for(plan, [on])
    spelled = [repr((each.serialized, each.settings, fingerprint([*each.feeds.values()]))) for each in cases]
    assert len(set(spelled)) == 96
    assert sum(a.serialized == b.serialized for a, b in pairwise(cases)) == tally.counts["refed"] > 30
    for (recipe, _), case in zip(drawn, cases, strict=True):
        again = afresh.case(recipe)
        assert (again.serialized, fingerprint([*again.feeds.values()])) == (
            case.serialized,
            fingerprint([*case.feeds.values()]),
        )


@pytest.mark.parametrize(("build", "sessions"), [(NEW_CPU, 1), (NEW, 2)])
def test_they_take_one_session_for_each_provider(examiner, build, sessions):
    on = examiner(build)
    batch, before = fed(on, -1, -2, -3), on.harness.sessions
    examine_all(on, None, batch)
    assert on.harness.sessions - before == sessions
    assert [each.baselines["cpu"].outputs["y"][0] for each in batch] == [1, 2, 3]


@pytest.mark.parametrize("value", [1, 2, 3])
def test_a_fault_that_one_set_of_inputs_meets_is_laid_on_that_case(examiner, monkeypatch, value):
    spoil(monkeypatch, on := examiner(NEW_CPU), lambda run, y: y == value)
    examine_all(on, None, batch := fed(on, -1, -2, -3))
    assert [[seen.optimized for seen in symptoms(each)] for each in batch] == [
        [False] * (n == value) for n in (1, 2, 3)
    ]


def test_a_fault_that_needs_the_earlier_runs_is_counted(examiner, monkeypatch):
    spoil(monkeypatch, on := examiner(NEW_CPU), lambda run, y: run == 2)
    examine_all(on, None, batch := fed(on, -1, -2, -3), discarded=(discarded := Counter()))
    assert (any(map(symptoms, batch)), list(discarded.values())) == (False, [1])


@pytest.mark.parametrize(("wrong", "followed"), [({1, 2, 3}, [1, 0, 0]), ({2, 3}, [0, 1, 1])])
def test_a_refed_case_is_followed_up_unless_the_first_inputs_fail_likewise(examiner, monkeypatch, wrong, followed):
    spoil(monkeypatch, on := examiner(NEW_CPU), lambda run, y: y in wrong)
    examine_all(on, None, batch := fed(on, -1, -2, -3))
    left = without_repeats([(Recipe("Abs"), each) for each in batch], [*map(symptoms, batch)], tally := Tally())
    assert ([*map(len, left)], tally.discarded.total()) == (followed, len(wrong) - sum(followed))


@pytest.mark.gpu
@pytest.mark.parametrize(("wrong", "followed"), [({1, 2, 3}, [1, 0, 0]), ({2, 3}, [0, 1, 1]), ({3}, [0, 0, 1])])
def test_a_fault_in_a_shared_gpu_session_is_followed_up_likewise(examiner, monkeypatch, wrong, followed):
    spoil(monkeypatch, on := examiner(GPU_BUILD, "gpu"), lambda run, y: y in wrong)
    examine_all(on, examiner(GPU_BUILD, "dry"), batch := fed(on, -1, -2, -3))
    left = without_repeats([(Recipe("Abs"), each) for each in batch], [*map(symptoms, batch)], Tally())
    assert [[seen.target.provider for seen in each] for each in left] == [["cuda"] * count for count in followed]


def test_a_model_with_open_sizes_is_fed_other_shapes_and_other_arguments(examiner):
    on = examiner(NEW_CPU)
    plan = Plan(on.runtime, 2, operators=("TopK",))
    cases = [each.case for _, each in draw(plan, source_for(plan, [on]), on, Batch(range(192)), Tally())]
    pairs = [(a.feeds, b.feeds) for a, b in pairwise(cases) if a.serialized == b.serialized]
    assert sum(a["X"].shape != b["X"].shape for a, b in pairs) > 10
    assert any(a["K"] != b["K"] for a, b in pairs if "K" in a)


def test_other_shapes_get_a_dry_run_too(examiner):
    on, case = examiner(NEW), case_of("g (float[n] x) => (float[n] y) { y = Shrink(x) }")
    batch = [on.evidence(replace(case, feeds={"x": np.ones(size, np.float32)})) for size in (3, 0, 3)]
    examine_all(on, None, batch)
    assert [[seen.target.provider for seen in symptoms(each)] for each in batch] == [[], ["cuda"], []]


def test_other_shapes_that_end_alike_share_one_dry_session(examiner):
    on, case = examiner(NEW), case_of("g (float[n] x) => (float[n] y) { y = Abs(x) }")
    batch = [on.evidence(replace(case, feeds={"x": np.ones(size, np.float32)})) for size in (3, 5, 7)]
    before = on.harness.sessions
    examine_all(on, None, batch)
    assert (on.harness.sessions - before, {each.device.dry_run for each in batch}) == (2, {"the end"})


@pytest.mark.parametrize("first", [2, 9])
def test_other_arguments_of_the_same_shape_reach_the_host_code_of_a_dry_kernel(examiner, first):
    on = examiner(NEW)
    case = case_of("g (float[4] x, int64[1] k) => (float[?] v, int64[?] i) { v, i = TopK(x, k) }")
    feeds = [{"x": np.arange(4, dtype=np.float32), "k": np.array([k])} for k in (first, 9, 3)]
    examine_all(on, None, batch := [on.evidence(replace(case, feeds=each)) for each in feeds])
    assert [each.device.dry_run == "a failure" for each in batch] == [first == 9, True, False]


def test_a_dry_crash_on_later_inputs_is_laid_on_that_case(examiner):
    on = examiner(NEW)
    case = case_of("g (float[n, m] x, float[m] b) => (float[n, m] y) { y = com.microsoft.BiasDropout(x, b) }")
    feeds = [{"x": np.ones((2, m), np.float32), "b": np.ones(m, np.float32)} for m in (3, 0, 5)]
    examine_all(on, None, batch := [on.evidence(replace(case, feeds=each)) for each in feeds])
    assert [each.device.lost_worker for each in batch] == [False, True, False]
