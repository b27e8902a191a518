"""Matrix products and convolutions of integers. Their sums are exact in float64."""

from dataclasses import replace

import numpy as np

from ortfuzz.generators.dtypes import integer_range
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, kernel, open_where
from ortfuzz.oracles.reference.kernels.qlinear import channels_first
from ortfuzz.oracles.reference.kernels.quantized import centred, dynamic_quantize, positive, requantized
from ortfuzz.oracles.reference.kernels.windows import conv


def _accumulated(sums: Array, dtype: type = np.int32) -> Array:
    """The spec lets a sum overflow 32 bits, and does not say what comes of it."""
    low, high = integer_range(np.dtype(dtype))
    return open_where((sums < low) | (sums > high), np.asarray(sums).astype(np.int64).astype(dtype))


def _down_rows(parameter: Array | None, rank: int = 2) -> Array | None:
    """A vector has one value for each row, or for each filter."""
    return parameter.reshape(-1, *(1,) * (rank - 1)) if parameter is not None and parameter.ndim == 1 else parameter


def _scaled_product(a: Array, b: Array, *scales: Array) -> Array:
    """The scales broadcast over the result as it is before a vector's axis is dropped."""
    product = np.atleast_2d(a) @ (b[:, None] if b.ndim == 1 else b)
    for scale in scales:
        product = product * (scale.reshape(()) if scale.size == 1 else scale)
    return np.asarray(product.squeeze(tuple(axis for axis, each in ((-2, a), (-1, b)) if each.ndim == 1)))


@kernel("MatMulInteger", "com.microsoft:MatMulInteger16")
def _matmul_integer(
    call: Invocation, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    unsigned = a.dtype == b.dtype == np.uint16
    return _accumulated(centred(a, _down_rows(a_zero)) @ centred(b, b_zero), np.uint32 if unsigned else np.int32)


@kernel("QLinearMatMul")
def _qlinear_matmul(
    call: Invocation,
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    scale: Array,
    zero: Array,
) -> Array:
    rows = positive(a_scale[:, None] if a_scale.ndim == 1 else a_scale)
    real = _scaled_product(centred(a, _down_rows(a_zero)), centred(b, b_zero), rows, positive(b_scale))
    return requantized(call, real, scale, zero, zero.dtype)


@kernel("com.microsoft:MatMulIntegerToFloat")
def _matmul_to_float(
    call: Invocation,
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    product = _scaled_product(centred(a, _down_rows(a_zero)), centred(b, b_zero), a_scale, b_scale)
    return product if bias is None else np.asarray(product + (bias if b.ndim > 1 else bias.item()))


@kernel("com.microsoft:DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(
    call: Invocation, a: Array, b: Array, b_scale: Array, b_zero: Array | None = None, bias: Array | None = None
) -> Array:
    try:
        (codes, step, zero), above, below = (dynamic_quantize(replace(call, tie=tie), a) for tie in (0, 1, -1))
    except Arbitrary as underflow:
        result = _matmul_to_float(call, np.zeros(a.shape), b, np.ones(()), b_scale, None, b_zero, bias)
        raise Arbitrary(underflow.reason, result) from None
    # Each near tie goes its own way, and the codes at either end move with a tie in the zero point.
    plain = centred(codes, zero)
    doubt = sum(np.abs(centred(other, other_zero) - plain) for other, _, other_zero in (above, below))
    slack = _scaled_product(np.asarray(doubt), np.abs(centred(b, b_zero)), step, np.abs(b_scale))
    return call.near(_matmul_to_float(call, codes, b, step, b_scale, zero, b_zero, bias), slack)


@kernel("com.microsoft:QGemm")
def _qgemm(
    call: Invocation,
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    bias: Array | None = None,
    scale: Array | None = None,
    zero: Array | None = None,
) -> Array:
    sums = centred(a.T if call.get("transA") else a, a_zero) @ centred(b.T if call.get("transB") else b, b_zero)
    sums = _accumulated(sums if bias is None else sums + bias)
    real = sums * (call.get("alpha", 1.0) * positive(a_scale) * positive(b_scale))
    return real if scale is None or zero is None else requantized(call, real, scale, zero, zero.dtype)


@kernel("ConvInteger")
def _conv_integer(
    call: Invocation, x: Array, weights: Array, x_zero: Array | None = None, weight_zero: Array | None = None
) -> Array:
    return _accumulated(conv(call, centred(x, x_zero), centred(weights, _down_rows(weight_zero, weights.ndim))))


@kernel("QLinearConv", "com.microsoft:QLinearConv")
def _qlinear_conv(
    call: Invocation,
    x: Array,
    x_scale: Array,
    x_zero: Array,
    weights: Array,
    weight_scale: Array,
    weight_zero: Array,
    scale: Array,
    zero: Array,
    bias: Array | None = None,
) -> Array:
    filters = centred(weights, _down_rows(weight_zero, weights.ndim))
    steps = positive(x_scale) * positive(weight_scale).reshape(-1, *(1,) * (x.ndim - 2))
    real = channels_first(
        call, centred(x, x_zero), lambda image: _accumulated(conv(call, image, filters, bias)) * steps
    )
    return requantized(call, real, scale, zero, zero.dtype)
