"""Normalizations and activations, including the fused forms that optimizers emit."""

import math
from dataclasses import replace

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Unevaluable, kernel
from ortfuzz.oracles.reference.kernels.elementary import dropout, erf, sigmoid, softmax


def _plus(x: Array, addend: Array | None) -> Array:
    return x if addend is None else x + addend


def normalized(x: Array, axis: int, epsilon: float, *, centred: bool) -> tuple[Array, Array, Array]:
    """The result, the mean and the inverse deviation, over the axes from `axis` on."""
    axes = tuple(range(axis % x.ndim, x.ndim))
    mean = x.mean(axes, keepdims=True) * centred
    inverse = 1 / np.sqrt(np.square(x - mean).mean(axes, keepdims=True) + epsilon)
    return (x - mean) * inverse, mean, inverse


@kernel("LayerNormalization", "SimplifiedLayerNormalization", "RMSNormalization")
def _layer_norm(call: Invocation, x: Array, scale: Array, bias: Array | None = None) -> list[Array]:
    centred = call.op == "LayerNormalization"
    result, mean, inverse = normalized(x, call.get("axis", -1), call.get("epsilon", 1e-5), centred=centred)
    return [_plus(result * scale, bias), *[mean] * centred, inverse]


@kernel("com.microsoft:SkipLayerNormalization", "com.microsoft:SkipSimplifiedLayerNormalization")
def _skip_layer_norm(call: Invocation, x: Array, skip: Array, gamma: Array, *rest: Array | None) -> list[Array]:
    centred = call.op == "SkipLayerNormalization"
    beta, bias = [*rest, None, None][:2] if centred else (None, [*rest, None][0])
    total = _plus(x + skip, bias)
    result, mean, inverse = normalized(total, -1, call.get("epsilon", 1e-12), centred=centred)
    # The two statistics are for training, and some inference kernels leave them unwritten.
    return [_plus(result * gamma, beta), mean + call.undefined, inverse + call.undefined, total]


@kernel("com.microsoft:EmbedLayerNormalization")
def _embed_layer_norm(call: Invocation, ids: Array, segment_ids: Array | None, *operands: Array | None) -> list[Array]:
    words, positions, segments, gamma, beta, mask, position_ids = [*operands, None, None][:7]
    assert words is not None and positions is not None
    total = words[ids] + positions[np.arange(ids.shape[1]) if position_ids is None else position_ids]
    total = total if segments is None else total + segments[segment_ids]
    result = normalized(total, -1, call.get("epsilon", 1e-12), centred=True)[0] * gamma + beta
    return [result, (np.zeros(len(ids)) if mask is None else mask.sum(1)).astype(np.int32), total]


@kernel("BatchNormalization")
def _batch_norm(call: Invocation, x: Array, *parameters: Array) -> Array:
    if call.get("training_mode") or call.output_count > 1:
        raise Unevaluable("training is not modelled")
    scale, shift, mean, variance = (each.reshape(-1, *(1,) * (x.ndim - 2)) for each in parameters)
    return np.asarray((x - mean) / np.sqrt(variance + call.get("epsilon", 1e-5)) * scale + shift)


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


@kernel("com.microsoft:FusedMatMul")
def _fused_matmul(call: Invocation, a: Array, b: Array) -> Array:
    def arranged(x: Array, side: str) -> Array:
        x = np.moveaxis(x, 0, -2) if call.get(f"transBatch{side}") else x
        return x.swapaxes(-1, -2) if call.get(f"trans{side}") and x.ndim > 1 else x

    return np.asarray(call.get("alpha", 1.0) * (arranged(a, "A") @ arranged(b, "B")))
