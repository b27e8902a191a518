"""Finds the conditions of a reduced case: the narrowest facts whose undoing makes it pass."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ortfuzz.fuzz.cause.experiment import Experiment
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.outline import outline
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.case import Case
from ortfuzz.generators.conditions import KINDS, Condition, Specimen
from ortfuzz.generators.conditions.condition import Weight
from ortfuzz.oracles.symptom import Kind

_MOST_CONDITIONS, _MOST_NODES = 4, 60
# Each try at a hang, or at a crash on a GPU, costs seconds.
_TRIES, _TRIES_IF_SLOW = 200, 6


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
    specimen, kind = Specimen(case, examiner.runtime.capabilities.signatures), finding.symptom.kind
    if len(specimen.nodes) > _MOST_NODES:
        return []
    slow = kind is Kind.HANG or (kind is Kind.CRASH and examiner.runtime.on_gpu)
    search = _Search(specimen, Experiment(examiner, case, finding), _TRIES_IF_SLOW if slow else _TRIES)
    for weight in Weight:
        for condition in _candidates(specimen, weight):
            weights = {each.condition.weight for each in search.found}
            if len(search.found) >= _MOST_CONDITIONS or (weight is Weight.VAGUE and weights - {Weight.BROAD}):
                break
            search.consider(condition)
        if weight is Weight.BROAD and not search.found:
            search.found = search.unproved[:1]
    return search.found


def _candidates(specimen: Specimen, weight: Weight) -> Iterator[Condition]:
    for kind in (each for each in KINDS.values() if each.weight is weight):
        yield from dict.fromkeys(Condition.of(kind, fact) for fact in specimen.facts(kind.facts) if fact.edits)


class _Search:
    """Without an `unproved` condition the optimizer does not fire at all. A rare one counts if no other does."""

    def __init__(self, specimen: Specimen, experiment: Experiment, tries: int) -> None:
        self.found: list[Needed] = []
        self.unproved: list[Needed] = []
        self._specimen, self._experiment, self._tries = specimen, experiment, iter(range(tries))

    def consider(self, condition: Condition) -> None:
        """A change that also undoes a condition which was found before says nothing more."""
        failing, passing = list(condition.failing), dict[object, Case]()
        for value, case in condition.undo(self._specimen):
            changed = Specimen(case, self._specimen.signatures)
            if value in (*failing, *passing) or not all(each.condition.holds(changed) for each in self.found):
                continue
            if next(self._tries, None) is None:
                break
            trial = self._experiment(case)
            if trial.fires:
                passing[value] = case
            elif trial.passes and KINDS[condition.kind].rare:
                self.unproved.append(Needed(replace(condition, passing=(value,)), case))
            elif trial.shows and value is not False:
                failing.append(value)
        if passing:
            tested = replace(condition, failing=tuple(failing), passing=tuple(passing))
            self.found.append(Needed(tested, next(iter(passing.values()))))
