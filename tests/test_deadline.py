"""What a campaign counts when its deadline falls inside a batch, as it does on a GPU, and what it keeps."""

from contextlib import closing
from functools import partial

import pytest
from inline_pool import InlinePool
from support import HARMLESS, NEW, NEW_CPU, OLD_CPU, case_of, ortfuzz, runtime_for

from ortfuzz.fuzz.campaign import backlog, checkpoint, driver
from ortfuzz.fuzz.campaign.backlog import Pending
from ortfuzz.fuzz.campaign.campaign import Budget, Campaign
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.errors import Interrupted
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.investigator import NOT_AGAIN, Investigator
from ortfuzz.fuzz.store.store import Store


class ScreeningPool(InlinePool):
    """It has dry CUDA in place of a GPU."""

    def __init__(self, plan):
        super().__init__(plan)
        self.examiners.screen = Examiner(plan.runtime)


@pytest.fixture
def cut_short(monkeypatch, tmp_path):
    """A campaign of two batches. Each is examined in time, and then time is up."""
    monkeypatch.setattr(driver, "_after", lambda deadline: partial(next, iter([False]), True))
    examine_all = driver.examine_all
    monkeypatch.setattr(driver, "examine_all", lambda on, screen, batch, *_: examine_all(on, screen, batch))
    plan = Plan(runtime_for(NEW), 1, ("gqa_rotary_block",), catalogue=False)
    with closing(ScreeningPool(plan)) as pool:
        yield Campaign(plan, Store(tmp_path), pool, Budget(cases=32))


def test_a_finished_run_counts_those_cases_and_the_sightings_that_it_left(cut_short):
    cut_short.run()
    totals = cut_short.summary()
    assert totals["cases"] == 32
    assert totals["pending_sightings"] == len(backlog.waiting(cut_short.store)) > 0
    assert "GroupQueryAttentionFusion" in totals["optimizers_fired"]


def test_an_interrupted_run_leaves_them_to_be_counted_when_it_resumes(cut_short):
    cut_short.run(Campaign.interrupt)
    left = checkpoint.load_progress(cut_short.store, cut_short.plan)
    assert (left.next_batch, left.tally.cases) == (0, 0)


def stopped_campaign(folder, monkeypatch, where):
    """Two batches on a release whose WhereDummyDq aborts. They are cut off before any sighting is looked into."""

    def out_of_time(on, screen, batch, *_):
        examine_all(on, screen, batch)
        return False

    def ctrl_c(*_):
        raise Interrupted

    examine_all = driver.examine_all
    monkeypatch.setattr(*((driver, where, out_of_time) if where == "examine_all" else (Investigator, where, ctrl_c)))
    plan = Plan(runtime_for(OLD_CPU), 3, ("where_with_scalar",), feedback=False)
    with closing(InlinePool(plan)) as pool:
        campaign = Campaign(plan, Store(folder), pool, Budget(cases=32))
        # After Ctrl-C the batches are never merged.
        if where != "examine_all":
            monkeypatch.setattr(campaign, "_collect", campaign.interrupt)
        campaign.run()
    assert (campaign.entries, campaign.summary()["pending_sightings"] > 0) == ({}, True)


@pytest.mark.parametrize(("where", "generator"), [("examine_all", "where_with_scalar"), ("unexplained", "operators")])
def test_the_next_run_takes_up_what_was_cut_off_even_after_a_merge(tmp_path, monkeypatch, where, generator):
    stopped_campaign(tmp_path / "shard", monkeypatch, where)
    merged = ortfuzz("merge", tmp_path / "shard", "--out", tmp_path / "store")
    assert "kept in the store for the next run" in merged.text
    options = ("--generator", generator, "--cases", 0, "--no-coverage", "--jobs", 1, "--out", tmp_path / "store")
    run = ortfuzz("run", "--ort", OLD_CPU, *options, "--no-catalogue")
    assert (run.status, run.data["pending_sightings"]) == (1, 0)
    assert run.data["sightings_taken_up"] == merged.data["pending_sightings"]
    assert any(each["kind"] == "crash" and "WhereDummyDq" in each["optimizers"] for each in run.findings)


def test_a_sighting_that_could_not_show_here_goes_on_waiting(tmp_path):
    here = Pending.on(runtime_for(NEW_CPU), case_of(HARMLESS), None)
    elsewhere = backlog.keep(Store(tmp_path), here._replace(providers=("cpu", "cuda")))
    backlog.keep(Store(tmp_path), here)
    plan = Plan(runtime_for(NEW_CPU), 0, ("identity",), feedback=False)
    with closing(InlinePool(plan)) as pool:
        (campaign := Campaign(plan, Store(tmp_path), pool, Budget(cases=0))).run()
    assert (backlog.waiting(campaign.store), campaign.summary()["discarded"]) == ([elsewhere], {NOT_AGAIN: 1})
