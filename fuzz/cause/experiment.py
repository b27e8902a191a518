"""Tries whether a changed case still shows a finding's symptom."""

from typing import NamedTuple

from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.reduce.values import observe
from ortfuzz.generators.case import Case
from ortfuzz.generators.conditions import Specimen
from ortfuzz.generators.validator import static_promises
from ortfuzz.oracles.optimizers import hosts
from ortfuzz.oracles.outcome import Outcome, Status, Verdict
from ortfuzz.oracles.symptom import Kind, Symptom
from ortfuzz.oracles.witnesses import verdict_of


def specimen_of(examiner: Examiner, case: Case) -> Specimen:
    return Specimen(case, examiner.runtime.capabilities.signatures, lambda each: observe(each).real)


class Trial(NamedTuple):
    """If the case neither `passes` nor `shows` the symptom, it proves nothing. `fires` is of the optimizer at fault."""

    passes: bool = False
    fires: bool = False
    shows: Symptom | None = None


class Experiment:
    """A case passes only if it is as valid as the first, meets the same provider, and comes out right."""

    def __init__(self, examiner: Examiner, case: Case, finding: Finding) -> None:
        self._examiner, self._finding, self._promises = examiner, finding, static_promises(case)
        self._lost_before = examiner.harness.workers_lost
        self._tried: dict[bytes, Trial] = {}

    @property
    def slow_tries(self) -> int:
        """Those so far that have hung, or cost a worker on a GPU."""
        is_slow = self._examiner.runtime.on_gpu or self._finding.symptom.kind is Kind.HANG
        return self._examiner.harness.workers_lost - self._lost_before if is_slow else 0

    def __call__(self, case: Case) -> Trial:
        """Several edits may lead to one case, which is tried once."""
        if case.digest not in self._tried:
            self._tried[case.digest] = self._trial(case)
        return self._tried[case.digest]

    def _trial(self, case: Case) -> Trial:
        symptom = self._finding.symptom
        if not (case.model.graph.output and all(holds(case) for holds in self._promises)):
            return Trial()
        answer = self._examiner.ask(case, symptom)
        # A stored crasher may be of a provider that this build lacks.
        evidence, outcome = answer.evidence, answer.evidence.outcomes.get(symptom.target)
        if answer.symptom or outcome is None:
            return Trial(shows=answer.symptom)
        fell_back = outcome.placement and not outcome.placed
        right = symptom.kind is not Kind.MISMATCH or verdict_of(evidence, outcome) is Verdict.CLEAN
        passes = outcome.status is Status.OK and right and not (fell_back or evidence.meaningless)
        return Trial(passes, passes and self._fires(case, outcome))

    def _fires(self, case: Case, outcome: Outcome) -> bool:
        """The log names only the transformer that a rule belongs to. Whether the rule had a part, the graph tells."""
        if not self._finding.optimizers:
            return True
        culprit, harness = self._finding.culprit, self._examiner.harness
        if set(hosts(culprit)).isdisjoint(outcome.fired) or hosts(culprit) == [culprit]:
            return culprit in outcome.fired
        targets = outcome.target, outcome.target._replace(disabled=(culprit,))
        return len({harness.session(case, each, run=False, save=True).optimized for each in targets}) > 1
