"""Activations, including the fused forms that optimizers emit."""

import math
from dataclasses import replace

import numpy as np

from ortfuzz.generators.dtypes import integer_range, is_float
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, Unevaluable, kernel, largest_float, open_where
from ortfuzz.oracles.reference.kernels.elementwise import dropout, erf, plus, sigmoid, without_overflow
from ortfuzz.oracles.reference.kernels.reductions import LAST_BIT_OF_ONE, softmax


def _unless_indeterminate(x: Array, result: Array) -> Array:
    """At an infinity a formula may give 0 × inf where the function has a limit. A kernel may give either."""
    return open_where(np.isinf(x) & np.isnan(result), result)


def _overflows(call: Invocation, x: Array) -> Array:
    """Of a value on the way, which a kernel may hold in the type of its input."""
    return np.asarray(np.isfinite(x) & (np.abs(x) > largest_float(call.dtypes[0])))


def near_unit(call: Invocation, values: Array) -> Array:
    """A factor such as a sigmoid, whose approximations are good to the last bit of 1."""
    return call.near(values, 2 * LAST_BIT_OF_ONE)


@kernel("Relu")
def _relu(call: Invocation, x: Array) -> Array:
    return np.asarray(np.maximum(x, 0))


@kernel("LeakyRelu", "PRelu")
def _leaky_relu(call: Invocation, x: Array, slope: Array | None = None) -> Array:
    slope = np.asarray(call.get("alpha", 0.01)) if slope is None else slope
    if call.opset < 7 and slope.ndim == 1 and x.ndim > 2 and slope.size > 1:
        raise Undefined("before opset 7 the spec does not say along which axis the slopes lie")
    return _unless_indeterminate(x, without_overflow(lambda x, slope: np.where(x < 0, x * slope, x), x, slope))


@kernel("Elu", "Selu", "Celu")
def _exponential_unit(call: Invocation, x: Array) -> Array:
    alpha, gamma = (1.6732631921768188, 1.0507010221481323) if call.op == "Selu" else (1.0, 1.0)
    alpha, gamma = call.get("alpha", alpha), call.get("gamma", gamma)
    curve = alpha * near_unit(call, np.expm1(x / alpha if call.op == "Celu" else x))
    return np.asarray(gamma * np.where(x < 0, curve, x))


@kernel("ThresholdedRelu")
def _thresholded_relu(call: Invocation, x: Array) -> Array:
    return np.where(x > call.get("alpha", 1.0), x, 0.0)


@kernel("Shrink")
def _shrink(call: Invocation, x: Array) -> Array:
    bias, threshold = call.get("bias", 0.0), call.get("lambd", 0.5)
    direction = np.where(x < -threshold, 1, np.where(x > threshold, -1, 0))
    if is_float(x.dtype):
        return np.where(direction, x + direction * bias, 0.0)
    exact = np.where(direction, x.astype(object) + direction.astype(object) * int(bias), 0)
    low, high = integer_range(x.dtype)
    fits = (low <= exact) & (exact <= high)
    # The formula subtracts a fraction before it rounds, and the function body after.
    return open_where(~fits | ((direction != 0) & bool(bias % 1)), np.where(fits, exact, 0).astype(x.dtype))


@kernel("Clip")
def _clip(call: Invocation, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    low, high = (call.get("min"), call.get("max")) if call.opset < 11 else (low, high)
    if call.opset < 11 and (-np.inf if low is None else low) > (np.inf if high is None else high):
        raise Undefined("the spec has no rule for crossed bounds at this opset")
    result = x if low is None else np.maximum(x, low)
    result = result if high is None else np.minimum(result, high)
    if not is_float(x.dtype):
        return np.asarray(result)
    # An absent bound is the type's limit by the spec's text, and no bound by its function body.
    limit = largest_float(np.float32 if call.opset < 11 else call.dtypes[0])
    return open_where(((result < -limit) & (low is None)) | ((result > limit) & (high is None)), result)


@kernel("HardSigmoid", "HardSwish")
def _hard_gate(call: Invocation, x: Array) -> Array:
    if call.op == "HardSwish":
        return _unless_indeterminate(x, x * np.clip(x / 6 + 0.5, 0, 1))
    return _unless_indeterminate(x, np.clip(call.get("alpha", 0.2) * x + call.get("beta", 0.5), 0, 1))


@kernel("Softplus", "ParametricSoftplus")
def _softplus(call: Invocation, x: Array) -> Array:
    return _unless_indeterminate(
        x, call.get("alpha", 1.0) * near_unit(call, np.logaddexp(0, call.get("beta", 1.0) * x))
    )


@kernel("Softsign")
def _softsign(call: Invocation, x: Array) -> Array:
    return _unless_indeterminate(x, x / (1 + np.abs(x)))


@kernel("Mish")
def _mish(call: Invocation, x: Array) -> Array:
    return _unless_indeterminate(x, x * near_unit(call, np.tanh(np.logaddexp(0, x))))


def tanh_cdf(x: Array) -> Array:
    """The approximation of the normal distribution's CDF that a fast GELU uses."""
    return np.asarray(0.5 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))


