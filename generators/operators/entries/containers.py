"""Operators on sequences and optionals, and those that pass any value on."""

import numpy as np
from onnx import helper

from ortfuzz.generators.dtypes import BOOL, FLOAT, INT64, STRING
from ortfuzz.generators.operators.entries.moving import either_way, moves, partition
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Axes, Size
from ortfuzz.generators.tensor_type import Shape

_ITEM = (Axes(most=3, each=Size(most=33)),)


def _passes_on(n: Node) -> None:
    if operand := n.operand(0):
        n.output(0, operand.shape if operand.items is None else list(operand.items))


@moves("Identity OptionalGetElement")
def identity(n: Node) -> None:
    n.value(0, filled=n.op == "OptionalGetElement")
    _passes_on(n)


@moves("MemcpyFromHost MemcpyToHost", weight=1)
def memcpy(n: Node) -> None:
    n.output(0, n.tensor(0))


@moves("Optional")
def optional(n: Node) -> None:
    if n.has(0):
        n.value(0)
        _passes_on(n)
        return
    tensors = [helper.make_tensor_type_proto(dtype, None) for dtype in (FLOAT, INT64, BOOL, STRING)]
    held = n.argument("type", *tensors, *map(helper.make_sequence_type_proto, tensors), present=True)
    n.require(held is not None, "an empty optional needs a type")


@moves("OptionalHasElement")
def optional_has_element(n: Node) -> None:
    n.value(0)


@moves("SequenceEmpty", weight=1)
def sequence_empty(n: Node) -> None:
    n.argument("dtype", *[n.output_dtype()] * 2)
    n.output(0, [])


@moves("SequenceConstruct")
def sequence_construct(n: Node) -> None:
    first, *others = n.variadic(2, 1, 3, 5)
    shape = n.tensor(first, _ITEM)
    n.output(0, [shape, *(n.tensor(slot, shape, _ITEM) for slot in others)])


def _items(n: Node, *, least: int = 0) -> list[Shape]:
    count = n.choose("length", 2, 1, 3, 5, least)
    if n.choose("items are alike", True, False):
        return n.sequence(0, [n.shape("items", _ITEM)] * count)
    return n.sequence(0, [n.shape(f"item {at}", _ITEM) for at in range(count)])


def _position(n: Node, count: int, *, past_the_end: bool = False) -> int:
    """Counted from the front. If it is absent, it is the last."""
    stop = count + past_the_end
    n.require(stop, "the sequence must not be empty")
    position: int = n.argument("position", *range(stop), *range(-count, 0), default=stop - 1)
    n.require(-count <= position < stop, "the position must be in range")
    return position + count if position < 0 else position


@moves("SequenceLength")
def sequence_length(n: Node) -> None:
    _items(n)


@moves("SequenceAt")
def sequence_at(n: Node) -> None:
    items = _items(n, least=1)
    n.output(0, items[_position(n, len(items))])


@moves("SequenceErase")
def sequence_erase(n: Node) -> None:
    items = _items(n, least=1)
    del items[_position(n, len(items))]
    n.output(0, items)


@moves("SequenceInsert")
def sequence_insert(n: Node) -> None:
    items = _items(n)
    item = n.tensor("tensor", *items[:1], _ITEM, dtype=n.dtype(0) or ())
    items.insert(_position(n, len(items), past_the_end=True), item)
    n.output(0, items)


@moves("SplitToSequence", weight=6)
def split_to_sequence(n: Node) -> None:
    shape = n.tensor("input", (Axes(1, each=Size(most=33)),))
    axis, keeps = n.axis("axis", len(shape)), n.flag("keepdims", 1)
    before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
    parts = np.array(partition(n, size, n.choose("number of parts", 2, 1, 3, 4)))
    split = n.argument("split", parts, parts, parts, *map(np.array, (1, 2, 3, max(size, 1), size + 1)))
    if split is None:
        n.output(0, [(*before, *when(keeps, 1), *after)] * size)
        return
    n.tensor("split", (Axes(high=1),))
    if split.ndim:
        sizes = split.tolist()
        n.require(sum(sizes) == size and min(sizes, default=0) >= 0, "the parts must add up to the axis")
    else:
        n.require(split > 0, "a scalar split must be positive")
        sizes = [min(int(split), size - start) for start in range(0, size, int(split))]
    n.output(0, [(*before, each, *after) for each in sizes])


@moves("ConcatFromSequence", weight=5)
def concat_from_sequence(n: Node) -> None:
    stacks = n.flag("new_axis")
    base = n.shape("items", (Axes(low=int(not stacks), most=4, each=Size(most=33)),))
    along, drawn = n.choose("joined axis", *range(len(base) + stacks)), []
    for at in range(n.choose("length", 2, 1, 3, 5)):
        size = () if stacks else (n.choose(f"size {at}", base[along], 1, 2, 5, 0),)
        drawn.append((*base[:along], *size, *base[along + len(size) :]))
    items = n.sequence(0, drawn)
    n.require(items, "the sequence must not be empty")
    rank = len(items[0]) + stacks
    axis = n.argument("axis", either_way(n, "axis", min(along, rank - 1), rank))
    n.require(-rank <= axis < rank, "axis must be in range")
    axis %= rank
    items = [(*item[:axis], 1, *item[axis:]) for item in items] if stacks else items
    rests = {(len(item), item[:axis], item[axis + 1 :]) for item in items}
    n.require(len(rests) == 1, "the tensors must agree in every other axis")
    n.output(0, (*items[0][:axis], sum(item[axis] for item in items), *items[0][axis + 1 :]))
