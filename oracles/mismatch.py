"""Wrong values, shapes or types, and which side has them."""

from collections.abc import Iterator

import numpy as np

from ortfuzz.generators.case import Feeds
from ortfuzz.generators.dtypes import is_float
from ortfuzz.oracles import arbiter
from ortfuzz.oracles.arbiter import Judgement, Ruling
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import REFERENCE_ALONE, Kind, Symptom
from ortfuzz.oracles.intended import ALLOWANCES
from ortfuzz.oracles.outcome import Outcome

# Without a reference the tolerance rests on three nudged runs and not on twelve traces, so it is wider.
_UNREFERENCED_FACTOR = 8.0
_LOSSY = frozenset(name for row in ALLOWANCES if row.lossy for name in row.optimizers)


def mismatches(evidence: Evidence) -> Iterator[Symptom]:
    for outcome in evidence.outcomes.values():
        judgement = judged(evidence, outcome)
        witness = _witness(evidence, outcome) if judgement and judgement.ruling is Ruling.WRONG else None
        if judgement and witness:
            yield Symptom(
                Kind.MISMATCH, outcome.target, judgement.message, False, witness, judgement.output, judgement.tolerance
            )


def judged(evidence: Evidence, outcome: Outcome) -> Judgement | None:
    """None if the session gave no outputs, or nothing can judge them."""
    if outcome.target not in evidence.judgements:
        evidence.judgements[outcome.target] = _judge(evidence, outcome)
    return evidence.judgements[outcome.target]


def _is_right(evidence: Evidence, outcome: Outcome) -> bool:
    judgement = judged(evidence, outcome)
    return judgement is not None and judgement.ruling is Ruling.RIGHT


def comparable_baseline(evidence: Evidence, outcome: Outcome) -> Outcome | None:
    """The unoptimized run to compare with. A dry CUDA session has none of its own, and borrows the CPU's."""
    baseline = evidence.baselines.get("cpu" if outcome.evaluated_by else outcome.target.provider)
    return baseline if baseline and baseline is not outcome and baseline.outputs is not None else None


def _judge(evidence: Evidence, outcome: Outcome) -> Judgement | None:
    if outcome.outputs is None or evidence.meaningless:
        return None
    baseline = comparable_baseline(evidence, outcome)
    if evidence.arbiter is None:
        return _without_reference(evidence, outcome, baseline) if baseline else None
    if baseline and baseline.outputs and identical(outcome.outputs, baseline.outputs):
        return judged(evidence, baseline)
    trusted = baseline.outputs if baseline and _is_right(evidence, baseline) else None
    judgement = evidence.arbiter.judge(outcome.outputs, outcome.fired, trusted)
    if judgement.ruling is Ruling.WRONG and trusted is None and evidence.arbiter.overflows:
        # The spec says little of NaN and infinity, so they count only where an unoptimized run has them too.
        return Judgement(Ruling.UNSTABLE)
    return judgement


def identical(first: Feeds, second: Feeds) -> bool:
    return first.keys() == second.keys() and all(
        a.shape == b.shape
        and a.dtype == b.dtype
        and (a.tolist() == b.tolist() if a.dtype == object else a.tobytes() == b.tobytes())
        for a, b in ((first[name], second[name]) for name in first)
    )


def _without_reference(evidence: Evidence, outcome: Outcome, baseline: Outcome) -> Judgement | None:
    assert outcome.outputs is not None and baseline.outputs is not None
    nudged = evidence.nudged.get(baseline.target.provider)
    judgements = []
    for name, expected in baseline.outputs.items():
        if misfit := arbiter.misfit(name, outcome.outputs.get(name), expected.shape, expected.dtype):
            return misfit
        floor = arbiter.last_bits(expected.dtype, arbiter.magnitude(expected))
        if (arbiter.distance(outcome.outputs[name], expected) <= floor).all():
            continue
        if not nudged or _LOSSY.intersection(outcome.fired) or any(run[name].shape != expected.shape for run in nudged):
            return None
        spread = np.max([arbiter.distance(run[name], expected) for run in nudged], 0)
        spread = np.full_like(spread, spread.max()) if is_float(expected.dtype) else spread
        judgements.append(
            arbiter.rule(
                name, outcome.outputs[name], expected, _UNREFERENCED_FACTOR * floor, _UNREFERENCED_FACTOR * spread
            )
        )
    return arbiter.worst(judgements)


def _witness(evidence: Evidence, wrong: Outcome) -> str | None:
    """What sides with the reference against a wrong outcome. None if the fault is reported elsewhere."""
    if evidence.arbiter is None:
        return "the unoptimized session"
    if wrong.target.level != "disable":
        own, baseline = evidence.baselines.get(wrong.target.provider), comparable_baseline(evidence, wrong)
        if own and own.outputs is not None and not _is_right(evidence, own):
            return None
        if baseline is None:
            return "the float64 reference on the original graph" if wrong.evaluated_by else None
        return "the float64 reference and the unoptimized session" if _is_right(evidence, baseline) else None
    for other in evidence.outcomes.values():
        if other.evaluated_by is None and _is_right(evidence, other):
            return f"the float64 reference and {other.target.provider.upper()} at level {other.target.level}"
    before = evidence.previous.get(wrong.target.provider)
    if before and before.outputs and evidence.arbiter.judge(before.outputs).ruling is Ruling.RIGHT:
        return "the float64 reference and the older build"
    cpu = evidence.baselines.get("cpu")
    on_cpu_too = cpu and cpu is not wrong and cpu.outputs is not None
    return None if on_cpu_too else REFERENCE_ALONE
