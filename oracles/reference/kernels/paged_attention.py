"""PagedAttention, with caches of floats or of int8."""

from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import epsilon, is_float
from ortfuzz.generators.operators.entries.paged_attention import places, slots_of
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, Unevaluable, kernel, padded
from ortfuzz.oracles.reference.kernels.gqa import Inputs, prepared
from ortfuzz.oracles.reference.kernels.rotary import join_heads, rotate
from ortfuzz.oracles.reference.kernels.scores import capped, huge_to_nan, mask_bias, scores_of, weighted, weights_of


def offset_heads(call: Invocation, given: Inputs, positions: Array) -> list[Array]:
    """Q, K and V as GroupQueryAttention prepares them, but with the rotation from `rotary_offset` on."""
    *turning, value = prepared(call, given._replace(cos=None), positions, first_prompt=False)
    if call.get("do_rotary") and given.cos is not None and given.sin is not None:
        at, angles = call.get("rotary_offset", 0), (given.cos[positions], given.sin[positions])
        turned = [rotate(huge_to_nan(x[..., at:]), *angles, call.get("rotary_interleaved")) for x in turning]
        turning = [np.concatenate([x[..., :at], rest], -1) for x, rest in zip(turning, turned, strict=True)]
    return [*turning, value]


def stored(call: Invocation, rows: Array, dtype: Any, scale: Array | None) -> Array:
    """New rows as a cache of `dtype` holds them. They may have been rounded to the query's type on the way."""
    if is_float(dtype):
        return rows
    if dtype != np.int8 or scale is None:
        raise Unevaluable("only caches of floats and of int8 are modelled")
    if not (np.isfinite(rows).all() and (scale > 0).all()):
        raise Undefined("a new row is not finite, or a quantization scale is not positive")
    rounding = 2 * epsilon(call.dtypes[0]) * np.abs(rows).max(-1, keepdims=True)
    return np.rint(call.near(rows / scale, rounding / scale)).clip(-128, 127).astype(np.int8)


@kernel("com.microsoft:PagedAttention")
def _paged_attention(call: Invocation, *operands: Any) -> list[Array]:
    key_cache, value_cache, offsets, pasts, table = operands[3:8]
    cos, sin, slots, sink, q_norm, k_norm, k_scale, v_scale = padded(operands[8:], 8)
    (requests, positions), block = places(offsets, pasts), key_cache.shape[1]
    packed, key, value = (None if each is None else each[None] for each in operands[:3])
    assert packed is not None
    # A latent row is both the key and the value.
    given = Inputs(packed, key, key if value is None else value, None, None, pasts, pasts, cos, sin)
    query, key, value = offset_heads(call, given._replace(q_norm=q_norm, k_norm=k_norm), positions[None])
    slots = slots_of(table, block, requests, positions) if slots is None else slots
    key_cache, keys = _written(call, key_cache, k_scale, key, slots)
    value_cache, values = (None, keys) if value_cache is None else _written(call, value_cache, v_scale, value, slots)
    values = values[..., : call.get("v_head_size") or None]
    output = np.zeros((*query.shape[:3], values.shape[-1]))
    for request in np.unique(requests):
        own = slice(*offsets[request : request + 2])
        read = slots_of(table, block, request, np.arange(positions[own][-1] + 1))
        if (read < 0).any():
            raise Undefined("the docs do not say what a query makes of an unmapped page")
        output[0, :, own] = weighted(_weights(call, query[0, :, own], keys[:, read], sink), values[:, read])
    return [join_heads(output)[0], key_cache, *([] if value_cache is None else [value_cache])]


def _written(call: Invocation, cache: Array, scale: Array | None, new: Array, slots: Array) -> tuple[Array, Array]:
    """The cache with the new rows in their slots, and its values as [heads, slots, size]."""
    rows, kept = cache.reshape(-1, *cache.shape[2:]).copy(), slots >= 0
    if len(np.unique(slots[kept])) < kept.sum():
        raise Undefined("two tokens are written to one slot")
    scale = None if scale is None else scale.reshape(1 if scale.size == 1 else len(new[0]), -1)
    rows[slots[kept]] = stored(call, new[0].swapaxes(0, 1)[kept], cache.dtype, scale)
    return rows.reshape(cache.shape), (rows if scale is None else rows * scale).swapaxes(0, 1)


def _weights(call: Invocation, query: Array, keys: Array, sink: Array | None) -> Array:
    (_, new, size), length, window = query.shape, keys.shape[1], call.get("local_window_size", -1)
    if window == 0 or (window > 0 and call.window_extra):
        raise Unevaluable("it is not known how many keys such a window has")
    scores = capped(scores_of(query, keys, call.get("scale") or size**-0.5, call.dtypes[0]), call.get("softcap", 0.0))
    distance = np.arange(length - new, length)[:, None] - np.arange(length)
    visible = ((distance >= 0) | (not call.get("is_causal", 1))) & ((distance < window) | (window < 0))
    extra = -np.inf if sink is None else huge_to_nan(sink)[:, None, None]
    return weights_of(call, scores + mask_bias(visible), call.dtypes[0], extra)
