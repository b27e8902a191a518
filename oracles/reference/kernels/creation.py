"""Operators that make a tensor from a few parameters."""

import math

import numpy as np
import onnx

from ortfuzz.generators.dtypes import FLOAT, epsilon, numpy_dtype
from ortfuzz.generators.protos import to_array
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, Unevaluable, drift, kernel
from ortfuzz.oracles.reference.tensor import Tensor

_LITERALS = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


def _dense(sparse: onnx.SparseTensorProto) -> Array:
    values, indices = to_array(sparse.values), to_array(sparse.indices)
    dense = np.full(tuple(sparse.dims), "" if values.dtype == object else 0, values.dtype)
    dense[np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)] = values
    return dense


@kernel("Constant")
def _constant(call: Invocation) -> Array | list[Tensor]:
    ((name, value),) = call.attributes.items()
    if name == "sparse_value":
        return [Tensor.of(_dense(value))]
    if name != "value":
        return np.array(value, _LITERALS[name.removesuffix("s")])
    if value.external_data:
        raise Unevaluable("a Constant's value is in another file")
    return to_array(value)


@kernel("ConstantOfShape")
def _constant_of_shape(call: Invocation, shape: Array) -> Array:
    value = np.zeros((), np.float32) if call.get("value") is None else to_array(call.get("value"))
    return np.full(shape.tolist(), value.reshape(()), value.dtype)


@kernel("EyeLike")
def _eye_like(call: Invocation, x: Array) -> Array:
    diagonals = np.arange(x.shape[1]) - np.arange(x.shape[0])[:, None]
    return np.asarray(diagonals == call.get("k", 0), numpy_dtype(call.get("dtype")) if call.get("dtype") else x.dtype)


@kernel("Range", "com.microsoft:Range")
def _range(call: Invocation, first: Array, last: Array, step: Array | None = None) -> Array:
    start, limit, delta = first.item(), last.item(), 1 if step is None else step.item()
    if first.dtype != np.float64:
        return np.array(range(start, limit, delta), first.dtype)
    if not np.isfinite([start, limit, delta]).all():
        raise Undefined("a range has no length with NaN or infinity")
    dtype = call.dtypes[0] or first.dtype
    # The difference and the quotient may each be rounded to the inputs' type.
    difference = float(dtype.type(limit - start))
    quotients = ((limit - start) / delta, difference / delta, float(dtype.type(difference / delta)))
    lengths = [max(math.ceil(each), 0) for each in quotients if math.isfinite(each)]
    steps = np.arange(lengths[0])
    values = start + steps * delta
    if len(set(lengths)) > 1:
        raise Arbitrary("the length of the range depends on rounding", values)
    # The operator's function body adds the delta up, with a rounding at each step.
    summed_in = dtype if dtype.itemsize > 2 else numpy_dtype(call.get("stash_type", FLOAT))
    share = np.maximum(drift(steps * epsilon(summed_in) / 2), np.minimum(steps, 8) * epsilon(summed_in) / 2)
    return call.near(values, share * max(abs(start), abs(limit)))


@kernel("OneHot")
def _one_hot(call: Invocation, indices: Array, depth: Array, values: Array) -> list[Tensor]:
    if not depth.item() >= 1 or not np.isfinite(indices).all():
        raise Undefined("there is no class, or an index has no integer value")
    classes, whole = int(depth.item()), np.trunc(indices.astype(np.float64))
    whole = np.where(whole < 0, whole + classes, whole)
    is_on = np.moveaxis(whole[..., None] == np.arange(classes), -1, call.get("axis", -1))
    return [Tensor(values[is_on.astype(int)], call.dtypes[2] or values.dtype)]
