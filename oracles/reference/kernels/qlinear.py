"""ORT's operators on 8-bit values, other than products: each dequantizes, computes, and quantizes again."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, kernel
from ortfuzz.oracles.reference.kernels.elementwise import ACTIVATION_ERROR, sigmoid
from ortfuzz.oracles.reference.kernels.quantized import FOLDING_ERROR, centred, positive, requantized
from ortfuzz.oracles.reference.kernels.reductions import softmax
from ortfuzz.oracles.reference.kernels.windows import average_pool, global_pool


def _real(x: Array, scale: Array, zero: Array | None) -> Array:
    return np.asarray(centred(x, zero) * positive(scale))


def channels_first(call: Invocation, x: Array, compute: Callable[[Array], Array]) -> Array:
    """Applies a function that takes its channels first, wherever the node has them."""
    if not call.get("channels_last"):
        return compute(x)
    return compute(np.moveaxis(x, -1, 1)).transpose(0, *range(2, x.ndim), 1)


@kernel("com.microsoft:QLinearAdd", "com.microsoft:QLinearMul")
def _arithmetic(
    call: Invocation,
    a: Array,
    a_scale: Array,
    a_zero: Array | None,
    b: Array,
    b_scale: Array,
    b_zero: Array | None,
    scale: Array,
    zero: Array | None = None,
) -> Array:
    left, right = _real(a, a_scale, a_zero), _real(b, b_scale, b_zero)
    if call.op == "QLinearMul":
        return requantized(call, left * right, scale, zero, a.dtype)
    return requantized(call, left + right, scale, zero, a.dtype, FOLDING_ERROR * (a_scale.item() + b_scale.item()))


@kernel("com.microsoft:QLinearLeakyRelu", "com.microsoft:QLinearSigmoid")
def _activation(
    call: Invocation, x: Array, x_scale: Array, x_zero: Array | None, scale: Array, zero: Array | None = None
) -> Array:
    real = _real(x, x_scale, x_zero)
    if call.op == "QLinearSigmoid":
        return requantized(call, sigmoid(real), scale, zero, x.dtype, ACTIVATION_ERROR)
    return requantized(call, np.where(real < 0, call.get("alpha", 0.01) * real, real), scale, zero, x.dtype)


@kernel("com.microsoft:QLinearSoftmax")
def _softmax(call: Invocation, x: Array, x_scale: Array, x_zero: Array | None, scale: Array, zero: Array) -> Array:
    if not x.size:
        return x
    axis = call.get("axis", -1) % x.ndim
    end = axis + 1 if call.get("opset") >= 13 else x.ndim
    rows = _real(x, x_scale, x_zero).reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:end]), -1)
    shares = softmax(rows.swapaxes(1, 2)).swapaxes(1, 2).reshape(x.shape)
    # The sum is taken in order, in single precision, and the scale is taken for one over a whole number.
    return requantized(
        call, shares, scale, zero, x.dtype, shares * (rows.shape[1] * 2.0**-24 + min(scale.item(), 0.01))
    )


@kernel("com.microsoft:QLinearWhere")
def _where(call: Invocation, condition: Array, *rest: Array) -> Array:
    return requantized(call, np.where(condition, _real(*rest[:3]), _real(*rest[3:6])), rest[6], rest[7], rest[0].dtype)


@kernel("com.microsoft:QLinearConcat")
def _concat(call: Invocation, scale: Array, zero: Array, *rest: Array) -> Array:
    parts = [_real(*rest[at : at + 3]) for at in range(0, len(rest), 3)]
    return requantized(call, np.concatenate(parts, call.get("axis")), scale, zero, zero.dtype)


@kernel("com.microsoft:QLinearAveragePool", "com.microsoft:QLinearGlobalAveragePool")
def _average(
    call: Invocation, x: Array, x_scale: Array, x_zero: Array | None, scale: Array, zero: Array | None = None
) -> Array:
    pooled = partial(average_pool if call.op == "QLinearAveragePool" else global_pool, call)
    # A window is summed in single precision, so each of its taps may round.
    taps = math.prod(call.get("kernel_shape", ()))
    slack = FOLDING_ERROR * x_scale.item() * max(taps / 8, 1)
    return requantized(call, channels_first(call, _real(x, x_scale, x_zero), pooled), scale, zero, x.dtype, slack)
