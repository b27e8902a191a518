"""Quantization, and products of quantized weights."""

from collections.abc import Sequence

import numpy as np

from ortfuzz.generators.dtypes import UINT8, integer_range, is_float, numpy_dtype
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, Unevaluable, kernel

_WEIGHT_SLOTS = {"MatMulInteger": 1, "ConvInteger": 1, "QLinearMatMul": 3, "QLinearConv": 3}


def refuse_saturation(call: Invocation, operands: Sequence[Array | None]) -> None:
    """ORT documents that x86 kernels without VNNI saturate on these products, so the exact result is no yardstick."""
    a, b = (operands[0], operands[_WEIGHT_SLOTS[call.op]]) if call.op in _WEIGHT_SLOTS else (None, None)
    if a is not None and b is not None and b.dtype == np.int8:
        largest = 255 if a.dtype == np.int8 else int(a.max(initial=0))
        if 2 * largest * int(np.abs(b.astype(int)).max(initial=0)) > 2**15 - 1:
            raise Unevaluable("its 8-bit products can saturate")


def spread(call: Invocation, parameter: Array | None, x: Array) -> Array:
    """A scale or zero point, shaped to broadcast over `x`."""
    if parameter is None:
        return np.zeros(())
    if "float" in parameter.dtype.name and not is_float(parameter.dtype):
        raise Unevaluable("8-bit and 4-bit floats are not modelled")
    values, axis, block = parameter.astype(np.float64), call.get("axis", 1), call.get("block_size", 0)
    if values.size == 1:
        return values.reshape(())
    if block:
        return values.repeat(block, axis).take(range(x.shape[axis]), axis)
    return values.reshape(-1, *(1,) * (x.ndim - 1 - axis % x.ndim))


@kernel("QuantizeLinear", "com.microsoft:QuantizeLinear")
def _quantize(call: Invocation, x: Array, scale: Array, zero: Array | None = None) -> Array:
    if not (scale > 0).all():
        raise Undefined("a quantization scale is not positive")
    dtype = numpy_dtype(call.get("output_dtype") or UINT8) if zero is None else zero.dtype
    steps = np.rint(call.near(x / spread(call, scale, x))) + spread(call, zero, x)
    return np.asarray(np.clip(steps, *integer_range(dtype)).astype(np.int64).astype(dtype))


@kernel("DequantizeLinear", "com.microsoft:DequantizeLinear")
def _dequantize(call: Invocation, x: Array, scale: Array, zero: Array | None = None) -> Array:
    if x.dtype == np.int32 and zero is not None and zero.any():
        raise Undefined("int32 has no zero point")
    if scale.size == 1 and not scale.any():
        raise Undefined("a quantization scale is zero")
    return (x.astype(np.float64) - spread(call, zero, x)) * spread(call, scale, x)


@kernel("DynamicQuantizeLinear")
def _dynamic_quantize(call: Invocation, x: Array) -> list[Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    if low == high:
        raise Undefined("the range to quantize is empty")
    scale = (high - low) / 255
    zero = np.rint(np.clip(-low / scale, 0, 255))
    return [np.clip(np.rint(call.near(x / scale)) + zero, 0, 255).astype(np.uint8), scale, zero.astype(np.uint8)]


@kernel("MatMulInteger")
def _matmul_integer(
    call: Invocation, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    a_offset = np.zeros(()) if a_zero is None else a_zero[:, None] if a_zero.ndim == 1 and a_zero.size > 1 else a_zero
    b_offset = np.zeros(()) if b_zero is None else b_zero
    if a_offset.ndim > a.ndim or b_offset.ndim > b.ndim:
        raise Undefined("a zero point has more axes than its tensor")
    return np.asarray((a.astype(np.float64) - a_offset) @ (b.astype(np.float64) - b_offset)).astype(np.int32)


def _unpacked(packed: Array, bits: int) -> Array:
    """The low bits of a byte come first."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
    return np.asarray(fields.reshape(len(packed), -1).astype(np.float64))


@kernel("com.microsoft:MatMulNBits")
def _matmul_nbits(
    call: Invocation,
    a: Array,
    packed: Array,
    scales: Array,
    zeros: Array | None = None,
    groups: Array | None = None,
    bias: Array | None = None,
) -> Array:
    inner, columns, bits = call.get("K"), call.get("N"), call.get("bits", 4)
    block_of = np.arange(inner) // call.get("block_size") if groups is None else groups[:inner]
    offsets: Array = np.array(2.0 ** (bits - 1))
    if zeros is not None:
        per_column = zeros.reshape(columns, -1)
        offsets = (per_column if is_float(zeros.dtype) else _unpacked(per_column, bits))[:, block_of]
    weights = (_unpacked(packed.reshape(columns, -1), bits)[:, :inner] - offsets) * scales.reshape(columns, -1)[
        :, block_of
    ]
    return np.asarray(a @ weights.T + (0 if bias is None else bias))
