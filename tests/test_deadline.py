"""What a campaign counts when its deadline falls inside a batch, as it does on a GPU."""

from contextlib import closing
from functools import partial

import pytest
from inline_pool import InlinePool
from support import NEW, runtime_for

from ortfuzz.fuzz.campaign import checkpoint, driver
from ortfuzz.fuzz.campaign.campaign import Budget, Campaign
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.store.store import Store


class ScreeningPool(InlinePool):
    """It has dry CUDA in place of a GPU."""

    def __init__(self, plan):
        super().__init__(plan)
        self._screen = Examiner(plan.runtime)


@pytest.fixture
def cut_short(monkeypatch, tmp_path):
    """A campaign of two batches. Each is examined in time, and then time is up."""
    monkeypatch.setattr(driver, "_after", lambda deadline: partial(next, iter([False]), True))
    examine_all = driver.examine_all
    monkeypatch.setattr(driver, "examine_all", lambda on, screen, batch, is_late: examine_all(on, screen, batch))
    plan = Plan(runtime_for(NEW), 1, ("gqa_rotary_block",))
    with closing(ScreeningPool(plan)) as pool:
        yield Campaign(plan, Store(tmp_path), pool, Budget(cases=32))


def test_a_finished_run_counts_those_cases_and_the_failures_that_it_left(cut_short):
    cut_short.run()
    totals = cut_short.summary()
    assert totals["cases"] == 32
    assert totals["discarded"][driver.OUT_OF_TIME] > 0
    assert "GroupQueryAttentionFusion" in totals["optimizers_fired"]


def test_an_interrupted_run_leaves_them_to_be_counted_when_it_resumes(cut_short):
    cut_short.run(Campaign.interrupt)
    left = checkpoint.load_progress(cut_short.store, cut_short.plan)
    assert (left.next_batch, left.tally.cases) == (0, 0)
