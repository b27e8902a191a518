"""Everything that is known of one case on one build, for the oracles to read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from packaging.version import Version

from ortfuzz.generators.case import Case, Feeds, InvalidGraph
from ortfuzz.oracles import intended
from ortfuzz.oracles.arbiter import Arbiter, Judgement
from ortfuzz.oracles.outcome import Outcome, Status, Target
from ortfuzz.oracles.reference.kernel import Undefined, Unevaluable


@dataclass(eq=False)
class Evidence:
    """`nudged` has unoptimized outputs for nudged feeds, by provider.

    `unbounded` is CUDA's unoptimized session without the case's workspace bound, if it has one. `previous` has an
    older build's unoptimized sessions, by provider, when two builds are compared.
    """

    case: Case
    version: Version
    outcomes: dict[Target, Outcome] = field(default_factory=dict)
    nudged: dict[str, list[Feeds]] = field(default_factory=dict)
    unbounded: Outcome | None = None
    previous: dict[str, Outcome] = field(default_factory=dict)
    judgements: dict[Target, Judgement | None] = field(default_factory=dict)

    @cached_property
    def _reference(self) -> Arbiter | Exception:
        if self.case.feeds is None:
            return Unevaluable("there are no inputs")
        try:
            return Arbiter(self.case, intended.window_extra(self.version))
        except (Unevaluable, InvalidGraph) as error:
            return error

    @property
    def arbiter(self) -> Arbiter | None:
        return self._reference if isinstance(self._reference, Arbiter) else None

    @property
    def reference_error(self) -> Exception | None:
        return self._reference if isinstance(self._reference, Exception) else None

    @property
    def meaningless(self) -> bool:
        """Whether the feeds break a rule or have no defined result, so that no run can be held against ORT."""
        return isinstance(self._reference, InvalidGraph | Undefined)

    @property
    def baselines(self) -> Mapping[str, Outcome]:
        return {target.provider: outcome for target, outcome in self.outcomes.items() if target.level == "disable"}

    def optimized(self) -> Iterator[tuple[Outcome, Outcome]]:
        """Each optimized outcome whose baseline loaded, with that baseline."""
        for target, outcome in self.outcomes.items():
            baseline = self.outcomes.get(target.baseline)
            if target.level != "disable" and baseline and baseline.loaded:
                yield outcome, baseline

    def runs_elsewhere(self, provider: str) -> bool:
        """Whether another provider ran the case unoptimized. A dry session that was only evaluated did not."""
        others = (outcome for name, outcome in self.baselines.items() if name != provider)
        return any(each.status is Status.OK and each.outputs is not None and not each.evaluated_by for each in others)

    def should_run(self, baseline: Outcome) -> bool:
        """Whether the feeds are known to be good: by the baseline, or where that was only loaded, by other means."""
        if baseline.status is not Status.OK or self.meaningless:
            return False
        return baseline.outputs is not None or self.runs_elsewhere(baseline.target.provider) or bool(self.arbiter)
