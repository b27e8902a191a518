"""Invents inputs for a model that came without any."""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.categories import fit_categories
from ortfuzz.generators.dtypes import FLOATS, is_float
from ortfuzz.generators.graph import Leaf
from ortfuzz.generators.lowering import leaf_data
from ortfuzz.generators.model_types import ModelTypes, fed_types
from ortfuzz.generators.operators.checking import operand_of, static_operand
from ortfuzz.generators.operators.inventing import suitable_values
from ortfuzz.generators.protos import dimension_names, domain_of, fed_inputs, opsets
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.tensor_type import Shape, TensorType
from ortfuzz.generators.value import Array, Feeds, Value, parts, tensors_of

MAX_INVENTED_ELEMENTS = 1 << 26


class _Sizes(NamedTuple):
    batch: int
    tokens: int
    past: int
    total: int = 0


# Of each row, the first with which every node's rules hold is taken.
_SMALLEST = (_Sizes(1, 2, 2), _Sizes(1, 2, 0), _Sizes(1, 1, 0))
_OTHERS = ((_Sizes(2, 7, 2), _Sizes(2, 7, 0), _Sizes(2, 2, 0), _Sizes(1, 7, 0)), (_Sizes(3, 3, 3), _Sizes(3, 3, 0)))
_MAX_RETRIED_NODES = 20_000
_MAX_RATES = 4
# numpy refuses an empty array too, if its other sizes multiply past all memory.
_MAX_EMPTY_SPAN = 1 << 59
# A prime. A larger input repeats these, which takes a tenth of the memory that drawing them all would.
_DRAWN_ELEMENTS = 1_048_573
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
    if math.prod(filter(None, shape)) > (_MAX_EMPTY_SPAN if 0 in shape else MAX_INVENTED_ELEMENTS):
        raise InvalidGraph(f"{name!r} has more than {MAX_INVENTED_ELEMENTS} elements, too many to invent")
    span = (-1, 1) if tensor.dtype in FLOATS else (1, 1) if "mask" in name.lower() else (0, 1)
    if math.prod(shape) > _DRAWN_ELEMENTS:
        return np.resize(leaf_data(Leaf(name, tensor.dtype, (_DRAWN_ELEMENTS,), "input", span=span), 0), shape)
    return leaf_data(Leaf(name, tensor.dtype, shape, "input", span=span), 0)


class _Fixed(NamedTuple):
    """What is not left to invention: the `shapes` of some inputs, and the `sizes` of some named dimensions."""

    shapes: Mapping[str, Shape]
    sizes: Mapping[str, int]

    @classmethod
    def of(cls, graph: onnx.GraphProto, shapes: Mapping[str, Shape], dimensions: Mapping[str, Any] | None) -> "_Fixed":
        inputs = {value.name for value in graph.input}
        own = {name: shape for name, shape in shapes.items() if name in inputs}
        sizes = {name: shape[0] for name, shape in shapes.items() if name not in inputs}
        given = {name: int(size) for name, size in (dimensions or {}).items()}
        return cls(own, sizes | named_sizes(graph, own) | given)


def named_sizes(graph: onnx.GraphProto, shapes: Mapping[str, Shape]) -> dict[str, int]:
    """The size that these shapes of inputs give each of their named dimensions."""
    axes = (zip(dimension_names(each), shapes[each.name], strict=False) for each in graph.input if each.name in shapes)
    return {name: size for each in axes for name, size in each if name}


def invent_feeds(
    model: onnx.ModelProto, shapes: Mapping[str, Shape], dimensions: Mapping[str, Any] | None = None
) -> tuple[dict[str, Value], ModelTypes]:
    """`shapes` overrides the shape of an input, or else the size of a symbolic dimension, by name.

    `dimensions` has the sizes of more of those, such as a session's free dimensions. One name gets one size.
    """
    attempts, fixed = [], _Fixed.of(model.graph, shapes, dimensions)
    for sizes in _SMALLEST:
        feeds = _feeds(model, fixed, sizes)
        attempts.append((feeds, fed_types(model, feeds)))
        if attempts[-1][1].broken_rule is None or len(model.graph.node) > _MAX_RETRIED_NODES:
            return attempts[-1]
    return attempts[0]


def other_shapes(
    model: onnx.ModelProto, shapes: Mapping[str, Shape], first: Feeds, dimensions: Mapping[str, Any] | None = None
) -> Iterator[dict[str, Value]]:
    """More feeds, where the model leaves sizes open. A size of 1 hides many a bug, and so do sizes that differ."""
    seen, graph, fixed = [_shapes(first)], model.graph, _Fixed.of(model.graph, shapes, dimensions)
    if len(graph.node) > _MAX_RETRIED_NODES or all(TensorType.from_proto(e.type).static for e in fed_inputs(graph)):
        return
    declared = {value.name: TensorType.from_proto(value.type) for value in (*graph.value_info, *graph.output)}
    for alternatives in _OTHERS:
        for sizes in alternatives:
            with contextlib.suppress(InvalidGraph):
                if _shapes(feeds := _feeds(model, fixed, sizes)) in seen:
                    break
                types, broken_rule = fed_types(model, feeds)
                if not broken_rule and all(types[name].fits(declared[name]) for name in declared.keys() & types):
                    seen.append(_shapes(feeds))
                    yield feeds
                    break


