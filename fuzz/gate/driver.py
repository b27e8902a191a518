"""One process's share of a gate: each batch runs on the new build, and then with the roles swapped on the old."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ortfuzz.fuzz.campaign.batch import Batch, BatchResult, Parcel
from ortfuzz.fuzz.campaign.driver import Driver
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.gate.changes import ChangeStudy, changes
from ortfuzz.fuzz.gate.costs import CostSearch
from ortfuzz.fuzz.gate.lists import CHANGED, Found
from ortfuzz.generators.operator_source import OperatorSource
from ortfuzz.generators.protos import all_nodes
from ortfuzz.generators.recipe import Recipe
from ortfuzz.oracles import intended
from ortfuzz.oracles.evidence import Evidence

_COST_SHARE, _REDUCING_SECONDS, _BUSY_SECONDS = 0.25, 6, 3
_UNSTEADY = "a change did not show again"


@dataclass
class Contrast(BatchResult):
    """`mirrored` is the old build's own result. `timed` counts the cases that were tried for their cost."""

    mirrored: BatchResult = field(default_factory=BatchResult)
    found: list[Found] = field(default_factory=list)
    timed: Counter[str] = field(default_factory=Counter)


def mirrored(plan: Plan) -> Plan:
    assert plan.baseline
    return replace(plan, runtime=plan.baseline, baseline=plan.runtime, seeks_fixes=True, feedback=False, coverage=False)


class _Mirror(Driver):
    """It draws nothing, and takes the `theirs` of the other side."""

    theirs: list[tuple[Recipe, Evidence]]
    drawn: list[tuple[Recipe, Evidence]]

    def draw(self, batch: Batch, tally: Tally) -> list[tuple[Recipe, Evidence]]:
        self.drawn = [(recipe, self.examiner.evidence(each.case)) for recipe, each in self.theirs]
        for (_, ours), (_, theirs) in zip(self.drawn, self.theirs, strict=True):
            if intended.window_extra(ours.version) == intended.window_extra(theirs.version):
                ours.reference = theirs.reference
        return self.drawn


class GateDriver(Driver):
    def __init__(self, plan: Plan, slot: int = 0) -> None:
        super().__init__(plan, slot)
        assert plan.baseline
        self._mirror, self._drawn = _Mirror(mirrored(plan), slot), list[tuple[Recipe, Evidence]]()
        self.resources.callback(self._mirror.close)
        # Breakpoints would slow one side down, so these have workers of their own.
        self._new, self._old = (
            self.resources.enter_context(Examiner(each, plan.limits, slot)) for each in (plan.runtime, plan.baseline)
        )
        self._settled: set[tuple[str, ...]] = set()
        self._owed_to_cost = 0.0

    def draw(self, batch: Batch, tally: Tally) -> list[tuple[Recipe, Evidence]]:
        self._drawn = super().draw(batch, tally)
        return self._drawn

    def on_the_mirror(self, method: str, *arguments: Any) -> Any:
        self._mirror.source = self.source
        return getattr(self._mirror, method)(*arguments)

    def contrast(
        self, batch: Batch, fixes: Parcel[Finding], settled: set[tuple[str, ...]], deadline: float
    ) -> Contrast:
        """`fixes` are the causes that are known to be fixed. `settled` has the keys of the other findings."""
        started, self._drawn = time.time(), []
        result = Contrast(**vars(self.explore(batch, deadline)))
        if not result.tally.cases:
            return result
        self._settled |= settled
        self._mirror.theirs, self._mirror.drawn = self._drawn, []
        result.mirrored = self.on_the_mirror("explore", Batch(batch.indices, fixes), deadline)
        if result.mirrored.tally.cases:
            result.found += self._changes(result.tally, deadline)
        if not self.plan.runtime.build.emulator:
            self._owed_to_cost += (time.time() - started) * _COST_SHARE / (1 - _COST_SHARE)
        result.found += self._costs(batch, deadline)
        result.timed, self._search.counts = self._search.counts, Counter()
        return result

    def _changes(self, tally: Tally, deadline: float) -> Iterator[Found]:
        """A change in one operator would show again in any graph that has it."""
        for (_, new), (_, old) in zip(self._drawn, self._mirror.drawn, strict=True):
            for change in changes(new, old):
                operators = (node.op_type for node in all_nodes(new.case.model))
                names = [change.optimizer] if change.optimizer else [*operators, *new.outcomes[change.target].fired]
                if time.time() > deadline or any((CHANGED, name) in self._settled for name in names):
                    continue
                study = ChangeStudy(self._new, self._old, change)
                with self._new.impatient(), self._old.impatient():
                    is_real = study.shows(new.case)
                    bug = is_real and study.is_steady(new.case) and study.bug(new.case, _left(deadline))
                if bug:
                    self._settled.add(key := (CHANGED, bug.finding.culprit))
                    yield Found(CHANGED, key, bug)
                elif is_real or not change.optimizer:
                    tally.discarded[_UNSTEADY] += 1

    @cached_property
    def _search(self) -> CostSearch:
        inner = (getattr(each, "inner", each) for each in self.source.rota.cycle)
        operators = next((each for each in inner if isinstance(each, OperatorSource)), None)
        return CostSearch(self._new, self._old, self.source, operators)

    def _costs(self, batch: Batch, deadline: float) -> Iterator[Found]:
        with self._new.impatient(busy_seconds=_BUSY_SECONDS), self._old.impatient(busy_seconds=_BUSY_SECONDS):
            for index in batch.indices:
                if self._owed_to_cost <= 0 or (started := time.time()) > deadline:
                    return
                yield from self._search.step(self.plan.seed, index, self._settled, _left(deadline))
                self._owed_to_cost -= time.time() - started


def _left(deadline: float) -> float:
    return max(min(_REDUCING_SECONDS, deadline - time.time()), 1)
