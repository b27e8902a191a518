"""Cuts a model into parts that can be judged by themselves. Each is fed the values that it has in the whole."""

import bisect
import contextlib
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

import onnx

from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.fuzz.reduce.surgery import Cutter
from ortfuzz.fuzz.reduce.values import Values
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.editing import edited, keep_only
from ortfuzz.generators.flattening import hoist, inlined
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import reads, subgraphs
from ortfuzz.generators.value import Array, tensors_of
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.given import GivenOutputs
from ortfuzz.oracles.lineage import positions_behind
from ortfuzz.oracles.outcome import ON_HOST
from ortfuzz.oracles.reference.inspection import Inspector
from ortfuzz.oracles.reference.tensor import rounded
from ortfuzz.oracles.symptom import Kind, Symptom

_MOST_BYTES = 16 << 20


def can_be_cut(case: Case) -> bool:
    return case.feeds is not None and not (case.path or case.settings.carries)


def narrows(case: Case, symptom: Symptom) -> bool:
    """Whether it is worth looking for the one node that has a symptom. Each cut takes sessions, and the reference."""
    is_a_kernels = not symptom.optimized and symptom.kind not in (Kind.WORKSPACE, Kind.HANG)
    return is_a_kernels and can_be_cut(case) and len(case.model.graph.node) > 1 and case.nbytes <= _MOST_BYTES


def narrowed(examiner: Examiner, sighting: Sighting) -> Sighting:
    """That of the first node to fail, if it does so by itself."""
    case, symptom, _ = sighting
    first = Cuts(examiner, examiner.evidence(case)).first_to_fail(symptom) if narrows(case, symptom) else None
    return (
        first[0]
        if first and sum(node.op_type != "Constant" for node in first[0].case.model.graph.node) == 1
        else sighting
    )


def unconnected_parts(case: Case) -> list[Case]:
    """The groups of nodes that have an output, and share no value. There are none if it is all one."""
    graph, groups = case.model.graph, list[tuple[set[str], list[int]]]()
    for at, node in enumerate(graph.node):
        joined = [each for each in groups if not each[0].isdisjoint(reads(node))]
        groups = [each for each in groups if each not in joined]
        names = {*reads(node), *filter(None, node.output), *(name for each, _ in joined for name in each)}
        groups.append((names, sorted([at, *(position for _, each in joined for position in each)])))
    outputs = {each.name for each in graph.output}
    wanted = [set(positions) for names, positions in groups if names & outputs and len(groups) > 1]
    return [_with_given(edited(case, partial(_keep_nodes, positions)), case) for positions in wanted]


def _keep_nodes(positions: set[int], model: onnx.ModelProto, _: object) -> None:
    graph = model.graph
    for at in sorted(set(range(len(graph.node))) - positions, reverse=True):
        keep_only(graph.output, lambda value, gone=graph.node[at].output: value.name not in gone)
        del graph.node[at]


def _with_given(part: Case, whole: Case) -> Case:
    given = whole.expected or {}
    own = {each.name: given[each.name] for each in part.model.graph.output if each.name in given}
    return replace(part, expected=GivenOutputs(own, getattr(given, "tolerance", None)) if own else None)


class Cuts:
    """Of one case. The reference gives the values at a cut, and ORT those that the reference lacks."""

    def __init__(self, examiner: Examiner, evidence: Evidence) -> None:
        self._examiner, self._case, self._nodes = examiner, evidence.case, evidence.case.model.graph.node
        inspection = evidence.inspection
        evaluation = inspection.evaluation if isinstance(inspection, Inspector) else None
        self._real: dict[str, Array] = tensors_of(rounded(evaluation.values)) if evaluation else {}
        calls = [tensors_of(rounded(each)) for each in evaluation.calls] if evaluation else []
        self._values = Values(case_types(self._case).types, self._real, calls)

    def first_to_fail(self, symptom: Symptom) -> tuple[Sighting, int] | None:
        """The position of the node that ends the shortest failing prefix, with that node alone if it fails so."""
        graph = self._case.model.graph
        positions = positions_behind(graph, symptom.output) if symptom.output else list(range(len(graph.node)))
        if not (positions and self._showing(positions, symptom)):
            return None
        last = bisect.bisect(
            range(len(positions) - 1), 0, key=lambda at: bool(self._showing(positions[: at + 1], symptom))
        )
        # A kernel may take another path for a constant operand.
        read = reads(self._nodes[positions[last]])
        literals = [
            at for at in positions[:last] if self._nodes[at].op_type == "Constant" and self._nodes[at].output[0] in read
        ]
        alone = self._showing([*literals, positions[last]], symptom) or self._showing(positions[: last + 1], symptom)
        return (alone, positions[last]) if alone else None

    def _showing(self, positions: list[int], symptom: Symptom) -> Sighting | None:
        part = self._keep(positions, exposed=self._nodes[positions[-1]].output)
        seen = self._examiner.ask(part, symptom).symptom if part else None
        return Sighting(part, seen) if part and seen else None

    def without(self, positions: Collection[int]) -> Case | None:
        """What is left, which may be nothing. A function call or a subgraph's node first gives way to its body."""
        functions = {(each.domain, each.name) for each in self._case.model.functions}
        if any((self._nodes[at].domain, self._nodes[at].op_type) in functions for at in positions):
            return inlined(self._case)
        for at in sorted(positions):
            if flat := self._with_body_of(at):
                return flat
            self._ask_ort_for(at)
        return self._keep(at for at in range(len(self._nodes)) if at not in positions)

    def _with_body_of(self, at: int) -> Case | None:
        """The branch that is taken, or a loop's first trip."""
        node = self._nodes[at]
        bodies = subgraphs(node)
        if node.op_type == "If" and node.input[0] in self._real:
            taken = "then_branch" if self._real[node.input[0]].any() else "else_branch"
            which, arguments = [each.name for each in node.attribute].index(taken), []
        elif bodies and bodies[0].input:
            names = [each.name for each in bodies[0].input]
            which, arguments = 0, next(([*each.values()] for each in self._values.calls if [*each] == names), [])
            if not arguments:
                return None
        else:
            return None
        with contextlib.suppress(InvalidGraph, KeyError):
            return edited(self._case, partial(hoist, at, which, self._values.array, arguments))
        return None

    def _ask_ort_for(self, at: int) -> None:
        wanted = [name for name in self._nodes[at].output if name and name not in self._real]
        if wanted and (alone := self._keep([at])):
            alone.model.graph.ClearField("output")
            alone.model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
            self._real |= tensors_of(self._examiner.harness.session(alone, ON_HOST, severity=ERRORS).outputs)

    def _keep(self, positions: Iterable[int], exposed: Collection[str] = ()) -> Case | None:
        """Less the nodes that would need a value which nobody knows."""
        computed = {name for node in self._nodes for name in node.output}
        kept, known = [], set(self._real)
        for at in positions:
            if all(name in known or name not in computed for name in reads(self._nodes[at])):
                kept.append(at)
                known.update(self._nodes[at].output)
        part = Cutter(self._case, self._values).keep(kept, exposed=exposed)
        # The type of a value that the reference lacks is only a guess.
        for output in part.model.graph.output:
            if output.name not in self._real and all(output.name != e.name for e in self._case.model.graph.output):
                output.ClearField("type")
        return part if kept else None
