"""ORT's attention operators other than GroupQueryAttention, in their common forms."""

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Unevaluable, kernel
from ortfuzz.oracles.reference.kernels.elementwise import sigmoid
from ortfuzz.oracles.reference.kernels.reductions import softmax
from ortfuzz.oracles.reference.kernels.rotary import join_heads, split_heads


def _only(call: Invocation, *known: str) -> None:
    if unknown := [name for name, value in call.attributes.items() if value and name not in known]:
        raise Unevaluable(f"{call.op} with {unknown[0]} is not modelled")


def _attend(call: Invocation, query: Array, key: Array, value: Array, mask: Array | None, bias: Array | None) -> Array:
    tokens, length = query.shape[2], key.shape[2]
    scores = query @ key.swapaxes(-1, -2) * (call.get("scale") or query.shape[-1] ** -0.5)
    scores = scores if bias is None else scores + bias
    if mask is not None:
        if mask.shape not in ((len(query),), (len(query), length)):
            raise Unevaluable("this form of mask is not modelled")
        kept = np.arange(length) < mask[:, None] if mask.ndim == 1 else mask > 0
        scores = scores + np.where(kept, 0, call.get("mask_filter_value", -10000.0))[:, None, None]
    if call.get("unidirectional"):
        scores = np.where(np.tri(tokens, length, length - tokens, dtype=bool), scores, -np.inf)
    return join_heads(softmax(scores) @ value)


@kernel("com.microsoft:Attention")
def _attention(
    call: Invocation, x: Array, weights: Array, bias: Array | None = None, mask: Array | None = None
) -> Array:
    _only(call, "num_heads", "scale", "unidirectional", "mask_filter_value", "qkv_hidden_sizes")
    sizes = call.get("qkv_hidden_sizes") or [weights.shape[1] // 3] * 3
    parts = np.split(x @ weights + (0 if bias is None else bias), np.cumsum(sizes[:2]), -1)
    query, key, value = (split_heads(part, call.get("num_heads")) for part in parts)
    return _attend(call, query, key, value, mask, None)


@kernel("com.microsoft:MultiHeadAttention")
def _multi_head_attention(call: Invocation, query: Array, key: Array, value: Array, *rest: Array | None) -> list[Array]:
    _only(call, "num_heads", "scale", "unidirectional", "mask_filter_value")
    bias, mask, score_bias, past_key, past_value = [*rest, *[None] * 5][:5]
    if any(other is not None for other in rest[5:]):
        raise Unevaluable("a shared past buffer is not modelled")
    if bias is not None:
        offsets = np.split(bias, [query.shape[2], 2 * query.shape[2]])
        query, key, value = query + offsets[0], key + offsets[1], value + offsets[2]
    query, key, value = (split_heads(x, call.get("num_heads")) for x in (query, key, value))
    if past_key is not None and past_value is not None:
        key, value = np.concatenate([past_key, key], 2), np.concatenate([past_value, value], 2)
    return [_attend(call, query, key, value, mask, score_bias), key, value]


@kernel("com.microsoft:LinearAttention")
def _linear_attention(call: Invocation, query: Array, key: Array, value: Array, *rest: Array | None) -> list[Array]:
    _only(call, "q_num_heads", "kv_num_heads", "update_rule", "scale", "chunk_size")
    past, decay, rate = [*rest, None, None, None][:3]
    heads, kv_heads, rule = call.get("q_num_heads"), call.get("kv_num_heads"), call.get("update_rule", "gated_delta")
    query, key, value = split_heads(query, heads), split_heads(key, kv_heads), split_heads(value, kv_heads)
    state = np.zeros((*key.shape[:2], key.shape[3], value.shape[3])) if past is None else past
    results = []
    for token in range(query.shape[2]):
        k, v = key[:, :, token, :, None], value[:, :, token, None, :]
        if "gated" in rule and decay is not None:
            state = state * np.exp(split_heads(decay, kv_heads)[:, :, token, :, None])
        if "delta" in rule and rate is not None:
            v = rate[:, token, :, None, None] * (v - k.swapaxes(-1, -2) @ state)
        state = state + k @ v
        results.append(query[:, :, token, None] @ state.repeat(heads // kv_heads, 1))
    return [join_heads(np.concatenate(results, 2)) * (call.get("scale") or query.shape[3] ** -0.5), state]


@kernel("com.microsoft:CausalConvWithState")
def _causal_conv(
    call: Invocation, x: Array, weights: Array, bias: Array | None = None, past: Array | None = None
) -> list[Array]:
    _only(call, "activation", "dilation", "ndim")
    taps, gap, tokens = weights.shape[2], call.get("dilation", 1), x.shape[2]
    history = np.concatenate([np.zeros((*x.shape[:2], (taps - 1) * gap)) if past is None else past, x], 2)
    result = np.sum([history[..., tap * gap : tap * gap + tokens] * weights[:, :, tap] for tap in range(taps)], 0)
    result = result if bias is None else result + bias[:, None]
    return [result if call.get("activation", "none") == "none" else result * sigmoid(result), history[..., tokens:]]
