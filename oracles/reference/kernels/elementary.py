"""Standard operators that onnx's evaluator gets wrong in some form, computes in low precision, or is slow at."""

import math
from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import BOOL, FLOAT, FLOATS, INT32, STRING, integer_range, is_float, numpy_dtype
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, Unevaluable, kernel

_erf = np.vectorize(math.erf, otypes=[np.float64])


def erf(x: Array) -> Array:
    return np.asarray(_erf(x))


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def softmax(x: Array, axis: Any = -1) -> Array:
    exponentials = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(exponentials / exponentials.sum(axis, keepdims=True))


def _without_overflow(function: Any, a: Array, b: Array) -> Array:
    result: Array = np.asarray(function(a, b))
    if result.dtype.kind in "iu" and (result != function(a.astype(np.float64), b.astype(np.float64))).any():
        raise Undefined("an integer overflows")
    return result


@kernel("Add", "Sub", "Mul", "MatMul")
def _arithmetic(call: Invocation, a: Array, b: Array) -> Array:
    return _without_overflow(
        {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "MatMul": np.matmul}[call.op], a, b
    )


@kernel("Div")
def _div(call: Invocation, a: Array, b: Array) -> Array:
    if is_float(a.dtype):
        return a / b
    if not b.all():
        raise Undefined("an integer is divided by zero")
    return np.asarray((a - np.fmod(a, b)) // b)


@kernel("Pow")
def _pow(call: Invocation, a: Array, b: Array) -> Array:
    result = np.power(a.astype(np.float64), b.astype(np.float64))
    return result if is_float(a.dtype) else _to_integer(result, a.dtype)


@kernel("Erf", "Sigmoid")
def _special(call: Invocation, x: Array) -> Array:
    return (erf if call.op == "Erf" else sigmoid)(x).astype(x.dtype)


@kernel("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")
def _random(call: Invocation, x: Array | None = None) -> Array:
    shape, dtype = call.get("shape") if x is None else x.shape, call.get("dtype", FLOAT)
    if call.op == "Multinomial":
        shape, dtype = (shape[0], call.get("sample_size", 1)), call.get("dtype", INT32)
    raise Arbitrary(f"{call.op} is random", np.zeros(shape, np.float64 if dtype in FLOATS else numpy_dtype(dtype)))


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


def _to_integer(x: Array, dtype: np.dtype[Any]) -> Array:
    low, high = integer_range(dtype)
    whole = np.trunc(x)
    if not ((whole >= low) & (whole <= high)).all():
        raise Undefined("a float is out of the integer type's range")
    return np.asarray(whole.astype(np.int64).astype(dtype))


@kernel("Cast")
def _cast(call: Invocation, x: Array) -> Array:
    to = call.get("to")
    if to == STRING and x.dtype == object:
        return x
    if to == STRING or x.dtype == object:
        raise Undefined("the spec does not fix how numbers are spelled")
    if to in FLOATS:
        return x.astype(np.float64)
    dtype = numpy_dtype(to)
    if "float" in dtype.name:
        raise Unevaluable("8-bit and 4-bit floats are not modelled")
    return _to_integer(x, dtype) if is_float(x.dtype) and to != BOOL else x.astype(dtype)


@kernel("Gemm")
def _gemm(call: Invocation, a: Array, b: Array, c: Array | None = None) -> Array:
    product = call.get("alpha", 1.0) * ((a.T if call.get("transA") else a) @ (b.T if call.get("transB") else b))
    return np.asarray(product if c is None else product + call.get("beta", 1.0) * c).astype(a.dtype)


@kernel("Dropout")
def dropout(call: Invocation, x: Array, ratio: Array | None = None, training: Array | None = None) -> list[Array]:
    if training is not None and training.any() and (ratio is None or ratio.any()):
        raise Arbitrary("Dropout in training mode is random", x, np.ones(x.shape, bool))
    if call.opset < 12 and call.output_count > 1:
        raise Undefined("before opset 12 the mask is undefined outside training")
    return [x, np.ones(x.shape, bool)]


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


@kernel("ai.onnx.ml:LabelEncoder")
def _label_encoder(call: Invocation, x: Array) -> Array:
    def listed(prefix: str) -> tuple[str, list[Any]]:
        name, values = next(item for item in call.attributes.items() if item[0].startswith(prefix))
        return name.removeprefix(prefix)[:-1], [v.decode() if isinstance(v, bytes) else v for v in values]

    (_, keys), (kind, values) = listed("keys_"), listed("values_")
    default, dtype = {"string": ("_Unused", object), "int64": (-1, np.int64), "float": (-0.0, np.float64)}[kind]
    # From version 4 any NaN matches a NaN key. Before, it takes the same bits.
    table, default = dict(zip(keys, values, strict=True)), call.get(f"default_{kind}", default)
    for_nan = next((value for key, value in table.items() if key != key), default)
    if call.opset < 4 and for_nan is not default:
        raise Unevaluable("the bits of a NaN key are not modelled")
    found = [table.get(key, default) if key == key else for_nan for key in x.ravel().tolist()]
    return np.array(found, dtype).reshape(x.shape)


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
