"""Brings stored crashers up to date: gives them their conditions and stacks, or reduces them again."""

import contextlib
import logging
import math
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future
from dataclasses import replace

from ortfuzz.fuzz.campaign.driver import Shrunk
from ortfuzz.fuzz.campaign.pool import Pool
from ortfuzz.fuzz.campaign.replay import Await, rechecked, with_stack
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.known import with_inputs
from ortfuzz.fuzz.cause.likeness import effects_agree, places_agree
from ortfuzz.fuzz.errors import OrtfuzzError
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.store import Store
from ortfuzz.oracles.outcome import Verdict
from ortfuzz.oracles.symptom import Kind

log = logging.getLogger(__name__)

# Each save reads the whole store.
_SAVED_TOGETHER = 20


def lacks_conditions(crasher: Crasher) -> bool:
    return crasher.finding.conditions is None and crasher.record.minimized


def give_conditions(
    pool: Pool, crashers: Sequence[Crasher], store: Store, awaited: Await = Future.result, deadline: float = math.inf
) -> None:
    """To those of the store's own repros that lack them, and that show here."""
    bare = [each for each in crashers if lacks_conditions(each) and store.holds(each)]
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
        store.revise(crasher.path, with_stack(crasher.finding, answer.symptom))
        for crasher, answer in zip(bare, rechecked(pool, bare, store), strict=True)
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
