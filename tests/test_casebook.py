"""What a campaign takes for known: the crashers of its store and of the catalogue, as this build shows them."""

from contextlib import closing
from dataclasses import replace

import pytest
from inline_pool import InlinePool
from support import (
    NEW_CPU,
    OLD,
    OLD_CPU,
    PADDED_MAX_POOL,
    WHERE_WITHOUT_ZERO_POINT,
    case_of,
    crasher_of,
    explained,
    ortfuzz,
    runtime_for,
    stored,
)

from ortfuzz.fuzz.campaign import backlog, campaign, catalogue, revising
from ortfuzz.fuzz.campaign.campaign import Budget, Campaign
from ortfuzz.fuzz.campaign.casebook import Casebook
from ortfuzz.fuzz.campaign.driver import Shrunk
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.cause.bug import CLEAN
from ortfuzz.fuzz.cause.likeness import death
from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.store.history import State
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.steps import with_step
from ortfuzz.oracles.registry import symptoms

SCALAR = "g (float x) => (int64[?,?] y) { a = Exp(x)  y = NonZero(a) }"
# The catalogue has that bug under this id.
NON_ZERO, UPSTREAM = "c551f9b7", "https://github.com/microsoft/onnxruntime/issues/11232"


class NotingPool(InlinePool):
    def __init__(self, plan):
        super().__init__(plan)
        self.tasks = []

    def submit(self, method, *arguments):
        self.tasks.append((method, *arguments))
        return super().submit(method, *arguments)


@pytest.fixture
def night(monkeypatch, tmp_path):
    """Runs one batch on the store, and returns the campaign and its tasks."""
    monkeypatch.setattr(campaign, "shipped_corpus", list)

    def run(build, seconds=None):
        plan = Plan(runtime_for(build), 0, ("identity",), feedback=False, catalogue=False)
        with closing(NotingPool(plan)) as pool:
            (ran := Campaign(plan, Store(tmp_path), pool, Budget(seconds, 1))).run()
        return ran, pool.tasks

    return run


@pytest.fixture(scope="module")
def pool_bug(examiner):
    return crasher_of(examiner(OLD_CPU), case_of(PADDED_MAX_POOL))


def met(folder, plan, bug, *, known=(), deadline=float("inf")):
    """The entries that come of one sighting."""
    with closing(InlinePool(plan)) as pool:
        book = Casebook(plan, Store(folder), pool, lambda future: future.result())
        book.know(known)
        book.take(bug, deadline)
        book.advance()
        book.advance()
        return book.save(now=True)


def test_a_catalogued_bug_is_shown_with_its_link_and_fails_only_without_the_catalogue(tmp_path):
    options = (
        "run",
        "--ort",
        NEW_CPU,
        "--operator",
        "NonZero",
        "--cases",
        480,
        "--seed",
        0,
        "--jobs",
        1,
        "--no-coverage",
    )
    run = ortfuzz(*options, "--out", tmp_path / "a", as_json=False)
    (row,) = (line for line in run.text.splitlines() if NON_ZERO in line)
    assert (run.status, row.split()[0], UPSTREAM in row) == (0, "known", True)
    assert "Nothing new. 1 known from the catalogue" in run.text
    assert [(each.id, each.record.upstream) for each in Store(tmp_path / "a").read().crashers] == [(NON_ZERO, UPSTREAM)]
    (tmp_path / "ortfuzz.toml").write_text("[run]\ncatalogue = false\n")
    off = ortfuzz(*options, "--config", tmp_path / "ortfuzz.toml", "--out", tmp_path / "b")
    assert (off.status, [(each["state"], each["upstream"]) for each in off.findings]) == (1, [("new", None)])


