"""Operators that combine the elements along an axis."""

import math
from typing import Any

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, kernel


def softmax(x: Array, axis: Any = -1) -> Array:
    exponentials = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(exponentials / exponentials.sum(axis, keepdims=True))


@kernel("Softmax", "LogSoftmax", "Hardmax")
def _softmax(call: Invocation, x: Array) -> Array:
    # Before opset 13 these flatten the input to two axes.
    axis = call.get("axis", 1 if call.opset < 13 else -1)
    rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])) if call.opset < 13 else x
    axis = 1 if call.opset < 13 else axis
    if not x.size:
        return x
    if call.op == "Hardmax":
        result = np.zeros_like(rows)
        np.put_along_axis(result, rows.argmax(axis, keepdims=True), 1, axis)
    elif call.op == "LogSoftmax":
        shifted = rows - rows.max(axis, keepdims=True)
        result = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    else:
        result = softmax(rows, axis)
    return result.reshape(x.shape)


@kernel("TopK")
def _top_k(call: Invocation, x: Array, k: Array | None = None) -> list[Array]:
    count, axis = call.get("k") if k is None else int(k.item()), call.get("axis", -1)
    if count > 1 and not call.get("sorted", 1):
        raise Undefined("the order of an unsorted TopK is left open")
    # Of equal elements, the one with the lower index comes first.
    if call.get("largest", 1):
        order = x.shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, kind="stable"), axis)
    else:
        order = x.argsort(axis, kind="stable")
    chosen = order.take(np.arange(count), axis).astype(np.int64)
    return [np.take_along_axis(x, chosen, axis), chosen]


@kernel("ReduceMean", "GlobalAveragePool", "GlobalMaxPool")
def _mean_or_pool(call: Invocation, x: Array, axes: Array | None = None) -> Array:
    given = call.get("axes", ()) if axes is None else axes.ravel().tolist()
    if not given and call.get("noop_with_empty_axes"):
        return x
    over, keep = tuple(given or range(2 * call.op.startswith("Global"), x.ndim)), bool(call.get("keepdims", 1))
    if not x.size and (zeros := np.asarray(x.sum(over, x.dtype, keepdims=keep))).size:
        raise Arbitrary(f"{call.op} of no elements is undefined", zeros)
    reduce = np.sum if not x.size else np.max if call.op == "GlobalMaxPool" else np.mean
    return np.asarray(reduce(x, over, keepdims=keep)).astype(x.dtype)
