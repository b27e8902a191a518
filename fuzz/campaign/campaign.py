"""The campaign's loop. It deals out batches and takes their results in a fixed order, so `--jobs` changes nothing."""

from __future__ import annotations

import logging
import math
import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ortfuzz.fuzz.campaign import backlog, checkpoint
from ortfuzz.fuzz.campaign.backlog import Pending
from ortfuzz.fuzz.campaign.batch import Batch, BatchResult
from ortfuzz.fuzz.campaign.blocks import UNCOUNTED, Blocks, go_without
from ortfuzz.fuzz.campaign.casebook import Casebook
from ortfuzz.fuzz.campaign.checkpoint import Progress
from ortfuzz.fuzz.campaign.dealing import Dealer
from ortfuzz.fuzz.campaign.feedback import Feedback
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.pool import Pool
from ortfuzz.fuzz.campaign.replay import replay
from ortfuzz.fuzz.campaign.revising import give_conditions, lacks_conditions
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.campaign.totals import totals
from ortfuzz.fuzz.errors import Interrupted, OrtfuzzError
from ortfuzz.fuzz.store.coverage import add_coverage, load_coverage
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.history import Entry, State
from ortfuzz.fuzz.store.reading import Damaged
from ortfuzz.fuzz.store.store import Store, shipped_corpus
from ortfuzz.fuzz.system import return_free_memory
from ortfuzz.generators.mixed_source import Rota

log = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_INTERNAL_ERRORS = 20
_POLL_SECONDS = 0.1
_CHECKPOINT_SECONDS = 2
_CORPUS_SECONDS = 30
# However short a run is, it has this long for the oldest sighting that an earlier one left.
_OLDEST_SECONDS = 20


@dataclass(frozen=True)
class Budget:
    """None is no limit. Both count what earlier parts of a resumed campaign spent."""

    seconds: float | None = None
    cases: int | None = None


