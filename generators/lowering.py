"""Turns a graph into a case: draws its random data, and writes the ONNX model."""

import zlib
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortfuzz.generators.case import Case, at_step
from ortfuzz.generators.dtypes import BOOL, FLOATS, INT64, STRING, dtype_name, integer_range, numpy_dtype
from ortfuzz.generators.editing import keep_only
from ortfuzz.generators.graph import DOMAIN_VERSIONS, Graph, Leaf, Nesting, Node, serialized_attribute
from ortfuzz.generators.protos import IR_VERSION
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array

_FUNCTION_DOMAIN = "local"


@cache
def _pool() -> Array:
    return np.random.default_rng(0).random(1 << 17)


def leaf_data(leaf: Leaf, seed: int, draw: int = 0) -> Array:
    """A leaf's data depends on its name and the seed alone, so removing a twist leaves the other data as it was."""
    dtype = numpy_dtype(leaf.dtype)
    if leaf.values is not None:
        values = leaf.later[draw - 1] if draw and leaf.later else leaf.values
        return np.array(values, dtype).reshape(leaf.shape)
    size, pool = leaf.type.size, _pool()
    start = zlib.crc32(f"{seed} {leaf.name} {draw}".encode()) % len(pool)
    unit = pool.take(np.arange(start, start + size), mode="wrap").reshape(leaf.shape)
    low, high = leaf.span
    if leaf.dtype == BOOL:
        return np.asarray(unit < 0.5)
    if leaf.dtype == STRING:
        return np.asarray((unit * 9).astype(int)).astype(str).astype(object)
    if "int" not in dtype_name(leaf.dtype):
        return np.asarray(np.round(low + unit * (high - low), 3)).astype(dtype)
    least, most = integer_range(dtype)
    low, high = max(np.ceil(low), least), min(max(np.ceil(high), np.ceil(low)), most)
    return np.asarray(np.floor(low + unit * (high - low + 1))).astype(np.int64).astype(dtype)


def to_case(graph: Graph, seed: int) -> Case:
    inputs, initializers, nodes, feeds = [], [], [], {}
    carried = {carry.input for carry in graph.settings.carries}
    for leaf in graph.leaves.values():
        data = leaf_data(leaf, seed)
        if leaf.form in ("input", "overridable"):
            inputs.append(_declaration(leaf.name, leaf.dtype, leaf.declared or leaf.shape))
            feeds[leaf.name] = data if leaf.form == "input" else _override(leaf, data, seed)
            if leaf.name not in carried and (leaf.later or leaf.values is None):
                for run in range(1, graph.runs):
                    feeds[at_step(leaf.name, run)] = leaf_data(_decoding(leaf), seed, run)
        if leaf.form == "constant":
            nodes.append(helper.make_node("Constant", [], [leaf.name], value=numpy_helper.from_array(data)))
        elif leaf.form != "input":
            initializers.append(numpy_helper.from_array(data, leaf.name))
    nodes += map(_node_proto, graph.nodes, map(repr, graph.nodes))
    outputs = [_output(name, graph.types[name], graph.annotated) for name in graph.outputs]
    body = onnx.GraphProto(name="g", node=nodes, input=inputs, output=outputs, initializer=initializers)
    for node in body.node if graph.node_names else ():
        node.name = graph.node_names.format(node.output[0])
    if graph.annotated:
        body.value_info.extend(graph.types[name].declare(name) for name in graph.producers if name not in graph.outputs)
    domains = {"": graph.opset, **{node.domain: DOMAIN_VERSIONS[node.domain] for node in graph.nodes if node.domain}}
    opsets = [onnx.OperatorSetIdProto(domain=domain, version=version) for domain, version in domains.items()]
    model = onnx.ModelProto(ir_version=IR_VERSION, opset_import=opsets, graph=body)
    if graph.nest:
        _nest(model, graph.nest, feeds)
    return Case(model, feeds, graph.settings)


def _decoding(leaf: Leaf) -> Leaf:
    """In runs after the first, an axis that is declared as `tokens` has size 1."""
    declared = leaf.declared or leaf.shape
    return leaf._replace(shape=tuple(1 if a == "tokens" else b for a, b in zip(declared, leaf.shape, strict=True)))


def _override(leaf: Leaf, default: Array, seed: int) -> Array:
    """Another value than the initializer's, where the graph stays valid with one."""
    if leaf.values is None:
        return leaf_data(leaf, seed, 1)
    with np.errstate(over="ignore"):
        return np.asarray(default * 2).astype(default.dtype) if leaf.dtype in FLOATS else default


@lru_cache(maxsize=1024)
def _declaration(name: str, dtype: int, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, dtype, shape)


def _output(name: str, tensor: TensorType, sizes: bool) -> onnx.ValueInfoProto:
    return _declaration(name, tensor.dtype, tuple(size if sizes and size >= 0 else None for size in tensor.dims))


@lru_cache(maxsize=1024)
def _node_proto(node: Node, _spelling: str) -> onnx.NodeProto:
    attributes = [onnx.AttributeProto.FromString(serialized_attribute(k, v, repr(v))) for k, v in node.attributes]
    return onnx.NodeProto(
        op_type=node.op, domain=node.domain or None, input=node.inputs, output=node.outputs, attribute=attributes
    )


def _nest(model: onnx.ModelProto, nest: Nesting, feeds: dict[str, Array]) -> None:
    """Move the nodes into a function, both branches of an If, or the body of a one-trip Loop."""
    graph = model.graph
    inner = onnx.GraphProto(name="inner", node=graph.node, output=graph.output, value_info=graph.value_info)
    for output in graph.output:
        output.name += "_out"
    results = [output.name for output in graph.output]
    graph.ClearField("node")
    graph.ClearField("value_info")
    fed = {value.name for value in graph.input}
    if nest.construct == "function":
        arguments = sorted(fed | {tensor.name for tensor in graph.initializer})
        inner_results = [output.name for output in inner.output]
        function = helper.make_function(_FUNCTION_DOMAIN, "f", arguments, inner_results, inner.node, model.opset_import)
        model.functions.append(function)
        model.opset_import.append(helper.make_opsetid(_FUNCTION_DOMAIN, 1))
        graph.node.append(helper.make_node("f", arguments, results, domain=_FUNCTION_DOMAIN))
        return
    if nest.holds_weights:
        inner.initializer.extend(tensor for tensor in graph.initializer if tensor.name not in fed)
        keep_only(graph.initializer, lambda tensor: tensor.name in fed)
    if nest.constant_condition:
        graph.initializer.append(numpy_helper.from_array(np.array(True), "taken"))
    else:
        graph.input.append(_declaration("taken", BOOL, ()))
        feeds["taken"] = np.array(True)
    if nest.construct == "If":
        graph.node.append(helper.make_node("If", ["taken"], results, then_branch=inner, else_branch=inner))
        return
    inner.input.extend([_declaration("trip", INT64, ()), _declaration("going", BOOL, ())])
    inner.node.append(helper.make_node("Identity", ["going"], ["still_going"]))
    inner.output.insert(0, _declaration("still_going", BOOL, ()))
    graph.initializer.append(numpy_helper.from_array(np.array(1, np.int64), "trips"))
    graph.node.append(helper.make_node("Loop", ["trips", "taken"], results, body=inner))
    for output in graph.output:
        output.type.tensor_type.shape.dim.insert(0, onnx.TensorShapeProto.Dimension())
