"""Products of matrices."""

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, kernel


@kernel("Gemm")
def _gemm(call: Invocation, a: Array, b: Array, c: Array | None = None) -> Array:
    product = call.get("alpha", 1.0) * ((a.T if call.get("transA") else a) @ (b.T if call.get("transB") else b))
    return np.asarray(product if c is None else product + call.get("beta", 1.0) * c).astype(a.dtype)


@kernel("com.microsoft:FusedMatMul")
def _fused_matmul(call: Invocation, a: Array, b: Array) -> Array:
    def arranged(x: Array, side: str) -> Array:
        x = np.moveaxis(x, 0, -2) if call.get(f"transBatch{side}") else x
        return x.swapaxes(-1, -2) if call.get(f"trans{side}") and x.ndim > 1 else x

    return np.asarray(call.get("alpha", 1.0) * (arranged(a, "A") @ arranged(b, "B")))
