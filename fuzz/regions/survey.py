"""Goes through a model region by region, on each provider, unoptimized and optimized."""

import logging
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.regions.effects import effect_of
from ortfuzz.fuzz.regions.errors import agree, relative_error, rounding
from ortfuzz.fuzz.regions.graph import Graph, Region
from ortfuzz.fuzz.regions.judging import RegionJudge, Shown
from ortfuzz.fuzz.regions.place import Place
from ortfuzz.fuzz.regions.randomness import STAND_IN
from ortfuzz.fuzz.regions.reference import Ruling
from ortfuzz.fuzz.regions.traces import Trace, Tracer
from ortfuzz.generators.case import Case
from ortfuzz.generators.value import Array, Feeds
from ortfuzz.oracles import intended
from ortfuzz.oracles.assessment import Lost
from ortfuzz.oracles.declarations import is_unsupported
from ortfuzz.oracles.judgement import RIGHT
from ortfuzz.oracles.outcome import HOST, ON_HOST, Outcome, Status, Target, Verdict

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 3
_MAX_UNEXPLAINED, _RANKED = 8, 8
# An error so many times a known one has another cause.
_DWARFING = 8


class Inconclusive(Exception):
    """The model has to be judged as a whole. The message says why."""


@dataclass
class Findings:
    """Of one session. `untested` counts regions by their operators and the reason. `errors` are by value.

    `wrong_again` counts the wrong regions that are like one that was found before. `left_out` names what regions that
    were judged did not test, and `lost` has their intended losses.
    """

    outcome: Outcome
    right: int = 0
    wrong: list[tuple[Place, Shown]] = field(default_factory=list)
    wrong_again: int = 0
    untested: Counter[tuple[str, str]] = field(default_factory=Counter)
    errors: dict[str, float] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    lost: list[Lost] = field(default_factory=list)


class Progress:
    """Says how far along a graph the work is, every few seconds."""

    def __init__(self, graph: Graph, work: str) -> None:
        self._count, self._work, self._said_at = len(graph.nodes), work, time.monotonic()

    def at(self, region: Region) -> None:
        if time.monotonic() - self._said_at > _PROGRESS_SECONDS:
            self._said_at = time.monotonic()
            log.info("%s: node %s of %s", self._work, f"{region.nodes[-1]:,}", f"{self._count:,}")


