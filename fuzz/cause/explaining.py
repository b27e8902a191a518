"""Finds out by experiment whether a known cause explains a case.

It does if place and effect agree, its conditions hold, and undoing them makes the symptom go. If the symptom stays,
the undone case holds another bug, and the search goes on with that.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ortfuzz.fuzz.cause.experiment import Experiment, specimen_of
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.likeness import (
    agree,
    conditions_for,
    die_alike,
    effects_agree,
    needs_its_twists,
    refuse_alike,
    same_cause,
    worded_alike,
)
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.case import Case
from ortfuzz.generators.conditions import Condition, Specimen
from ortfuzz.generators.conditions.condition import Weight
from ortfuzz.oracles.outcome import Verdict
from ortfuzz.oracles.symptom import Effect, Kind

_MOST_NODES = 200


class Explanation(NamedTuple):
    """With no `cause`, `case` shows the `finding`'s symptom without the conditions of any that were tried."""

    cause: Finding | None
    case: Case
    finding: Finding


def explain(examiner: Examiner, case: Case, finding: Finding, causes: Sequence[Finding]) -> Explanation:
    """The optimizer behind an optimized symptom need not be known yet. A cause's own is then disabled, to see."""
    unblamed = finding.symptom.optimized and not (finding.optimizers or finding.piece)
    for cause in causes:
        is_a_breach = finding.symptom.effect is Effect.WORKSPACE and same_cause(cause, finding)
        if is_a_breach or die_alike(cause, finding) or needs_its_twists(cause, finding):
            return Explanation(cause, case, finding)
    specimen = specimen_of(examiner, case)
    near = (
        each
        for each in causes
        if (each.optimizers and effects_agree(each, finding) if unblamed else agree(each, finding))
    )
    # The narrowest first.
    for cause in sorted(near, key=lambda each: -len(each.needs)) if len(specimen.nodes) <= _MOST_NODES else ():
        conditions = conditions_for(cause, finding)
        if not (cause.is_narrow or not cause.optimizers or worded_alike(cause, finding)):
            continue
        if not (conditions and all(each.holds(specimen) for each in conditions)):
            continue
        if unblamed and examiner.ask(case, finding.symptom, cause.to_disable).verdict is not Verdict.CLEAN:
            continue
        experiment = Experiment(examiner, case, replace(cause, symptom=finding.symptom))
        if rest := _undone(experiment, specimen, conditions, cause, finding):
            others = [each for each in causes if each is not cause]
            return rest if rest.cause else explain(examiner, rest.case, rest.finding, others)
    return Explanation(None, case, finding)


def keeping_clear(
    examiner: Examiner, case: Case, finding: Finding, causes: Sequence[Finding]
) -> Callable[[Case], bool]:
    """A test that a smaller case has not come to meet a cause's conditions. One wrong result looks like another."""

    def meets(candidate: Case, sets: Sequence[Sequence[Condition]]) -> Iterator[bool]:
        specimen = specimen_of(examiner, candidate)
        return (all(each.holds(specimen) for each in conditions) for conditions in sets)

    near = [
        conditions_for(each, finding)
        for each in causes
        if finding.symptom.kind is Kind.MISMATCH and agree(each, finding)
    ]
    unmet = [conditions for conditions, met in zip(near, meets(case, near), strict=True) if not met]
    return lambda candidate: not (unmet and any(meets(candidate, unmet)))


def _undone(
    experiment: Experiment, specimen: Specimen, conditions: Sequence[Condition], cause: Finding, finding: Finding
) -> Explanation | None:
    """By the first undoing that proves something. It has to leave the optimizer at work, unless ORT's words agree.

    Where no undoing leaves a valid case, the very same refusal is enough.
    """
    for condition in conditions:
        for _, case in condition.undo(specimen):
            trial = experiment(case)
            if trial.passes and (
                trial.fires or (worded_alike(cause, finding) and condition.weight is not Weight.VAGUE)
            ):
                return Explanation(cause, specimen.case, finding)
            if trial.shows:
                return Explanation(None, case, replace(finding, symptom=trial.shows, origin=None))
    return Explanation(cause, specimen.case, finding) if cause.firm_needs and refuse_alike(cause, finding) else None
