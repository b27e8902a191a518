"""Rechecks saved crashers on a build, and says what has changed."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from ortfuzz.fuzz.campaign.pool import Pool
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.errors import OrtfuzzError
from ortfuzz.fuzz.investigate.recheck import Recheck
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.history import Entry, History, State
from ortfuzz.fuzz.store.store import Store
from ortfuzz.oracles.outcome import Verdict
from ortfuzz.oracles.symptom import Symptom

Await = Callable[[Future[Any]], Any]


@dataclass
class Replayed(Entry):
    """`seen` is the symptom as this build shows it."""

    seen: Symptom | None = None

    @property
    def as_here(self) -> Crasher:
        """A stored stack holds only for the build that it came from."""
        crasher = self.crasher
        return replace(crasher, finding=with_stack(crasher.finding, self.seen)) if self.seen else crasher


def rechecked(pool: Pool, crashers: Sequence[Crasher], store: Store, awaited: Await = Future.result) -> list[Recheck]:
    shown_on = store.history().shown_on
    return [*map(awaited, [pool.submit("recheck", each.bare(), shown_on.get(each.id, ())) for each in crashers])]


def replay(
    pool: Pool, crashers: Sequence[Crasher], store: Store, build: str, awaited: Await = Future.result
) -> list[Replayed]:
    """A variant that outlives its group's fix has another cause, and becomes a crasher of its own."""
    history = store.history()

    def entries(chosen: Sequence[Crasher]) -> list[Replayed]:
        answers = rechecked(pool, chosen, store, awaited)
        return [_entry(crasher, answer, history, build) for crasher, answer in zip(chosen, answers, strict=True)]

    found = entries(crashers)
    fixed = [entry for entry in found if entry.state is State.FIXED]
    variants = entries([variant for entry in fixed for variant in entry.crasher.variants])
    alive = {entry.crasher.id: entry for entry in variants if entry.state not in (State.FIXED, State.SKIPPED)}
    # Identity needs to know what is fixed. Where the store cannot be written, the caller's own record says so.
    if fixed:
        with contextlib.suppress(OrtfuzzError), store.changing_history() as changing:
            changing.record(build, [*fixed, *variants])
    if not alive:
        return found
    regrouped, states = store.regroup(), {entry.crasher.id: entry for entry in (*found, *alive.values())}
    for crasher in regrouped:
        if crasher.id in states:
            states[crasher.id].crasher = crasher
    return [*found, *(alive[crasher.id] for crasher in regrouped if crasher.id in alive)]


def _entry(crasher: Crasher, answer: Recheck, history: History, build: str) -> Replayed:
    if not answer.verdict.decisive:
        return Replayed(crasher, State.SKIPPED, f"{answer.result}: {answer.detail}")
    seen = answer.symptom if answer.verdict is Verdict.FAILS else None
    state = history.state_after(crasher.id, answer.verdict is Verdict.FAILS, build)
    return Replayed(crasher, state, "" if answer.fires else answer.result, answer.shown_on, seen=seen)


def with_stack(finding: Finding, seen: Symptom) -> Finding:
    return replace(finding, symptom=replace(finding.symptom, stack=seen.stack, report=seen.report))
