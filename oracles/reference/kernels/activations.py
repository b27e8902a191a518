"""Activations, including the fused forms that optimizers emit."""

import math
from dataclasses import replace

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, kernel
from ortfuzz.oracles.reference.kernels.elementwise import dropout, erf, sigmoid
from ortfuzz.oracles.reference.kernels.reductions import softmax


def _plus(x: Array, addend: Array | None) -> Array:
    return x if addend is None else x + addend


@kernel("Gelu", "com.microsoft:Gelu", "com.microsoft:BiasGelu", "com.microsoft:FastGelu")
def _gelu(call: Invocation, x: Array, bias: Array | None = None) -> Array:
    x = _plus(x, bias)
    if call.op == "FastGelu" or call.get("approximate") == "tanh":
        return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
    return np.asarray(0.5 * x * (1 + erf(x / math.sqrt(2))))


@kernel("com.microsoft:QuickGelu", "com.microsoft:ScaledSiLU")
def _quick_gelu(call: Invocation, x: Array, scale: Array | None = None) -> Array:
    if call.op == "QuickGelu":
        return x * sigmoid(call.get("alpha", 1.702) * x)
    scaled = x * (call.get("alpha", 1.0) if scale is None else scale)
    return np.asarray(scaled * sigmoid(scaled))


@kernel("com.microsoft:SwiGLU")
def _swiglu(call: Invocation, gate: Array, up: Array | None = None) -> Array:
    gate, up = np.split(gate, 2, -1) if up is None else (gate, up)
    limit = call.get("limit", 0.0)
    if limit > 0:
        gate, up = np.minimum(gate, limit), up.clip(-limit, limit)
    return np.asarray(
        gate * sigmoid(call.get("activation_alpha", 1.0) * gate) * (up + call.get("activation_beta", 0.0))
    )


@kernel("com.microsoft:BiasSoftmax")
def _bias_softmax(call: Invocation, x: Array, bias: Array) -> Array:
    """The kernel treats both operands as rows, and pairs them by position alone."""
    width = math.prod(x.shape[call.get("axis", 1) :])
    if not x.size:
        return x
    rows, bias_rows = x.reshape(-1, width), bias.reshape(-1, width)
    numbers = np.arange(len(rows))
    paired = numbers // (len(rows) // len(bias_rows)) if call.get("is_inner_broadcast") else numbers % len(bias_rows)
    return softmax(rows + bias_rows[paired]).reshape(x.shape)


@kernel("com.microsoft:BiasDropout")
def _bias_dropout(call: Invocation, x: Array, bias: Array, residual: Array | None = None, *rest: Array) -> list[Array]:
    kept, mask = dropout(replace(call, opset=13), x + bias, *rest)
    return [_plus(kept, residual), mask]
