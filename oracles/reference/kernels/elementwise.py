"""Operators that work element by element."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import integer_range, is_float
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, Unevaluable, kernel, open_where
from ortfuzz.oracles.reference.kernels.casts import truncated
from ortfuzz.oracles.reference.tensor import Tensor

# Approximations of a sigmoid or a tanh are good to the last bit of 1, and not to that of a result near 0.
ACTIVATION_ERROR = 2e-7


def erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, np.ravel(x).astype(np.float64).data), np.float64).reshape(np.shape(x))


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def plus(x: Array, addend: Array | None) -> Array:
    return x if addend is None else x + addend


def has_wrapped(result: Array, estimate: Array) -> Array:
    """Where integer arithmetic overflowed, given the same in float64. Wrapping moves a value by the whole range."""
    low, high = integer_range(result.dtype)
    return np.asarray(~(np.abs(estimate - result.astype(np.float64)) < (high - low) / 2))


def without_overflow(function: Callable[..., Any], *operands: Array) -> Array:
    """The function in the operands' own type. An integer that overflows is open."""
    result: Array = np.asarray(function(*operands))
    if result.dtype.kind not in "iu":
        return result
    return open_where(has_wrapped(result, function(*(each.astype(np.float64) for each in operands))), result)


_UNARY: dict[str, Callable[[Array], Any]] = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "BitwiseNot": np.invert,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Erf": erf,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Log": np.log,
    "Log1p": np.log1p,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sigmoid": sigmoid,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
_ARITHMETIC = {"Abs": np.abs, "Neg": np.negative, "Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
_FOLDED: dict[str, Callable[[Array, Array], Any]] = {
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": np.maximum,
    "Min": np.minimum,
    "Or": np.logical_or,
    "Sum": np.add,
    "Xor": np.logical_xor,
}


def _refuse_axis(call: Invocation) -> None:
    if "axis" in call.attributes:
        raise Unevaluable("there is no reference for broadcasting along an axis, as before opset 7")


@kernel(*_UNARY)
def _unary(call: Invocation, x: Array) -> Array:
    return np.asarray(_UNARY[call.op](x)).astype(x.dtype)


@kernel("IsInf", "IsNaN")
def _classify(call: Invocation, x: Array) -> Array:
    x = x.astype(np.float64)
    if call.op == "IsNaN":
        return np.asarray(np.isnan(x))
    detected = np.where(x > 0, call.get("detect_positive", 1), call.get("detect_negative", 1)) != 0
    return np.asarray(np.isinf(x) & detected)


@kernel(*_ARITHMETIC)
def _arithmetic(call: Invocation, *operands: Array) -> Array:
    _refuse_axis(call)
    return without_overflow(_ARITHMETIC[call.op], *operands)


@kernel(*_FOLDED)
def _folded(call: Invocation, *operands: Array) -> Array:
    _refuse_axis(call)
    return np.asarray(reduce(_FOLDED[call.op], operands))


@kernel("Mean")
def _mean(call: Invocation, *operands: Array) -> Array:
    return np.asarray(reduce(np.add, operands) / len(operands))


@kernel("Where")
def _where(call: Invocation, condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@kernel("Div", "Mod")
def _divide(call: Invocation, a: Array, b: Array) -> Array:
    _refuse_axis(call)
    if not (is_float(a.dtype) or b.all()):
        raise Undefined("an integer is divided by zero")
    if call.op == "Mod":
        return np.asarray(np.fmod(a, b) if call.get("fmod") else np.mod(a, b))
    if is_float(a.dtype):
        return np.asarray(a / b)
    quotient = np.asarray((a - np.fmod(a, b)) // b)
    return open_where(has_wrapped(quotient, a / b), quotient)


@kernel("Pow")
def _pow(call: Invocation, base: Array, exponent: Array) -> Array:
    _refuse_axis(call)
    power = exponent.astype(np.float64)
    estimate = np.asarray(np.power(base.astype(np.float64), power))
    if is_float(base.dtype):
        # C's pow gives a root of -inf a value, and sqrt does not.
        return open_where(np.isneginf(base.astype(np.float64)) & (power % 1 > 0), estimate)
    # Only 0, 1 and -1 have powers past the 64th, and for those its parity is all that counts.
    whole = (power >= 0) & (power % 1 == 0)
    small = np.where(whole, np.where(power > 64, 64 + exponent % 2, power), 0).astype(base.dtype)
    exact, rounded = np.asarray(np.power(base, small)), truncated(call.near(estimate), base.dtype)
    overflows = np.where(whole, has_wrapped(exact, np.power(base.astype(np.float64), small)), np.ma.getmask(rounded))
    return open_where(overflows, np.where(whole, exact, rounded))


@kernel("BitShift")
def _bit_shift(call: Invocation, x: Array, amount: Array) -> Array:
    bits, left = 8 * x.itemsize, call.get("direction") == "LEFT"
    beyond = (amount < 0) | (amount >= bits)
    steps = np.where(beyond, bits - 1, amount).astype(x.dtype)
    shifted = np.where(beyond & (left or x.dtype.kind == "u"), 0, x << steps if left else x >> steps).astype(x.dtype)
    # The spec has a rule for such amounts from opset 28.
    return open_where(beyond & (call.opset < 28), shifted)


@kernel("Dropout")
def dropout(call: Invocation, x: Array, ratio: Array | None = None, training: Array | None = None) -> list[Any]:
    kept = np.ones(x.shape, bool)
    if training is not None and training.any() and (ratio is None or ratio.any()):
        raise Arbitrary("Dropout in training mode is random", x, kept)
    if call.opset >= 12:
        return [x, kept]
    mask = Tensor.of(kept if call.opset >= 10 else kept.astype(call.dtypes[0]))
    return [x, mask._replace(arbitrary="before opset 12 the mask is undefined outside training")]
