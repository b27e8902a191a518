"""Invents inputs for a model that came without any."""

from collections.abc import Mapping

import numpy as np
import onnx

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import FLOATS, numpy_dtype
from ortfuzz.generators.graph import Leaf
from ortfuzz.generators.lowering import leaf_data
from ortfuzz.generators.model_types import ModelTypes, fed_types
from ortfuzz.generators.operators.checking import operand_of, static_operand
from ortfuzz.generators.operators.inventing import suitable_values
from ortfuzz.generators.protos import domain_of, fed_inputs, opsets
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.tensor_type import Shape, TensorType
from ortfuzz.generators.value import Array, Value, tensors_of

MAX_INVENTED_ELEMENTS = 1 << 26
# (tokens, cached tokens). The first with which every node's rules hold is taken.
_PLANS = ((2, 2), (2, 0), (1, 0))
# Each input that is fitted costs a pass over the model.
_MAX_FITTED_NODES = 2000
_GQA = "GroupQueryAttention"


def made_up(name: str, tensor: TensorType) -> Array:
    """Values of a type that are harmless for most operators: small floats, and integers that are valid indices."""
    if not tensor.dtype:
        raise InvalidGraph(f"{name!r} is not a tensor of a known type, so no value can be invented for it")
    if tensor.values is not None:
        return tensor.array()
    shape = tuple(size if size >= 0 else 1 for size in tensor.dims)
    if TensorType(0, shape).size > MAX_INVENTED_ELEMENTS:
        raise InvalidGraph(f"{name!r} has more than {MAX_INVENTED_ELEMENTS} elements, too many to invent")
    span = (-1, 1) if tensor.dtype in FLOATS else (1, 1) if "mask" in name.lower() else (0, 1)
    return leaf_data(Leaf(name, tensor.dtype, shape, "input", span=span), 0)


def invent_feeds(model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> tuple[dict[str, Value], ModelTypes]:
    """`shapes` overrides the shape of an input, or the size of a symbolic dimension, by name."""
    inputs = fed_inputs(model.graph)
    attention = [node for node in model.graph.node if node.op_type in (_GQA, "RotaryEmbedding")]
    attempts = []
    for tokens, past in _PLANS:
        feeds = {value.name: _invented(value.name, value.type, shapes, tokens, past) for value in inputs}
        _fit_operators(model, feeds)
        if attention:
            free, tensors = {value.name: value for value in inputs if value.name not in shapes}, tensors_of(feeds)
            _fit_attention(model, attention, tensors, past, free)
            feeds.update(tensors)
        attempts.append((feeds, fed_types(model, feeds)))
        if attempts[-1][1].broken_rule is None or len(model.graph.node) > 20_000:
            return attempts[-1]
    return attempts[0]


def _invented(name: str, declared: onnx.TypeProto, shapes: Mapping[str, Shape], tokens: int, past: int) -> Value:
    if declared.HasField("sequence_type"):
        return [_invented(f"{name}{n}", declared.sequence_type.elem_type, shapes, tokens, past) for n in range(2)]
    if declared.HasField("optional_type"):
        return _invented(name, declared.optional_type.elem_type, shapes, tokens, past)
    if declared.HasField("map_type"):
        keys = made_up(name, TensorType(declared.map_type.key_type, ()))
        return {keys.item(): made_up(name, TensorType(declared.map_type.value_type.tensor_type.elem_type, ())).item()}
    tensor = declared.tensor_type
    return made_up(name, TensorType(tensor.elem_type, shapes.get(name) or _shape(tensor, shapes, tokens, past)))


def _shape(tensor: onnx.TypeProto.Tensor, sizes: Mapping[str, Shape], tokens: int, past: int) -> Shape:
    def size(axis: int, dim: onnx.TensorShapeProto.Dimension) -> int:
        symbol = dim.dim_param.lower()
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        if dim.dim_param in sizes:
            return sizes[dim.dim_param][0]
        if "total" in symbol or "+" in symbol:
            return past + tokens
        if symbol in ("height", "width"):
            return 32
        return past if "past" in symbol else 1 if "batch" in symbol or (axis == 0 and not symbol) else tokens

    return (
        tuple(size(axis, dim) for axis, dim in enumerate(tensor.shape.dim)) if tensor.HasField("shape") else (1, tokens)
    )


def _fit_operators(model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
    """Give each input the values that the entry of its first reader asks for, such as a shape or a positive scale."""
    if len(model.graph.node) > _MAX_FITTED_NODES:
        return
    free, versions, types = tensors_of(feeds), opsets(model), fed_types(model, feeds).types
    for node in model.graph.node:
        slots = [slot for slot, name in enumerate(node.input) if name in free]
        if not slots or not all(name in types and types[name].static for name in node.input if name):
            continue
        inputs = [operand_of(free[name]) if name in free else static_operand(types.get(name)) for name in node.input]
        key, outputs = (domain_of(node), node.op_type), list(map(bool, node.output))
        values = suitable_values(key, versions.get(key[0], 1), attribute_values(node), inputs, outputs, slots)
        for slot, array in values.items():
            feeds[node.input[slot]] = array
            free.pop(node.input[slot], None)
        types = fed_types(model, feeds).types if values else types


def _fit_attention(
    model: onnx.ModelProto,
    nodes: list[onnx.NodeProto],
    feeds: dict[str, Array],
    past: int,
    free: Mapping[str, onnx.ValueInfoProto],
) -> None:
    """Give the caches, lengths and positions that are fed the values that the queries imply."""
    types = fed_types(model, feeds).types

    def feed(name: str, values: Array | int) -> None:
        if name in feeds:
            feeds[name] = np.broadcast_to(values, feeds[name].shape).astype(feeds[name].dtype)

    for node in nodes:
        names, query = (
            [*node.input, *[""] * 17],
            types[node.input[0]].dims if node.input and node.input[0] in types else (),
        )
        if node.op_type != _GQA or len(query) != 3:
            continue
        attributes = attribute_values(node)
        heads, kv_heads = attributes.get("num_heads", 1), attributes.get("kv_num_heads", 1)
        head_size = query[2] // max(heads if names[1] else heads + 2 * kv_heads, 1)
        for name in free.keys() & names[3:5]:
            declared = TensorType.from_proto(free[name].type).shape or (-1,) * 4
            fitting = (query[0], kv_heads, past, head_size)
            shape = tuple(size if size >= 0 else fit for size, fit in zip(declared, fitting, strict=False))
            feeds[name] = made_up(name, TensorType(types[name].dtype, shape))
        capacity = feeds[names[3]].shape[2] if names[3] in feeds and feeds[names[3]].ndim == 4 else 0
        past = min(past, capacity) if query[0] == 1 or query[1] == 1 else 0
        feed(names[5], past + query[1] - 1)
        feed(names[6], past + query[1])
        feed(names[16], query[1])
    for node in nodes:
        slot = 9 if node.op_type == _GQA else 1 if node.domain == "com.microsoft" else 3
        for name in node.input[slot : slot + 1]:
            if name in feeds and feeds[name].dtype == numpy_dtype(onnx.TensorProto.INT64):
                feed(name, past + np.arange(feeds[name].shape[-1]) if feeds[name].ndim == 2 else past)
