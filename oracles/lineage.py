"""Which nodes an output comes from, and what that says of it."""

import onnx

from ortfuzz.generators.case import Case, split_step
from ortfuzz.generators.operators import is_random
from ortfuzz.generators.protos import domain_of, reads, subgraphs

_STANDARD_DOMAINS = ("", "ai.onnx.ml")


def operators_in(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The nodes with those of their subgraphs. A call of one of the model's functions gives way to its body."""
    functions = {(each.domain, each.name): each for each in model.functions}
    found, waiting, entered = [], list(nodes), set()
    while waiting:
        node = waiting.pop()
        waiting += [inner for graph in subgraphs(node) for inner in graph.node]
        if (key := (node.domain, node.op_type)) not in functions:
            found.append(node)
        elif key not in entered:
            entered.add(key)
            waiting += functions[key].node
    return found


def positions_behind(graph: onnx.GraphProto, output: str) -> list[int]:
    """Those of the nodes that a value comes from, in order."""
    needed, positions = {output, split_step(output)[0]}, []
    for at, node in reversed(list(enumerate(graph.node))):
        if not needed.isdisjoint(node.output):
            positions.append(at)
            needed.update(reads(node))
    return positions[::-1]


def ancestors(model: onnx.ModelProto, output: str) -> list[onnx.NodeProto]:
    return operators_in(model, [model.graph.node[at] for at in positions_behind(model.graph, output)])


def part_behind(case: Case, output: str) -> Case:
    """Those nodes with their operands, for the reference alone. Where runs carry state, any node may have a part."""
    graph = case.model.graph
    nodes = [graph.node[at] for at in positions_behind(graph, output)]
    if case.settings.carries or len(nodes) == len(graph.node):
        return case
    read = {output, *(name for node in nodes for name in reads(node))}
    weights, outputs = [each for each in graph.initializer if each.name in read], [onnx.ValueInfoProto(name=output)]
    model = onnx.ModelProto(opset_import=case.model.opset_import, functions=case.model.functions)
    model.graph.CopyFrom(onnx.GraphProto(node=nodes, initializer=weights, output=outputs))
    return Case(model, {name: value for name, value in (case.feeds or {}).items() if name in read}, case.settings)


def random_source(model: onnx.ModelProto, output: str) -> str | None:
    """An operator that may make the output differ from one session to the next."""
    return next((node.op_type for node in ancestors(model, output) if is_random(node)), None)


def unspecified_source(model: onnx.ModelProto, output: str) -> str | None:
    """An operator behind the output that ONNX's spec does not define."""
    return next((node.op_type for node in ancestors(model, output) if not _is_standard(node)), None)


def _is_standard(node: onnx.NodeProto) -> bool:
    return domain_of(node) in _STANDARD_DOMAINS and onnx.defs.has(node.op_type, domain_of(node))
