"""Gets one build's answer about a case."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ortfuzz.fuzz.bisect.equivalents import lowest_equivalent
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.confirm import reproductions
from ortfuzz.fuzz.errors import BuildUnavailable, ProviderUnavailable, UnusableBuild
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.harness.vetting import Vetting
from ortfuzz.fuzz.investigate.diagnosis import Diagnosis, diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.investigate.recheck import Recheck, recheck
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.fuzz.providers.provider import Named
from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.value import Feeds
from ortfuzz.oracles.declarations import TOO_NEW
from ortfuzz.oracles.outcome import Verdict


class Probe:
    """`bug` is the one that is sought. For a bare model it is None until some build shows one.

    A finding that rests on the reference alone is sought only once `takes_doubtful` is set. `met_doubtful` says that
    one was passed over. Until there is a bug, the model is also tried with `other_feeds` and its `later_runs`.
    From then on, `case` is what showed it, which for a large model is one region.
    """

    def __init__(
        self,
        case: Case,
        cuda: str,
        limits: Limits,
        bug: Bug | None = None,
        other_feeds: Sequence[Feeds] = (),
        *,
        named: Sequence[Named] = (),
        typed: Settings | None = None,
        later_runs: Callable[[Examiner, Case], Iterable[Case]] = lambda examiner, case: (),
    ) -> None:
        self._later_runs = later_runs
        self.case, self.cuda, self.limits, self.bug = case, cuda, limits, bug
        self._other_feeds, self.named, self.vetting = other_feeds, named, Vetting(typed)
        self.has_own_options = typed not in (None, Settings())
        self.takes_doubtful = self.met_doubtful = False

    def calibrate(self, fetchers: Sequence[Callable[[], Build]], free: Sequence[int]) -> None:
        """Called before a search among these builds, of which those at the positions in `free` need no download."""

    def __call__(self, fetch: Callable[[], Build]) -> Recheck:
        return Probe.all_on([self], fetch)[0]

    @staticmethod
    def all_on(probes: Sequence["Probe"], fetch: Callable[[], Build]) -> list[Recheck]:
        """They share the first one's provider and options.

        Raises ProviderUnavailable if this machine could test no build at all in the mode asked for.
        """
        first = probes[0]
        found_on = first.bug and first.bug.finding.symptom.target.provider
        named = [each for each in first.named if found_on in (None, each.name)]
        try:
            build = fetch()
            mode = first.cuda if build.cuda_provider and found_on in (None, CUDA.name) else "off"
            runtime = open_runtime(build, mode, named)
            if runtime.cuda == "off" and mode != "off" and not named:
                return [Recheck(Verdict.INVALID, runtime.why_off)] * len(probes)
            first.vetting.try_on(runtime)
            with Examiner(runtime, first.limits) as examiner:
                return [each._answer(examiner) for each in probes]
        except ProviderUnavailable:
            raise
        except (UnusableBuild, BuildUnavailable) as error:
            return [Recheck(Verdict.INVALID, str(error))] * len(probes)

    def _answer(self, examiner: Examiner) -> Recheck:
        answer = self._ask(examiner, self.case)
        if answer.verdict is Verdict.UNSUPPORTED and TOO_NEW.search(answer.detail):
            lowered = lowest_equivalent(self.case, examiner.runtime.capabilities.max_opset)
            again = self._ask(examiner, lowered) if lowered else answer
            if again.verdict is not Verdict.UNSUPPORTED:
                return replace(again, detail=f"with a lower, equivalent IR version and opset. {again.detail}".strip())
        return answer

    def _ask(self, examiner: Examiner, case: Case) -> Recheck:
        if self.bug is None:
            diagnosis = self._diagnose(examiner, case)
            if not diagnosis.bugs:
                clean = diagnosis.assessment.verdict is Verdict.CLEAN
                return Recheck(Verdict.CLEAN) if clean else Recheck(Verdict.UNSUPPORTED, diagnosis.verdict)
            bug = min(diagnosis.bugs, key=lambda each: bool(each.finding.symptom.doubt))
            if bug.finding.symptom.doubt and not self.takes_doubtful:
                self.met_doubtful = True
                return Recheck(Verdict.UNJUDGED, bug.finding.symptom.message)
            bug.record.reproduced = list(reproductions(examiner, bug.case, bug.finding.symptom))
            self.bug, whole = bug, bug.case.model is case.model
            self.case = replace(bug.case, model=self.case.model) if whole else bug.case
            case = bug.case
        # A bare model's bug may have taken a step to show.
        settings = replace(case.settings, steps=self.bug.case.settings.steps)
        return recheck(examiner, replace(self.bug, case=replace(case, settings=settings)))

    def _diagnose(self, examiner: Examiner, case: Case) -> Diagnosis:
        """That of the first feeds which show a bug, or else that of the case's own."""
        diagnosis = diagnose(Investigator([examiner]), case, invented=True)
        later = () if diagnosis.bugs or diagnosis.fails_to_load else self._later_runs(examiner, case)
        for feeds in (*self._other_feeds, *(each.feeds for each in later)):
            if not (diagnosis.bugs or diagnosis.fails_to_load):
                other = diagnose(Investigator([examiner]), replace(case, feeds=feeds, expected=None), invented=True)
                diagnosis = other if other.bugs else diagnosis
        return diagnosis
