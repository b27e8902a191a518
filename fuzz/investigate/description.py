"""Says what a reduced graph is, for a finding's keys and title."""

import hashlib

import onnx

from ortfuzz.generators.dtypes import dtype_name
from ortfuzz.generators.protos import all_nodes

_OUTLINED_OPERATORS = 6


def outline(model: onnx.ModelProto) -> str:
    """The operators of a reduced graph, and a digest of its wiring, attribute names and element types."""
    nodes, graph = list(all_nodes(model)), model.graph
    edges = [(node.op_type, [*node.input], [*node.output], sorted(a.name for a in node.attribute)) for node in nodes]
    leaves = (
        [value.type.tensor_type.elem_type for value in graph.input],
        [tensor.data_type for tensor in graph.initializer],
    )
    digest = hashlib.sha256(repr((edges, leaves, [value.name for value in graph.output])).encode()).hexdigest()[:8]
    operators = list(dict.fromkeys(node.op_type for node in nodes))
    dtype = next(filter(None, [*leaves[0], *leaves[1]]), 0)
    return f"{', '.join(operators[:_OUTLINED_OPERATORS])} in {dtype_name(dtype)} with wiring {digest}"


def wiring(model: onnx.ModelProto | None) -> list[list[object]] | None:
    if model is None or len(model.graph.node) > 100:
        return None
    return [[node.op_type, [*node.input], [*node.output]] for node in model.graph.node]
