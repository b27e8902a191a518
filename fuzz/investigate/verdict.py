"""Puts an assessment into words and into JSON."""

import math
from typing import Any

from ortfuzz.oracles.assessment import Assessment, Lost
from ortfuzz.oracles.outcome import Verdict

_LISTED = 6


def in_words(assessment: Assessment) -> str:
    reason, losses = assessment.reason, _losses(assessment.lost)
    if assessment.verdict is Verdict.CLEAN:
        witnesses = "; ".join(f"{who} on {_listed(names)}" for who, names in assessment.witnesses.items())
        opening = f"Clean: every level agrees with {witnesses}."
        if losses:
            opening = f"No bug, but precision is lost by design, as judged by {witnesses}."
        return " ".join(filter(None, [opening, *losses, reason, *_gaps(assessment.untested)]))
    opening = {
        Verdict.FAILS: "ONNX Runtime is at fault.",
        Verdict.INVALID: f"The model, its inputs or its options are at fault: {reason}",
        Verdict.UNSUPPORTED: f"Unsupported by this build, so it can't tell: {reason}",
        Verdict.UNJUDGED: f"Unjudged: {reason}",
    }[assessment.verdict]
    return " ".join([f"{opening.rstrip('. ')}.", *losses]) if losses else opening


def loss_summary(lost: Lost) -> dict[str, Any]:
    error = lost.error if math.isfinite(lost.error) else None
    where = {"value": lost.value, "provider": lost.target.provider, "level": lost.target.level}
    effect = lost.effect if lost.effect is not None and math.isfinite(lost.effect) else None
    where |= {"node": lost.node, "operator": lost.operator} if lost.node else {}
    return {**where, "error": error, "effect": effect, "reason": lost.loss.reason, "remedy": lost.loss.remedy}


def _losses(lost: tuple[Lost, ...]) -> list[str]:
    """Each reason is given once. The nodes that matter most follow, in order."""
    firsts = {each.loss: each for each in reversed(lost)}
    ranked = [
        f"{each.node!r} ({each.operator}) by {100 * each.effect:.2g}% ({each.loss.remedy.rstrip('.')})"
        for each in lost[:_LISTED]
        if each.effect is not None
    ]
    ranking = [f"Alone, these nodes move the outputs most: {'; '.join(ranked)}."] if ranked else []
    return [*(_loss(each) for each in lost if firsts[each.loss] is each), *ranking]


def _loss(lost: Lost) -> str:
    size = f"by up to {100 * lost.error:.3g}% of its size" if math.isfinite(lost.error) else "without bound"
    where = f"{lost.target.provider.upper()} at level {lost.target.level}"
    return f"{lost.value!r} is off {size} on {where}. {lost.loss.reason} Remedy: {lost.loss.remedy.rstrip('.')}."


def _gaps(untested: dict[str, str]) -> list[str]:
    gaps = [f"Untested: {what} ({why[:200]})." for what, why in untested.items()]
    return gaps if len(gaps) <= _LISTED else [*gaps[:_LISTED], f"--json names {len(gaps) - _LISTED} more."]


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names)) if len(names) <= _LISTED else f"{len(names)} outputs"
