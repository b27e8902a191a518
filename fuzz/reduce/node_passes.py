"""Passes that remove nodes."""

from collections.abc import Iterator
from functools import partial

import onnx

from ortfuzz.fuzz.reduce.problem import Edit, Problem
from ortfuzz.fuzz.reduce.surgery import Cutter
from ortfuzz.generators.case import Case
from ortfuzz.generators.editing import drop_dead_nodes, edited, keep_only, rename
from ortfuzz.generators.protos import reads
from ortfuzz.generators.value import Value

# Above this, trying nodes one at a time costs more than another round of cutting regions.
_FEW_NODES = 60


def constant_values(graph: onnx.GraphProto) -> set[str]:
    """The values that depend on no graph input. Cut, they should stay constant."""
    varying = {value.name for value in graph.input}
    for node in graph.node:
        if not varying.isdisjoint(reads(node)):
            varying.update(node.output)
    return {name for node in graph.node for name in node.output if name not in varying}


def shortest_prefix(problem: Problem) -> None:
    """Halve towards the first node at which the failure is there: for a wrong result, the first tensor to diverge."""
    low = 0
    while (count := len(problem.best.model.graph.node)) - low > 1 and count > _FEW_NODES:
        middle = (low + count) // 2
        keep = partial(Cutter(problem.best, problem.values).keep, range(middle))
        low = middle if problem.first_of([keep], same_values=True) is None else low


def cut_regions(problem: Problem) -> None:
    """Remove runs of nodes from anywhere in the graph, halving their length down to one."""
    length = len(problem.best.model.graph.node)
    while length > 1:
        length, start = (length + 1) // 2, 0
        while (count := len(problem.best.model.graph.node)) > max(start, length):
            cutter, constants = Cutter(problem.best, problem.values), constant_values(problem.best.model.graph)
            starts = range(start, count, length)
            edits = (
                partial(cutter.keep, [*range(at), *range(at + length, count)], constants=constants) for at in starts
            )
            position = problem.first_of(edits, same_values=True)
            if position is None:
                break
            start = starts[position]


def replace_nodes(problem: Problem) -> None:
    """Remove one node in the ways that a cut does not: bypassed, folded to a constant, or leaving an output behind."""

    def edits(case: Case) -> Iterator[Edit]:
        cutter, nodes = Cutter(case, problem.values), case.model.graph.node
        for index, node in enumerate(nodes):
            rest = [other for other in range(len(nodes)) if other != index]
            for source in dict.fromkeys(filter(None, node.input)):
                if node.output and problem.values.type(source).dtype == problem.values.type(node.output[0]).dtype:
                    yield partial(edited, case, partial(_bypass, index, source))
            if len(nodes) <= _FEW_NODES:
                yield partial(cutter.keep, rest, constants=node.output)
                yield partial(cutter.keep, rest, exposed=node.input)

    problem.exhaust(edits)


def _bypass(index: int, source: str, model: onnx.ModelProto, _: dict[str, Value]) -> None:
    graph = model.graph
    result = graph.node[index].output[0]
    del graph.node[index]
    keep_only(graph.value_info, lambda value: value.name != result)
    rename(graph, {result: source})
    produced, seen = {name for node in graph.node for name in node.output}, set[str]()
    for position in reversed(range(len(graph.output))):
        name = graph.output[position].name
        if name in seen or name not in produced:
            del graph.output[position]
        seen.add(name)
    drop_dead_nodes(graph)


def drop_outputs(problem: Problem) -> None:
    def drop(index: int, model: onnx.ModelProto, _: dict[str, Value]) -> None:
        del model.graph.output[index]
        drop_dead_nodes(model.graph)

    problem.exhaust(lambda case: (partial(edited, case, partial(drop, i)) for i in range(len(case.model.graph.output))))
