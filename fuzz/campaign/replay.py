"""Rechecks saved crashers on a build, and says what has changed."""

import contextlib
import logging
import math
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass, replace
from typing import Any

from ortfuzz.fuzz.campaign.driver import Shrunk
from ortfuzz.fuzz.campaign.pool import Pool
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.known import with_inputs
from ortfuzz.fuzz.cause.likeness import effects_agree, places_agree
from ortfuzz.fuzz.errors import OrtfuzzError
from ortfuzz.fuzz.investigate.recheck import Recheck
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.history import Entry, History, State
from ortfuzz.fuzz.store.store import Store
from ortfuzz.oracles.outcome import Verdict
from ortfuzz.oracles.symptom import Kind, Symptom

log = logging.getLogger(__name__)

Await = Callable[[Future[Any]], Any]

# Each save reads the whole store.
_SAVED_TOGETHER = 20


@dataclass
class Replayed(Entry):
    """`seen` is the symptom as this build shows it."""

    seen: Symptom | None = None

    @property
    def as_here(self) -> Crasher:
        """A stored stack holds only for the build that it came from."""
        crasher = self.crasher
        return replace(crasher, finding=_with_stack(crasher.finding, self.seen)) if self.seen else crasher


def _rechecked(pool: Pool, crashers: Sequence[Crasher], store: Store, awaited: Await = Future.result) -> list[Recheck]:
    shown_on = store.history().shown_on
    return [*map(awaited, [pool.submit("recheck", each.bare(), shown_on.get(each.id, ())) for each in crashers])]


def replay(
    pool: Pool, crashers: Sequence[Crasher], store: Store, build: str, awaited: Await = Future.result
) -> list[Replayed]:
    """A variant that outlives its group's fix has another cause, and becomes a crasher of its own."""
    history = store.history()

    def entries(chosen: Sequence[Crasher]) -> list[Replayed]:
        answers = _rechecked(pool, chosen, store, awaited)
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


def _with_stack(finding: Finding, seen: Symptom) -> Finding:
    return replace(finding, symptom=replace(finding.symptom, stack=seen.stack, report=seen.report))


def lacks_conditions(crasher: Crasher) -> bool:
    return crasher.finding.conditions is None and crasher.record.minimized


def give_conditions(
    pool: Pool, crashers: Sequence[Crasher], store: Store, awaited: Await = Future.result, deadline: float = math.inf
) -> None:
    """To the repros from an older format that show here."""
    bare = [each for each in crashers if lacks_conditions(each) and store.holds(each)]
    if any(each.path and each.path.is_relative_to(store.state) for each in bare):
        # The first write to the store moves these.
        with contextlib.suppress(OrtfuzzError), store.writing():
            paths = {each.id: each.path for each in store.read().all}
            for each in bare:
                each.path = paths.get(each.id)
    for crasher, future in zip(bare, [pool.submit("study", each.bare(), deadline) for each in bare], strict=True):
        if (studied := awaited(future)) and crasher.path:
            crasher.finding = studied.finding
            with contextlib.suppress(OrtfuzzError):
                store.revise(crasher.path, studied.finding, studied.record.neighbour)


def record_stacks(pool: Pool, crashers: Sequence[Crasher], store: Store, build: str) -> list[Crasher]:
    """For the crashes and hangs that have none. A stack is linked to its crasher's build, so it has to be that one."""
    bare = [
        each
        for each in crashers
        if each.finding.symptom.kind in (Kind.CRASH, Kind.HANG) and not each.finding.symptom.stack
        if each.record.build == build
    ]
    return [
        store.revise(crasher.path, _with_stack(crasher.finding, answer.symptom))
        for crasher, answer in zip(bare, _rechecked(pool, bare, store), strict=True)
        if crasher.path and answer.verdict is Verdict.FAILS and answer.symptom and answer.symptom.stack
    ]


def reduce_again(pool: Pool, crashers: Sequence[Crasher], store: Store, *, on_gpu: bool) -> int:
    """Returns how many were rewritten. One that does not show stays as it is, and so does a GPU's word without one."""
    chosen = [each.bare() for each in crashers if on_gpu or each.record.cuda != "gpu"]
    answers = [pool.submit("shows", each) for each in chosen]
    shown = [each for each, answer in zip(chosen, answers, strict=True) if answer.result()]
    futures = [pool.submit("shrink", replace(each, case=with_inputs(each.case)), math.inf) for each in shown]
    unsaved, kept = list[Bug](), list[Crasher]()
    for old, future in zip(shown, futures, strict=True):
        if new := _accepted(old, future):
            unsaved.append(new)
        else:
            kept.append(old)
        if len(unsaved) == _SAVED_TOGETHER:
            store.add(unsaved)
            unsaved = []
    store.add(unsaved)
    give_conditions(pool, kept, store)
    return len(shown) - len(kept)


def _accepted(old: Crasher, future: Future[Shrunk]) -> Bug | None:
    """A reduction can slip to another bug. Only the blame may change, and the user is told if it does."""
    try:
        new = future.result().bug
    except (OrtfuzzError, BrokenExecutor):
        raise
    except Exception as error:
        log.warning("%s stays as it was: reducing it failed inside ortfuzz: %r", old.id, error)
        return None
    if new is None:
        log.warning("%s stays as it was: it did not show again", old.id)
        return None
    before, after = old.finding, new.finding
    if before.symptom.target.provider != after.symptom.target.provider or not _shows_alike(before, after):
        log.warning("%s stays as it was: it reduces to another bug: %s", old.id, after.title)
        return None
    if not places_agree(before, after):
        log.warning("%s is now blamed on %s, and was on %s", old.id, after.culprit, before.culprit)
    return new


def _shows_alike(before: Finding, after: Finding) -> bool:
    return before.symptom.kind is after.symptom.kind or effects_agree(before, after)
