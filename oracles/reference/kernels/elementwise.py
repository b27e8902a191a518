"""Operators that work element by element."""

import math
from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import FLOAT, FLOATS, INT32, is_float, numpy_dtype
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, kernel
from ortfuzz.oracles.reference.kernels.casts import to_integer

_erf = np.vectorize(math.erf, otypes=[np.float64])


def erf(x: Array) -> Array:
    return np.asarray(_erf(x))


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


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
    return result if is_float(a.dtype) else to_integer(result, a.dtype)


@kernel("Erf", "Sigmoid")
def _special(call: Invocation, x: Array) -> Array:
    return (erf if call.op == "Erf" else sigmoid)(x).astype(x.dtype)


@kernel("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")
def _random(call: Invocation, x: Array | None = None) -> Array:
    shape, dtype = call.get("shape") if x is None else x.shape, call.get("dtype", FLOAT)
    if call.op == "Multinomial":
        shape, dtype = (shape[0], call.get("sample_size", 1)), call.get("dtype", INT32)
    raise Arbitrary(f"{call.op} is random", np.zeros(shape, np.float64 if dtype in FLOATS else numpy_dtype(dtype)))


@kernel("Dropout")
def dropout(call: Invocation, x: Array, ratio: Array | None = None, training: Array | None = None) -> list[Array]:
    if training is not None and training.any() and (ratio is None or ratio.any()):
        raise Arbitrary("Dropout in training mode is random", x, np.ones(x.shape, bool))
    if call.opset < 12 and call.output_count > 1:
        raise Undefined("before opset 12 the mask is undefined outside training")
    return [x, np.ones(x.shape, bool)]
