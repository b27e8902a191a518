"""Words a finding: its place, its effect and its conditions. No code reads these words."""

from __future__ import annotations

from typing import TYPE_CHECKING

import onnx

from ortfuzz.oracles.outcome import Witness
from ortfuzz.oracles.signatures import belies_inference, gist
from ortfuzz.oracles.symptom import REFUSALS, Effect, Kind

if TYPE_CHECKING:
    from ortfuzz.fuzz.cause.finding import Finding

_NAMED_OPERATORS = 3


def title(finding: Finding) -> str:
    symptom, when = finding.symptom, clauses(finding)
    if symptom.kind is Kind.WORKSPACE:
        return f"{finding.culprit} workspace: {symptom.signature}"
    said = f"{_place(finding)} {_effect(finding)}"
    if when:
        said += f" when {' and '.join(filter(None, [', '.join(when[:-1]), when[-1]]))}"
        # A vague condition may only lead round the fault, and ORT's own words then say more.
        is_vague = not (finding.optimizers or finding.firm_needs)
        return f"{said}: {gist(symptom.message)}" if is_vague and symptom.kind in REFUSALS else said
    others = [name for name in finding.outline.operators if name not in (finding.piece.name, "Constant")]
    if others:
        said += f" on {', '.join(others[:_NAMED_OPERATORS])}"
    if finding.conditions is not None and symptom.kind in REFUSALS:
        return f"{said}: {gist(symptom.message)}"
    return f"{said} in {finding.outline.dtype}" if finding.outline.dtype else said


def clauses(finding: Finding) -> list[str]:
    """How a case departs from an optimizer's pattern says more than a weak condition does."""
    conditions = finding.conditions or ()
    if finding.origin and finding.origin.words and not finding.is_narrow:
        return list(finding.origin.words[-_NAMED_OPERATORS:])
    own = None if finding.optimizers else finding.kernel
    described = {(each.operator, each.subject) for each in conditions if each.kind != "input_given"}
    said: dict[str, list[str]] = {}
    for each in conditions:
        is_given = each.kind == "input_given" and (each.operator, each.subject) in described
        is_implied = each.kind == "input_count" and any(one.kind == "unnamed_input" for one in conditions)
        if not (is_given or is_implied or (each.kind, each.part) == ("nested", own)):
            subject, says = each.clause(with_operator=each.operator != own)
            said.setdefault(subject, []).append(says)
    return [f"{subject} {' and '.join(dict.fromkeys(says))}".strip() for subject, says in said.items()]


def _place(finding: Finding) -> str:
    piece = finding.piece
    if finding.optimizers:
        return f"{piece}, brought in by {finding.culprit}," if piece else finding.culprit
    namesake = f", in {piece.domain}," if piece.domain and onnx.defs.has(piece.name) else ""
    form = ", as its function body," if piece.expanded else namesake
    return f"{finding.culprit} on {finding.symptom.target.provider.upper()}{form}"


def _effect(finding: Finding) -> str:
    symptom = finding.symptom
    if belies_inference(symptom.message) and not finding.optimizers:
        return "gives another shape than was inferred"
    stage = "load" if symptom.kind is Kind.LOAD_FAILURE or (symptom.kind is Kind.SLOW and symptom.at_load) else "run"
    slow = f"makes the model slower to {stage}" if finding.optimizers else f"is slower to {stage}"
    if symptom.rests_on is Witness.SMALLER_SIZE:
        slow = "takes time that grows faster than its work"
    return {
        Effect.CRASH: f"crashes ({symptom.message.partition(':')[0]})",
        Effect.HANG: "hangs",
        Effect.REFUSAL: f"makes the model fail to {stage}" if finding.optimizers else f"fails to {stage}",
        Effect.WRONG_VALUE: "gives a wrong result",
        Effect.WRONG_SHAPE: "gives a wrong shape",
        Effect.SLOW: slow,
        Effect.MEMORY: "takes more memory",
        Effect.CHANGE: "gives another result" if symptom.output else "no longer fires",
    }[symptom.effect]
