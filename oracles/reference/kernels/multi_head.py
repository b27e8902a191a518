"""ORT's multi-head attention operators: with and without the projection, quantized, and for decoding."""

import math
from typing import Any, NamedTuple

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, Unevaluable, kernel, padded
from ortfuzz.oracles.reference.kernels.rotary import join_heads, split_heads
from ortfuzz.oracles.reference.kernels.scores import (
    any_weights,
    huge_to_nan,
    mask_bias,
    scores_of,
    weighted,
    weights_of,
)

# CUDA's decoder kernels, which take only these head sizes, keep the cached keys in another order than the CPU's.
_REORDERED_ON_CUDA = (32, 64, 128)

_FILTER = -10000.0


class _Context(NamedTuple):
    """The optional inputs. With `past_length`, the pasts are buffers of which that many rows are filled."""

    mask: Array | None = None
    bias: Array | None = None
    past_key: Array | None = None
    past_value: Array | None = None
    past_length: Array | None = None
    beams: Array | None = None


def _kept(mask: Array, batch: int, tokens: int, total: int) -> Array:
    """Which keys a mask keeps, shaped to broadcast over the scores."""
    keys = np.arange(total)
    if mask.shape == (batch,):
        return np.asarray(keys < mask[:, None, None, None])
    if mask.shape == (2 * batch,):
        ends, starts = mask.reshape(2, batch, 1, 1, 1)
        return np.asarray((starts <= keys) & (keys < ends))
    if mask.ndim == 1:
        raise Unevaluable("a mask of offsets is not modelled")
    if mask.ndim == 4:
        return mask[:, :, total - tokens : total, :total] > 0
    return (mask[:, None, None] if mask.ndim == 2 else mask[:, None])[..., :total] > 0


def _extended(call: Invocation, past: Array | None, new: Array, context: _Context) -> tuple[Array, Array]:
    """The keys or values to attend to, and the present."""
    if past is None:
        return new, new
    length = past.shape[2] if context.past_length is None else int(context.past_length.item())
    rows = np.concatenate([past[:, :, :length], new], 2)
    present = rows
    if context.past_length is not None:
        present = np.full(past.shape, call.undefined)
        present[:, :, : rows.shape[2]] = rows
    if context.beams is not None:
        groups, width, _ = context.beams.shape
        sources = context.beams[..., :length] + width * np.arange(groups)[:, None, None]
        gathered = np.take_along_axis(past[:, :, :length], sources.reshape(len(past), 1, length, 1), 0)
        rows = np.concatenate([gathered, new], 2)
    return rows, present


def _attend(call: Invocation, query: Array, key: Array, value: Array, context: _Context, dtype: Any) -> list[Array]:
    """The output, both presents and the scores, from tensors that are split into heads."""
    (batch, _, tokens, size), fresh = query.shape, key.shape[2]
    key, present_key = _extended(call, context.past_key, key, context)
    value, present_value = _extended(call, context.past_value, value, context)
    total = key.shape[2]
    in_beams = context.beams is not None and context.beams.shape[1] > 1
    if in_beams and context.bias is not None and not np.allclose(context.bias, context.bias[:1], 0.01):
        raise Undefined("the docs do not say whether the beams of a search share a bias")
    added = np.zeros(()) if context.bias is None else context.bias[..., :total]
    if context.mask is not None:
        if context.mask.ndim == 1 and call.get("mask_filter_value", _FILTER) > _FILTER:
            raise Undefined("the docs do not say whether a mask of lengths takes the filter value")
        kept = _kept(context.mask, batch, tokens, total)
        added = added + np.where(kept, 0, call.get("mask_filter_value", _FILTER))
    if call.get("unidirectional"):
        if fresh != tokens:
            raise Undefined("providers align a causal mask differently when keys and queries differ in number")
        added = added + mask_bias(np.tri(tokens, total, total - tokens, dtype=bool))
    scores = scores_of(query, key, call.get("scale") or size**-0.5, dtype)
    logits = scores + added
    weights = np.where((logits == -np.inf).all(-1, keepdims=True), np.nan, weights_of(call, logits, dtype))
    if context.mask is not None and call.get("mask_filter_value", _FILTER) < _FILTER / 100:
        # Some kernels add the filter, and others leave the key out. That differs where no kept key outweighs it.
        weights = any_weights(call, np.where(kept, 0, weights).sum(-1, keepdims=True) > 1e-9, weights)
    output = weighted(weights, value) + (0 if total else np.nan)
    # The docs do not say whether the scores that are put out include the mask and the bias.
    return [join_heads(output), present_key, present_value, np.where(added == 0, scores, np.nan)]


