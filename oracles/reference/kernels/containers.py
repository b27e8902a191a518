"""Operators on sequences and optionals, and those that pass any value on."""

import numpy as np

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.value import Array, Value
from ortfuzz.oracles.reference.kernel import Invocation, kernel


@kernel("Identity", "MemcpyToHost", "MemcpyFromHost", "Optional")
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


@kernel("SequenceInsert")
def _insert(call: Invocation, items: list[Value], item: Array, position: Array | None = None) -> list[Value]:
    at = len(items) if position is None else position.item()
    if abs(at) > len(items):
        raise InvalidGraph("SequenceInsert: the position must be in range")
    return [[*items[:at], item, *items[at:]]]
