"""Products with weights in float8 or float4, and the int8 operators that take cuBLASLt's layouts."""

import math

import ml_dtypes
import numpy as np

from ortfuzz.generators.dtypes import epsilon
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Unevaluable, kernel
from ortfuzz.oracles.reference.kernels.activations import gelu
from ortfuzz.oracles.reference.kernels.casts import to_narrow_float
from ortfuzz.oracles.reference.kernels.quantized import positive, requantized

_FLOAT8, _INT8, _HALF = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(np.int8), np.dtype(np.float16)
_ROWS, _TILES_OF_32 = 1, 2


def _product(call: Invocation, a: Array, weights: Array, scales: Array, block: int, bias: Array | None) -> Array:
    scaled = weights.astype(np.float64) * scales.astype(np.float64).repeat(block, 1)[:, : weights.shape[1]]
    # Each weight is rounded to the type of the activations.
    slack = epsilon(call.dtypes[0]) * np.sqrt(np.square(a) @ np.square(scaled.T))
    return np.asarray(call.near(a @ scaled.T, slack) + (0 if bias is None else bias))


@kernel("com.microsoft:MatMulBlockQuantizedFp8Weight")
def _float8_product(
    call: Invocation, a: Array, b: Array, scales: Array, a_scale: Array | None = None, bias: Array | None = None
) -> Array:
    if a_scale is not None:
        a = to_narrow_float(call.near(a / positive(a_scale)), _FLOAT8).astype(np.float64) * positive(a_scale)
    return _product(call, a, b, scales, call.get("block_size", 128), bias)


@kernel("com.microsoft:MatMulBlockQuantizedFp4Weight")
def _float4_product(
    call: Invocation, a: Array, b: Array, scales: Array, factor: Array, _: object = None, bias: Array | None = None
) -> Array:
    weights = np.stack([b & 15, b >> 4], -1).reshape(len(b), 2 * b.shape[1]).view(ml_dtypes.float4_e2m1fn)
    scales = scales.view(_FLOAT8).astype(np.float64) * factor.item()
    return _product(call, a, weights, scales, call.get("block_size", 16), bias)


def _stored_at(call: Invocation, shape: tuple[int, ...], floats: str, integers: str) -> Array:
    """For each place among the integers, the place of its float."""
    if call.get(floats) != _ROWS or call.get(integers) not in (_ROWS, _TILES_OF_32):
        raise Unevaluable("the reference lacks this layout")
    places = np.arange(math.prod(shape))
    if call.get(integers) == _ROWS or not places.size:
        return places
    return places.reshape(-1, (1, *shape)[-2], shape[-1] // 32, 32).swapaxes(1, 2).ravel()


@kernel("com.microsoft:QuantizeWithOrder")
def _quantize(call: Invocation, x: Array, scale: Array) -> Array:
    moved = x.ravel()[_stored_at(call, x.shape, "order_input", "order_output")].reshape(x.shape)
    return requantized(call, moved, scale, None, _INT8, 2 * epsilon(call.dtypes[0]) * np.abs(moved))


@kernel("com.microsoft:DequantizeWithOrder")
def _dequantize(call: Invocation, x: Array, scale: Array) -> Array:
    places = _stored_at(call, x.shape, "order_output", "order_input")
    return np.asarray(x.ravel()[places.argsort()].reshape(x.shape) * positive(scale))


@kernel("com.microsoft:QOrderedGelu")
def _gelu(call: Invocation, x: Array, x_scale: Array, y_scale: Array) -> Array:
    """The kernel works in half precision."""
    real = x * positive(x_scale)
    return requantized(call, gelu(call, real), y_scale, None, _INT8, 4 * epsilon(_HALF) * np.abs(real))
