"""Everything that is known of one case on one build, for the oracles to read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.version import Version

from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import subgraphs
from ortfuzz.generators.validator import known_part_error
from ortfuzz.generators.value import Feeds
from ortfuzz.oracles import intended
from ortfuzz.oracles.arbiter import Arbiter
from ortfuzz.oracles.judgement import Judgement
from ortfuzz.oracles.lineage import part_behind
from ortfuzz.oracles.outcome import HOST, Outcome, Status, Target
from ortfuzz.oracles.reference.inspection import Caveat, Inspector, Signatures
from ortfuzz.oracles.reference.kernel import Undefined, Unevaluable, kept


@dataclass(eq=False)
class Evidence:
    """`nudged` has unoptimized outputs for nudged feeds, by provider.

    `unbounded` is the device's unoptimized session without the case's workspace bound, if it has one. `previous` has
    an older build's unoptimized sessions, by provider, when two builds are compared. `bad_options` says that even a
    harmless model fails to load with the case's settings.

    `without_steps` has the sessions of a case that has steps, tried again without them. `signatures` are the
    build's own schemas.
    """

    case: Case
    version: Version
    outcomes: dict[Target, Outcome] = field(default_factory=dict)
    nudged: dict[str, list[Feeds]] = field(default_factory=dict)
    unbounded: Outcome | None = None
    previous: dict[str, Outcome] = field(default_factory=dict)
    bad_options: bool = False
    without_steps: dict[Target, Outcome] = field(default_factory=dict)
    judgements: dict[Target, dict[str, Judgement]] = field(default_factory=dict)
    signatures: Signatures = field(default_factory=dict)

    @cached_property
    def reference(self) -> Arbiter | Exception:
        if self.case.feeds is None:
            return Unevaluable("there are no inputs")
        try:
            return Arbiter(self.case, intended.window_extra(self.version))
        except (Unevaluable, InvalidGraph) as error:
            return kept(error)

    @property
    def arbiter(self) -> Arbiter | None:
        return self.reference if isinstance(self.reference, Arbiter) else None

    @property
    def gaps(self) -> list[Exception]:
        """Why the reference has no result for some nodes, or for any."""
        return [*self.reference.evaluation.gaps] if isinstance(self.reference, Arbiter) else [self.reference]

    @property
    def given(self) -> Feeds:
        """The outputs that a user gave, if any."""
        return self.case.expected or {}

    @property
    def meaningless(self) -> bool:
        """Whether the feeds break a rule or lead to an undefined result, so that a run may rightly fail."""
        return any(isinstance(gap, InvalidGraph | Undefined) for gap in self.gaps)

    @property
    def sound(self) -> bool:
        """Whether the reference evaluates every node, and finds every value finite."""
        return self.arbiter is not None and not self.gaps and not self.arbiter.overflows

    @cached_property
    def inspection(self) -> Inspector | Exception:
        return self._inspected(at_load=False)

    @cached_property
    def caveats(self) -> list[Caveat]:
        """Why a run may rightly fail, node by node."""
        return self._caveats(self.inspection)

    @cached_property
    def caveats_at_load(self) -> list[Caveat]:
        """The same for a load, which checks the model as a whole, and all its subgraphs."""
        by_checker = None if self.case.path else known_part_error(self.case)
        has_subgraphs = self.case.model.functions or any(map(subgraphs, self.case.model.graph.node))
        inspection = self._inspected(at_load=True) if has_subgraphs else self.inspection
        return self._caveats(inspection) + ([Caveat(InvalidGraph(by_checker))] if by_checker else [])

    @property
    def broken_rule(self) -> str | None:
        """A rule that the model or its feeds can be shown to break."""
        broken = (each for each in self.caveats_at_load if isinstance(each.reason, InvalidGraph))
        return next(map(str, broken), None) or case_types(self.case).broken_rule

    def _inspected(self, *, at_load: bool) -> Inspector | Exception:
        if self.case.feeds is None:
            return self.gaps[0]
        try:
            return Inspector(self.case, intended.window_extra(self.version), self.signatures, at_load=at_load)
        except (Unevaluable, InvalidGraph) as error:
            return kept(error)

    def _caveats(self, inspection: Inspector | Exception) -> list[Caveat]:
        """Given outputs show that the case has results, where the reference lacks an operator."""
        if isinstance(inspection, Inspector):
            caveats = inspection.caveats
        else:
            rule = case_types(self.case).broken_rule
            caveats = [Caveat(InvalidGraph(rule) if rule else inspection)]
        return [each for each in caveats if not (self.given and each.is_ignorance)]

    def behind(self, output: str) -> "Evidence":
        """Of the nodes that an output comes from, with no session. What is amiss in any other excuses nothing there."""
        part = part_behind(self.case, output)
        return self if part is self.case else replace(self, case=part, outcomes={}, judgements={})

    @property
    def baselines(self) -> Mapping[str, Outcome]:
        return {target.provider: outcome for target, outcome in self.outcomes.items() if not target.optimized}

    @property
    def device(self) -> Outcome | None:
        """The unoptimized session of the provider that is not the host."""
        return next((outcome for name, outcome in self.baselines.items() if name != HOST), None)

    def runs_elsewhere(self, provider: str) -> bool:
        """Whether another provider ran the case unoptimized. A session that was only evaluated did not."""
        others = (outcome for name, outcome in self.baselines.items() if name != provider)
        return any(each.status is Status.OK and each.outputs is not None and not each.evaluated_by for each in others)

    def forget(self, provider: str) -> dict[Target, Outcome]:
        """Take out a provider's sessions."""
        targets = [target for target in self.outcomes if target.provider == provider]
        self.unbounded = None
        self.judgements = {target: each for target, each in self.judgements.items() if target not in targets}
        self.without_steps = {target: each for target, each in self.without_steps.items() if target not in targets}
        return {target: self.outcomes.pop(target) for target in targets}
