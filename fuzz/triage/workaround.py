"""The settings that avoid a model's bugs, and whether its outputs are right with them."""

from dataclasses import dataclass, field, replace

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.confirm import reproductions
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.diagnosis import Diagnosis, Fault
from ortfuzz.generators.case import Case, Settings
from ortfuzz.oracles.outcome import Verdict

# Tried where no optimizer is to blame, those that cost least first.
_OPTIONS = (
    Settings(attributes={"enable_mem_pattern": "false"}),
    Settings(attributes={"enable_mem_reuse": "false"}),
    Settings(attributes={"enable_cpu_mem_arena": "false"}),
    Settings(attributes={"execution_mode": "ORT_SEQUENTIAL"}),
    Settings(attributes={"intra_op_num_threads": "1"}),
)
# Outputs that are this far off are not right, even if ORT intends it.
_GROSS_LOSS = 0.01


@dataclass
class Workaround:
    """`outcome` says what the original model does with these `settings`, if it was tried."""

    settings: Settings = field(default_factory=Settings)
    verified: bool = False
    outcome: str = "It was not tried."

    def __bool__(self) -> bool:
        return self.settings != Settings()

    def applied_to(self, case: Case) -> Case:
        return replace(case, settings=case.settings.overridden(self.settings))

    def extend(self, examiner: Examiner, bug: Bug) -> bool:
        """Add what avoids a bug, if anything does. Returns whether that is new."""
        more = Settings(disabled=bug.finding.to_disable) if bug.finding.optimizers else _option_for(examiner, bug)
        more = replace(more, disabled=tuple(name for name in more.disabled if name not in self.settings.disabled))
        before, self.settings = self.settings, self.settings.overridden(more)
        if self.settings != before:
            self.verified, self.outcome = False, Workaround.outcome
        return self.settings != before

    def judged_by(self, diagnosis: Diagnosis) -> None:
        """Of the original model with these settings."""
        self.verified = diagnosis.fault is Fault.NONE and all(e.error < _GROSS_LOSS for e in diagnosis.assessment.lost)
        remaining = "; ".join(each.title for each in diagnosis.findings)
        self.outcome = f"This remains: {remaining}." if remaining else diagnosis.verdict


def _option_for(examiner: Examiner, bug: Bug) -> Settings:
    """A race or a stale buffer may spare one session by chance, so it has to spare several fresh ones."""
    symptom = bug.finding.symptom
    for option in _OPTIONS:
        case = Workaround(option).applied_to(bug.case)
        if examiner.ask(case, symptom).verdict is Verdict.CLEAN and not reproductions(examiner, case, symptom)[0]:
            return option
    return Settings()