def _shapes(feeds: Feeds) -> list[Shape]:
    return [each.shape for each in parts(list(feeds.values()))]


def _feeds(model: onnx.ModelProto, fixed: _Fixed, sizes: _Sizes) -> dict[str, Value]:
    inputs, sizes = fed_inputs(model.graph), _following(fixed.sizes, sizes)
    feeds = {value.name: _invented(value.name, value.type, fixed, sizes) for value in inputs}
    _fit_names(feeds)
    _fit_operators(model, feeds)
    fit_categories(model, feeds)
    if attention := [node for node in model.graph.node if node.op_type in (_GQA, "RotaryEmbedding")]:
        free, tensors = {value.name: value for value in inputs if value.name not in fixed.shapes}, tensors_of(feeds)
        before = {name: array.shape for name, array in tensors.items()}
        _fit_attention(model, attention, tensors, sizes.past, free, fixed.sizes)
        resized = {name: array.shape for name, array in tensors.items() if array.shape != before[name]}
        # Other inputs may share a name with the caches.
        if more := {name: size for name, size in named_sizes(model.graph, resized).items() if name not in fixed.sizes}:
            return _feeds(model, fixed._replace(sizes={**fixed.sizes, **more}), sizes)
        feeds.update(tensors)
    return feeds


def _is_total(symbol: str) -> bool:
    return "total" in symbol.lower() or "+" in symbol


def _following(given: Mapping[str, int], sizes: _Sizes) -> _Sizes:
    """A total length is the sum of its two parts, whichever of them are given."""
    lengths = {name.lower(): size for name, size in given.items() if not _is_total(name)}
    past = next((size for name, size in lengths.items() if "past" in name), sizes.past)
    new = next((size for name, size in lengths.items() if name.startswith("seq")), sizes.tokens)
    return sizes._replace(past=past, total=past + new)


def _invented(name: str, declared: onnx.TypeProto, fixed: _Fixed, sizes: _Sizes) -> Value:
    if declared.HasField("sequence_type"):
        return [_invented(f"{name}{n}", declared.sequence_type.elem_type, fixed, sizes) for n in range(2)]
    if declared.HasField("optional_type"):
        return _invented(name, declared.optional_type.elem_type, fixed, sizes)
    if declared.HasField("map_type"):
        keys = made_up(name, TensorType(declared.map_type.key_type, ()))
        return {keys.item(): made_up(name, TensorType(declared.map_type.value_type.tensor_type.elem_type, ())).item()}
    tensor = declared.tensor_type
    return made_up(name, TensorType(tensor.elem_type, fixed.shapes.get(name, _shape(tensor, fixed.sizes, sizes))))


def _shape(tensor: onnx.TypeProto.Tensor, given: Mapping[str, int], sizes: _Sizes) -> Shape:
    batch, tokens, past, total = sizes

    def size(axis: int, dim: onnx.TensorShapeProto.Dimension) -> int:
        symbol = dim.dim_param.lower()
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        if dim.dim_param in given:
            return given[dim.dim_param]
        if _is_total(symbol):
            return total
        if symbol in ("height", "width"):
            return 32
        if "past" in symbol:
            return past
        return batch if "batch" in symbol or (axis == 0 and not symbol) else tokens

    if not tensor.HasField("shape"):
        return batch, tokens
    return tuple(size(axis, dim) for axis, dim in enumerate(tensor.shape.dim))


def _fit_names(feeds: dict[str, Value]) -> None:
    """By exporters' names: a rate is positive and near 1, and lengths are those of the first input's rows."""
    tensors = tensors_of(feeds)
    rows = next((array for array in tensors.values() if array.ndim > 1), None)
    for name, array in tensors.items():
        if is_float(array.dtype) and array.size <= _MAX_RATES and re.search("speed|scales|temperature", name):
            feeds[name] = np.asarray(1 - np.abs(array) / 4, array.dtype)
        elif array.dtype.kind == "i" and rows is not None and array.shape == rows.shape[:1] and "lengths" in name:
            feeds[name] = np.full_like(array, rows.shape[1])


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
    given: Mapping[str, int],
) -> None:
    """Give the caches, lengths and positions that are fed the values that the queries imply."""
    types = fed_types(model, feeds).types

    def feed(name: str, values: Array | int) -> None:
        if name in feeds:
            feeds[name] = np.broadcast_to(values, feeds[name].shape).astype(feeds[name].dtype)

    for node in nodes:
        names = [*node.input, *[""] * 17]
        query = types[node.input[0]].dims if node.input and node.input[0] in types else ()
        if node.op_type != _GQA or len(query) != 3:
            continue
        attributes = attribute_values(node)
        heads, kv_heads = attributes.get("num_heads", 1), attributes.get("kv_num_heads", 1)
        head_size = query[2] // max(heads if names[1] else heads + 2 * kv_heads, 1)
        for name in free.keys() & names[3:5]:
            declared = TensorType.from_proto(free[name].type).shape or (-1,) * 4
            symbols = dimension_names(free[name]) or [""] * 4
            fitting = map(given.get, symbols, (query[0], kv_heads, past, head_size))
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
            if name in feeds and feeds[name].dtype == np.int64:
                feed(name, past + np.arange(feeds[name].shape[-1]) if feeds[name].ndim == 2 else past)
