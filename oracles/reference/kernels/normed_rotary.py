"""RMSNormRotary."""

import numpy as np

from ortfuzz.generators.dtypes import BFLOAT16, FLOAT16, numpy_dtype
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, kernel, largest_float, open_where
from ortfuzz.oracles.reference.kernels.normalization import normalized
from ortfuzz.oracles.reference.kernels.rotary import join_heads, rotate


@kernel("com.microsoft:RMSNormRotary")
def _normed_rotary(
    call: Invocation, x: Array, scale: Array, ids: Array, cos: Array, sin: Array, *_: Array
) -> list[Array]:
    start, dtype = call.get("input_start", 0), numpy_dtype(FLOAT16 if call.get("output_fp16") else BFLOAT16)
    normed = normalized(x[..., start : start + len(scale)], -1, call.get("epsilon", 1e-6), centred=False)[0] * scale
    if call.dtypes[0] == call.dtypes[3] == dtype == numpy_dtype(BFLOAT16):
        normed = call.near(normed).astype(dtype).astype(np.float64)
    rows = normed.reshape(1, len(x) * x.shape[1], *normed.shape[2:]) if call.get("flatten_batch") else normed
    ids = ids if ids.ndim == 2 else ids.reshape(1, 1) + np.arange(rows.shape[1])
    turned = join_heads(rotate(rows.swapaxes(1, 2), cos[ids], sin[ids], False))
    return [open_where(np.abs(turned) > largest_float(dtype), turned.astype(dtype)), normed.astype(np.float32)]
