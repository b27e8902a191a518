"""GroupQueryAttention, with every feature up to ORT 1.32 but 8-bit-float caches."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx

from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, Unevaluable, kernel
from ortfuzz.oracles.reference.kernels.normalization import normalized
from ortfuzz.oracles.reference.kernels.rotary import join_heads, rotate, split_heads
from ortfuzz.oracles.reference.kernels.scores import capped, huge_to_nan, mask_bias, scores_of, weighted, weights_of


class Inputs(NamedTuple):
    query: Array
    key: Array | None
    value: Array | None
    past_key: Array | None
    past_value: Array | None
    seqlens_k: Array
    total: Array
    cos: Array | None = None
    sin: Array | None = None
    position_ids: Array | None = None
    bias: Array | None = None
    sink: Array | None = None
    k_scale: Array | None = None
    v_scale: Array | None = None
    q_norm: Array | None = None
    k_norm: Array | None = None
    query_seqlens: Array | None = None


@kernel("com.microsoft:GroupQueryAttention")
def _group_query_attention(call: Invocation, *operands: Array) -> list[Array]:
    given = Inputs(*operands)
    batch, tokens, _ = given.query.shape
    total, lengths = int(given.total.item()), given.seqlens_k.ravel() + 1
    fresh = np.minimum(tokens, lengths) if given.query_seqlens is None else given.query_seqlens
    pasts = lengths - fresh
    query, key, value = prepared(call, given, pasts[:, None] + np.arange(tokens), first_prompt=tokens == total)
    output = np.full(query.shape, call.undefined)
    scores = np.full((*query.shape[:3], total), call.undefined)
    caches = (
        _Cache(call, given.past_key, given.k_scale, key, total),
        _Cache(call, given.past_value, given.v_scale, value, total),
    )
    for entry in range(batch):
        past, new = int(pasts[entry]), int(fresh[entry])
        keys, values = (cache.append(entry, past, new) for cache in caches)
        bias = None if given.bias is None else given.bias[entry % len(given.bias), :, :new, : past + new]
        weights, scores[entry, :, :new, : past + new] = _weights(call, query[entry, :, :new], keys, bias, given.sink)
        output[entry, :, :new] = weighted(weights, values)
    return [join_heads(output), caches[0].present, caches[1].present, scores]


def prepared(call: Invocation, given: Inputs, positions: Array, *, first_prompt: bool) -> list[Array]:
    """Q and the new K and V, split into heads, normalized and rotated."""
    heads, kv_heads = call.get("num_heads"), call.get("kv_num_heads")
    if given.key is None or given.value is None:
        query, key, value = np.split(split_heads(given.query, heads + 2 * kv_heads), [heads, heads + kv_heads], 1)
    else:
        query = split_heads(given.query, heads)
        key, value = split_heads(given.key, kv_heads), split_heads(given.value, kv_heads)
    if given.q_norm is not None and given.k_norm is not None:
        epsilon = call.get("qk_norm_epsilon", 1e-6)
        query = normalized(query, -1, call.get("q_norm_epsilon", epsilon), centred=False)[0] * given.q_norm
        key = normalized(key, -1, call.get("k_norm_epsilon", epsilon), centred=False)[0] * given.k_norm
    if call.get("do_rotary") and given.cos is not None and given.sin is not None:
        if given.position_ids is not None:
            if first_prompt and (given.position_ids != given.position_ids[0, 0] + positions).any():
                raise Undefined("in a first prompt the CPU reads one position id, and CUDA reads them all")
            positions = given.position_ids
        # Padding tokens may lie past the caches.
        cos, sin = (cache.take(positions, 0, mode="clip") for cache in (given.cos, given.sin))
        query, key = (
            rotate(huge_to_nan(x), cos, sin, call.get("rotary_interleaved")) if x.size else x for x in (query, key)
        )
    return [query, key, value]


class _Cache:
    """The past and present of either keys or values."""

    def __init__(self, call: Invocation, past: Array | None, scale: Array | None, new: Array, total: int) -> None:
        self._call, self._past, self._new = call, new[:, :, :0] if past is None else past, new
        self._packed = call.get("kv_cache_bit_width") == 4
        self._scale: Array | None = None
        if not is_float(self._past.dtype) or call.get("k_quant_type", "NONE") != "NONE":
            if self._past.dtype != (np.uint8 if self._packed else np.int8) or scale is None:
                raise Unevaluable("only float, int8 and 4-bit caches are modelled")
            if not (scale > 0).all():
                raise Undefined("a quantization scale is not positive")
            self._scale = scale.reshape(1 if scale.size == 1 else new.shape[1], 1, -1)
        self._window = call.get("local_window_size") if call.get("sliding_window_cache") else None
        self._capacity = self._past.shape[2] if self._window else max(self._past.shape[2], total)
        # An integer cannot be NaN, so the undefined rows of a quantized cache are marked in a float copy.
        dtype = np.float64 if np.isnan(call.undefined) else self._past.dtype
        self.present: Array = np.full((*new.shape[:2], self._capacity, self._past.shape[3]), call.undefined, dtype)

    def _resident(self, length: int) -> int:
        if length <= self._capacity or self._window is None:
            return length
        evicted_at_once: int = self._capacity - self._window + 1
        return length - evicted_at_once * -((self._capacity - length) // evicted_at_once)

    def append(self, entry: int, past: int, new: int) -> Array:
        """All of one batch entry's tokens; those evicted from a windowed cache read as zeros."""
        if not self._new.shape[2]:
            # Another layer has put this step's tokens into the cache.
            past, new = past + new, 0
        added, held = self._stored(self._new[entry, :, :new]), self._resident(past)
        evicted = np.zeros((len(added), past - held, added.shape[2]))
        rows = np.concatenate([evicted, self._past[entry, :, :held], added], 1)
        kept = self._resident(past + new)
        self.present[entry, :, :kept] = rows[:, past + new - kept :]
        return self._loaded(rows)

    def _stored(self, rows: Array) -> Array:
        """A byte of a 4-bit cache has two values, each raised by 8, with the first in its low half."""
        if self._scale is None:
            return rows
        steps, limit = np.rint(self._call.near(rows / self._scale)), 8 if self._packed else 128
        if not (np.abs(steps) <= limit).all():
            raise Unevaluable("new keys or values overflow the quantized cache, and may be attended to unclipped")
        steps = np.clip(steps, -limit, limit - 1)
        return np.asarray(steps[..., 0::2] + 8 + 16 * (steps[..., 1::2] + 8) if self._packed else steps)

    def _loaded(self, rows: Array) -> Array:
        if self._packed:
            rows = np.stack([rows % 16, rows // 16], -1).reshape(*rows.shape[:2], 2 * rows.shape[2]) - 8
        return rows if self._scale is None else rows * self._scale


def _weights(
    call: Invocation, query: Array, keys: Array, bias: Array | None, sink: Array | None
) -> tuple[Array, Array]:
    """The attention weights of one batch entry, and what `qk_output` asks for."""
    (_, new, size), length, dtype = query.shape, keys.shape[1], call.dtypes[0]
    scores = capped(scores_of(query, keys, call.get("scale") or size**-0.5, dtype), call.get("softcap", 0.0))
    scores = scores if bias is None else scores + bias
    distance = np.arange(length - new, length)[:, None] - np.arange(length)
    visible = (distance >= 0) | (not call.get("causal", 1))
    if (window := call.get("local_window_size", -1)) >= 0:
        visible &= distance < window + call.window_extra
    extra = (0.0 if call.get("smooth_softmax") == 1 else -np.inf) if sink is None else huge_to_nan(sink)[:, None, None]
    logits = scores + mask_bias(visible)
    weights = np.where((logits == -np.inf).all(-1, keepdims=True), np.nan, weights_of(call, logits, dtype, extra))
    return weights, weights if call.get("qk_output") == 2 else np.where(visible, scores, call.undefined)


def transposed_caches(graph: onnx.GraphProto, config: Mapping[str, str]) -> set[str]:
    """The value caches that a session takes and returns with their last two axes swapped."""
    if config.get("session.gqa_value_layout") != "BNHS":
        return set()
    nodes = (node for node in graph.node if node.op_type == "GroupQueryAttention")
    return {name for node in nodes for name in (*node.input[4:5], *node.output[2:3])}