class Campaign:
    """`entries` holds the crashers by id, with their states on this build.

    `shipped` is the same for the package's corpus. `damaged` is what the store holds that cannot be read.
    The seconds that were `spent` on getting ready count against the budget.
    A subclass may `explore` a batch in its own way, `merge` more of the result, and open further casebooks.
    """

    # What a driver has not finished so long after the deadline is left to the next run.
    winding_seconds = 3

    def __init__(
        self, plan: Plan, store: Store, pool: Pool, budget: Budget, progress: Progress | None = None, spent: float = 0
    ) -> None:
        self.plan, self.progress = plan, progress or Progress(plan.seed)
        self.entries: dict[str, Entry] = {}
        self.shipped: list[Entry] = []
        self.damaged: list[Damaged] = []
        self.interrupted, self.taken_up = False, 0
        self.store, self.pool = store, pool
        self._started = time.time() - self.progress.seconds - spent
        self.deadline = self._started + (math.inf if budget.seconds is None else budget.seconds)
        self._last_deadline = self.deadline
        self._feedback = Feedback()
        if plan.feedback:
            self._feedback = checkpoint.load_feedback(store) if progress else checkpoint.starting_feedback(store, plan)
        self._blocks: Blocks | None = None
        self._untraced: set[str] = set()
        self._menus: Rota[Sequence[str]] = Rota(())
        self._unbroken = True
        self._casebook = Casebook(plan, store, pool, self._survived)
        self._side_books: list[Casebook] = []
        self._past_the_break = Tally()
        self._dealer = Dealer(plan, budget.cases, self.progress.next_batch, self.progress.begun)
        self._waiting: deque[Batch] = deque()
        self._exploring: deque[Future[BatchResult]] = deque()
        self._saved_at = {"progress": time.time(), "corpus": time.time()}

    @property
    def seconds(self) -> float:
        return time.time() - self._started

    @property
    def blocks_reached(self) -> int:
        return self._blocks.coverage.count if self._blocks else 0

    def blocks_by_file(self) -> dict[str, tuple[int, int]]:
        return self._blocks.by_file() if self._blocks else {}

    def open_casebook(self, plan: Plan, store: Store, pool: Pool) -> Casebook:
        """For another store. The campaign waits for what it shrinks, and saves that at the end."""
        self._side_books.append(Casebook(plan, store, pool, self._survived))
        return self._side_books[-1]

    def interrupt(self) -> None:
        """Wind up, saving what was found. Safe in a signal handler."""
        self.interrupted = True

    def run(self, on_progress: Callable[[Campaign], None] = lambda campaign: None) -> None:
        left = checkpoint.load_progress(self.store, self.plan)
        for recipe in left.pending if left else ():
            backlog.keep(self.store, Pending.on(self.plan.runtime, None, recipe))
        try:
            self._despite_deaths(self._get_ready)
            self._despite_deaths(self._recheck_store)
            self._take_up()
            self._deal()
            end = self._last_deadline + self.winding_seconds
            while not (self.interrupted or time.time() > end) and self._submit():
                wait([future for future in self._under_way() if not future.done()], _POLL_SECONDS, FIRST_COMPLETED)
                self._collect()
                self._checkpoint()
                on_progress(self)
        except Interrupted:
            self.interrupted = True
        except Exception:
            self._keep_unmerged()
            raise
        self._wind_up()

    def summary(self) -> dict[str, Any]:
        blocks = self._blocks.summary() if self._blocks else UNCOUNTED
        sightings = {"pending_sightings": len(backlog.waiting(self.store)), "sightings_taken_up": self.taken_up}
        return {
            **totals(self.plan, self.progress.tally, self.seconds),
            **blocks,
            **sightings,
            "interrupted": self.interrupted,
        }

    def _wait_for(self, future: Future[Any]) -> None:
        while not wait([future], _POLL_SECONDS).done:
            if self.interrupted:
                raise Interrupted

    def _awaited(self, future: Future[T]) -> T:
        self._wait_for(future)
        return future.result()

    def _despite_deaths(self, step: Callable[[], None]) -> None:
        """For what cannot be skipped. The pool gives up if its drivers keep dying."""
        while True:
            try:
                return step()
            except BrokenExecutor:
                self._count_death()

    def _count_death(self) -> None:
        self.progress.tally.counts["internal errors"] += 1
        log.warning("a driver process died, so the cases that it had are skipped")

    def _get_ready(self) -> None:
        menus = self.pool.submit("menus")
        why_untraced = self.pool.submit("start_tracing") if self.plan.coverage else None
        self._menus = self._awaited(menus)
        if why_untraced:
            self._start_counting(self._awaited(why_untraced))
        self._checkpoint(force=True)

    def _start_counting(self, why_not: str) -> None:
        if why_not:
            go_without(self.plan, why_not)
        else:
            self._blocks = Blocks(self.plan, load_coverage(self.store) if self.plan.feedback else None)

    def _recheck_store(self) -> None:
        build = self.plan.runtime.name
        entries = replay(self.pool, self.store.read().crashers, self.store, build, self._awaited)
        for entry in entries:
            if entry.state is State.KNOWN:
                entry.state = State(self.progress.states.get(entry.crasher.id, entry.state))
            self._note(entry)
        shipped = [each for each in shipped_corpus() if each.id not in self.entries]
        self.shipped = [*replay(self.pool, shipped, self.store, build, self._awaited)]
        shown = [entry for entry in entries if entry.seen]
        self._give_conditions([entry.crasher for entry in shown if lacks_conditions(entry.crasher)])
        # The cause of a crasher that no longer shows is unknown again, so that another case of it is noticed.
        unfixed = [entry.as_here for entry in entries if entry.state is not State.FIXED]
        self._casebook.know([each for leader in unfixed for each in (leader, *leader.variants)])
        self._casebook.saw([entry.as_here for entry in shown])
        for crasher in (each for entry in shown for each in (entry.crasher, *entry.crasher.variants)):
            if not crasher.record.minimized:
                self._casebook.take(crasher, self.deadline)

    def _give_conditions(self, leaders: Sequence[Crasher]) -> None:
        """It may take half of the time that is left. A group's own crasher comes last, and so marks it as done."""
        if not leaders:
            return
        log.info("finding the conditions of %d crashers from an older ortfuzz, which is done once", len(leaders))
        repros = [each for leader in leaders for each in (*leader.variants, leader)]
        give_conditions(self.pool, repros, self.store, self._awaited, (time.time() + self.deadline) / 2)
        if left := sum(map(lacks_conditions, leaders)):
            log.info("%d of them are left to the next run, or to `ortfuzz replay`, which has no time limit", left)

    def _take_up(self) -> None:
        """What earlier runs left comes first."""
        left = {path: pending for path in backlog.waiting(self.store) if (pending := backlog.load(path))}
        deadlines = dict.fromkeys(left, self.deadline)
        if left:
            deadlines[min(left)] = self._last_deadline = max(self.deadline, time.time() + _OLDEST_SECONDS)
        futures = {
            path: self.pool.submit("take_up", each, self._casebook.causes, deadlines[path])
            for path, each in left.items()
        }
        for path, future in futures.items():
            self._wait_for(future)
            result = self._survived(future) or BatchResult(complete=False)
            self.progress.tally.add(result.tally)
            self._casebook.take_result(result, deadlines[path])
            if result.complete:
                backlog.settle(self.store, path)
                self.taken_up += 1
        self._casebook.advance()

    def _note(self, entry: Entry) -> None:
        self.entries[entry.crasher.id] = entry
        if entry.state in (State.NEW, State.REGRESSED):
            self.progress.states[entry.crasher.id] = entry.state.value

    def _deal(self) -> None:
        """This happens only when a result is merged, and so at fixed points."""
        focus = self._blocks.focus if self._blocks else None
        self._waiting += self._dealer.deal(self.progress.next_batch, self._menus, self._feedback, focus)

    def _submit(self) -> bool:
        """Keep every driver busy. Returns whether anything is still under way."""
        running = sum(not future.done() for future in self._exploring)
        most = self._casebook.spare_drivers if self._casebook.is_full else self.pool.jobs + 1 + self.pool.jobs // 4
        while self._waiting and running < most and time.time() < self.deadline:
            batch = replace(self._waiting.popleft(), known=self._casebook.causes, traced=bool(self._blocks))
            self._exploring.append(self.explore(batch))
            running += 1
        return bool(self._under_way())

    def _under_way(self) -> list[Future[Any]]:
        return [*self._exploring, *(each for book in (self._casebook, *self._side_books) for each in book.under_way)]

    def explore(self, batch: Batch) -> Future[BatchResult]:
        return self.pool.submit("explore", batch, self.deadline)

    def _collect(self) -> None:
        # On a GPU one batch can take a minute. The later ones would go on meeting bugs that wait for it to be shrunk.
        for future in self._exploring if self.plan.runtime.on_gpu else ():
            while future.done() and not future.exception() and future.result().bugs:
                self._casebook.take(future.result().bugs.pop(0), self.deadline)
        while self._exploring and self._exploring[0].done():
            self.merge(self._survived(self._exploring.popleft()) or BatchResult())
        if not self.interrupted:
            for book in (self._casebook, *self._side_books):
                book.advance()
            self._save(now=not (self._exploring or self._casebook.under_way))

    def _survived(self, future: Future[T]) -> T | None:
        """A fault of ortfuzz's own costs one task and is reported. Many of them end the campaign."""
        try:
            return future.result()
        except OrtfuzzError:
            raise
        except BrokenExecutor:
            self._count_death()
            return None
        except Exception as error:
            self.progress.tally.counts["internal errors"] += 1
            if self.progress.tally.counts["internal errors"] > _MAX_INTERNAL_ERRORS:
                raise
            frames = re.findall(r'File "(.*)", line (\d+)', str(error.__cause__))
            log.warning("a task failed inside ortfuzz, and is skipped: %r at %s", error, frames[-3:])
            return None

    def merge(self, result: BatchResult) -> None:
        # A resumed campaign starts again at the first batch that was cut short, so the checkpoint counts no further.
        self._unbroken = self._unbroken and result.complete
        if self._unbroken:
            self.progress.next_batch, self.progress.begun = self.progress.next_batch + 1, 0
        (self.progress.tally if self._unbroken else self._past_the_break).add(result.tally)
        self._learn(result)
        self._casebook.take_result(result, self.deadline)
        self._deal()

    def _learn(self, result: BatchResult) -> None:
        for reached in result.reached if self.plan.feedback else ():
            self._feedback.learn(reached)
        blocks, trace = self._blocks, result.trace
        if blocks and trace and trace.digest == blocks.coverage.digest:
            for recipe in blocks.meet(trace, [each.recipe for each in result.reached]):
                self._feedback.keep(recipe)
            return
        why = "it has another binary of this release" if trace else result.untraced
        if why and why not in self._untraced:
            self._untraced.add(why)
            log.warning("a driver goes on without coverage: %s", why)

    def _keep_unmerged(self) -> None:
        """Stop the drivers, and leave to the next run what their batches have seen so far."""
        if self._exploring:
            self.pool.close()
        ended = (each for each in self._exploring if each.done() and not each.cancelled())
        for result in (each.result() for each in ended if each.exception() is None):
            for bug in result.bugs:
                self._casebook.keep(bug)
            for pending in result.cut_off:
                backlog.keep(self.store, pending)

    def _save(self, *, now: bool) -> None:
        for entry in self._casebook.save(now=now):
            before = self.entries.get(entry.crasher.id)
            if before and before.state is not State.SKIPPED and entry.state is State.KNOWN:
                entry = replace(before, crasher=entry.crasher)
            self._note(entry)
        self.progress.tally.discarded.update(self._casebook.discarded)
        self._casebook.discarded.clear()

    def _checkpoint(self, *, force: bool = False) -> None:
        self.progress.seconds = self.seconds
        if force or time.time() - self._saved_at["progress"] > _CHECKPOINT_SECONDS:
            checkpoint.save_progress(self.store, self.plan, self.progress)
            self._saved_at["progress"] = time.time()
        if self.plan.feedback and (force or time.time() - self._saved_at["corpus"] > _CORPUS_SECONDS):
            checkpoint.save_feedback(self.store, self._feedback)
            if self._blocks:
                add_coverage(self.store, self._blocks.coverage)
            self._saved_at["corpus"] = time.time()
            return_free_memory()

    def _wind_up(self) -> None:
        for book in self._side_books:
            book.abandon()
            book.save(now=True)
        self._casebook.abandon()
        self._save(now=True)
        self._keep_unmerged()
        self._checkpoint(force=True)
        if not self.interrupted:
            self.progress.tally.add(self._past_the_break)
        self.damaged = self.store.read().damaged
        self.shipped = [entry for entry in self.shipped if entry.crasher.id not in self.entries]
        counts = {state.value: sum(entry.state is state for entry in self.entries.values()) for state in State}
        with self.store.changing_history() as history:
            run = {**self.summary(), "states": counts}
            history.record(self.plan.runtime.name, [*self.entries.values(), *self.shipped], run)
        if not self.interrupted:
            checkpoint.discard_progress(self.store, self.plan)
