"""Products with weights in the blocks of a GGUF format."""

from dataclasses import replace

import ml_dtypes
import numpy as np

from ortfuzz.generators.dtypes import FLOAT
from ortfuzz.generators.operators.entries.packed_products import NVFP4
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import KERNELS, Invocation, Undefined, kernel, largest_float, open_where


def _nvfp4(rows: Array) -> Array:
    """A block has four scales, and then 8 bytes for each: the low halves hold its first 8 codes."""
    blocks = rows.reshape(-1, 36)
    scales, codes = blocks[:, :4], blocks[:, 4:].reshape(-1, 4, 8)
    if (scales > 0x7F).any():
        raise Undefined("a scale of NVFP4 has its sign bit set")
    steps = np.where(scales == 0x7F, np.uint8(0), scales).view(ml_dtypes.float8_e4m3fn).astype(np.float64)
    levels = np.concatenate([codes & 15, codes >> 4], -1).view(ml_dtypes.float4_e2m1fn).astype(np.float64)
    return np.asarray(levels * steps[..., None])


def _decoded(call: Invocation, name: str, packed: Array, depth: int) -> Array:
    """Rounded to the activations' type. A weight that overflows it is NaN, which leaves its results open."""
    rows = packed.reshape(-1, packed.shape[-1])
    if call.get(name) == NVFP4:
        values = _nvfp4(rows)
    else:
        gathering = replace(call, attributes={"packed_type": call.get(name), "K": depth, "output_dtype": FLOAT})
        values = KERNELS["com.microsoft", "GatherPacked"](gathering, rows, np.arange(len(rows)))
    rounded = values.astype(call.dtypes[0]).astype(np.float64).reshape(*packed.shape[:-1], depth)
    return np.where(np.isfinite(rounded), rounded, np.nan)


@kernel("com.microsoft:MatMulPacked")
def _matmul_packed(call: Invocation, a: Array, packed: Array, scale: Array | None = None) -> Array:
    return np.asarray(
        a @ _decoded(call, "packed_type", packed, call.get("K")).T * (1 if scale is None else scale.item())
    )


@kernel("com.microsoft:MoEPacked")
def _packed_mixture(call: Invocation, x: Array, logits: Array, gate: Array, up: Array, down: Array) -> Array:
    gate, up = _decoded(call, "gate_type", gate, x.shape[-1]), _decoded(call, "up_type", up, x.shape[-1])
    down, rows = _decoded(call, "down_type", down, gate.shape[1]), x.reshape(-1, x.shape[-1])
    attributes = {"normalize_routing_weights": 1, **call.attributes, "activation_type": "swiglu", "swiglu_fusion": 2}
    first = np.concatenate([gate, up], 1)
    mixed = KERNELS["com.microsoft", "MoE"](replace(call, attributes=attributes), rows, logits, first, None, down)
    # The kernel keeps the result of each layer in the activations' type, where it may overflow or underflow.
    gates, ups = (np.maximum(np.abs(rows @ each.swapaxes(1, 2)), 1) for each in (gate, up))
    reach = np.maximum((gates * ups).max((0, 2)), ((gates * ups) @ np.abs(down).swapaxes(1, 2)).max((0, 2)))
    lost = float(ml_dtypes.finfo(call.dtypes[0]).smallest_subnormal) * (1 + np.abs(down).sum(2).max(0))
    unsettled = np.ma.getmaskarray(mixed) | (reach > largest_float(call.dtypes[0]))[:, None]
    return open_where(unsettled, call.near(np.asarray(mixed), lost)).reshape(x.shape)