class Survey:
    """`outcomes` has every session of the whole model, and `findings` those that were judged."""

    def __init__(self, examiner: Examiner, case: Case, folder: Path, discarded: Counter[str]) -> None:
        self._examiner, self._graph = examiner, Graph(case)
        self._tracer, self._judge = Tracer(examiner, self._graph, folder), RegionJudge(examiner, self._graph, discarded)
        self.outcomes: dict[Target, Outcome] = {}
        self.findings: dict[Target, Findings] = {}
        # A model repeats its blocks, and one look at a block's bug is enough.
        self._known_wrong: dict[tuple[bytes, ...], float] = {}
        # The nodes at which the host's unoptimized session is wrong or imprecise.
        self._suspect: set[int] = set()
        self._exact: dict[tuple[Target, intended.Switch], Trace] = {}
        # The errors of the values that lose precision, and the values of the host's unoptimized session.
        self._gaps: dict[str, Array] = {}
        self._plain: Feeds = {}

    def run(self, only: Target | None = None) -> None:
        """Raises Inconclusive."""
        baseline = self._traced(ON_HOST)
        traces, self._plain = [baseline], baseline.values or {}
        for provider in [only.provider] if only else self._examiner.runtime.providers:
            plain = Target(provider, "disable")
            if provider != HOST and self._examiner.runs_kernels(plain):
                traces.append(self._traced(plain))
            elif provider != HOST and not self._loads(plain):
                continue
            if not only or only.optimized:
                traces.append(self._traced(only or Target(provider, "all"), baseline))
        for trace in traces:
            self._go_through(trace, None if trace is baseline else baseline)
        for trace in traces if not only else ():
            self._lower_levels(trace, baseline)

    def _traced(self, target: Target, baseline: Trace | None = None) -> Trace:
        trace = self._tracer.trace(target, baseline)
        self._keep(trace.outcome)
        if trace.values is None:
            raise Inconclusive(f"the graph that ORT saves on {_named(target)} does not run as the session did")
        return trace

    def _loads(self, target: Target) -> bool:
        outcome = self.outcomes[target] = self._tracer.run(target)
        if not (outcome.refused and is_unsupported(outcome.message)):
            self._keep(outcome)
        return outcome.loaded

    def _keep(self, outcome: Outcome) -> None:
        self.outcomes[outcome.target] = outcome
        if outcome.status is not Status.OK:
            raise Inconclusive(f"a session fails on {_named(outcome.target)}")

    def _lower_levels(self, highest: Trace, baseline: Trace) -> None:
        """One that gives the outputs of a session that was judged needs no judging. A dry one is only loaded."""
        provider, ran = highest.outcome.target.provider, not highest.outcome.evaluated_by
        for level in self._examiner.levels_that_fired(highest.outcome)[:-1]:
            self._keep(outcome := self._tracer.run(Target(provider, level)))
            if not ran:
                continue
            ours = outcome.outputs or {}
            judged = (each for each in self.findings.values() if each.outcome.outputs)
            alike = (each for each in judged if all(agree(ours[n], (each.outcome.outputs or {}).get(n)) for n in ours))
            if like := next(alike, None):
                lost = [each._replace(target=outcome.target) for each in like.lost]
                self.findings[outcome.target] = Findings(
                    outcome, wrong_again=len(like.wrong) + like.wrong_again, lost=lost
                )
            else:
                self._go_through(self._traced(outcome.target), baseline)

    def _go_through(self, trace: Trace, baseline: Trace | None) -> None:
        """An error is against the `baseline`. Without one, it is a region's own, against the reference."""
        graph, target, values = self._graph, trace.outcome.target, trace.values or {}
        before = (baseline and baseline.values) or {}
        found, progress = Findings(trace.outcome), Progress(graph, f"judging {_named(target)}")
        found.untested.update(trace.unevaluated)
        shown, unexplained, wrong = set(values), 0, list[tuple[Region, Shown]]()
        for region in graph.regions(shown):
            progress.at(region)
            errors = {name: relative_error(values[name], before[name]) for name in region.outputs if name in before}
            alike = all(name in errors and errors[name] <= rounding(before[name]) for name in region.outputs)
            # The host's kernel has been judged for such a node, on much the same values.
            judged = len(region.nodes) == 1 and region.outputs[0] in trace.unchanged and target.provider == HOST
            # To agree with a session that is wrong or imprecise here is to be so too.
            cleared = (alike or judged) and self._suspect.isdisjoint(region.nodes)
            ruling = Ruling(RIGHT) if cleared else self._ruling(region, trace)
            found.errors |= dict.fromkeys(region.outputs, ruling.error) | errors
            form = tuple(_form_of(graph.nodes[at]) for at in region.nodes)
            answer: Shown | Ruling | None = ruling
            if baseline is None and (ruling.judgement.verdict is Verdict.FAILS or ruling.judgement.losses):
                self._suspect.add(region.nodes[-1])
            known = form in self._known_wrong and ruling.error <= _DWARFING * self._known_wrong[form]
            if ruling.judgement.verdict is Verdict.FAILS and known:
                found.wrong_again += 1
                continue
            if ruling.judgement.verdict is Verdict.FAILS or (baseline and not ruling.judgement.witness):
                answer = self._judge.alone(region, trace, before)
            if isinstance(answer, Shown):
                self._known_wrong[form] = ruling.error
                wrong.append((region, answer))
            elif answer:
                self._count(found, region, answer)
            else:
                # An optimizer may have given the name to another value. The regions after it then take this one in.
                unexplained += 1
                if unexplained > _MAX_UNEXPLAINED or not set(region.outputs).isdisjoint(graph.outputs):
                    raise Inconclusive(f"{region.outputs[0]!r} seems wrong on {_named(target)}, but not by itself")
                shown -= set(region.outputs)
                found.errors = {name: error for name, error in found.errors.items() if name in shown}
        self.findings[target] = replace(found, wrong=[(Place.of(graph, at, found.errors), each) for at, each in wrong])

    def _ruling(self, region: Region, trace: Trace) -> Ruling:
        """A loss that one setting takes away is told by one more trace with that setting, for all regions at once."""
        outcome, config = trace.outcome, self._graph.case.settings.config
        switches = (
            intended.switches(outcome.fired, config) if outcome.target.optimized and not outcome.evaluated_by else []
        )
        first = self._judge.at_a_glance(region, trace) if switches else None
        if first and first.judgement.verdict is Verdict.CLEAN:
            return first
        for row in switches if first and first.gap is not None else ():
            if (outcome.target, row) not in self._exact:
                self._exact[outcome.target, row] = self._tracer.trace(outcome.target, config={row.key: row.exact})
            exact = self._exact[outcome.target, row]
            is_there = exact.values and all(name in exact.values for name in (*region.inputs, *region.outputs))
            if first and is_there and self._judge.at_a_glance(region, exact).judgement.verdict is Verdict.CLEAN:
                return first._replace(judgement=replace(RIGHT, intended=True, losses=(row.loss,), error=first.error))
        return self._judge.by_reference(region, trace)

    def ranked_losses(self) -> tuple[Lost, ...]:
        """The nodes that lose most, each once, by how far that alone moves the outputs."""
        once = {each.value: each for found in self.findings.values() for each in found.lost}
        largest = sorted(once.values(), key=lambda each: -each.error)
        for at, each in enumerate(largest[:_RANKED]):
            if (gap := self._gaps.get(each.value)) is not None and len(largest) > 1:
                effect = effect_of(self._examiner, self._graph.case, self._plain, each.value, gap)
                largest[at] = each._replace(effect=effect)
        return tuple(sorted(largest, key=lambda each: (-(each.effect or 0), -each.error)))

    def _count(self, found: Findings, region: Region, ruling: Ruling) -> None:
        last = self._graph.nodes[region.nodes[-1]]
        judgement, target = ruling.judgement, found.outcome.target
        main = self._graph.main_node(region)
        node = main.name or main.output[0], main.op_type
        found.lost += [Lost(each, region.outputs[0], target, judgement.error, *node) for each in judgement.losses]
        if judgement.losses and ruling.gap is not None:
            self._gaps[region.outputs[0]] = ruling.gap.astype(np.float32)
        found.left_out.update(ruling.untested)
        if judgement.verdict is not Verdict.CLEAN:
            found.untested[last.op_type, judgement.message] += 1
        elif not last.name.startswith(STAND_IN):
            found.right += 1


def _form_of(node: onnx.NodeProto) -> bytes:
    return onnx.NodeProto(op_type=node.op_type, attribute=node.attribute).SerializeToString()


def _named(target: Target) -> str:
    return f"{target.provider.upper()} at level {target.level}"
