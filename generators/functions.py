"""Expands a model's own functions."""

from collections.abc import Iterator

import onnx
import onnx.inliner

from ortfuzz.generators.protos import all_graphs, copy_of, subgraphs


def inlined_model(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnx's inliner ignores a function's default attributes, so each call spells them out first."""
    model = copy_of(model)
    defaults = {(each.domain, each.name, each.overload): each.attribute_proto for each in model.functions}
    for node in list(_nodes(model)):
        given = {each.name for each in node.attribute}
        own = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(each for each in own if each.name not in given)
    return onnx.inliner.inline_local_functions(model)


def _nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """To edit in place."""
    for node in (*model.graph.node, *(node for function in model.functions for node in function.node)):
        yield node
        yield from (inner for body in subgraphs(node) for graph in all_graphs(body) for inner in graph.node)
