"""Operators that move elements, and compute none."""

import math

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, kernel


@kernel("Pad")
def _pad(
    call: Invocation, x: Array, pads: Array | None = None, fill: Array | None = None, axes: Array | None = None
) -> Array:
    amounts = np.reshape(call.get("pads") if pads is None else pads, (2, -1)).T
    widths = np.zeros((x.ndim, 2), int)
    widths[np.arange(x.ndim) if axes is None else axes] = amounts
    mode = call.get("mode", "constant")

    def cropped(array: Array) -> Array:
        return array[
            tuple(slice(max(-a, 0), max(size + min(b, 0), 0)) for size, (a, b) in zip(array.shape, widths, strict=True))
        ]

    if mode != "constant":
        return np.asarray(np.pad(cropped(x), widths.clip(0), mode))
    # One side may crop more than the input holds, and so eat into the other side's padding.
    empty = "" if x.dtype == object else call.get("value", 0)
    return cropped(np.pad(x, widths.clip(0), constant_values=empty if fill is None else fill.item())) if x.ndim else x


@kernel("Slice")
def _slice(call: Invocation, x: Array, *operands: Array | None) -> Array:
    starts, ends, axes, steps = (
        [*operands, None, None][:4] if operands else map(call.get, ("starts", "ends", "axes", ""))
    )
    for at, (start, end) in enumerate(zip(map(int, starts), map(int, ends), strict=True)):  # type: ignore[arg-type]
        axis, step = at if axes is None else int(axes[at]), 1 if steps is None else int(steps[at])
        if step < 0 and end in (2**31 - 1, 2**63 - 1):
            raise Undefined("the spec clamps this end to the last element, and ORT reads it as 'to the end' by design")
        size = x.shape[axis]
        start, end = start + size * (start < 0), end + size * (end < 0)
        top = size if step > 0 else size - 1
        indices = np.arange(min(max(start, 0), top), min(max(end, 0 if step > 0 else -1), top), step)
        x = x.take(indices, axis) if size else x
    return x


@kernel("Unsqueeze", "Squeeze")
def _squeeze(call: Invocation, x: Array, axes: Array | None = None) -> Array:
    given = call.get("axes") if axes is None else axes.ravel().tolist()
    return np.expand_dims(x, tuple(given)) if call.op == "Unsqueeze" else x.squeeze(tuple(given) if given else None)


@kernel("Flatten")
def _flatten(call: Invocation, x: Array) -> Array:
    axis = call.get("axis", 1)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("Gather")
def _gather(call: Invocation, x: Array, indices: Array) -> Array:
    return np.asarray(x.take(indices, call.get("axis", 0)), x.dtype)


@kernel("Shape")
def _shape(call: Invocation, x: Array) -> Array:
    return np.array(x.shape[call.get("start") : call.get("end")], np.int64)


@kernel("Unique")
def _unique(call: Invocation, x: Array) -> list[Array]:
    axis = call.get("axis")
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(first)) if call.get("sorted", 1) else first.argsort()
    return [values.take(order, axis or 0), first[order], order.argsort()[inverse.ravel()], counts[order]]
