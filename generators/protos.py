"""Walks raw ONNX protobuf, subgraphs included."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import onnx
from onnx import numpy_helper

from ortfuzz.generators.value import Array, strings

# The lowest that has 4-bit types, and that every release since 1.18 loads.
IR_VERSION = 10
_GRAPH = onnx.AttributeProto.GRAPH


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    attributes = node.attribute
    return [g for a in attributes for g in ([a.g] if a.type == _GRAPH else a.graphs)] if attributes else []


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from all_graphs(subgraph)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    bodies = [model.graph, *(onnx.GraphProto(node=function.node) for function in model.functions)]
    bodies += [graph for each in model.functions for graph in subgraphs(onnx.NodeProto(attribute=each.attribute_proto))]
    return (node for body in bodies for graph in all_graphs(body) for node in graph.node)


def all_tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Every tensor within a message, to edit in place. ONNX's own description of its messages says where to look."""
    for name, is_list in _fields_with_tensors(message.DESCRIPTOR):
        if not (is_list or message.HasField(name)):
            continue
        for each in getattr(message, name) if is_list else [getattr(message, name)]:
            if isinstance(each, onnx.TensorProto):
                yield each
            else:
                yield from all_tensors(each)


@cache
def _fields_with_tensors(descriptor: Any) -> list[tuple[str, bool]]:
    """Each one's name, and whether it is a list."""
    fields = (each for each in descriptor.fields if _leads_to_tensors(each.message_type, frozenset()))
    return [(each.name, not each.has_presence) for each in fields]


def _leads_to_tensors(descriptor: Any, passed: frozenset[Any]) -> bool:
    if descriptor is None or descriptor in passed:
        return False
    inner = (_leads_to_tensors(each.message_type, passed | {descriptor}) for each in descriptor.fields)
    return descriptor is onnx.TensorProto.DESCRIPTOR or any(inner)


def reads(node: onnx.NodeProto) -> list[str]:
    """The values that a node needs: its inputs, and those that its subgraphs take from outside."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = defined_in(graph)
        used = [*(name for inner in graph.node for name in reads(inner)), *(output.name for output in graph.output)]
        names += [name for name in used if name not in own]
    return names


def opsets(model: onnx.ModelProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in model.opset_import}


def opset_lists(model: onnx.ModelProto) -> list[Any]:
    """The opset imports of the model and of each of its functions, to edit in place."""
    return [model.opset_import, *(function.opset_import for function in model.functions)]


def domain_of(item: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs that have no initializer to fall back on."""
    defaults = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in defaults]


def to_array(tensor: onnx.TensorProto) -> Array:
    """onnx's own function drops the NULs at the end of a string."""
    if tensor.data_type == onnx.TensorProto.STRING:
        return strings((each.decode() for each in tensor.string_data), tuple(tensor.dims))
    return numpy_helper.to_array(tensor)


def dimension_names(value: onnx.ValueInfoProto) -> list[str]:
    """For each axis of a tensor. One without a name has the empty text."""
    return [dim.dim_param for dim in value.type.tensor_type.shape.dim]


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def defined_in(graph: onnx.GraphProto) -> set[str]:
    """The names of its inputs, its weights and its nodes' results."""
    weights = [*graph.initializer, *(each.values for each in graph.sparse_initializer)]
    results = {name for node in graph.node for name in node.output}
    return results | {value.name for value in graph.input} | {tensor.name for tensor in weights}
