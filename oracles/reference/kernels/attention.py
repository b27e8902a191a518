"""The standard Attention."""

import numpy as np

from ortfuzz.generators.dtypes import epsilon, numpy_dtype
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, kernel, padded
from ortfuzz.oracles.reference.kernels.rotary import join_heads, split_heads
from ortfuzz.oracles.reference.kernels.scores import capped, mask_bias, scores_of, weighted, weights_of
from ortfuzz.oracles.reference.tensor import Tensor


@kernel("Attention")
def _attention(call: Invocation, query: Array, key: Array, value: Array, *rest: Array | None) -> list[Array | Tensor]:
    mask, past_key, past_value, lengths = padded(rest, 4)
    joined, dtype, value_type = query.ndim == 3, np.dtype(call.dtypes[0]), np.dtype(call.dtypes[2])
    if joined:
        query = split_heads(query, call.get("q_num_heads"))
        key, value = (split_heads(x, call.get("kv_num_heads")) for x in (key, value))
    offsets = np.zeros(len(query), int) if lengths is None else lengths - query.shape[2]
    if past_key is not None and past_value is not None:
        offsets += past_key.shape[2]
        key, value = np.concatenate([past_key, key], 2), np.concatenate([past_value, value], 2)
    scale, softcap = call.get("scale", query.shape[3] ** -0.5), call.get("softcap", 0.0)
    if scale < 0 or softcap < 0:
        raise Undefined("the spec takes the root of the scale, and says nothing of a negative softcap")

    products = scores_of(query, key, scale, dtype)
    scores = capped(products, softcap)
    bias = _bias(call, mask, key.shape[2]) + mask_bias(_visible(call, offsets, lengths, *scores.shape[2:]))
    precision = numpy_dtype(call.get("softmax_precision")) if call.get("softmax_precision") else dtype
    weights = weights_of(call, scores + bias, max(dtype, precision, key=epsilon))
    output = weighted(weights, value)
    # A kernel may hide a key with the lowest float in place of minus infinity.
    logits = np.ma.array(scores + bias, mask=np.broadcast_to(bias == -np.inf, scores.shape))
    # Earlier editions of opsets 23 and 24 added the bias before the softcap, and so showed it in mode 1.
    unbiased = np.ma.array(scores, mask=np.broadcast_to((bias != 0) & (call.opset < 25), scores.shape))
    shown = (products, unbiased, logits, weights)[call.get("qk_matmul_output_mode", 0)]
    return [join_heads(output) if joined else output, key, Tensor(value, value_type), shown]


def _bias(call: Invocation, mask: Array | None, total: int) -> Array:
    if mask is None:
        return np.zeros(())
    bias = mask_bias(mask) if mask.dtype == bool else mask.astype(np.float64)
    if call.opset < 24 or not bias.ndim or bias.shape[-1] >= total:
        return bias
    if bias.shape[-1] == 1:
        raise Undefined("the spec both broadcasts and pads a mask with one column")
    return np.concatenate([bias, np.full((*bias.shape[:-1], total - bias.shape[-1]), -np.inf)], -1)


def _visible(call: Invocation, offsets: Array, lengths: Array | None, tokens: int, total: int) -> Array:
    """By position alone: [batch, 1, tokens, keys]."""
    keys = np.arange(total)
    ahead = keys - (offsets[:, None, None, None] + np.arange(tokens)[:, None])
    visible = (ahead <= 0) | (not call.get("is_causal"))
    if lengths is not None:
        visible &= keys < lengths[:, None, None, None]
    for name, distance in (("left_window_size", -ahead), ("right_window_size", ahead)):
        if call.get(name, -1) >= 0:
            visible &= distance <= call.get(name)
    return np.asarray(visible)
