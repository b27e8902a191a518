"""The test of a reduction: the same finding, in a model no less valid than the one given."""

import copy
from collections.abc import Callable
from typing import Self

from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.case import Case
from ortfuzz.generators.validator import static_promises
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import Target, Verdict
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.symptom import Symptom


def _runs(examiner: Examiner, evidence: Evidence) -> bool:
    return any(
        examiner.observe(evidence, Target(each, "disable")).outputs is not None for each in examiner.runtime.providers
    )


class SameFinding:
    """Whatever held of the original must go on holding. `on_other` hears of different bugs met on the way."""

    def __init__(
        self,
        examiner: Examiner,
        original: Case,
        finding: Finding,
        on_other: Callable[[Case, Symptom], None] = lambda case, symptom: None,
        *,
        fresh_workers: bool = False,
    ) -> None:
        self._fresh_workers = fresh_workers
        self._examiner, self._finding, self._on_other = examiner, finding, on_other
        baseline = finding.symptom.target.baseline
        dynamic: list[Callable[[Examiner, Evidence], bool]] = [
            lambda examiner, evidence: examiner.observe(evidence, baseline).loaded,
            _runs,
            lambda _, evidence: not evidence.meaningless,
            lambda _, evidence: not evidence.gaps,
            lambda _, evidence: evidence.sound,
        ]
        if finding.jointly:
            # Several optimizers make the same mistake. The reduction must not slip from the culprit to another.
            others = finding.optimizers[1:]
            dynamic.append(lambda examiner, evidence: bool(examiner.ask(evidence.case, finding.symptom, others)))
        evidence = examiner.evidence(original)
        self._static = static_promises(original)
        self._dynamic = [holds for holds in dynamic if holds(examiner, evidence)]

    def on(self, examiner: Examiner) -> Self:
        """The same test, for another thread."""
        twin = copy.copy(self)
        twin._examiner = examiner
        return twin

    def __call__(self, case: Case) -> bool:
        if not all(holds(case) for holds in self._static):
            return False
        finding = self._finding
        if self._fresh_workers:
            self._examiner.harness.refresh(finding.symptom.target.provider)
        answer = self._examiner.ask(case, finding.symptom)
        others = [] if answer.symptom else [each for each in symptoms(answer.evidence) if each.optimized]
        if not (answer.symptom or others) or not all(holds(self._examiner, answer.evidence) for holds in self._dynamic):
            return False
        for other in others:
            self._on_other(case, other)
        if answer.symptom is None or (answer.symptom.doubt and not finding.symptom.doubt):
            return False
        if not finding.optimizers:
            return True
        return self._examiner.ask(case, answer.symptom, finding.to_disable).verdict is Verdict.CLEAN
