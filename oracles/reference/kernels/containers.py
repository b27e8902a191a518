"""Operators on sequences and optionals, and those that pass any value on."""

from itertools import pairwise

import numpy as np

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.value import Array, Value
from ortfuzz.oracles.reference.kernel import Invocation, kernel


@kernel("Identity", "MemcpyToHost", "MemcpyFromHost", "Optional", "com.microsoft:SampleOp")
def _identity(call: Invocation, value: Value = None) -> list[Value]:
    return [value]


@kernel("OptionalGetElement")
def _content(call: Invocation, value: Value) -> list[Value]:
    if value is None:
        raise InvalidGraph("OptionalGetElement: the optional must have an element")
    return [value]


@kernel("OptionalHasElement")
def _has_content(call: Invocation, value: Value = None) -> Array:
    return np.array(value is not None)


@kernel("SequenceEmpty", "SequenceConstruct")
def _construct(call: Invocation, *items: Array) -> list[Value]:
    return [list(items)]


@kernel("SequenceLength")
def _length(call: Invocation, items: list[Value]) -> Array:
    return np.array(len(items), np.int64)


@kernel("SequenceAt")
def _item(call: Invocation, items: list[Value], position: Array) -> list[Value]:
    return [items[position.item()]]


@kernel("SequenceErase")
def _erase(call: Invocation, items: list[Value], position: Array | None = None) -> list[Value]:
    at = (-1 if position is None else position.item()) % len(items)
    return [[*items[:at], *items[at + 1 :]]]


@kernel("SequenceInsert")
def _insert(call: Invocation, items: list[Value], item: Array, position: Array | None = None) -> list[Value]:
    at = len(items) if position is None else position.item()
    return [[*items[:at], item, *items[at:]]]


@kernel("SplitToSequence")
def _split(call: Invocation, x: Array, split: Array | None = None) -> list[Value]:
    axis = call.get("axis", 0)
    size, lengths = x.shape[axis], np.array(1) if split is None else split
    starts = (np.cumsum(lengths) - lengths).tolist() if lengths.ndim else range(0, size, lengths.item())
    parts = [x.take(np.arange(start, end), axis) for start, end in pairwise([*starts, size])]
    return [[part.squeeze(axis) if split is None and not call.get("keepdims", 1) else part for part in parts]]


@kernel("ConcatFromSequence")
def _concat(call: Invocation, items: list[Array]) -> Array:
    axis = call.get("axis")
    return np.asarray(np.stack(items, axis) if call.get("new_axis") else np.concatenate(items, axis))
