"""Operators that read or write elements by index, or find the indices of some."""

import math

import ml_dtypes
import numpy as np

from ortfuzz.generators.dtypes import epsilon, integer_range
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, kernel

_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mean": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@kernel("Gather")
def _gather(call: Invocation, x: Array, indices: Array) -> Array:
    return np.asarray(x.take(indices, call.get("axis", 0)), x.dtype)


def _places(shape: Shape) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def _element_places(shape: Shape, indices: Array, axis: int) -> Array:
    """The flat position that each index addresses."""
    coordinates = np.indices(indices.shape)
    coordinates[axis] = indices
    return np.asarray(_places(shape)[tuple(coordinates)])


def _tuple_places(shape: Shape, indices: Array, batch_dims: int = 0) -> Array:
    """The flat positions in the slice that each tuple addresses."""
    coordinates = (*np.indices(indices.shape[:-1])[:batch_dims], *np.moveaxis(indices, -1, 0))
    result = (*indices.shape[:-1], *shape[len(coordinates) :])
    return np.broadcast_to(_places(shape)[coordinates], result)


@kernel("GatherElements")
def _gather_elements(call: Invocation, x: Array, indices: Array) -> Array:
    return np.asarray(x.ravel()[_element_places(x.shape, indices, call.get("axis", 0))])


@kernel("GatherND", "com.microsoft:GatherND")
def _gather_nd(call: Invocation, x: Array, indices: Array) -> Array:
    return np.asarray(x.ravel()[_tuple_places(x.shape, indices, call.get("batch_dims", 0))], x.dtype)


def _folded(function: np.ufunc, start: Array, places: Array, updates: Array) -> Array:
    result = start.copy()
    function.at(result, places, updates)
    return result


def _bound(function: np.ufunc, x: Array, places: Array, updates: Array) -> Array:
    """The largest magnitude on the way to a sum or a product, in any order."""
    start, others = (np.abs(each.astype(np.float64)) for each in (x, updates))
    if function is np.multiply:
        return _folded(function, np.fmax(start, 1), places, np.fmax(others, 1))
    return _folded(function, np.nan_to_num(start, posinf=0), places, np.nan_to_num(others, posinf=0))


def _reduced(call: Invocation, x: Array, places: Array, updates: Array) -> Array:
    reduction, counts = call.get("reduction"), np.bincount(places, minlength=x.size)
    function = _REDUCTIONS[reduction]
    if x.dtype == object:
        raise Undefined("the spec gives strings no arithmetic")
    result = _folded(function, x, places, updates)
    if reduction in ("max", "min") or x.dtype == bool:
        return np.ma.array(result, mask=(result != result) & (counts > 0))
    bound, shares = _bound(function, x, places, updates), counts + 1 if reduction == "mean" else 1
    if x.dtype != np.float64:
        overflows = (bound >= integer_range(x.dtype)[1]) & (counts > 0)
        return np.ma.array((result.astype(object) // shares).astype(x.dtype), mask=overflows)
    # Updates are applied one by one in the data's own type, each with its rounding and its underflow.
    dtype = call.dtypes[0] or x.dtype
    limits = ml_dtypes.finfo(dtype)
    step = epsilon(dtype) / 2 * (np.abs(result) if reduction == "mul" else bound)
    step = step + float(limits.smallest_subnormal) * (bound if reduction == "mul" else 1)
    moved = np.where(np.isfinite(result) & (counts > 0), call.near(result, counts * step), result)
    return np.ma.array(moved / shares, mask=(bound > float(limits.max)) & (counts > 0))


def _scattered(call: Invocation, x: Array, places: Array, updates: Array) -> Array:
    result, places, updates = x.flatten(), places.ravel(), updates.ravel()
    if call.get("reduction", "none") != "none":
        return np.asanyarray(_reduced(call, result, places, updates).reshape(x.shape))
    result[places] = updates
    contested = np.zeros(x.size, bool)
    contested[places[(result[places] != updates) & (np.bincount(places)[places] > 1)]] = True
    return np.ma.array(result.reshape(x.shape), mask=contested)


@kernel("Scatter", "ScatterElements")
def _scatter_elements(call: Invocation, x: Array, indices: Array, updates: Array) -> Array:
    return _scattered(call, x, _element_places(x.shape, indices, call.get("axis", 0)), updates)


@kernel("ScatterND")
def _scatter_nd(call: Invocation, x: Array, indices: Array, updates: Array) -> Array:
    return _scattered(call, x, _tuple_places(x.shape, indices), updates)


@kernel("TensorScatter")
def _tensor_scatter(call: Invocation, cache: Array, update: Array, starts: Array | None = None) -> Array:
    axis, result = call.get("axis", -2), cache.copy()
    starts = np.zeros(len(cache), np.int64) if starts is None else starts
    if (starts < 0).any():
        raise Undefined("a write index is negative")
    capacity = max(cache.shape[axis], 1)
    positions = (starts[:, None] % capacity + np.arange(update.shape[axis])) % capacity
    np.moveaxis(result, axis, 1)[np.arange(len(cache))[:, None], positions] = np.moveaxis(update, axis, 1)
    return result


@kernel("Compress")
def _compress(call: Invocation, x: Array, condition: Array) -> Array:
    axis = call.get("axis")
    if condition[x.size if axis is None else x.shape[axis] :].any():
        raise Undefined("the condition selects past the end")
    return np.asarray(x.take(np.flatnonzero(condition), axis))


@kernel("NonZero")
def _non_zero(call: Invocation, x: Array) -> Array:
    return np.argwhere(x.astype(bool)).T.astype(np.int64)


@kernel("Unique", "com.microsoft:Unique")
def _unique(call: Invocation, x: Array) -> list[Array]:
    is_own = call.opset == 1
    x, axis = (x.ravel(), 0) if call.get("axis") is None else (x, call.get("axis"))
    # Ranks stand in for the values, since numpy compares no slices of strings, nor empty ones.
    ranks = np.moveaxis(np.unique(x.ravel(), return_inverse=True)[1].reshape(x.shape), axis, 0)
    keys = np.array([each.astype(">u4").tobytes() for each in ranks], object) if x.ndim > 1 else ranks
    _, first, inverse, counts = np.unique(keys, True, True, True)
    order = np.arange(len(first)) if call.get("sorted", not is_own) else first.argsort()
    places = [] if is_own else [first[order]]
    results = [x.take(first[order], axis), *places, order.argsort()[inverse], counts[order]]
    if (x != x).any():
        raise Arbitrary("the spec does not say whether one NaN equals another", *results)
    return results
