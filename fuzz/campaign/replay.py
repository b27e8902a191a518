"""Rechecks saved crashers on a build, and says what has changed."""

import contextlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from ortfuzz.fuzz.campaign.pool import Pool
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.known import with_inputs
from ortfuzz.fuzz.errors import OrtfuzzError
from ortfuzz.fuzz.investigate.recheck import Recheck
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.history import Entry, History, State
from ortfuzz.fuzz.store.store import Store
from ortfuzz.oracles.outcome import Verdict
from ortfuzz.oracles.symptom import Kind, Symptom

Await = Callable[[Future[Any]], Any]


def _rechecked(pool: Pool, crashers: Sequence[Crasher], store: Store, awaited: Await = Future.result) -> list[Recheck]:
    shown_on = store.history().shown_on
    return [*map(awaited, [pool.submit("recheck", each.bare(), shown_on.get(each.id, ())) for each in crashers])]


def replay(
    pool: Pool, crashers: Sequence[Crasher], store: Store, build: str, awaited: Await = Future.result
) -> list[Entry]:
    """A variant that outlives its group's fix has another cause, and becomes a crasher of its own."""
    history = store.history()

    def entries(chosen: Sequence[Crasher]) -> list[Entry]:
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


def _entry(crasher: Crasher, answer: Recheck, history: History, build: str) -> Entry:
    if not answer.verdict.decisive:
        return Entry(crasher, State.SKIPPED, f"{answer.result}: {answer.detail}")
    state = history.state_after(crasher.id, answer.verdict is Verdict.FAILS, build)
    return Entry(crasher, state, "" if answer.fires else answer.result, answer.shown_on)


def _with_stack(finding: Finding, seen: Symptom) -> Finding:
    return replace(finding, symptom=replace(finding.symptom, stack=seen.stack, report=seen.report))


def give_conditions(pool: Pool, entries: Sequence[Entry], store: Store, awaited: Await = Future.result) -> None:
    """To the repros from an older format that show here. Until they have them, they can explain nothing."""
    live = [entry for entry in entries if entry.state not in (State.FIXED, State.SKIPPED)]
    repros = (each for entry in live for each in (entry.crasher, *entry.crasher.variants))
    bare = [each for each in repros if each.finding.conditions is None and each.record.minimized and store.holds(each)]
    for crasher, future in zip(bare, [pool.submit("study", each.bare()) for each in bare], strict=True):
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
    shrunk = [bug for future in futures if (bug := future.result().bug)]
    store.add(shrunk)
    return len(shrunk)
