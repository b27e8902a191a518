"""Judges each output of a session by the best witness that it has."""

from dataclasses import replace

import numpy as np

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.value import Array, Value, fingerprint, parts
from ortfuzz.oracles import arbiter, intended
from ortfuzz.oracles.arbiter import RIGHT, Judgement
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import HOST, Outcome, Verdict
from ortfuzz.oracles.reference.kernel import Undefined, Unevaluable

# Without a reference the tolerance rests on three nudged runs and not on twelve traces, so it is wider.
_UNREFERENCED_FACTOR = 8.0
UNOPTIMIZED = "the unoptimized session"


def judged(evidence: Evidence, outcome: Outcome) -> dict[str, Judgement]:
    """By output. A judgement with no witness says why there is none."""
    if outcome.target not in evidence.judgements:
        outputs = outcome.outputs or {}
        evidence.judgements[outcome.target] = {name: _judge(evidence, outcome, name, outputs[name]) for name in outputs}
    return evidence.judgements[outcome.target]


def verdict_of(evidence: Evidence, outcome: Outcome | None, name: str | None = None) -> Verdict | None:
    """For one output, or the worst of them all. None if nothing could be compared with a witness."""
    judgements = judged(evidence, outcome) if outcome else {}
    chosen = [each for output, each in judgements.items() if each.witness and name in (None, output)]
    return arbiter.worst(chosen).verdict if chosen else None


def peer_of(evidence: Evidence, outcome: Outcome) -> Outcome | None:
    """The unoptimized run to compare with: the provider's own, or else the host's."""
    own = outcome.target.optimized and not outcome.evaluated_by
    peer = evidence.baselines.get(outcome.target.provider if own else HOST)
    return peer if peer and peer is not outcome and peer.outputs is not None else None


def lacks_reference(evidence: Evidence, name: str) -> Exception | None:
    held = evidence.arbiter.evaluation.outputs[name] if evidence.arbiter else evidence.gaps[0]
    return held if isinstance(held, Unevaluable | InvalidGraph) else None


def _judge(evidence: Evidence, outcome: Outcome, name: str, actual: Value) -> Judgement:
    peer, gap = peer_of(evidence, outcome), lacks_reference(evidence, name)
    theirs = peer.outputs[name] if peer and peer.outputs and name in peer.outputs else None
    if gap is None and evidence.arbiter:
        if peer and fingerprint(actual) == fingerprint(theirs):
            return judged(evidence, peer)[name]
        trusted = verdict_of(evidence, peer, name) is Verdict.CLEAN
        own = trusted and (outcome.target.optimized or outcome.evaluated_by)
        judgement = evidence.arbiter.judge(name, actual, outcome.fired, theirs if own else None)
        if judgement.verdict is Verdict.FAILS and not own and evidence.arbiter.overflows:
            return Judgement(Verdict.UNJUDGED, "NaN or infinity arises, of which the spec says little")
        return judgement
    if peer is None or isinstance(gap, Undefined | InvalidGraph):
        return Judgement(Verdict.UNJUDGED, str(gap), witness="")
    expected, runs = parts(theirs), [parts(run[name]) for run in evidence.nudged.get(peer.target.provider, ())]
    nudged = [run for run in runs if len(run) == len(expected)] if not intended.lossy(outcome.fired) else []
    judgement = arbiter.of_parts(
        name, actual, len(expected), lambda at, array: _by_peer(array, expected[at], [run[at] for run in nudged])
    )
    same_provider = peer.target.provider == outcome.target.provider or outcome.evaluated_by
    return replace(judgement, witness=UNOPTIMIZED if same_provider else f"the {HOST.upper()} provider")


def _by_peer(actual: Array, expected: Array, nudged: list[Array]) -> Judgement:
    misfit = arbiter.misfit(actual, expected.shape, expected.dtype)
    floor = arbiter.last_bits(expected.dtype, arbiter.magnitude(expected))
    if not misfit and (arbiter.distance(actual, expected) <= floor).all():
        return RIGHT
    if any(run.shape != expected.shape for run in nudged) or not (nudged or misfit):
        return Judgement(Verdict.UNJUDGED, "sessions differ, and nothing tells how far they may")
    if misfit:
        return misfit
    spread = np.max([arbiter.distance(run, expected) for run in nudged], 0)
    spread = np.full_like(spread, spread.max()) if is_float(expected.dtype) else spread
    judgement = arbiter.rule(actual, expected, _UNREFERENCED_FACTOR * floor, _UNREFERENCED_FACTOR * spread)
    return arbiter.unless_gross(judgement, actual, expected)
