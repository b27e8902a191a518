"""Gets one build's answer about a case."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ortfuzz.fuzz.bisect.equivalents import is_too_new, lowest_equivalent
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.errors import BuildUnavailable, CudaUnavailable, UnusableBuild
from ortfuzz.fuzz.examine.confirm import reproductions, tries_for
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.examine.recheck import Recheck, Result, recheck
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.triage.diagnosis import Fault, diagnose
from ortfuzz.generators.case import Case
from ortfuzz.oracles.finding import Finding


class Probe:
    """`finding` is the bug that is sought. For a bare model it is None until some build shows one.

    A finding that rests on the reference alone is sought only once `takes_doubtful` is set. `met_doubtful` says that
    one was passed over.
    """

    def __init__(self, case: Case, cuda: str, limits: Limits, crasher: Crasher | None = None) -> None:
        self._case, self._cuda, self._limits = case, cuda, limits
        self.finding: Finding | None = crasher.finding if crasher else None
        self.found_with = crasher.record.found_with if crasher else None
        self._tries = tries_for(*crasher.record.reproduced) if crasher else 1
        self.takes_doubtful = self.met_doubtful = False

    def __call__(self, fetch: Callable[[], Build]) -> Recheck:
        """Raises CudaUnavailable if this machine could test no build at all in the mode asked for."""
        on_cpu = self.finding is not None and self.finding.symptom.target.provider == "cpu"
        try:
            build = fetch()
            runtime = open_runtime(build, "off" if on_cpu or not build.cuda_provider else self._cuda)
            if runtime.cuda == "off" and build.cuda_provider and not on_cpu and self._cuda != "off":
                return Recheck(Result.UNUSABLE, runtime.why_off)
            with Examiner(runtime, self._limits) as examiner:
                answer = self._ask(examiner, self._case)
                if answer.result is Result.UNSUPPORTED and is_too_new(answer.detail):
                    lowered = lowest_equivalent(self._case, runtime.capabilities.max_opset)
                    again = self._ask(examiner, lowered) if lowered else answer
                    if again.result is not Result.UNSUPPORTED:
                        return replace(
                            again, detail=f"with a lower, equivalent IR version and opset. {again.detail}".strip()
                        )
                return answer
        except CudaUnavailable:
            raise
        except (UnusableBuild, BuildUnavailable) as error:
            return Recheck(Result.UNUSABLE, str(error))

    def _ask(self, examiner: Examiner, case: Case) -> Recheck:
        if self.finding is None:
            diagnosis = diagnose(examiner, case, invented=True)
            if not diagnosis.findings:
                clean = diagnosis.fault is Fault.NONE
                return Recheck(Result.CLEAN) if clean else Recheck(Result.UNSUPPORTED, diagnosis.verdict)
            finding = min(diagnosis.findings, key=lambda each: each.symptom.confidence == "low")
            if finding.symptom.confidence == "low" and not self.takes_doubtful:
                self.met_doubtful = True
                return Recheck(Result.OTHER, finding.symptom.message)
            self._tries = tries_for(*reproductions(examiner, case, finding.symptom))
            self.found_with, self.finding = examiner.runtime.cuda, finding
        return recheck(examiner, case, self.finding, self.found_with, self._tries)