@pytest.mark.parametrize(
    ("baseline", "before", "fixed_in", "state"),
    [
        (None, NEW_CPU, "1.33.0", "known"),
        (OLD_CPU, None, None, "regressed"),
        (None, OLD_CPU, None, "regressed"),
        (None, None, "1.31.0", "regressed"),
    ],
)
def test_a_catalogued_bug_that_an_earlier_build_lacked_is_a_regression(
    examiner, monkeypatch, tmp_path, baseline, before, fixed_in, state
):
    plan = Plan(runtime_for(NEW_CPU), 0, baseline=baseline and runtime_for(baseline))
    listed = catalogue.records(plan)[NON_ZERO]
    record = replace(
        listed.record, releases={"1.27.0": CLEAN}, ranges=[{**listed.record.ranges[0], "fixed_in": fixed_in}]
    )
    monkeypatch.setattr(catalogue, "_by_id", lambda: {NON_ZERO: replace(listed, record=record, variants=[])})
    with Store(tmp_path).changing_history() as history:
        history.record("", [], before and {"build": before})
    (entry,) = met(tmp_path, plan, explained(examiner(NEW_CPU), case_of(SCALAR)))
    assert (entry.crasher.id, entry.state, entry.alarming) == (NON_ZERO, state, state == "regressed")


@pytest.mark.parametrize(("with_catalogue", "states", "waiting"), [(True, [], 1), (False, ["new"], 0)])
def test_a_bug_that_was_cut_off_is_new_only_if_nothing_is_like_it(examiner, tmp_path, with_catalogue, states, waiting):
    plan, bug = Plan(runtime_for(NEW_CPU), 0, catalogue=with_catalogue), explained(examiner(NEW_CPU), case_of(SCALAR))
    assert [each.state for each in met(tmp_path, plan, bug, deadline=0)] == states
    assert len(backlog.waiting(Store(tmp_path))) == waiting


def test_a_crasher_whose_repro_passes_explains_nothing(examiner, pool_bug, tmp_path):
    plan, bug = Plan(runtime_for(OLD_CPU), 0, catalogue=False), explained(examiner(OLD_CPU), case_of(PADDED_MAX_POOL))
    live = stored(tmp_path / "a", pool_bug)
    passing = replace(live, case=replace(live.case, feeds={name: abs(each) for name, each in live.case.feeds.items()}))
    assert met(tmp_path / "a", plan, bug, known=[live]) == []
    assert [each.state for each in met(tmp_path / "b", plan, bug, known=[passing])] == [State.NEW]


def test_batches_carry_the_causes_that_show_with_the_stacks_of_this_build(examiner, night, pool_bug, tmp_path):
    crash = crasher_of(examiner(OLD), case_of(WHERE_WITHOUT_ZERO_POINT))
    here = explained(examiner(OLD_CPU), crash.case)
    stored(tmp_path, crash)

    def carried(build):
        (batch,) = (task[1] for task in night(build)[1] if task[0] == "explore")
        return [death(each.symptom) for each in batch.known.items]

    assert carried(OLD_CPU) == [death(here.finding.symptom)] != [death(crash.finding.symptom)]
    assert carried(NEW_CPU) == []


def test_conditions_are_sought_once_and_within_the_budget(night, pool_bug, tmp_path):
    stored(tmp_path, replace(pool_bug, finding=replace(pool_bug.finding, conditions=None)))

    def after(seconds=None):
        studies = sum(task[0] == "study" for task in night(OLD_CPU, seconds)[1])
        return studies, Store(tmp_path).read().crashers[0].finding.conditions

    assert [after(0)[1], after(), after()] == [None, (1, pool_bug.finding.conditions), (0, pool_bug.finding.conditions)]


def test_a_repro_that_reduces_to_another_bug_stays_as_it_was(examiner, pool_bug, tmp_path):
    other, old = crasher_of(examiner(OLD_CPU), case_of(WHERE_WITHOUT_ZERO_POINT)), stored(tmp_path, pool_bug)
    with closing(InlinePool(Plan(runtime_for(OLD_CPU), 0))) as pool:
        pool.shrink = lambda bug, _: Shrunk(replace(bug, finding=other.finding, case=other.case), {})
        assert revising.reduce_again(pool, [old], Store(tmp_path), on_gpu=False) == 0
    assert [each.case.serialized for each in Store(tmp_path).read().all] == [pool_bug.case.serialized]


def test_a_wrong_shape_is_the_same_bug_when_its_output_is_bound(examiner):
    on, case = examiner(NEW_CPU), case_of("g (float x) => (int64[?,?] y) { y = NonZero(x) }")
    bound = with_step(case, "binding")
    refusal = next(each for each in symptoms(on.examine(bound)) if each.kind == "run-failure")
    bug = Investigator([on]).unexplained(Sighting(bound, refusal), [])
    assert (bug.finding.symptom.effect, bug.case.settings.steps) == ("wrong shape", ())
