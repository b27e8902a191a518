"""Operators that combine the elements along an axis."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import epsilon, integer_range, is_float
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, drift, kernel, open_where
from ortfuzz.oracles.reference.kernels.casts import truncated
from ortfuzz.oracles.reference.kernels.elementwise import has_wrapped, without_overflow

# Applies a ufunc along some axes: to the whole of them, or to each prefix.
Fold = Callable[[np.ufunc, Array], Array]

# A term near 1, such as exp(x) for a small x, is only good to the last bit of 1 in single precision.
LAST_BIT_OF_ONE = 2.0**-23


def softmax(x: Array, axis: Any = -1) -> Array:
    exponentials = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(exponentials / exponentials.sum(axis, keepdims=True))


def log_softmax(call: Invocation, x: Array, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return call.near(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)), LAST_BIT_OF_ONE)


@kernel("Softmax", "LogSoftmax", "Hardmax")
def _softmax(call: Invocation, x: Array) -> Array:
    if not x.size:
        return x
    rows, axis = x, call.get("axis", 1 if call.opset < 13 else -1)
    if call.opset < 13:
        # These versions flatten the input to two axes.
        rows, axis = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])), 1
    largest = rows.max(axis, keepdims=True)
    if call.op == "Hardmax":
        result = np.zeros_like(rows)
        np.put_along_axis(result, rows.argmax(axis, keepdims=True), 1, axis)
        return open_where(np.isnan(largest), result).reshape(x.shape)
    result = log_softmax(call, rows, axis) if call.op == "LogSoftmax" else softmax(rows, axis)
    # The spec's formula and its function body disagree on a row with +inf.
    return open_where(largest == np.inf, result).reshape(x.shape)


@kernel("ArgMax", "ArgMin")
def _arg_extreme(call: Invocation, x: Array) -> Array:
    axis, keep = call.get("axis", 0), bool(call.get("keepdims", 1))
    if not x.shape[axis]:
        raise Undefined(f"{call.op} of no elements is undefined")
    find = partial(np.argmax if call.op == "ArgMax" else np.argmin, axis=axis, keepdims=keep)
    index = x.shape[axis] - 1 - find(np.flip(x, axis)) if call.get("select_last_index") else find(x)
    return open_where(np.isnan(x).any(axis, keepdims=keep), np.asarray(index, np.int64))


@kernel("TopK")
def _top_k(call: Invocation, x: Array, k: Array | None = None) -> list[Array]:
    count, axis = call.get("k") if k is None else int(k.item()), call.get("axis", -1)
    # Of equal elements, the one with the lower index comes first.
    if call.get("largest", 1):
        order = x.shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, kind="stable"), axis)
    else:
        order = x.argsort(axis, kind="stable")
    chosen = order.take(np.arange(count), axis).astype(np.int64)
    results = [np.take_along_axis(x, chosen, axis), chosen]
    if count > 1 and chosen.size and not call.get("sorted", 1):
        raise Arbitrary("the order of an unsorted TopK is left open", *results)
    return [open_where(np.isnan(x).any(axis, keepdims=True), each) for each in results]


def _sum(call: Invocation, fold: Fold, x: Array) -> Array:
    """In any order. So an integer sum is open if its positive terms alone overflow, or its negative ones."""
    total = fold(np.add, x)
    if not is_float(x.dtype):
        parts = [without_overflow(partial(fold, np.add), part) for part in (np.maximum(x, 0), np.minimum(x, 0))]
        return open_where(np.ma.getmask(parts[0]) | np.ma.getmask(parts[1]), total)
    if not call.tie:
        return total
    # A running sum in single precision drifts with the number of its terms, and one way if they are alike.
    count, norm = fold(np.add, np.ones_like(x)), np.sqrt(fold(np.add, x * x))
    error = drift(LAST_BIT_OF_ONE * count / 8) * np.abs(total) + drift(LAST_BIT_OF_ONE * np.sqrt(count) / 2) * norm
    return np.asarray(total + call.tie * np.nan_to_num(error, posinf=0))


def _product(call: Invocation, fold: Fold, x: Array) -> Array:
    """In any order. So it is open if its large factors alone overflow."""
    product, sizes = fold(np.multiply, x), np.abs(x.astype(np.float64))
    if not is_float(x.dtype):
        return open_where(has_wrapped(product, fold(np.multiply, x.astype(np.float64))), product)
    info = np.finfo(np.float64 if call.dtypes[0] == np.float64 else np.float32)
    large = fold(np.multiply, np.where(np.isfinite(x) & (sizes > 1), sizes, 1))
    small = fold(np.multiply, np.where((sizes > 0) & (sizes < 1), sizes, 1))
    # If the small factors underflow first, the large ones magnify the loss, and an infinity makes NaN of it.
    lost = (small < info.tiny) & (np.isinf(fold(np.add, sizes)) | (large * float(info.tiny) > 1e-12))
    # A kernel may round to half precision at each step, which is allowed for the first few.
    count, last_bit = fold(np.add, np.ones_like(x)), epsilon(call.dtypes[0] or x.dtype)
    share = drift(LAST_BIT_OF_ONE * count / 2) + last_bit * np.minimum(count, 8) / 2
    return open_where((large > info.max) | lost, call.near(product, share * np.abs(product)))


def _total_of(call: Invocation, fold: Fold, x: Array) -> Array:
    """The sum that a reduction starts from."""
    if call.op not in ("ReduceL1", "ReduceL2", "ReduceSumSquare"):
        return _sum(call, fold, x)
    terms = without_overflow(np.abs if call.op == "ReduceL1" else np.square, x)
    overflowed = np.ma.is_masked(terms) and fold(np.logical_or, np.ma.getmaskarray(terms))
    return open_where(overflowed, _sum(call, fold, np.asarray(terms)))


def _mean(total: Array, count: int) -> Array:
    if not count and total.size:
        raise Arbitrary("ReduceMean of no elements is undefined", total)
    if is_float(total.dtype):
        return np.asarray(total / count)
    divisor = max(count, 1)
    return np.asarray((total - np.fmod(total, divisor)) // divisor)


def _extreme(call: Invocation, x: Array, over: tuple[int, ...], keep: bool) -> Array:
    limits = (-np.inf, np.inf) if is_float(x.dtype) else (False, True) if x.dtype == bool else integer_range(x.dtype)
    if call.op == "ReduceMax":
        return np.asarray(x.max(over, keepdims=keep, initial=limits[0]))
    return np.asarray(x.min(over, keepdims=keep, initial=limits[1]))


def _log_sum_exp(call: Invocation, x: Array, over: tuple[int, ...], keep: bool) -> Array:
    largest = x.astype(np.float64).max(over, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(largest), largest, 0)
    total = _sum(call, lambda ufunc, each: np.asarray(ufunc.reduce(each, over, keepdims=True)), np.exp(x - shift))
    result = call.near(np.log(total) + shift, LAST_BIT_OF_ONE)
    result = result if keep else result.squeeze(over)
    if result.size and not is_float(x.dtype):
        raise Arbitrary("the spec does not say where ReduceLogSumExp rounds integers", truncated(result, x.dtype))
    return result.astype(x.dtype)


@kernel(*(f"Reduce{name}" for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()))
def _reduce(call: Invocation, x: Array, axes: Array | None = None) -> Array:
    given = call.get("axes", ()) if axes is None else axes.ravel().tolist()
    everything = () if call.get("noop_with_empty_axes") else range(x.ndim)
    over, keep = tuple({axis % x.ndim for axis in given} or everything), bool(call.get("keepdims", 1))

    def fold(ufunc: np.ufunc, values: Array) -> Array:
        return np.asarray(ufunc.reduce(values, over, values.dtype, keepdims=keep))

    if call.op in ("ReduceMax", "ReduceMin"):
        return _extreme(call, x, over, keep)
    if call.op == "ReduceLogSumExp":
        return _log_sum_exp(call, x, over, keep)
    if call.op == "ReduceProd":
        return _product(call, fold, x)
    total = _total_of(call, fold, x)
    result = np.asarray(total)
    if call.op == "ReduceMean":
        result = _mean(result, math.prod(x.shape[axis] for axis in over))
    elif call.op in ("ReduceL2", "ReduceLogSum"):
        result = np.sqrt(result) if call.op == "ReduceL2" else np.log(call.near(result))
        result = result if is_float(x.dtype) else truncated(call.near(result), x.dtype)
    return open_where(np.ma.getmask(total), result)


@kernel("CumSum", "CumProd")
def _cumulative(call: Invocation, x: Array, axis: Array) -> Array:
    along, step = int(axis.item()), -1 if call.get("reverse") else 1

    def fold(ufunc: np.ufunc, values: Array) -> Array:
        rows = np.moveaxis(values, along, 0)[::step]
        if call.get("exclusive"):
            rows = np.concatenate([np.full_like(rows[:1], ufunc.identity), rows[:-1]])
        return np.moveaxis(ufunc.accumulate(rows, 0, rows.dtype)[::step], 0, along)

    return (_sum if call.op == "CumSum" else _product)(call, fold, x)


@kernel("LogCumSumExp")
def _log_cumulative(call: Invocation, x: Array) -> Array:
    return call.near(np.logaddexp.accumulate(x, call.get("axis", 0)), LAST_BIT_OF_ONE)


@kernel("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _loss(call: Invocation, x: Array, labels: Array, weights: Array | None = None) -> list[Array]:
    log_probabilities = log_softmax(call, x, 1) if call.op == "SoftmaxCrossEntropyLoss" else x
    counted = labels != call.get("ignore_index", np.nan)
    classes = np.where(counted, labels, 0)
    weight = counted * (1.0 if weights is None else weights[classes])
    picked = np.take_along_axis(log_probabilities, np.expand_dims(classes, 1), 1).squeeze(1)
    loss, reduction = np.where(counted, -picked * weight, 0), call.get("reduction", "mean")

    def total(values: Array) -> Array:
        return _sum(call, lambda ufunc, each: np.asarray(ufunc.reduce(each, None)), values)

    if reduction != "none":
        divisor = weight.sum() if reduction == "mean" else 1
        loss = open_where(divisor == 0, total(loss) / divisor)
    return [loss, log_probabilities]
