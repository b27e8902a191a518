"""Asks of each build whether a model costs more there than on the cheapest."""

import logging
from collections.abc import Callable, Sequence

from ortfuzz.fuzz.bisect.probe import Probe
from ortfuzz.fuzz.bisect.search import next_probes
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.cost.excess import Excess, between
from ortfuzz.fuzz.cost.weighing import FOR_A_MODEL, Measure, Ruling, Trial, Weighing, weigh
from ortfuzz.fuzz.errors import BuildUnavailable, ProviderUnavailable, UnusableBuild
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import Cost
from ortfuzz.fuzz.harness.runtime import Runtime, open_runtime
from ortfuzz.fuzz.investigate.recheck import Recheck
from ortfuzz.oracles.outcome import Target, Verdict

log = logging.getLogger(__name__)
_SAMPLES = 2


class CostProbe(Probe):
    """A build is bad if it is nearer to the costliest than to the cheapest, in the measure where those differ most."""

    _control: tuple[Runtime, Measure, float] | None = None

    def calibrate(self, fetchers: Sequence[Callable[[], Build]], free: Sequence[int]) -> None:
        """Goes through the builds until two surely differ, since a cost can come and go between the ends."""
        costs, tried = dict[Runtime, Cost](), dict[int, Verdict]()
        while self._control is None and (positions := next_probes(len(fetchers), tried, free)):
            for position in positions:
                tried[position] = Verdict.CLEAN
                costs |= self._measured(fetchers[position])
            self._control = self._widest_gap(costs)

    def __call__(self, fetch: Callable[[], Build]) -> Recheck:
        try:
            runtime = self._opened(fetch)
        except ProviderUnavailable:
            raise
        except (UnusableBuild, BuildUnavailable) as error:
            return Recheck(Verdict.INVALID, str(error))
        self.vetting.try_on(runtime)
        control, measure, factor = self._control or (runtime, Measure.RUN, FOR_A_MODEL)
        with Examiner(runtime, self.limits) as ours, Examiner(control, self.limits) as theirs:
            excess = between(ours, theirs, (runtime.runner, control.runner), measure, factor)
            return self._ruled(excess, excess.weighed(self.case))

    def _ruled(self, excess: Excess, weighing: Weighing) -> Recheck:
        if weighing.failure:
            return Recheck(Verdict.UNSUPPORTED, weighing.failure.message)
        measure, ruling = excess.measure, weighing.ruling(excess.measure)
        detail = f"{measure}: {measure.spelled(weighing.least(measure)[0])}"
        if self._control is None:
            return Recheck(Verdict.CLEAN, detail)
        detail += f", {weighing.ratio(measure):.3g} times as much as {excess.against}"
        if ruling is Ruling.MORE:
            self.bug = self.bug or excess.bug(self.case, weighing)
            return Recheck(Verdict.FAILS, detail)
        if ruling is Ruling.UNSURE:
            return Recheck(Verdict.UNSUPPORTED, f"{ruling}; {detail}")
        return Recheck(Verdict.CLEAN, detail)

    def _opened(self, fetch: Callable[[], Build]) -> Runtime:
        # Dry CUDA has no costs of its own.
        return open_runtime(fetch(), "gpu" if self.cuda == "gpu" else "off", self.named)

    def _trial(self, examiner: Examiner) -> Trial:
        return Trial(examiner.harness, self.case, Target(examiner.runtime.runner, "all"))

    def _measured(self, fetch: Callable[[], Build]) -> dict[Runtime, Cost]:
        """Nothing for a build that does not run the model. The search says why."""
        try:
            runtime = self._opened(fetch)
        except (UnusableBuild, BuildUnavailable):
            return {}
        log.info("measuring %s", runtime.name)
        with Examiner(runtime, self.limits) as examiner:
            samples = [each for _ in range(_SAMPLES) if isinstance(each := self._trial(examiner).sample(), Cost)]
        return {runtime: Cost(*(min(getattr(each, name) for each in samples) for name in Measure))} if samples else {}

    def _widest_gap(self, costs: dict[Runtime, Cost]) -> tuple[Runtime, Measure, float] | None:
        gaps = []
        for measure in Measure if len(costs) > 1 else ():
            cheap, *_, costly = sorted(costs, key=lambda each: getattr(costs[each], measure))
            if measure in Weighing(FOR_A_MODEL, [(costs[costly], costs[cheap])]).telling():
                with Examiner(costly, self.limits) as ours, Examiner(cheap, self.limits) as theirs:
                    weighing = weigh(self._trial(ours), self._trial(theirs), FOR_A_MODEL, [measure])
                if weighing.ruling(measure) is Ruling.MORE:
                    gaps.append((cheap, measure, weighing.ratio(measure) ** 0.5))
        return max(gaps, key=lambda each: each[2], default=None)
