"""Makes a small case stand for a large one: the worker repeats its inputs along some axes, up to a given size.

A case's `stretched` setting has that size for a symbolic dimension of its model, or for `SEQUENCES`.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import onnx

from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.dtypes import dtype_name, is_float, onnx_dtype
from ortfuzz.generators.editing import edited, feed_weight
from ortfuzz.generators.model_types import model_types
from ortfuzz.generators.operators.checking import Given, operand_of
from ortfuzz.generators.operators.node import Limit, Operand
from ortfuzz.generators.protos import dimension_names, domain_of, opsets, to_array
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.tensor_type import Shape, TensorType
from ortfuzz.generators.value import Array, Value, tensors_of

STEP, SEQUENCES, _DIMENSION = "stretched", "[]", "long"
# The axis that stands for the length of a sequence.
LENGTH = -1
# The worker learns at these sizes whether rows are independent, and how the time grows.
_PROBES = (256, 2048)
_CHECKED_ELEMENTS = 1 << 20
_MOST_TIES, _MOST_AXES = 12, 16
_PACKED = ("int2", "uint2", "int4", "uint4", "float4e2m1")


class Axis(NamedTuple):
    name: str
    axis: int


def stretched_axes(case: Case) -> dict[Axis, int]:
    """Those of its inputs, each with the size that it is to have."""
    sizes, found = case.settings.stretched, {}
    for value in case.model.graph.input if sizes and case.feeds else ():
        fed = (case.feeds or {}).get(value.name)
        if isinstance(fed, list) and fed and SEQUENCES in sizes:
            found[Axis(value.name, LENGTH)] = int(sizes[SEQUENCES])
        elif isinstance(fed, np.ndarray) and fed.size and not _is_packed(fed):
            named = enumerate(dimension_names(value)[: fed.ndim])
            found |= {Axis(value.name, axis): int(sizes[name]) for axis, name in named if name in sizes}
    return found


def with_size(case: Case, size: int) -> Case:
    return replace(case, settings=replace(case.settings, stretched=dict.fromkeys(case.settings.stretched, str(size))))


def size_of(case: Case) -> int:
    return max(map(int, case.settings.stretched.values()), default=0)


def probes(case: Case) -> list[int]:
    """Smaller sizes at which it is valid too."""
    return [size for size in _PROBES if size < size_of(case) and stays_valid(with_size(case, size))]


def elements(case: Case) -> list[int]:
    """Of each tensor once it is stretched, as far as its shape can be inferred."""
    return [abs(each.size) for each in model_types(case.model, _types(case)).types.values()]


@lru_cache(32)
def stays_valid(case: Case) -> bool:
    """It takes a lone node, all of whose entry is known to hold at the large size."""
    given = _checked(case)
    # A stretched shape would give a tensor of as many axes.
    has_few_axes = given and all(len(each.shape) <= _MOST_AXES for each in given.results.values() if each)
    return bool(given and given.complete and has_few_axes) and seems_valid(case)


def seems_valid(case: Case) -> bool:
    """By its shapes alone."""
    return not model_types(case.model, _types(case)).broken_rule


def limits_when_stretched(case: Case) -> list[Limit]:
    given = _checked(case)
    return given.limits if given else []


def anchors(case: Case) -> list[Axis]:
    """The axes that may be stretched: those of the first input that a node reads, or the length of that."""
    leaves = _leaves(case)
    first = next((name for node in case.model.graph.node for name in node.input if name in leaves), None)
    if isinstance(value := leaves.get(first or ""), list):
        return [Axis(first, LENGTH)] if first and value else []
    stretchable = isinstance(value, np.ndarray) and value.size and not _is_packed(value)
    return [Axis(first, axis) for axis in range(np.ndim(value))] if first and stretchable else []  # type: ignore[arg-type]


def stretchings(case: Case, anchor: Axis, size: int) -> Iterator[Case]:
    """With that axis at that size, and with each likely set of others that are tied to it. None need be valid."""
    if anchor.axis == LENGTH:
        yield replace(case, settings=replace(case.settings, stretched={SEQUENCES: str(size)}))
        return
    shapes = {name: array.shape for name, array in tensors_of(_leaves(case)).items() if array.size}
    for tied in itertools.islice(dict.fromkeys(_ties(shapes, anchor)), _MOST_TIES):
        freed = edited(case, lambda model, feeds, axes=(anchor, *tied): _free(axes, model, feeds))  # type: ignore[misc]
        yield replace(freed, settings=replace(case.settings, stretched={_DIMENSION: str(size)}))


def _ties(shapes: Mapping[str, Shape], anchor: Axis) -> Iterator[tuple[Axis, ...]]:
    """The same axis of the other inputs comes first, since one of size 1 would also broadcast."""
    own = shapes[anchor.name]
    alike = [Axis(name, at) for name, shape in shapes.items() for at in range(len(shape)) if name != anchor.name]
    alike = [each for each in alike if shapes[each.name][each.axis] == own[anchor.axis]]
    yield tuple(each for each in alike if each.axis == anchor.axis and len(shapes[each.name]) > 1)
    yield ()
    yield tuple(each for each in alike if each.axis == anchor.axis)
    yield tuple(each for each in alike if len(shapes[each.name]) - each.axis == len(own) - anchor.axis)
    yield tuple({each.name: each for each in reversed(alike)}.values())
    for count in (1, 2):
        yield from itertools.combinations(alike, count)


def _free(axes: Sequence[Axis], model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
    graph, names = model.graph, {each.name for each in axes}
    for index in reversed([at for at, tensor in enumerate(graph.initializer) if tensor.name in names]):
        feed_weight(index, model, feeds)
    for value in (each for each in graph.input if each.name in names):
        value.CopyFrom(TensorType.of(np.asarray(feeds[value.name])).declare(value.name))
        for axis in (each.axis for each in axes if each.name == value.name):
            value.type.tensor_type.shape.dim[axis].dim_param = _DIMENSION
    graph.ClearField("value_info")
    for dim in (dim for value in graph.output for dim in value.type.tensor_type.shape.dim):
        dim.Clear()


def _is_packed(array: Array) -> bool:
    return dtype_name(onnx_dtype(array.dtype)) in _PACKED


def _leaves(case: Case) -> dict[str, Value]:
    return {**{each.name: to_array(each) for each in case.model.graph.initializer}, **(case.feeds or {})}


def _types(case: Case) -> dict[str, TensorType]:
    types = {name: TensorType.of(array) for name, array in tensors_of(case.feeds).items()}
    for (name, axis), size in stretched_axes(case).items():
        if axis != LENGTH:
            shape = types[name].dims
            types[name] = TensorType(types[name].dtype, (*shape[:axis], size, *shape[axis + 1 :]))
    return types


def _checked(case: Case) -> Given | None:
    """None unless it is one stretched node that breaks no rule."""
    axes, nodes = stretched_axes(case), case.model.graph.node
    if not axes or len(nodes) != 1:
        return None
    operands, node = {name: operand_of(value) for name, value in _leaves(case).items()}, nodes[0]
    for (name, axis), size in axes.items():
        operands[name] = _stretched(operands[name], axis, size)
    domain, inputs = domain_of(node), [operands.get(name) for name in node.input]
    opset, outputs = opsets(case.model).get(domain, 1), list(map(bool, node.output))
    given = Given(node.op_type, domain, opset, attribute_values(node), inputs, outputs)
    try:
        given.check()
    except InvalidGraph:
        return None
    return given


def _stretched(operand: Operand, axis: int, size: int) -> Operand:
    """Rules read the values of integers, such as lengths and offsets. Of floats they ask only the range."""
    if operand.items is not None:
        return operand._replace(items=tuple(itertools.islice(itertools.cycle(operand.items), size)))
    shape, array = (*operand.shape[:axis], size, *operand.shape[axis + 1 :]), operand.array
    if array is None or is_float(array.dtype) or math.prod(shape) > _CHECKED_ELEMENTS:
        return Operand(operand.dtype, shape)
    return Operand(operand.dtype, shape, np.take(array, np.arange(size) % array.shape[axis], axis))
