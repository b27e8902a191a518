"""Sets two builds or providers against each other on one model: where they part, and which the reference backs."""

import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.outline import outline
from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.regions.errors import agree, relative_error, rounding
from ortfuzz.fuzz.regions.graph import Graph, Region
from ortfuzz.fuzz.regions.judging import RegionJudge, Shown
from ortfuzz.fuzz.regions.place import Place
from ortfuzz.fuzz.regions.randomness import with_fed_randomness
from ortfuzz.fuzz.regions.survey import Progress
from ortfuzz.fuzz.regions.traces import Trace, Tracer
from ortfuzz.generators.case import Case
from ortfuzz.generators.value import Feeds, Value, parts
from ortfuzz.oracles.lineage import random_source
from ortfuzz.oracles.outcome import HOST, ON_HOST, Outcome, Status, Target, Verdict

NEW, OLD, BOTH = "new", "old", "both"
# A whole model may be off by several kernels' rounding.
_OUTPUT_FACTOR = 8
# A region that only passes on the difference in its inputs is not the cause.
_GROWTH = 4


class Side(NamedTuple):
    examiner: Examiner
    provider: str

    @property
    def name(self) -> str:
        emulator = self.examiner.runtime.build.emulator
        return f"{self.examiner.runtime.name} on {emulator.name if emulator else self.provider.upper()}"

    def is_idle(self, case: Case) -> bool:
        """Whether the provider leaves every node to the host."""
        if self.provider == HOST:
            return False
        outcome = self.examiner.observe(self.examiner.evidence(case), Target(self.provider, "disable"), run=False)
        return outcome.loaded and not outcome.placed


@dataclass
class Comparison:
    """`errors` has the relative difference of each output, and `differing` those where that is beyond rounding.
    `misfits` says how those differ that cannot be subtracted. `random` ones are not compared.

    `origin` is where values first differ at all, and `divergence` where they part. `right` is the side that the
    reference takes there, or None if it takes none. `failed` has the sessions that gave no outputs, by side.
    """

    errors: dict[str, float] = field(default_factory=dict)
    differing: list[str] = field(default_factory=list)
    misfits: dict[str, str] = field(default_factory=dict)
    random: list[str] = field(default_factory=list)
    origin: Place | None = None
    divergence: Place | None = None
    right: str | None = None
    bugs: dict[str, Bug] = field(default_factory=dict)
    failed: dict[str, Outcome] = field(default_factory=dict)


def differing_outputs(case: Case, new: Feeds, old: Feeds) -> list[str]:
    """One that is still random is left out."""
    changed = (name for name in {**new, **old} if not agree(new.get(name), old.get(name), _OUTPUT_FACTOR))
    return [name for name in changed if not random_source(case.model, name)]


def compare(case: Case, new: Side, old: Side) -> Comparison:
    """Both optimize fully, as ORT does by default."""
    graph, sides = Graph(with_fed_randomness(case)), {NEW: new, OLD: old}
    with tempfile.TemporaryDirectory(prefix="ortfuzz-") as folder:
        traces = {name: _trace(side, graph, Path(folder)) for name, side in sides.items()}
        if failed := {name: trace.outcome for name, trace in traces.items() if trace.values is None}:
            return Comparison(failed=failed)
        ours, theirs = ({name: (each.values or {}).get(name) for name in graph.outputs} for each in traces.values())
        result = Comparison(
            {name: relative_error(ours[name], theirs[name]) for name in graph.outputs},
            differing_outputs(graph.case, ours, theirs),
            {name: _misfit(ours[name], theirs[name]) for name in graph.outputs},
            [name for name in graph.outputs if random_source(graph.case.model, name)],
        )
        if result.differing:
            _Locator(graph, sides, traces).fill_in(result)
        return result


def _misfit(new: Value, old: Value) -> str:
    shapes = [[list(each.shape) for each in parts(value)] for value in (new, old)]
    pairs = (f"in shape: {ours} against {theirs}" for ours, theirs in zip(*shapes, strict=False) if ours != theirs)
    return next(pairs, "in length, or in which values are finite")


def _trace(side: Side, graph: Graph, folder: Path) -> Trace:
    """Where no inner value can be had, the outputs alone."""
    tracer, target = Tracer(side.examiner, graph, folder), Target(side.provider, "all")
    trace = tracer.trace(target, None if side.examiner.runs_kernels(target) else tracer.trace(ON_HOST))
    if trace.values is not None:
        return trace
    outcome = trace.outcome if trace.outcome.status is Status.OK else tracer.run(target)
    return Trace(outcome, None if outcome.outputs is None else {**(graph.case.feeds or {}), **outcome.outputs})


class _Locator:
    def __init__(self, graph: Graph, sides: dict[str, Side], traces: dict[str, Trace]) -> None:
        self._graph, self._sides, self._traces = graph, sides, traces
        self._judges = {name: RegionJudge(side.examiner, graph, Counter()) for name, side in sides.items()}
        self._new, self._old = (traces[name].values or {} for name in (NEW, OLD))

    def fill_in(self, result: Comparison) -> None:
        """The first region that is wrong by itself on one side, or else the first to go beyond rounding."""
        graph, new, old = self._graph, self._new, self._old
        upstream = set(
            graph.region((graph.producers[each] for each in result.differing if each in graph.producers), ()).nodes
        )
        errors = {name: relative_error(new[name], old[name]) for name in graph.producers if name in new and name in old}
        regions = [region for region in graph.regions(errors) if region.nodes[-1] in upstream]
        differing = [region for region in regions if any(errors[name] for name in region.outputs)]
        suspects = [region for region in differing if self._adds_error(region, errors)] or differing[-1:]
        if not suspects:
            return
        result.origin, result.divergence = (Place.of(graph, each[0], errors) for each in (differing, suspects))
        result.right, progress = BOTH, Progress(graph, "judging where they differ")
        for region in suspects:
            progress.at(region)
            answers = {name: self._answer(name, region) for name in self._sides}
            if wrong := {name: each for name, each in answers.items() if isinstance(each, Shown)}:
                result.divergence = Place.of(graph, region, errors)
                result.right = next((name for name, each in answers.items() if each is True), None)
                result.bugs = {name: bug for name, each in wrong.items() if (bug := self._bug(name, each))}
                return
            if not all(answers.values()):
                result.right = None

    def _adds_error(self, region: Region, errors: dict[str, float]) -> bool:
        before = max((errors.get(name, 0) for name in region.inputs), default=0)
        quiet = all(errors.get(name, 0) <= rounding(self._old.get(name)) for name in region.inputs)
        beyond = (errors[name] for name in region.outputs if errors[name] > rounding(self._old[name]))
        return any(quiet or after > _GROWTH * before for after in beyond)

    def _answer(self, side: str, region: Region) -> Shown | bool:
        """How it is wrong, or else whether the reference allows it."""
        judge, trace = self._judges[side], self._traces[side]
        ruling = judge.by_reference(region, trace)
        answer = judge.alone(region, trace, {}) if ruling.judgement.verdict is Verdict.FAILS else ruling
        return answer if isinstance(answer, Shown) else bool(answer and answer.judgement.witness)

    def _bug(self, side: str, shown: Shown) -> Bug | None:
        bug = Investigator([self._sides[side].examiner]).locate(Sighting(*shown))
        return bug and replace(bug, finding=replace(bug.finding, outline=outline(bug.case.model)))
