"""Has the bugs that a campaign meets shrunk and set against what is known, and saves them."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ortfuzz.fuzz.campaign import backlog, catalogue
from ortfuzz.fuzz.campaign.backlog import Pending
from ortfuzz.fuzz.campaign.batch import BatchResult, Parcel
from ortfuzz.fuzz.campaign.driver import Shrunk
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.pool import Pool
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.finding import Finding, id_of
from ortfuzz.fuzz.cause.known import is_near
from ortfuzz.fuzz.cause.likeness import adds_nothing, effects_agree
from ortfuzz.fuzz.errors import Interrupted
from ortfuzz.fuzz.investigate.investigator import KNOWN
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.history import Entry, State
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.recipe import Recipe

_SAVE_PAUSE = 60
_WAITING_FOR_EACH_JOB, _MOST_FOR_EACH_JOB = 8, 24


class _Lead(NamedTuple):
    """`kept` is where the backlog has it, unless it is in the store already."""

    bug: Bug
    kept: Path | None
    deadline: float


class Casebook:
    """One bug of each place is shrunk at a time, in the order of their cases, since it may explain those that wait.

    `causes` are those of the crashers that have shown on this build. `survived` gives a task's result, or None.
    """

    def __init__(
        self, plan: Plan, store: Store, pool: Pool, survived: Callable[[Future[Shrunk]], Shrunk | None]
    ) -> None:
        self._plan, self._store, self._pool, self._survived = plan, store, pool, survived
        self.causes, self.discarded = Parcel[Finding](), Counter[str]()
        self.under_way: dict[Future[Shrunk], _Lead] = {}
        self._waiting: deque[_Lead] = deque()
        # What may explain a bug, by id and packed for the drivers. Those that have `_shown` are among the causes.
        self._crashers: dict[str, Crasher] = {}
        self._packed, self._shown = Parcel[Crasher](), set[str]()
        self._groups: dict[str | None, str] = {}
        self._adopted: dict[State, list[Crasher]] = defaultdict(list)
        self._unsaved: list[Crasher] = []
        self._settled: list[Path] = []
        self._next_save = 0.0

    @property
    def is_full(self) -> bool:
        return len(self._waiting) > _WAITING_FOR_EACH_JOB * self._pool.jobs

    @property
    def spare_drivers(self) -> int:
        """Those that it has no work for, as when the bugs that wait are all at one place. It is 0 if too many wait."""
        is_swamped = len(self._waiting) > _MOST_FOR_EACH_JOB * self._pool.jobs
        return 0 if is_swamped else self._pool.jobs - len(self.under_way)

    def know(self, crashers: Sequence[Crasher]) -> None:
        """Each is tried on this build before it explains anything."""
        bare = [each.bare() for each in crashers]
        self._crashers.update((each.id, each) for each in bare)
        self._packed = self._packed.plus(bare)

    def saw(self, crashers: Sequence[Crasher]) -> None:
        """Their findings are as this build shows them, with its stacks."""
        fresh = [each for each in crashers if each.id not in self._shown and each.finding.conditions is not None]
        if fresh:
            self._shown.update(each.id for each in fresh)
            self.causes = self.causes.plus(each.finding for each in fresh)

    def take(self, bug: Bug, deadline: float) -> None:
        """One that is stored already is only finished."""
        self._waiting.append(
            _Lead(bug.bare(), None, deadline) if isinstance(bug, Crasher) else _Lead(bug, self.keep(bug), deadline)
        )

    def take_result(self, result: BatchResult, deadline: float) -> None:
        for bug in result.bugs:
            self.take(bug, deadline)
        for pending in result.cut_off:
            backlog.keep(self._store, pending)

    def keep(self, bug: Bug) -> Path:
        recipe = Recipe.from_json(bug.record.recipe) if bug.record.recipe else None
        return backlog.keep(self._store, Pending.on(self._plan.runtime, bug.case, recipe))

    def advance(self) -> None:
        """Take in what has been shrunk, and start on what waits. Half of the drivers are left to search."""
        for future in [each for each in self.under_way if each.done()]:
            self._close(self.under_way.pop(future), future)
        busy = {each.bug.finding.place for each in self.under_way.values()}
        room = self._pool.jobs if self.is_full else -(-self._pool.jobs // 2)
        for _ in range(len(self._waiting)):
            lead = self._waiting.popleft()
            if lead.bug.finding.place in busy or len(self.under_way) >= room:
                self._waiting.append(lead)
            elif time.time() < lead.deadline:
                known = self._packed if lead.kept else None
                self.under_way[self._pool.submit("shrink", lead.bug, lead.deadline, known)] = lead
                busy.add(lead.bug.finding.place)
            elif lead.kept:
                self._close(lead)

    def abandon(self) -> None:
        for future, lead in self.under_way.items():
            self._close(lead, future)
        self.under_way.clear()

    def _may_be_known(self, bug: Bug) -> bool:
        """Until a bug is reduced, only a culprit that has nothing like it is proof that it is new."""
        known = [*self._crashers.values(), *catalogue.records(self._plan).values()]
        is_alike = is_near if bug.finding.optimizers or bug.finding.kernel else effects_agree
        return any(is_alike(each.finding, bug.finding) for each in known)

    def _close(self, lead: _Lead, future: Future[Shrunk] | None = None) -> None:
        """A bug whose shrinking has not ended is saved as it is if it is surely new, and else left to the next run."""
        ended = future and future.done() and not isinstance(future.exception(), Interrupted)
        bug, discarded, cause = (self._survived(future) if future and ended else None) or Shrunk(lead.bug, Counter())
        self.discarded.update(discarded)
        if bug and not bug.record.minimized and lead.kept and self._may_be_known(bug):
            return
        if cause:
            self.discarded[KNOWN] += 1
            self._explained_by(cause)
        if bug and not (cause and adds_nothing(bug.finding, cause.finding)):
            self._file(replace(bug, cause=cause.id) if cause else bug)
        if lead.kept:
            self._settled.append(lead.kept)

    def _explained_by(self, cause: Crasher) -> None:
        """A group of the catalogue's is taken into the store."""
        if cause.id not in self._crashers:
            group = catalogue.group_of(cause)
            self._adopted[catalogue.state_of(self._plan, self._store.history(), cause)] += group
            self.know(group)
        self.saw([cause])

    def _file(self, bug: Bug) -> None:
        crasher = Crasher.of(bug)
        while not crasher.path and (crasher.id in self._crashers or crasher.id in catalogue.records(self._plan)):
            crasher.id = id_of(crasher.id)
        self._unsaved.append(crasher)
        self.know([crasher])
        self.saw([crasher])

    def save(self, *, now: bool = False) -> list[Entry]:
        """Each save reads the whole store, so a large one takes its bugs in groups. The backlog has them till then."""
        started, entries = time.time(), []
        if not (now or started >= self._next_save):
            return []
        for state in (State.KNOWN, State.REGRESSED):
            saved = self._added(self._adopted.pop(state, []), to_report=state is State.REGRESSED)
            entries += [Entry(leader, state, "in the catalogue", met=True) for leader, is_new in saved if is_new]
        for leader, is_new in self._added(self._unsaved, to_report=True):
            entries.append(Entry(leader, State.NEW if is_new else State.KNOWN))
        for kept in self._settled:
            backlog.settle(self._store, kept)
        self._unsaved, self._settled = [], []
        self._next_save = time.time() + _SAVE_PAUSE * (time.time() - started)
        return entries

    def _added(self, crashers: Sequence[Crasher], *, to_report: bool) -> list[tuple[Crasher, bool]]:
        """The store may give one another id, or none of its own, so `_groups` notes where each has gone."""
        placed = [replace(each, cause=self._groups.get(each.cause, each.cause)) for each in crashers]
        saved = self._store.add(placed, to_report=to_report) if placed else []
        self._groups.update((each.id, leader.id) for each, (leader, _) in zip(crashers, saved, strict=True))
        return saved
