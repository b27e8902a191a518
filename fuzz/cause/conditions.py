"""Finds the conditions of a reduced case: the narrowest facts whose undoing makes it pass."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ortfuzz.fuzz.cause.experiment import Experiment, Trial, specimen_of
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.outline import outline
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.case import Case
from ortfuzz.generators.conditions import KINDS, Condition, Specimen
from ortfuzz.generators.conditions.condition import Datum, Weight
from ortfuzz.generators.conditions.operands import roomier, with_more_rows
from ortfuzz.oracles.signatures import belies_inference
from ortfuzz.oracles.symptom import Effect

_MOST_CONDITIONS, _MOST_NODES = 4, 60
# A try that hangs, or that costs a GPU's worker, takes seconds. It counts as many.
_TRIES, _TRIES_FOR_A_SLOW_ONE = 200, 34


class Needed(NamedTuple):
    """A condition, and a case that lacks it and passes."""

    condition: Condition
    neighbour: Case


def studied(examiner: Examiner, case: Case, finding: Finding) -> tuple[Finding, Needed | None]:
    """The finding with its conditions, and the first of those with its neighbour."""
    needed = _conditions_of(examiner, case, finding)
    conditions = tuple(each.condition for each in needed)
    return replace(finding, conditions=conditions, outline=outline(case.model), old_title=""), next(iter(needed), None)


def _conditions_of(examiner: Examiner, case: Case, finding: Finding) -> list[Needed]:
    specimen = specimen_of(examiner, case)
    if len(specimen.nodes) > _MOST_NODES:
        return []
    search = _Search(specimen, finding, Experiment(examiner, case, finding))
    idle = _idle(finding)
    # Capture goes wrong for any model with state, so what the model is like says nothing.
    own = [Condition("step", "", "in_place")] if "in_place" in case.settings.steps and not finding.kernel else None
    for weight in Weight:
        for condition in (e for e in _candidates(specimen, weight) if e not in idle and (not own or e in own)):
            if search.wants(weight):
                search.consider(condition)
        if weight is Weight.BROAD and not search.found:
            search.found = search.unproved[:1]
    return search.found


def _idle(finding: Finding) -> list[Condition]:
    """Bound outputs show a wrongly inferred shape, and do not cause it. And any bug of a Loop's is in a Loop.

    A refusal may have that condition, since its words tell it from others.
    """
    is_worded = finding.symptom.effect is Effect.REFUSAL
    idle = [Condition("step", "", "binding")] if belies_inference(finding.symptom.message) else []
    return idle if is_worded else [*idle, Condition("nested", "", finding.kernel)]


def _candidates(specimen: Specimen, weight: Weight) -> Iterator[Condition]:
    for kind in (each for each in KINDS.values() if each.weight is weight):
        yield from dict.fromkeys(Condition.of(kind, fact) for fact in specimen.facts(kind.facts) if fact.edits)


class _Search:
    """Without an `unproved` condition the optimizer does not fire at all. A rare one counts if no other does."""

    def __init__(self, specimen: Specimen, finding: Finding, experiment: Experiment) -> None:
        self.found: list[Needed] = []
        self.unproved: list[Needed] = []
        self._specimen, self._experiment, self._tries = specimen, experiment, 0
        self._is_wrong_value = finding.symptom.effect is Effect.WRONG_VALUE

    def wants(self, weight: Weight) -> bool:
        """One vague or incidental condition is enough. The latter is for a wrong value, which data can hide."""
        weights = {each.condition.weight for each in self.found}
        if weight is Weight.INCIDENTAL:
            has_values = any(
                each.condition.kind in ("not_finite", "special_value", "large_integer") for each in self.found
            )
            is_vague = max(weights, default=weight) >= Weight.VAGUE
            return self._is_wrong_value and not (has_values or is_vague)
        return len(self.found) < _MOST_CONDITIONS and (weight is not Weight.VAGUE or weights <= {Weight.BROAD})

    def consider(self, condition: Condition) -> None:
        """A value passes if some way to it does, and none fails."""
        failing, passing = list(condition.failing), dict[object, Case]()
        for value, case, trial in self._trials(condition, failing):
            if trial.fires:
                passing.setdefault(value, case)
            elif trial.passes and KINDS[condition.kind].rare:
                self.unproved.append(Needed(replace(condition, passing=(value,)), case))
            elif trial.shows and value is not False:
                failing.append(value)
                passing.pop(value, None)
        if passing:
            tested = replace(condition, failing=tuple(failing), passing=tuple(passing))
            self.found.append(Needed(tested, next(iter(passing.values()))))

    def _trials(self, condition: Condition, failing: list[Datum]) -> Iterator[tuple[Datum, Case, Trial]]:
        """A reduced case may be too small to be valid without the condition. Then a roomier one is tried."""
        untold = list(condition.passing)
        for roomy in (False, True):
            if not (untold and (specimen := self._roomier if roomy else self._specimen)):
                return
            asked, untold = replace(condition, passing=tuple(untold)), []
            for value, case in asked.undo(specimen):
                # A change that also undoes a condition which was found before says nothing more.
                changed = specimen.of(case)
                if value in failing or not all(each.condition.holds(changed) for each in self.found):
                    continue
                if not self._may_try():
                    return
                trial = self._experiment(case)
                if trial.passes and condition.weight <= Weight.BROAD and (unlucky := self._on_more_rows(changed)):
                    trial = unlucky
                untold.extend([] if trial.passes or trial.shows else [value])
                yield value, case, trial

    def _may_try(self) -> bool:
        self._tries += 1
        return self._tries + _TRIES_FOR_A_SLOW_ONE * self._experiment.slow_tries <= _TRIES

    def _on_more_rows(self, passing: Specimen) -> Trial | None:
        """A reduced case has few values, and any change may just move them off the one that goes wrong."""
        more = with_more_rows(passing) if self._is_wrong_value else None
        return trial if more and (trial := self._experiment(more)).shows else None

    @cached_property
    def _roomier(self) -> Specimen | None:
        cases = (case for case in roomier(self._specimen) if self._may_try() and self._experiment(case).shows)
        return next((self._specimen.of(case) for case in cases), None)
