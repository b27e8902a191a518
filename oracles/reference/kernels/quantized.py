"""Quantization and its inverse, and the steps that every quantized operator shares."""

import numpy as np

from ortfuzz.generators.dtypes import FLOAT, UINT8, epsilon, integer_range, is_float, numpy_dtype
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, kernel, open_where
from ortfuzz.oracles.reference.kernels.casts import DType, is_narrow_float, saturates_either_way, to_narrow_float

# A kernel folds zero points into its single-precision arithmetic, so its error is relative to all 256 steps.
FOLDING_ERROR = 256 * 2.0**-21


def spread(call: Invocation, parameter: Array | None, x: Array) -> Array:
    """A scale or zero point, shaped to broadcast over `x`."""
    if parameter is None:
        return np.zeros(())
    values, axis, block = parameter.astype(np.float64), call.get("axis", 1), call.get("block_size", 0)
    if values.size == 1:
        return values.reshape(())
    if block:
        return np.asarray(values.take(np.arange(x.shape[axis]) // block, axis))
    return values.reshape(-1, *(1,) * (x.ndim - 1 - axis % x.ndim))


def positive(scale: Array) -> Array:
    """In float64. One element comes back as a scalar."""
    values = scale.astype(np.float64)
    if not ((values > 0) & np.isfinite(values)).all():
        raise Undefined("a quantization scale is zero, negative or not finite")
    return values.reshape(()) if values.size == 1 else values


def centred(x: Array, zero: Array | None) -> Array:
    if zero is None:
        return x.astype(np.float64)
    return np.asarray(x.astype(np.float64) - (zero.reshape(()) if zero.size == 1 else zero))


def _saturated(steps: Array, dtype: DType) -> Array:
    whole = np.clip(np.nan_to_num(np.asarray(steps)), *integer_range(dtype))
    return open_where(np.isnan(steps), np.asarray(whole).astype(np.int64).astype(dtype))


def requantized(
    call: Invocation, real: Array, scale: Array, zero: Array | None, dtype: DType, slack: Array | float = 0.0
) -> Array:
    """The last step of an integer kernel. `slack` is how far `real` may be off."""
    step = positive(scale)
    steps = np.rint(call.near(np.asarray(real) / step, FOLDING_ERROR + slack / step))
    result = _saturated(steps if zero is None else steps + zero.item(), dtype)
    return open_where(np.ma.getmaskarray(real), result)


def _quotient(call: Invocation, x: Array, scale: Array) -> Array:
    """Where the division is exact in the node's precision, a tie has one right outcome."""
    named = numpy_dtype(call.get("precision")) if call.get("precision") else call.dtypes[1]
    precision = named if named is not None and is_float(named) else numpy_dtype(FLOAT)
    if not np.asarray(scale).astype(precision).all():
        raise Undefined("the scale is zero in the precision of the division")
    quotient = np.asarray(x / scale)
    exact = ~np.isfinite(quotient)
    exact |= np.all([each.astype(precision) == each for each in np.broadcast_arrays(x, scale, quotient)], 0)
    return np.where(exact, quotient, call.near(quotient, 2 * epsilon(precision) * np.abs(quotient)))


@kernel("QuantizeLinear", "com.microsoft:QuantizeLinear")
def _quantize(call: Invocation, x: Array, scale: Array, zero: Array | None = None) -> Array:
    # The spec's formula holds for a negative scale too.
    positive(np.abs(scale))
    dtype = numpy_dtype(call.get("output_dtype") or UINT8) if zero is None else zero.dtype
    quotient, offset = _quotient(call, x.astype(np.float64), spread(call, scale, x)), spread(call, zero, x)
    if not is_narrow_float(dtype):
        return _saturated(np.rint(quotient) + offset, dtype)
    rounded = to_narrow_float(np.asarray(quotient + offset), dtype, bool(call.get("saturate", 1)))
    return open_where(saturates_either_way(call, quotient, dtype), rounded)


@kernel("DequantizeLinear", "com.microsoft:DequantizeLinear")
def _dequantize(call: Invocation, x: Array, scale: Array, zero: Array | None = None) -> Array:
    if x.dtype == np.int32 and zero is not None and zero.any():
        raise Undefined("int32 has no zero point")
    # Symmetric quantizers give single blocks a scale of zero.
    if scale.size == 1 and not call.get("block_size"):
        positive(np.abs(scale))
    real = np.asarray((x.astype(np.float64) - spread(call, zero, x)) * spread(call, scale, x))
    # Nothing nudges integers, so without this, inexact arithmetic on them could meet a tie that looks exact.
    return call.near(real)


def _single(values: Array) -> Array:
    return np.asarray(values, np.float32).astype(np.float64)


@kernel("DynamicQuantizeLinear")
def dynamic_quantize(call: Invocation, x: Array) -> list[Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    # The spec divides by the scale as it is returned, in single precision.
    scale = _single((high - low) / 255 if high != low else np.ones(()))
    steps, zero = (np.rint(call.near(_single(each / scale))) for each in (x, -low))
    results = [_saturated(steps + zero, numpy_dtype(UINT8)), scale, _saturated(zero, numpy_dtype(UINT8))]
    if scale < np.finfo(np.float32).smallest_normal:
        raise Arbitrary("the scale underflows", *results)
    return results
