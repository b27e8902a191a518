"""Wrong values, shapes or types, and which side has them."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ortfuzz.generators.value import Feeds, Value, parts
from ortfuzz.oracles import doubt
from ortfuzz.oracles.arbiter import Arbiter
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.judgement import distance, magnitude
from ortfuzz.oracles.outcome import HOST, Outcome, Verdict, Witness
from ortfuzz.oracles.symptom import Kind, Symptom
from ortfuzz.oracles.witnesses import judged, peer_of, verdict_of

# As shares of an output's largest element, and as a ratio of two such.
_FAR_OFF, _DWARFING = 0.5, 8


def mismatches(evidence: Evidence) -> Iterator[Symptom]:
    for outcome in evidence.outcomes.values():
        for name, each in judged(evidence, outcome).items():
            if each.verdict is Verdict.FAILS and (witnesses := _witnesses(evidence, outcome, name, each.witness)):
                seen = Symptom(
                    Kind.MISMATCH,
                    outcome.target,
                    each.message,
                    witnesses=witnesses,
                    output=name,
                    tolerance=each.tolerance,
                    part=each.part,
                    misshapen=each.misshapen,
                )
                yield replace(seen, doubt=doubt.about_result(evidence, seen))


def _witnesses(evidence: Evidence, wrong: Outcome, name: str, first: Witness | None) -> tuple[Witness, ...]:
    """There are none against a session that is not the one to report the fault."""
    if first == Witness.REFERENCE:
        seconds = _seconded(evidence, wrong, name)
        return () if seconds is None else (first, *seconds)
    return (first,) if first and not _is_inherited(evidence, wrong, name) else ()


def _is_inherited(evidence: Evidence, wrong: Outcome, name: str) -> bool:
    """Whether an unoptimized session has the fault, and reports it."""
    own = evidence.baselines.get(wrong.target.provider) if wrong.target.optimized else None
    others = (each for each in (own, peer_of(evidence, wrong)) if each)
    return any(verdict_of(evidence, e, name) is Verdict.FAILS and not _dwarfs(evidence, wrong, e, name) for e in others)


def _dwarfs(evidence: Evidence, wrong: Outcome, other: Outcome, name: str) -> bool:
    """Whether the reference finds one session so much further off than another that it has a fault of its own.

    Two sessions that are both far off may only have read different garbage.
    """
    ours, theirs = (judged(evidence, each)[name] for each in (wrong, other))
    if not (
        ours.witness == theirs.witness == Witness.REFERENCE and evidence.arbiter and wrong.outputs and other.outputs
    ):
        return False
    mine, smaller = (_error(evidence.arbiter, name, each[name]) for each in (wrong.outputs, other.outputs))
    return smaller < _FAR_OFF and mine > _DWARFING * smaller


def _error(reference: Arbiter, name: str, actual: Value) -> float:
    """The largest, as a share of the largest right element. Another shape is infinitely far off."""
    errors = [0.0]
    for at, tensor in enumerate(parts(actual)):
        expected = reference.expected((name, at))
        if expected is None or expected.shape != tensor.shape:
            return math.inf
        judged_there, values = ~np.ma.getmaskarray(expected), np.ma.getdata(expected)
        largest = distance(tensor, values).max(initial=0, where=judged_there)
        errors.append(float(largest) / (magnitude(values[judged_there]) or 1.0))
    return max(errors)


def _seconded(evidence: Evidence, wrong: Outcome, name: str) -> tuple[Witness, ...] | None:
    """What sides with the reference against a wrong output. None if another session has the fault, and reports it."""
    if wrong.target.optimized and _is_inherited(evidence, wrong, name):
        return None
    plain = evidence.without_steps.get(wrong.target)
    if plain and _is_right(evidence, plain.outputs, name, plain.fired):
        return (Witness.WITHOUT_STEPS,)
    if wrong.target.optimized:
        if (peer := peer_of(evidence, wrong)) is None:
            return (Witness.ORIGINAL_GRAPH,) if wrong.evaluated_by else None
        if verdict_of(evidence, peer, name) is Verdict.CLEAN:
            return (Witness.UNOPTIMIZED,)
        return () if verdict_of(evidence, peer, name) and _dwarfs(evidence, wrong, peer, name) else None
    for other in evidence.outcomes.values():
        if other.evaluated_by is None and verdict_of(evidence, other, name) is Verdict.CLEAN:
            return (Witness.OTHER_SESSION,)
    before = evidence.previous.get(wrong.target.provider)
    if before and _is_right(evidence, before.outputs, name):
        return (Witness.OLDER_BUILD,)
    on_host = evidence.baselines.get(HOST)
    if on_host and on_host is not wrong and verdict_of(evidence, on_host, name):
        return () if _dwarfs(evidence, wrong, on_host, name) else None
    return (Witness.GIVEN,) if _is_right(evidence, evidence.given, name) else ()


def _is_right(evidence: Evidence, outputs: Feeds | None, name: str, fired: tuple[str, ...] = ()) -> bool:
    if not (evidence.arbiter and outputs and name in outputs):
        return False
    return evidence.arbiter.judge(name, outputs[name], fired).verdict is Verdict.CLEAN