def _normal_cdf(call: Invocation, x: Array) -> Array:
    if call.op == "FastGelu" or call.get("approximate") == "tanh":
        return tanh_cdf(x)
    return np.asarray(0.5 * (1 + erf(x / math.sqrt(2))))


@kernel("Gelu", "com.microsoft:Gelu", "com.microsoft:BiasGelu", "com.microsoft:FastGelu")
def gelu(call: Invocation, x: Array, bias: Array | None = None) -> Array:
    x = plus(x, bias)
    return open_where(_overflows(call, x), _unless_indeterminate(x, x * _normal_cdf(call, x)))


@kernel("Swish", "com.microsoft:QuickGelu")
def _swish(call: Invocation, x: Array) -> Array:
    return _unless_indeterminate(x, x * sigmoid(call.get("alpha", 1.0 if call.op == "Swish" else 1.702) * x))


@kernel("GeGLU", "SwiGLU")
def _gated_unit(call: Invocation, gate: Array, up: Array) -> Array:
    factor = _normal_cdf(call, gate) if call.op == "GeGLU" else sigmoid(call.get("alpha", 1.0) * gate)
    return np.asarray(gate * near_unit(call, factor) * up)


@kernel("com.microsoft:ScaledSiLU")
def _scaled_silu(call: Invocation, x: Array, scale: Array | None = None) -> Array:
    scaled = x * (call.get("alpha", 1.0) if scale is None else scale)
    overflows = np.abs(scaled) > largest_float(call.dtypes[0])
    return open_where(overflows, scaled * near_unit(call, sigmoid(scaled)))


@kernel("Affine", "Scale", "ImageScaler")
def _affine(call: Invocation, x: Array) -> Array:
    bias = np.reshape(call.get("bias", [0.0]), (-1, 1, 1)) if call.op == "ImageScaler" else call.get("beta", 0.0)
    return np.asarray(call.get("alpha", call.get("scale", 1.0)) * x + bias)


@kernel("ScaledTanh")
def _scaled_tanh(call: Invocation, x: Array) -> Array:
    return np.asarray(call.get("alpha") * near_unit(call, np.tanh(call.get("beta") * x)))


def clamped_swiglu(call: Invocation, gate: Array, up: Array, limit: float) -> Array:
    gate, up = np.minimum(gate, limit), up.clip(-limit, limit)
    return np.asarray(
        gate * sigmoid(call.get("activation_alpha", 1.0) * gate) * (up + call.get("activation_beta", 0.0))
    )


@kernel("com.microsoft:SwiGLU")
def swiglu(call: Invocation, gate: Array, up: Array | None = None) -> Array:
    gate, up = np.split(gate, 2, -1) if up is None else (gate, up)
    limit = call.get("limit", 0.0)
    return clamped_swiglu(call, gate, up, limit if limit > 0 else np.inf)


@kernel("com.microsoft:BiasSoftmax")
def _bias_softmax(call: Invocation, x: Array, bias: Array) -> Array:
    """The kernel treats both operands as rows, and pairs them by position alone."""
    width = math.prod(x.shape[call.get("axis", 1) :])
    if not x.size:
        return x
    rows, bias_rows = x.reshape(-1, width), bias.reshape(-1, width)
    numbers = np.arange(len(rows))
    paired = numbers // (len(rows) // len(bias_rows)) if call.get("is_inner_broadcast") else numbers % len(bias_rows)
    logits = rows + bias_rows[paired]
    return open_where(_overflows(call, logits.max(1, keepdims=True)), softmax(logits)).reshape(x.shape)


@kernel("com.microsoft:BitmaskDropout")
def _bitmask_dropout(call: Invocation, x: Array, *rest: Array) -> Array:
    return np.asarray(_bias_dropout(call, x, np.zeros(()), None, *rest)[0])


@kernel("com.microsoft:BiasDropout", "com.microsoft:BitmaskBiasDropout")
def _bias_dropout(call: Invocation, x: Array, bias: Array, residual: Array | None = None, *rest: Array) -> list[Array]:
    if "Bitmask" in call.op and call.output_count > 1:
        raise Unevaluable("the spare bits of a packed mask are left open")
    kept, mask = dropout(replace(call, opset=13), x + bias, *rest)
    return [plus(kept, residual), mask]
