"""Runs the host half of a provider's kernels, on stand-in libraries. Only a failure counts, and never a value."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ortfuzz.fuzz.harness.harness import VERBOSE, Harness
from ortfuzz.fuzz.harness.worker import ENDS_ALIKE, LATER_RUNS
from ortfuzz.generators import stretching, workspace_keys
from ortfuzz.generators.case import Settings
from ortfuzz.generators.steps import steps_taken, without_steps
from ortfuzz.oracles import logs
from ortfuzz.oracles.declarations import is_unsupported
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import Outcome, Status, Target

THE_END, A_FAILURE, A_LIMIT = "the end", "a failure", "a declared limit"
_SHORT = (A_FAILURE, A_LIMIT, "")
_STOP = re.compile(r"ortfuzz: dry CUDA stops at (.+)")
_READ = "a read of the device"
_NOT_KEPT = "ortfuzz: dry CUDA has not kept a large weight"
_NO_WEIGHT = "ortfuzz: a kernel that reads a large weight back is not supported under dry CUDA"


def with_own_limit(outcome: Outcome) -> Outcome:
    """A kernel that reads back a weight which was not kept finds zeros, and what it says of those is no finding."""
    return replace(outcome, message=_NO_WEIGHT) if outcome.refused and _NOT_KEPT in outcome.log else outcome


def in_turn(harness: Harness, group: Sequence[Evidence], target: Target) -> tuple[Outcome, list[Evidence]]:
    """The session of the first of some cases that share a model, and those that end as it does."""
    first, *refed = group
    if first.case.settings != Settings():
        return session(harness, first, target, VERBOSE), [first]
    outcome = harness.session(first.case, target, severity=VERBOSE, then=[each.case for each in refed])
    log, went_on, later = outcome.log.partition(LATER_RUNS)
    if went_on and outcome.lost_worker:
        return session(harness, first, target, VERBOSE), [first]
    load = partial(harness.session, first.case, target, severity=VERBOSE, run=False)
    alike = [refed[int(number)] for number in re.findall(rf"{ENDS_ALIKE} (\d+)", later)]
    outcome = _read(replace(outcome, log=log), None, load)
    return outcome, [first, *(alike if outcome.placed else refed)]


def session(harness: Harness, evidence: Evidence, target: Target, severity: int, *, save: bool = False) -> Outcome:
    """A run that had to stop, or that failed with no node on the provider, gives the outcome of the load."""
    case, baseline = evidence.case, evidence.outcomes.get(target.baseline)
    # With no baseline, only the longest log says whether a failure is the provider's.
    attempt = partial(harness.session, case, target, severity=severity if baseline else VERBOSE, save=save)
    # Steps and carried state go on from a run's results, and a bound is judged against a run without it.
    steps = steps_taken(case)
    needs_results = (
        {*steps} - {stretching.STEP} or case.settings.carries or workspace_keys.BOUND in case.settings.config
    )
    if needs_results or (baseline and (not baseline.placed or baseline.dry_run == A_LIMIT)):
        return attempt(run=False)
    if steps and session(harness, replace(evidence, case=without_steps(case)), target, severity).dry_run in _SHORT:
        # What a kernel will not do at the small size says nothing of the large one.
        return attempt(run=False)
    return _read(attempt(), baseline, partial(attempt, run=False))


def _read(outcome: Outcome, baseline: Outcome | None, load: Callable[[], Outcome]) -> Outcome:
    target = outcome.target
    if not outcome.loaded:
        return outcome
    placed, stop = baseline or target.provider in logs.placement(outcome.log), _STOP.search(outcome.log)
    if placed and not stop and outcome.status is not Status.OK:
        # What the optimizers make of a graph can be judged even if a kernel declines it.
        is_first = not target.optimized or (baseline and baseline.dry_run != THE_END)
        if is_first and outcome.status is Status.ERROR and is_unsupported(outcome.message):
            return replace(outcome, status=Status.OK, message="", dry_run=A_LIMIT, declined=outcome.message)
        return replace(outcome, dry_run=A_FAILURE)
    # Outputs are read after the last node, so an error of that names none.
    ended = not stop or (stop[1] == _READ and "while running" not in outcome.message)
    reached = stop[1] if stop and not ended else THE_END
    where = reached if placed else ""
    if outcome.status not in (Status.OK, Status.ERROR):
        outcome = load()
    return replace(outcome, status=Status.OK, message="", outputs=None, dry_run=where) if outcome.loaded else outcome