def _self_attention(
    call: Invocation, projected: Array, past: Array | None, context: _Context, dtype: Any
) -> list[Array]:
    if call.get("do_rotary"):
        raise Unevaluable("the docs do not give the angles of do_rotary")
    sizes = call.get("qkv_hidden_sizes") or [projected.shape[2] // 3] * 3
    query, key, value = (split_heads(x, call.get("num_heads")) for x in np.split(projected, np.cumsum(sizes[:2]), -1))
    if past is not None:
        context = context._replace(past_key=past[0], past_value=past[1])
    output, key, value, _ = _attend(call, query, key, value, context, dtype)
    return [output, np.stack([key, value])] if key.shape == value.shape else [output]


@kernel("com.microsoft:Attention")
def _attention(call: Invocation, x: Array, weights: Array, *rest: Array | None) -> list[Array]:
    bias, mask, past, score_bias, past_length = padded(rest, 5)
    projected = huge_to_nan(x) @ huge_to_nan(weights) + (0 if bias is None else huge_to_nan(bias))
    context = _Context(mask, score_bias, past_length=past_length if call.get("past_present_share_buffer") else None)
    return _self_attention(call, projected, past, context, call.dtypes[0])


@kernel("com.microsoft:QAttention")
def _quantized_attention(
    call: Invocation, x: Array, weights: Array, bias: Array, x_scale: Array, scale: Array, *rest: Array | None
) -> list[Array]:
    mask, x_zero, zero, past = padded(rest, 4)
    x, weights = (a.astype(np.float64) - (0 if b is None else b) for a, b in ((x, x_zero), (weights, zero)))
    projected = huge_to_nan(x @ weights * x_scale * scale) + huge_to_nan(bias)
    return _self_attention(call, projected, past, _Context(mask), call.dtypes[2])


def _heads(call: Invocation, query: Array, key: Array | None, value: Array | None, bias: Array | None) -> list[Array]:
    """Q, K and V with their biases, split into heads, however they are packed."""
    heads = call.get("num_heads")
    if key is None:
        packed = np.moveaxis(query, 3, 0) if query.ndim == 5 else np.split(query, 3, -1)
        query, key, value = (x.reshape(*x.shape[:2], math.prod(x.shape[2:])) for x in packed)
    elif value is None:
        key, value = (x.reshape(*x.shape[:2], query.shape[2]) for x in np.moveaxis(key, 3, 0))
    assert key is not None and value is not None
    parts = [x if x.ndim == 4 else split_heads(x, heads) for x in (query, key, value)]
    if bias is None:
        return parts
    biases = np.split(huge_to_nan(bias), [query.shape[2], 2 * query.shape[2]])
    if key.ndim == 4 and (biases[1].any() or biases[2].any()):
        raise Undefined("keys and values that come split into heads are taken to have had their bias")
    return [x + each.reshape(heads, 1, -1) for x, each in zip(parts, biases, strict=True)]


def _refuse_reordered_keys(query: Array, context: _Context) -> None:
    if context.past_length is not None and query.shape[2] == 1 and query.shape[3] in _REORDERED_ON_CUDA:
        raise Unevaluable("the layout of the key cache depends on the provider")


@kernel("com.microsoft:MultiHeadAttention")
def _multi_head_attention(call: Invocation, packed: Array, *rest: Array | None) -> list[Array]:
    query, key, value = _heads(call, packed, *padded(rest, 3))
    context = _Context(*rest[3:])
    if context.beams is not None:
        _refuse_reordered_keys(query, context)
    return _attend(call, query, key, value, context, call.dtypes[0])


@kernel("com.microsoft:DecoderMaskedMultiHeadAttention")
def _decoder_attention(call: Invocation, packed: Array, *rest: Array | None) -> list[Array]:
    given = padded(rest, 10)
    query, key, value = _heads(call, packed, given[0], given[1], given[9])
    context = _Context(*given[2:7])._replace(beams=given[8])
    if context.past_key is not None:
        _refuse_reordered_keys(query, context)
    return _attend(call, query, key, value, context, call.dtypes[0])
