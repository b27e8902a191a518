"""Judges the regions of a trace. One that seems wrong counts only if it is wrong again in a session of its own."""

import contextlib
from collections import ChainMap, Counter
from typing import NamedTuple

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.regions.errors import agree
from ortfuzz.fuzz.regions.graph import Graph, Region
from ortfuzz.fuzz.regions.reference import Ruling, ruling_on
from ortfuzz.fuzz.regions.traces import Trace
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.value import Feeds
from ortfuzz.oracles import intended
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.judgement import worst
from ortfuzz.oracles.outcome import Target, Verdict
from ortfuzz.oracles.registry import sightings, symptoms
from ortfuzz.oracles.symptom import Kind, Symptom
from ortfuzz.oracles.witnesses import judged

# An optimizer may look at nodes that it leaves as they are, so the region gets ever more neighbours.
_HOPS = (0, 1, 2, 4)


class Shown(NamedTuple):
    """A small case in which a region's wrong result shows."""

    case: Case
    symptom: Symptom


class RegionJudge:
    """`discarded` counts the symptoms that are excused."""

    def __init__(self, examiner: Examiner, graph: Graph, discarded: Counter[str]) -> None:
        self._examiner, self._graph, self._discarded = examiner, graph, discarded
        self._window_extra = intended.window_extra(examiner.runtime.capabilities.version)

    def by_reference(self, region: Region, trace: Trace) -> Ruling:
        return ruling_on(self._graph, region, trace.values or {}, trace.outcome.actors, self._window_extra)

    def at_a_glance(self, region: Region, trace: Trace) -> Ruling:
        return ruling_on(self._graph, region, trace.values or {}, None, self._window_extra)

    def alone(self, region: Region, trace: Trace, more: Feeds) -> Shown | Ruling | None:
        """What the oracles make of it, if it does what it did in the whole model. `more` has further values."""
        values, target = ChainMap({**(trace.values or {})}, {**more}), trace.outcome.target
        for hops in _HOPS:
            with contextlib.suppress(InvalidGraph):
                evidence = self._examiner.examine(self._graph.alone(region, values, hops), every_level=True)
                wrong = [each for each in symptoms(evidence) if each.kind is Kind.MISMATCH]
                # The kernel may have a fault of its own, beside the optimizer's.
                wrong.sort(key=lambda each: each.optimized != target.optimized)
                if symptom := next((each for each in wrong if each.target.provider == target.provider), None):
                    return Shown(evidence.case, symptom)
                if not hops and (ruling := _if_alike(evidence, target, region, values)):
                    sightings(evidence, self._discarded)
                    return ruling
        return None


def _if_alike(evidence: Evidence, target: Target, region: Region, values: Feeds) -> Ruling | None:
    for outcome in (each for where, each in evidence.outcomes.items() if where.provider == target.provider):
        outputs = outcome.outputs or {}
        if all(name in outputs and agree(outputs[name], values[name]) for name in region.outputs):
            judgement = worst(judged(evidence, outcome)[name] for name in region.outputs)
            return None if judgement.verdict is Verdict.FAILS else Ruling(judgement)
    return None
