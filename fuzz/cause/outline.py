"""Says what a graph is, for a finding that has no conditions to be known by."""

import hashlib

import onnx

from ortfuzz.fuzz.cause.finding import Outline
from ortfuzz.generators.dtypes import dtype_name
from ortfuzz.generators.protos import all_graphs, all_nodes


def outline(model: onnx.ModelProto) -> Outline:
    """Names, sizes, types and values have no part in the digest. A bug that needs one has that as a condition."""
    nodes, functions = list(all_nodes(model)), {each.name for each in model.functions}
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    types |= {tensor.name: tensor.data_type for graph in all_graphs(model.graph) for tensor in graph.initializer}
    sources = {name: (at, slot) for at, node in enumerate(nodes) for slot, name in enumerate(node.output) if name}
    operators = ["" if node.op_type in functions else node.op_type for node in nodes]
    wiring = [
        (operator, [sources.get(name, bool(name)) for name in node.input], sorted(a.name for a in node.attribute))
        for operator, node in zip(operators, nodes, strict=True)
    ]
    outputs = [sources.get(value.name) for value in model.graph.output]
    dtype = next(filter(None, (types.get(name) for node in nodes for name in node.input)), 0)
    digest = hashlib.sha256(repr((wiring, outputs)).encode()).hexdigest()[:8]
    return Outline(tuple(dict.fromkeys(filter(None, operators))), dtype_name(dtype) if dtype else "", digest)
