"""The campaign's loop. It deals out batches and takes their results in a fixed order, so `--jobs` changes nothing."""

from __future__ import annotations

import logging
import math
import re
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from typing import Any, TypeVar

from ortfuzz.fuzz.campaign import checkpoint
from ortfuzz.fuzz.campaign.checkpoint import Progress
from ortfuzz.fuzz.campaign.driver import Batch, BatchResult
from ortfuzz.fuzz.campaign.failures import Failures
from ortfuzz.fuzz.campaign.feedback import Feedback
from ortfuzz.fuzz.campaign.isolate import Suspect
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.pool import Pool
from ortfuzz.fuzz.campaign.replay import replay
from ortfuzz.fuzz.errors import OrtfuzzError
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.history import Entry, History, State
from ortfuzz.fuzz.store.store import Store, causes_of, shipped_corpus

log = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_INTERNAL_ERRORS = 20
_CHECKPOINT_SECONDS = 2
_CORPUS_SECONDS = 30


@dataclass(frozen=True)
class Budget:
    """None is no limit. Both count what earlier parts of a resumed campaign spent."""

    seconds: float | None = None
    cases: int | None = None


def _lookahead(merged: int) -> int:
    """How many batches are dealt ahead of those whose results are in. Few at first, when there is most to learn."""
    return min(24 + merged // 4, 160)


class Campaign:
    """`entries` holds the crashers by id, with their states on this build.

    `shipped` is the same for the package's corpus.
    """

    def __init__(self, plan: Plan, store: Store, pool: Pool, budget: Budget, progress: Progress | None = None) -> None:
        self.plan, self.progress = plan, progress or Progress(plan.seed)
        self.entries: dict[str, Entry] = {}
        self.shipped: list[Entry] = []
        self.interrupted = False
        self.store, self._pool, self._budget, self._history = store, pool, budget, History(store)
        self._started = time.time() - self.progress.seconds
        self._deadline = self._started + (math.inf if budget.seconds is None else budget.seconds)
        self._feedback = Feedback()
        if plan.feedback:
            self._feedback = checkpoint.load_feedback(store) if progress else checkpoint.starting_feedback(store, plan)
        self._menu: list[str] = []
        self._causes = causes_of([])
        self._failures = Failures()
        self._unbroken = True
        self._dealt = self.progress.next_batch
        self._waiting: deque[Batch] = deque()
        self._exploring: deque[Future[BatchResult]] = deque()
        self._finishing: deque[tuple[Suspect | Crasher, Future[Crasher | None]]] = deque()
        self._saved_at = {"progress": time.time(), "corpus": time.time()}

    @property
    def seconds(self) -> float:
        return time.time() - self._started

    def interrupt(self) -> None:
        """Wind up, saving what was found. Safe in a signal handler."""
        self.interrupted = True
        self._pool.interrupt()

    def run(self, on_progress: Callable[[Campaign], None] = lambda campaign: None) -> None:
        self._menu = self._pool.submit("menu").result()
        self._checkpoint(force=True)
        self._recheck_store()
        self._deal()
        while self._submit():
            busy: list[Future[Any]] = [*self._exploring, *(future for _, future in self._finishing)]
            wait([future for future in busy if not future.done()], 0.25, FIRST_COMPLETED)
            self._collect()
            self._checkpoint()
            on_progress(self)
        self._wind_up()

    def summary(self) -> dict[str, Any]:
        tally, runtime = self.progress.tally, self.plan.runtime
        known = list(dict.fromkeys(runtime.transformer_order))
        return {
            "build": runtime.name,
            "cuda": runtime.cuda,
            "device": runtime.device,
            "seed": self.plan.seed,
            "cases": tally.cases,
            "valid_cases": tally.valid,
            **{f"{name}_cases": tally.counts[name] for name in ("unjudged", "unsupported", "invalid", "redrawn")},
            "loaded_only_cases": tally.counts["loaded only"],
            "cuda_cases": tally.counts["on cuda"],
            "sessions": tally.counts["sessions"],
            "seconds": round(self.seconds, 2),
            "cases_digest": f"{tally.digest:016x}",
            "optimizers_fired": sorted(tally.fired),
            "optimizers_known": sorted({*known, *tally.fired}),
            "optimizers_missed": [name for name in known if name not in tally.fired],
            "gqa_backends": dict(sorted(tally.backends.items())),
            "workspace_rules": dict(sorted(tally.workspace.items())),
            "internal_errors": tally.counts["internal errors"],
            "interrupted": self.interrupted,
        }

    def _recheck_store(self) -> None:
        crashers = self.store.crashers()
        ours = {crasher.id for crasher in crashers}
        entries = replay(
            self._pool, [*crashers, *(each for each in shipped_corpus() if each.id not in ours)], self._history
        )
        self.entries = {entry.crasher.id: entry for entry in entries[: len(crashers)]}
        self.shipped = entries[len(crashers) :]
        for cause, entry in self.entries.items():
            if entry.state is State.KNOWN and cause in self.progress.states:
                entry.state = State(self.progress.states[cause])
            elif entry.state is State.KNOWN and any(
                entry.crasher.finding.keys[0] in each.finding.keys for each in self.progress.pending
            ):
                entry.state = State.NEW
            self._note(entry)
        # The cause of a crasher that no longer shows is unknown again, so that another case of it is noticed.
        self._causes = causes_of(
            [entry.crasher for entry in self.entries.values() if entry.state not in (State.FIXED, State.SKIPPED)]
        )
        unfinished = [
            each.crasher
            for each in self.entries.values()
            if each.state is not State.FIXED and not each.crasher.record.minimized
        ]
        for suspect in self.progress.pending:
            self._causes.add(self._causes.match(suspect.finding) or suspect.finding.id, suspect.finding)
            self._finish(suspect)
        for crasher in unfinished:
            self._finish(crasher)

    def _note(self, entry: Entry) -> None:
        self.entries[entry.crasher.id] = entry
        if entry.state in (State.NEW, State.REGRESSED):
            self.progress.states[entry.crasher.id] = entry.state.value

    def _deal(self) -> None:
        """Prepare batches with what is known now. This happens only when a result is merged, and so at fixed points."""
        plan, size, causes = self.plan, self.plan.batch_size, self._causes.copy()
        while self._dealt < self.progress.next_batch + _lookahead(self.progress.next_batch):
            start = (self._dealt * plan.shard[1] + plan.shard[0] - 1) * size
            indices = range(
                start, start + size if self._budget.cases is None else min(start + size, self._budget.cases)
            )
            if not indices:
                return
            tried = bytes(self._feedback.tried.bits) if plan.feedback else b""
            parents = self._feedback.sample(self._menu, size, f"{plan.seed} {start}")
            self._waiting.append(Batch(indices, causes, parents, tried, self._failures))
            self._dealt += 1

    def _submit(self) -> bool:
        """Keep every driver busy. Returns whether anything is still under way."""
        running = sum(not future.done() for future in self._exploring)
        while self._waiting and running < self._pool.jobs + 1 + self._pool.jobs // 4 and not self._is_over():
            self._exploring.append(self._pool.submit("explore", self._waiting.popleft(), self._deadline))
            running += 1
        return bool(self._exploring or self._finishing)

    def _is_over(self) -> bool:
        return self.interrupted or time.time() >= self._deadline

    def _finish(self, item: Suspect | Crasher) -> None:
        self._finishing.append((item, self._pool.submit("finish", item, self._deadline)))

    def _collect(self) -> None:
        while self._exploring and self._exploring[0].done():
            self._merge(self._survived(self._exploring.popleft()) or BatchResult())
        while self._finishing and self._finishing[0][1].done():
            item, future = self._finishing.popleft()
            crasher = self._survived(future)
            if future.exception() and isinstance(item, Suspect):
                # Past its deadline, a finding is confirmed and saved without being reduced.
                crasher = self._survived(self._pool.submit("finish", item, 0))
            self._save(item, crasher)

    def _survived(self, future: Future[T]) -> T | None:
        """A fault of ortfuzz's own costs one task and is reported. Many of them end the campaign."""
        try:
            return future.result()
        except (OrtfuzzError, BrokenExecutor):
            raise
        except Exception as error:
            self.progress.tally.counts["internal errors"] += 1
            if self.progress.tally.counts["internal errors"] > _MAX_INTERNAL_ERRORS:
                raise
            frames = re.findall(r'File "(.*)", line (\d+)', str(error.__cause__))
            log.warning("a task failed inside ortfuzz, and is skipped: %r at %s", error, frames[-3:])
            return None

    def _merge(self, result: BatchResult) -> None:
        # Batches after one that was cut short are not counted, since a resumed campaign tries them again.
        self._unbroken = self._unbroken and result.complete
        if self._unbroken:
            self.progress.next_batch += 1
            self.progress.tally.add(result.tally)
        for recipe, features in result.reached if self.plan.feedback else ():
            self._feedback.learn(recipe, features)
        for suspect in result.suspects:
            self._failures = self._failures.plus(suspect.recipe)
            known = self._causes.match(suspect.finding)
            self._causes.add(known or suspect.finding.id, suspect.finding)
            if known is None:
                self.progress.pending.append(suspect)
                self._finish(suspect)
                self._saved_at["progress"] = 0
        self._deal()

    def _save(self, item: Suspect | Crasher, crasher: Crasher | None) -> None:
        # The suspect is on disk before its crasher, so that a resumed run still knows the crasher to be new.
        self._checkpoint()
        if crasher is None:
            self._causes.forget(item.finding.id if isinstance(item, Suspect) else "")
        else:
            fixed = {cause for cause, entry in self.entries.items() if entry.state is State.FIXED}
            stored, is_new = self.store.add(crasher, apart_from=fixed)
            before = self.entries.get(stored.id)
            state = State.NEW if is_new else before.state if before else State.KNOWN
            self._note(Entry(stored, State.KNOWN if state is State.SKIPPED else state))
        if isinstance(item, Suspect):
            self.progress.pending.remove(item)

    def _checkpoint(self, *, force: bool = False) -> None:
        self.progress.seconds = self.seconds
        if force or time.time() - self._saved_at["progress"] > _CHECKPOINT_SECONDS:
            checkpoint.save_progress(self.store, self.plan, self.progress)
            self._saved_at["progress"] = time.time()
        if self.plan.feedback and (force or time.time() - self._saved_at["corpus"] > _CORPUS_SECONDS):
            checkpoint.save_feedback(self.store, self._feedback)
            self._saved_at["corpus"] = time.time()

    def _wind_up(self) -> None:
        for cause in self._causes.findings:
            keys = self._causes.keys_of(cause)
            entry = next(
                (
                    each
                    for each in self.entries.values()
                    if keys and keys[0] in each.crasher.record.keys and each.state is not State.FIXED
                ),
                None,
            )
            if entry:
                entry.crasher = self.store.add_keys(entry.crasher, keys)
        self._checkpoint(force=True)
        self.shipped = [entry for entry in self.shipped if entry.crasher.id not in self.entries]
        entries = [*self.entries.values(), *self.shipped]
        counts = {state.value: sum(entry.state is state for entry in self.entries.values()) for state in State}
        states = [(entry.crasher.id, entry.state) for entry in entries]
        self._history.record(self.plan.runtime.name, states, {**self.summary(), "states": counts})
        if not self.interrupted:
            checkpoint.discard_progress(self.store, self.plan)
