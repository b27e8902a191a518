"""Normalizations."""

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Unevaluable, kernel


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
