"""Passes that enter functions and subgraphs."""

from collections.abc import Callable, Iterator
from functools import partial

import onnx

from ortfuzz.fuzz.reduce.problem import Edit, Problem
from ortfuzz.fuzz.reduce.values import Values
from ortfuzz.generators.case import Case
from ortfuzz.generators.editing import drop_dead_nodes, edited, keep_only, parts_of, rename
from ortfuzz.generators.flattening import hoist, inlined
from ortfuzz.generators.protos import all_graphs, subgraphs
from ortfuzz.generators.value import Value

_MOST_TRIPS = 4


def inline_functions(problem: Problem) -> None:
    def drop_uncalled(model: onnx.ModelProto, _: dict[str, Value]) -> None:
        called = {part.op_type for part in parts_of(model) if isinstance(part, onnx.NodeProto)}
        keep_only(model.functions, lambda function: function.name in called)

    if problem.best.model.functions:
        problem.attempt(partial(edited, problem.best, drop_uncalled))
    if problem.best.model.functions:
        problem.attempt(partial(inlined, problem.best))


def enter_subgraphs(problem: Problem) -> None:
    problem.exhaust(lambda case: hoistings(case, lambda: problem.values))


def hoistings(case: Case, values: Callable[[], Values]) -> Iterator[Edit]:
    """Put the body of an If, Loop or Scan in its node's place."""
    for index, node in enumerate(case.model.graph.node):
        for which, body in enumerate(subgraphs(node)):
            names = {value.name for value in body.input}
            trips = [call for call in values().calls if call and call.keys() == names][:_MOST_TRIPS]
            for arguments in trips or [{}]:
                yield partial(edited, case, partial(hoist, index, which, values().array, [*arguments.values()]))


def shrink_subgraphs(problem: Problem) -> None:
    """Where the bug needs the subgraph, bypass its nodes, and let an unused branch return an outer value."""

    def edits(case: Case) -> Iterator[Edit]:
        for number, graph in enumerate(all_graphs(case.model.graph)):
            for index, node in enumerate(graph.node if number else ()):
                for source in dict.fromkeys(filter(None, node.input)):
                    yield partial(edited, case, partial(_bypass_inside, number, index, source))

    if any(subgraphs(node) for node in problem.best.model.graph.node):
        problem.exhaust(edits)


def _bypass_inside(number: int, index: int, source: str, model: onnx.ModelProto, _: dict[str, Value]) -> None:
    graph = list(all_graphs(model.graph))[number]
    node = graph.node[index]
    if not node.output:
        return
    is_output = any(value.name == node.output[0] for value in graph.output)
    # A subgraph cannot return an outer value as it is.
    if is_output and not any(source in each.output for each in graph.node):
        node.CopyFrom(onnx.helper.make_node("Identity", [source], node.output[:1]))
    else:
        result = node.output[0]
        del graph.node[index]
        rename(graph, {result: source})
    graph.ClearField("value_info")
    drop_dead_nodes(graph)
    used = {name for inner in all_graphs(graph) for each in inner.node for name in each.input}
    keep_only(graph.initializer, lambda tensor: tensor.name in used)


def drop_results(problem: Problem) -> None:
    """Take one result from an If, Loop or Scan, with its state if it has one."""

    def edits(case: Case) -> Iterator[Edit]:
        for index, node in enumerate(case.model.graph.node):
            for slot in range(len(node.output)) if subgraphs(node) and len(node.output) > 1 else ():
                yield partial(edited, case, partial(_drop_result, index, slot))

    problem.exhaust(edits)


def _drop_result(index: int, slot: int, model: onnx.ModelProto, _: dict[str, Value]) -> None:
    node, attributes = model.graph.node[index], {each.name: each for each in model.graph.node[index].attribute}
    first = 2 * (node.op_type == "Loop")
    scanned = attributes["num_scan_inputs"].i if "num_scan_inputs" in attributes else 0
    states = len(node.input) - first - scanned if node.op_type in ("Loop", "Scan") else 0
    for body in subgraphs(node):
        del body.output[slot + first // 2 : slot + first // 2 + 1]
        del body.input[first + slot : first + slot + (slot < states)]
        drop_dead_nodes(body)
    for name in attributes.keys() & {"scan_output_axes", "scan_output_directions"} if slot >= states else ():
        del attributes[name].ints[slot - states : slot - states + 1]
    del node.input[first + slot : first + slot + (slot < states)]
    gone = node.output.pop(slot)
    keep_only(model.graph.output, lambda value: value.name != gone)
    drop_dead_nodes(model.graph)
