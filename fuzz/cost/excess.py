"""Makes a finding of one side's excess in time or memory: places it, and reduces it while the ratio stays."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ortfuzz.fuzz import providers
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.finding import Finding, Piece, Role
from ortfuzz.fuzz.cost.profiles import Share, accounting
from ortfuzz.fuzz.cost.weighing import FLOORS, Measure, Ruling, Trial, Weighing, glance, weigh
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.differences import bug_of, main_piece, reduced
from ortfuzz.fuzz.reduce.reducer import Reduction
from ortfuzz.generators.case import Case
from ortfuzz.oracles.outcome import Target, Witness
from ortfuzz.oracles.symptom import Kind, Symptom

# A reduced case keeps half of the ratio, or this much of a larger one.
_AMPLE_RATIO = 20


@dataclass(frozen=True)
class Excess:
    """The `examiner`'s build costs more on `target` than what `cheap` makes of a case, which `against` names."""

    examiner: Examiner
    target: Target
    cheap: Callable[[Case], Trial]
    witness: Witness
    against: str
    measure: Measure
    factor: float

    def costly(self, case: Case) -> Trial:
        return Trial(self.examiner.harness, case, self.target)

    def weighed(self, case: Case) -> Weighing:
        return weigh(self.costly(case), self.cheap(case), self.factor, [self.measure])

    def shares(self, case: Case) -> list[Share]:
        return accounting(self.costly(case), self.cheap(case), self.measure)

    def bug(self, case: Case, weighing: Weighing) -> Bug:
        """Not reduced."""
        return self._bug(Reduction(case, complete=False), weighing)

    def shrunk(self, case: Case, weighing: Weighing, seconds: float, *, private: bool = False) -> Bug | None:
        """None if the reduced case does not surely have it."""
        wanted = max(min(weighing.ratio(self.measure) / 2, _AMPLE_RATIO), 1.2 * self.factor)
        wanted = min(wanted, weighing.ratio(self.measure) * 0.9)
        reduction = reduced(case, lambda each: self._seems(each, wanted), seconds, private=private)
        again = self.weighed(reduction.case)
        return self._bug(reduction, again) if again.ruling(self.measure) is Ruling.MORE else None

    def _seems(self, case: Case, factor: float, disabled: tuple[str, ...] = ()) -> bool:
        """A reduction takes any lucky round, so it takes two, and stays well above the floor."""
        case = replace(case, settings=replace(case.settings, disabled=case.settings.disabled + disabled))
        for _ in range(2):
            seen = glance(self.costly(case), self.cheap(case), factor, fresh=self.measure is Measure.MEMORY)
            ours, theirs = seen.least(self.measure)
            if ours < factor * theirs or ours - theirs < (1 if disabled else 2) * FLOORS[self.measure]:
                return False
        return True

    def _guilty_optimizers(self, case: Case) -> tuple[str, ...]:
        """Without which the sides cost the same. It may be the cheap side that has the benefit of one."""
        trials = self.costly(case), self.cheap(case)
        outcomes = [each.harness.session(each.case, each.target, run=False) for each in trials]
        fired = [name for each in outcomes for name in each.fired if name not in self.examiner.mandatory(each)]
        lower = (1 + self.factor) / 2
        return tuple(name for name in dict.fromkeys(fired) if not self._seems(case, lower, (name,)))

    def _bug(self, reduction: Reduction, weighing: Weighing) -> Bug:
        case, measure = reduction.case, self.measure
        ours, theirs = weighing.least(measure)
        what = {Measure.LOAD: "loading takes", Measure.RUN: "a run takes", Measure.MEMORY: "the peak of memory is"}
        message = (
            f"{what[measure]} {weighing.ratio(measure):.3g} times as much as {self.against}: "
            f"{measure.spelled(ours)} against {measure.spelled(theirs)}"
        )
        kind = Kind.MEMORY if measure is Measure.MEMORY else Kind.SLOW
        symptom = Symptom(kind, self.target, message, measure is Measure.LOAD, (self.witness,))
        optimizers, top = self._guilty_optimizers(case), next(iter(self.shares(case)), None)
        piece = Piece() if optimizers else main_piece(case, top.operator if top else "")
        finding = Finding(symptom, optimizers, piece=piece or Piece(Role.UNKNOWN if optimizers else Role.SESSION))
        figures = {"measure": measure.value, "costly": ours, "cheap": theirs, "ratio": weighing.ratio(measure)}
        other = providers.described(self.cheap(case).target.provider).ort_name
        contrast = {"against": self.against, "provider": other, "factor": self.factor, **figures}
        return bug_of(self.examiner, finding, reduction, contrast)


def between(costly: Examiner, cheap: Examiner, names: tuple[str, str], measure: Measure, factor: float) -> Excess:
    """Two builds, or two providers. Both optimize fully, as ORT does by default."""

    def on_cheap(case: Case) -> Trial:
        return Trial(cheap.harness, case, Target(names[1], "all"))

    against = f"on {cheap.runtime.name}" if names[0] == names[1] else f"on {names[1].upper()}"
    witness = Witness.OLDER_BUILD if names[0] == names[1] else Witness.OTHER_SESSION
    return Excess(costly, Target(names[0], "all"), on_cheap, witness, against, measure, factor)
