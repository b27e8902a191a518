"""Operators that draw random values."""

import numpy as np

from ortfuzz.generators.dtypes import FLOAT, INT32, numpy_dtype
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, kernel


@kernel("RandomNormal", "RandomUniform")
def _random(call: Invocation) -> Array:
    raise Arbitrary(f"{call.op} is random", np.zeros(call.get("shape"), numpy_dtype(call.get("dtype", FLOAT))))


@kernel("RandomNormalLike", "RandomUniformLike", "Bernoulli")
def _random_like(call: Invocation, x: Array) -> Array:
    dtype = numpy_dtype(call.get("dtype")) if call.get("dtype") else x.dtype
    if call.op == "Bernoulli" and np.isin(x, (0, 1)).all():
        return x.astype(dtype)
    raise Arbitrary(f"{call.op} is random", np.zeros(x.shape, dtype))


@kernel("Multinomial")
def _multinomial(call: Invocation, logits: Array) -> Array:
    likeliest = logits.argmax(1, keepdims=True).repeat(call.get("sample_size", 1), 1)
    samples = likeliest.astype(numpy_dtype(call.get("dtype", INT32)))
    # No test will ever see an outcome that is e^50 times less likely than another.
    if ((logits >= logits.max(1, keepdims=True) - 50).sum(1) == 1).all() and np.isfinite(logits.max(1)).all():
        return np.asarray(samples)
    raise Arbitrary("Multinomial is random", samples)
