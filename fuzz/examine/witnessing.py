"""Runs the sessions that serve as witnesses: a case without its steps, and its nudged runs."""

from dataclasses import replace

import numpy as np

from ortfuzz.fuzz.harness.harness import ERRORS, INFO, Harness
from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.steps import without_steps
from ortfuzz.generators.value import Array, Feeds, fingerprint, mapped
from ortfuzz.oracles.disturbances import nudge
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import Outcome, Target
from ortfuzz.oracles.witnesses import lacks_reference, peer_of, why_open

_NUDGED_RUNS = 3


def unreferenced(evidence: Evidence, outcome: Outcome) -> list[str]:
    """The outputs that have one right value, which the reference does not know."""
    names = (outcome.outputs or ()) if evidence.gaps else ()
    return [name for name in names if lacks_reference(evidence, name) and not why_open(evidence, name)]


def run_without_steps(harness: Harness, evidence: Evidence, target: Target, *, run: bool) -> None:
    if evidence.case.settings.steps and target not in evidence.without_steps:
        severity = INFO if target.optimized else ERRORS
        evidence.without_steps[target] = harness.session(
            without_steps(evidence.case), target, run=run, severity=severity
        )


def nudge_if_needed(harness: Harness, evidence: Evidence, outcome: Outcome) -> None:
    """Without a reference, stability is measured on the unoptimized session itself, once a witness differs."""
    names, actual = unreferenced(evidence, outcome), outcome.outputs or {}
    if not names:
        return
    provider, plain = outcome.target.provider, evidence.without_steps.get(outcome.target)
    witnesses = [(provider, plain.outputs)] if plain else []
    if peer := peer_of(evidence, outcome):
        witnesses.append((peer.target.provider, peer.outputs))
    elif not outcome.evaluated_by:
        before = evidence.previous.get(provider)
        witnesses += [(provider, evidence.given), (provider, before.outputs if before else None)]
    for nudged_on, theirs in witnesses:
        differs = theirs and any(
            fingerprint(actual[name]) != fingerprint(theirs[name]) for name in theirs.keys() & names
        )
        if differs and nudged_on not in evidence.nudged:
            evidence.nudged[nudged_on] = _nudged_runs(harness, evidence, Target(nudged_on, "disable"))


def _nudged_runs(harness: Harness, evidence: Evidence, target: Target) -> list[Feeds]:
    # Steps that go wrong must not widen the tolerance that is to show it.
    case, rng = without_steps(evidence.case), np.random.default_rng(0)

    def nudged(array: Array) -> Array:
        return nudge(array.astype(np.float64), array.dtype, rng).astype(array.dtype) if is_float(array.dtype) else array

    feeds = ({name: mapped(each, nudged) for name, each in (case.feeds or {}).items()} for _ in range(_NUDGED_RUNS))
    runs = [harness.session(replace(case, feeds=each, expected=None), target, severity=ERRORS) for each in feeds]
    return [run.outputs for run in runs if run.outputs is not None]
