"""Has the bugs that a campaign meets shrunk and set against what is known, and saves them."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from ortfuzz.fuzz.campaign import backlog
from ortfuzz.fuzz.campaign.backlog import Pending
from ortfuzz.fuzz.campaign.batch import Causes
from ortfuzz.fuzz.campaign.driver import Shrunk
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.pool import Pool
from ortfuzz.fuzz.cause.bug import Bug, Setup
from ortfuzz.fuzz.cause.known import is_near
from ortfuzz.fuzz.errors import Interrupted
from ortfuzz.fuzz.investigate.investigator import KNOWN
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.history import Entry, State
from ortfuzz.fuzz.store.store import Store, shipped_records
from ortfuzz.generators.recipe import Recipe

_SAVE_PAUSE = 30
_WAITING_FOR_EACH_JOB = 8


class _Lead(NamedTuple):
    """`kept` is where the backlog has it, unless it is in the store already."""

    bug: Bug
    kept: Path | None


class Casebook:
    """One bug of each place is shrunk at a time, since it may explain those that wait.

    `causes` are those of the crashers that show on this build. `survived` gives a task's result, or None.
    """

    def __init__(
        self, plan: Plan, store: Store, pool: Pool, deadline: float, survived: Callable[[Future[Shrunk]], Shrunk | None]
    ) -> None:
        self._plan, self._store, self._pool, self._deadline, self._survived = plan, store, pool, deadline, survived
        self.causes, self.discarded = Causes(), Counter[str]()
        self.under_way: dict[Future[Shrunk], _Lead] = {}
        self._live: list[Crasher] = []
        self._waiting: deque[_Lead] = deque()
        self._adopted: list[Crasher] = []
        self._unsaved: list[Crasher] = []
        self._settled: list[Path] = []
        self._next_save = 0.0

    @property
    def is_full(self) -> bool:
        return len(self._waiting) > _WAITING_FOR_EACH_JOB * self._pool.jobs

    def know(self, crashers: Iterable[Crasher]) -> None:
        self._live += (bare := [each.bare() for each in crashers])
        self.causes = self.causes.plus(each.finding for each in bare)

    def take(self, bug: Bug) -> None:
        """One that is stored already is only finished."""
        self._waiting.append(_Lead(bug.bare(), None) if isinstance(bug, Crasher) else _Lead(bug, self.keep(bug)))

    def keep(self, bug: Bug) -> Path:
        recipe = Recipe.from_json(bug.record.recipe) if bug.record.recipe else None
        return backlog.keep(self._store, Pending.on(self._plan.runtime, bug.case, recipe))

    def advance(self, *, late_too: bool = False) -> None:
        """Take in what has been shrunk, and start on what waits. Past the deadline, that stays in the backlog."""
        for future in [each for each in self.under_way if each.done()]:
            self._close(self.under_way.pop(future), future)
        for _ in range(len(self._waiting)):
            lead = self._waiting.popleft()
            if any(each.bug.finding.place == lead.bug.finding.place for each in self.under_way.values()):
                self._waiting.append(lead)
            elif late_too or time.time() < self._deadline or not self._may_be_known(lead.bug):
                near = [each for each in self._live if lead.kept and is_near(each.finding, lead.bug.finding)]
                arguments = (
                    (float("inf") if late_too else self._deadline),
                    near,
                    bool(lead.kept) and self._plan.catalogue,
                )
                self.under_way[self._pool.submit("shrink", lead.bug, *arguments)] = lead

    def abandon(self) -> None:
        for future, lead in self.under_way.items():
            self._close(lead, future)
        self.under_way.clear()

    def _may_be_known(self, bug: Bug) -> bool:
        known = [*self._live, *(shipped_records() if self._plan.catalogue else ())]
        return any(is_near(each.finding, bug.finding) for each in known)

    def _close(self, lead: _Lead, future: Future[Shrunk]) -> None:
        """A bug whose shrinking has not ended is saved as it is if it is surely new, and else left to the next run."""
        ended = future.done() and not isinstance(future.exception(), Interrupted)
        bug, discarded, cause = (self._survived(future) if ended else None) or Shrunk(lead.bug, Counter())
        self.discarded.update(discarded)
        if bug and not bug.record.minimized and lead.kept and self._may_be_known(bug):
            return
        if cause:
            self.discarded[KNOWN] += 1
        if bug:
            crasher = Crasher.of(replace(bug, cause=self._leader_of(cause) if cause else bug.cause))
            self._unsaved.append(crasher)
            self.know([crasher])
        elif cause:
            self._leader_of(cause)
        self._settled += [lead.kept] if lead.kept else []

    def _leader_of(self, name: str) -> str:
        """A group of the catalogue's is taken into the store."""
        if own := next((each for each in self._live if each.id == name), None):
            return own.cause or own.id
        shipped = {each.id: each for each in shipped_records()}
        leader = shipped[shipped[name].cause or name]
        self._adopted += [leader, *leader.variants]
        self.know([leader, *leader.variants])
        return leader.id

    def save(self, *, now: bool = False) -> list[Entry]:
        """Each save reads the whole store, so a large one takes its bugs in groups. The backlog has them till then."""
        started, entries = time.time(), []
        if not (now or started >= self._next_save):
            return []
        for state in State if self._adopted else ():
            own = [each for each in self._adopted if self._state_of_catalogued(each) is state]
            saved = self._store.add(own, to_report=state is not State.KNOWN) if own else []
            entries += [Entry(leader, state, "in the catalogue", met=True) for leader, is_new in saved if is_new]
        saved = self._store.add(self._unsaved, to_report=True) if self._unsaved else []
        for crasher, (leader, is_new) in zip(self._unsaved, saved, strict=True):
            entries.append(Entry(leader, State.NEW if is_new else State.KNOWN))
            for each in (each for each in self._live if crasher.id in (each.id, each.cause)):
                each.cause = leader.id
        for kept in self._settled:
            backlog.settle(self._store, kept)
        self._adopted, self._unsaved, self._settled = [], [], []
        self._next_save = time.time() + _SAVE_PAUSE * (time.time() - started)
        return entries

    def _state_of_catalogued(self, crasher: Crasher) -> State:
        """It is known, unless the baseline lacks it, or the last run's build did, or a release has fixed it."""
        if self._plan.baseline:
            return State.NEW
        record = next(each for each in self._adopted if each.id == (crasher.cause or crasher.id)).record
        version, runs = self._plan.runtime.version, self._store.history().runs
        before = Setup(runs[-1]["build"]).version if runs else version
        fix = record.ranges[-1]["fixed_in"] if record.ranges else None
        lacked = before != version and record.shown_by_release.get(before) is False
        return State.REGRESSED if lacked or (fix and Version(fix).release <= Version(version).release) else State.KNOWN
