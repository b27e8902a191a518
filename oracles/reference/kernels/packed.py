"""Operators on weights that are packed, several to a byte."""

from functools import lru_cache

import numpy as np
from onnx import helper

from ortfuzz.generators.dtypes import BFLOAT16, is_float, numpy_dtype
from ortfuzz.generators.inference import evaluator
from ortfuzz.generators.operators.entries.packed import LAYOUTS, PLAIN_TYPES
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, Unevaluable, kernel

# The two codebooks of bitsandbytes. The second has quantiles of the normal distribution.
_FP4 = np.outer([1, -1], [0, 1 / 16, 8, 12, 4, 6, 2, 3]).ravel() / 12
_NF4 = np.array(
    [
        *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
    ]
)


def unpacked(packed: Array, bits: int) -> Array:
    """Along the last axis. The low bits of a byte come first."""
    if 8 % bits:
        raise Unevaluable(f"there is no reference for values of {bits} bits")
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
    return np.asarray(fields.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits).astype(np.float64))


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
    if call.get("weight_prepacked"):
        raise Unevaluable("the weights are in a provider's own layout")
    depth, columns, bits = call.get("K"), call.get("N"), call.get("bits", 4)
    if groups is None and zeros is None and packed.size and depth % call.get("block_size") == 0:
        # A language model's weights are so, and each pass over them counts.
        levels = unpacked(np.arange(256, dtype=np.uint8)[:, None], bits) - 2.0 ** (bits - 1)
        blocks = np.take(levels, packed.reshape(columns, -1), 0).reshape(columns, -1, call.get("block_size"))
        blocks *= scales.reshape(columns, -1, 1)
        return np.asarray(a @ blocks.reshape(columns, depth).T + (0 if bias is None else bias))
    block_of = np.arange(depth) // call.get("block_size") if groups is None else groups[:depth]
    offsets: Array = np.array(2.0 ** (bits - 1))
    if zeros is not None:
        per_column = zeros.reshape(columns, -1)
        offsets = (per_column if is_float(zeros.dtype) else unpacked(per_column, bits))[:, block_of]
    codes = unpacked(packed.reshape(columns, -1), bits)[:, :depth]
    weights = (codes - offsets) * scales.reshape(columns, -1)[:, block_of]
    return np.asarray(a @ weights.T + (0 if bias is None else bias))


@kernel("com.microsoft:MatMulBnb4")
def _matmul_bnb4(call: Invocation, a: Array, packed: Array, largest: Array) -> Array:
    at = np.arange(call.get("N") * call.get("K"))
    codes = np.stack([packed >> 4, packed & 15], -1).ravel()[at]
    values = (_NF4 if call.get("quant_type") else _FP4)[codes] * largest[at // call.get("block_size")]
    weights = values.reshape(call.get("N"), call.get("K"))
    return np.asarray(a @ (weights.T if call.get("transB", 1) else weights))


@kernel("com.microsoft:MatMulFpQ4")
def _matmul_fp_q4(call: Invocation, a: Array, blob: Array, shape: Array) -> Array:
    kind, (depth, columns) = call.get("blk_quant_type", 1), shape
    if kind not in (0, 1):
        raise Unevaluable("ORT's docs and its kernel differ on this blk_quant_type")
    blocks = blob.reshape(columns, -1, 20 + kind)
    scales, zeros = blocks[..., :4].copy().view("<f4"), blocks[..., 4:5] if kind else 8
    codes = np.concatenate([blocks[..., -16:] & 15, blocks[..., -16:] >> 4], -1).astype(np.float64)
    return np.asarray(a @ ((codes - zeros) * scales).reshape(columns, -1)[:, :depth].T)


@kernel("com.microsoft:GatherBlockQuantized")
def _gather_block_quantized(
    call: Invocation, data: Array, indices: Array, scales: Array, zeros: Array | None = None
) -> Array:
    bits, in_bytes = call.get("bits", 4), data.dtype == np.uint8
    along, blocked = call.get("gather_axis", 0) % data.ndim, call.get("quantize_axis", 1)

    def values_of(stored: Array) -> Array:
        return unpacked(stored, bits) if in_bytes else stored.astype(np.float64)

    codes = values_of(data)
    block_of = np.arange(codes.shape[blocked]) // (call.get("block_size", 128) or max(codes.shape[blocked], 1))
    middle = 2 ** (bits - 1) if in_bytes else 0
    offsets = middle if zeros is None else values_of(zeros).take(block_of, blocked)
    size = data.shape[along]
    if not ((-size <= indices) & (indices < size)).all():
        raise Undefined("an index is out of range, which some releases refuse and others answer with zeros")
    return np.asarray(((codes - offsets) * scales.take(block_of, blocked)).take(indices, along))


@kernel("com.microsoft:GatherPacked")
def _gather_packed(call: Invocation, data: Array, indices: Array) -> Array:
    kind, shape = call.get("packed_type"), (*indices.shape, call.get("K"))
    rows = np.ascontiguousarray(data[np.where((indices >= 0) & (indices < len(data)), indices, 0)]).ravel()
    if kind in PLAIN_TYPES:
        values = rows.view(numpy_dtype(PLAIN_TYPES[kind]))
    else:
        values = _dequantized(LAYOUTS[kind].name, shape, rows.tobytes())
    return np.asarray(values.astype(np.float64).reshape(shape).astype(numpy_dtype(call.get("output_dtype", BFLOAT16))))


@lru_cache(6)
def _dequantized(layout: str, shape: tuple[int, ...], packed: bytes) -> Array:
    """The standard operator decodes the same GGUF formats. It is slow, and nudged runs repeat the weights."""
    node = helper.make_node("DequantizePacked", ["x"], ["y"], format=f"gguf:{layout}", shape=shape)
    return np.asarray(evaluator(node, 29).run(None, {"x": np.frombuffer(packed, np.uint8)})[0])
