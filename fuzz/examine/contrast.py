"""Tells whether another build is spared a symptom, and asks only about those that it is spared."""

from dataclasses import replace

import onnx

from ortfuzz.fuzz.examine.examiner import Answer, Examiner
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.generators.case import Case
from ortfuzz.generators.protos import copy_of, domain_of, opset_lists
from ortfuzz.generators.steps import with_step
from ortfuzz.generators.value import fingerprint
from ortfuzz.oracles.declarations import TOO_NEW, is_absent, is_unsupported
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import Status, Verdict
from ortfuzz.oracles.symptom import REFUSALS, Kind, Symptom
from ortfuzz.oracles.witnesses import verdict_of

# Two builds that each show a bug half of the time part ways in six tries of each once in 4,096 times.
_TRIES, _TRIES_IF_RARE, _TRIES_IF_SLOW = 6, 40, 1


class Contrasting(Examiner):
    """It sees a symptom only where the `other` build is spared. So no reduction can slip to a bug that both have.

    If that build `is_older`, what it runs must run here too, and it is spared a crash or a wrong result
    in what it lacks.
    """

    def __init__(self, runtime: Runtime, limits: Limits, slot: int, other: Examiner, *, is_older: bool) -> None:
        super().__init__(runtime, limits, slot, other if is_older else None)
        self._other = other

    def ask(self, case: Case, symptom: Symptom, disabled: tuple[str, ...] = ()) -> Answer:
        answer = super().ask(case, symptom, disabled)
        if answer.symptom and not disabled and not self.is_spared(answer.evidence, answer.symptom):
            return Answer(Verdict.UNJUDGED, answer.evidence)
        return answer

    def is_spared(self, ours: Evidence, symptom: Symptom) -> bool:
        """Whether the other build does better. Messages drift between builds, so they have no part."""
        other, target, case = self._other, symptom.target, ours.case
        if target.provider not in other.runtime.providers:
            return bool(self.older)
        target = target if target.level in other.runtime.levels else target._replace(level="all")
        theirs = other.observe(other.evidence(case), target, run=not symptom.at_load)
        if theirs.refused and TOO_NEW.search(theirs.message):
            # A bug that the last opset has too did not come with the new one.
            case = _at_most(case, other.runtime.capabilities.max_opset)
            theirs = other.observe(other.evidence(case), target, run=not symptom.at_load)
            if theirs.refused and not super().ask(case, symptom):
                return bool(self.older) and symptom.kind not in REFUSALS
        if symptom.kind in (Kind.CRASH, Kind.HANG):
            return theirs.status in (Status.OK, Status.ERROR) and (bool(self.older) or not is_absent(theirs.message))
        if symptom.kind in REFUSALS:
            return theirs.status is Status.OK and not theirs.declined
        if theirs.status is not Status.OK:
            return bool(self.older) and theirs.status is Status.ERROR and is_unsupported(theirs.message)
        answer = other.ask(case, replace(symptom, target=target))
        theirs, own = answer.evidence.outcomes[target], ours.outcomes.get(symptom.target)
        if answer or verdict_of(answer.evidence, theirs, symptom.output) is Verdict.FAILS:
            return False
        values = [fingerprint((each.outputs or {}).get(symptom.output)) for each in (theirs, own) if each]
        return not symptom.output or values[0] != values[-1]

    def lacks(self, case: Case, symptom: Symptom) -> bool:
        """Whether the other build is spared only in that it does not take the case."""
        if symptom.target.provider not in self._other.runtime.providers:
            return False
        theirs = self._other.observe(self._other.evidence(case), symptom.target.baseline)
        return theirs.status is Status.ERROR and is_unsupported(theirs.message)

    def is_surely_spared(self, case: Case, symptom: Symptom) -> bool:
        """In fresh workers, and with poisoned memory. A bug that comes and goes must not pass for a new one."""
        slow = self.runtime.on_gpu or symptom.kind is Kind.HANG
        shown, last = 0, None
        for tries in range(_TRIES_IF_SLOW if slow else _TRIES_IF_RARE):
            if tries == shown == _TRIES:
                break
            for each in (self, self._other):
                each.harness.refresh(symptom.target.provider)
            answer = super().ask(case, symptom) if tries < _TRIES or last is None else None
            if answer:
                shown, last = shown + 1, answer.evidence
            if last and not self.is_spared(last, symptom):
                return False
        poisoned = with_step(case, "poison")
        return last is not None and (poisoned is None or self.is_spared(replace(last, case=poisoned), symptom))


def _at_most(case: Case, opset: int) -> Case:
    model = copy_of(case.model)
    for each in (each for imports in opset_lists(model) for each in imports if not domain_of(each)):
        each.version = min(each.version, opset)
    model.ir_version = min(model.ir_version, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)]))
    return replace(case, model=model)
