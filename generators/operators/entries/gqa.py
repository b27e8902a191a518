"""GroupQueryAttention."""

from typing import NamedTuple

import numpy as np

from ortfuzz.generators.dtypes import FLOATS, INT8, UINT8
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.heads import (
    SCALAR,
    drawn_with,
    filled_with,
    head_count,
    joined,
    known,
    score_bias,
    seldom,
    together,
)
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Size, drawn_as

_QUERY, _KEY, _VALUE, _PAST_KEY, _PAST_VALUE, _LAST, _TOTAL, _COS, _SIN, _POSITIONS = range(10)
_BIAS, _SINK, _K_SCALE, _V_SCALE, _Q_NORM, _K_NORM, _FRESH = range(10, 17)
_ON_CPU = "contrib_ops/cpu/bert/group_query_attention.cc"
_ON_CUDA = "contrib_ops/cuda/bert/group_query_attention.cc"
_CHECKS = "contrib_ops/cpu/bert/group_query_attention_helper.h"


class _Step(NamedTuple):
    """`appends` is False if the keys are empty: the cache, which another layer filled, then has every token."""

    batch: int
    tokens: int
    heads: int
    kv_heads: int
    head_size: int
    appends: bool


@operator("com.microsoft.GroupQueryAttention", specials=Specials.NAN_OPEN, weight=24)
def group_query_attention(n: Node) -> None:
    phase = n.choose("the step", "a prompt", "a decode", "a later chunk")
    padded = n.has(_FRESH, seldom(n, "query_seqlens", 2))
    windowed = n.argument("sliding_window_cache", 1, default=0, present=seldom(n, "a windowed cache", 3))
    bits = _quantization(n)
    step = _projections(n, phase, padded, bits, may_share=not (padded or windowed))
    past = 0 if phase == "a prompt" else n.size("cached tokens", Size(1, most=1025))
    window = _scoring(n, step, past + step.tokens, must_be_causal=padded or windowed, needs_window=windowed)
    room = n.choose("spare room in the cache", 0, step.tokens, step.tokens + 1, step.tokens + 9, *when(windowed, 1))
    earlier = past if step.appends else past + step.tokens
    held = window if windowed else earlier
    needs_cache = held or bits or padded
    cached = together(n, _PAST_KEY, _PAST_VALUE, "past keys and values", True if needs_cache else None)
    capacity, stored = _cache(n, step, held + room, bits) if cached else (0, step.head_size // (2 if bits == 4 else 1))
    n.require(not windowed or 0 < window <= capacity, "a windowed cache must hold the window")
    total = _lengths(n, step, past, None if windowed else capacity)
    _rotation(n, step, total, past)
    score_bias(n, _BIAS, (step.batch, step.heads, step.tokens, total))

    optional = not (padded or windowed or bits) and seldom(n, "a node without presents") is None
    presents = n.wants(2, n.wants(1, None if optional else True))
    for beyond, words in (
        (not presents and (step.appends or bits), "needs the presents, unless it only reads a cache of floats"),
        (windowed and capacity != window, "needs a windowed cache that is as long as the window"),
        (windowed and not n.wiring.shared >= {_PAST_KEY, _PAST_VALUE}, "updates a windowed cache only in place"),
    ):
        n.limit(beyond, words, _ON_CUDA, "cuda")
    unaligned = windowed and bits and stored % 16
    n.limit(unaligned, "needs a windowed cache's rows in multiples of 16 bytes", _CHECKS)
    n.wants(3, bool(n.argument("qk_output", 1, 2, 0, present=False if windowed else None)))
    kept = capacity if windowed else max(capacity, total) if total >= 0 else -1
    n.output(0, (step.batch, step.tokens, step.heads * step.head_size))
    for slot in (1, 2):
        n.output(slot, (step.batch, step.kv_heads, kept, stored), n.dtype(_PAST_KEY))
    n.output(3, (step.batch, step.heads, step.tokens, total))


def _quantization(n: Node) -> int:
    """The bits of a cached value, or 0 if it is a float."""
    kind = n.argument("k_quant_type", "PER_TENSOR", "PER_CHANNEL", present=seldom(n, "a quantized cache", 3))
    quantized = kind not in (None, "NONE")
    n.argument("v_quant_type", kind or "NONE", present=quantized)
    return int(n.argument("kv_cache_bit_width", 8, 8, 4, default=0, present=quantized))


def _projections(n: Node, phase: str, padded: bool, bits: int, *, may_share: bool) -> _Step:
    kv_heads = head_count(n, "kv_num_heads", 1, 2, 3)
    heads = head_count(n, "num_heads", *(kv_heads * group for group in (2, 1, 3, 4)))
    n.require(heads % kv_heads == 0, "heads must form whole groups")
    separate = together(n, _KEY, _VALUE, "keys and values")
    rotates = together(n, _COS, _SIN, "the rotary caches")
    packed_heads = heads if separate else heads + 2 * kv_heads
    # New values that overflow a quantized cache have no one right result.
    span = (-2, 2) if bits else None
    batch, tokens, width = n.tensor(
        _QUERY,
        (
            Size(least=1, most=1 if phase == "a later chunk" and not padded else 3),
            Size(least=1, most=1 if phase == "a decode" else 65),
            joined(packed_heads, multiple=16 if rotates else 8, most=128),
        ),
        span=span,
    )
    head_size = width // packed_heads
    lengths = (tokens, *when(may_share and seldom(n, "a step without new keys", 4) is None, tokens, 0))
    key = n.tensor(_KEY, (batch, drawn_as(n.choose("new keys", *lengths)), kv_heads * head_size), span=span)
    n.require(not separate or key[1] in (tokens, 0), "there must be a key for each query, or none")
    n.tensor(_VALUE, key, span=span)
    if together(n, _Q_NORM, _K_NORM, "the norm weights", seldom(n, "normalization", 24)):
        for slot in (_Q_NORM, _K_NORM):
            n.tensor(slot, (head_size,))
        for name in ("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"):
            n.argument(name, 0.5, 1e-5)
    return _Step(batch, tokens, heads, kv_heads, head_size, not separate or key[1] > 0)


def _scoring(n: Node, step: _Step, total: int, *, must_be_causal: bool, needs_window: bool) -> int:
    """Returns local_window_size."""
    n.argument("scale", 0.5, 1.0, 0.01, 0.0)
    n.argument("softcap", 1.5, 30.0, 0.0)
    n.argument("smooth_softmax", 1, 0)
    n.tensor(_SINK, (step.heads,))
    causal = n.argument("causal", 1 if must_be_causal else 0, 1, default=1)
    windows = [size for size in (2, 1, 3, 8, 17, total // 2, total - 1, total, total + 1) if size > 0]
    present = True if needs_window else None if causal else False
    window = int(n.argument("local_window_size", *windows, default=-1, present=present))
    for on, source in (("cpu", "contrib_ops/cpu/bert/gqa_attention_base.h"), ("cuda", _ON_CUDA)):
        n.limit(not causal and window != -1, "has a window only for causal attention", source, on)
    n.limit(window == 0, "takes no window of 0", _ON_CUDA, "cuda")
    return window


def _cache(n: Node, step: _Step, capacity: int, bits: int) -> tuple[int, int]:
    """Returns the last two axes of the past."""
    form = (step.batch, step.kv_heads, drawn_as(capacity), step.head_size // (2 if bits == 4 else 1))
    span = {8: (-128, 127), 4: (0, 255)}.get(bits)
    past = n.tensor(_PAST_KEY, form, dtype={8: INT8, 4: UINT8}.get(bits, n.dtype(_QUERY)), span=span)
    n.tensor(_PAST_VALUE, past, span=span)
    stored = n.dtype(_PAST_KEY)
    n.require(stored == n.dtype(_QUERY) or stored not in FLOATS, "a float cache must have the query's type")
    for slot, name in ((_K_SCALE, "k_quant_type"), (_V_SCALE, "v_quant_type")):
        shape = (1, step.kv_heads, 1, step.head_size) if n.argument(name) == "PER_CHANNEL" else (1,)
        drawn_with(n, slot, shape, span=(0.6, 0.9) if bits == 4 else (0.035, 0.05), present=bits > 0)
    return past[2], past[3]


def _lengths(n: Node, step: _Step, past: int, capacity: int | None) -> int:
    """Returns total_sequence_length, or -1 if that is not known. One batch entry is drawn with `past` tokens cached."""
    batch, tokens = step.batch, step.tokens
    pasts, fresh, rng = np.full(batch, past), np.full(batch, tokens), n.rng("lengths")
    if batch and (past or step.appends) and n.choose("the batch", "even", "ragged") == "ragged":
        pasts = rng.integers(past + 1, size=batch)
        fresh = rng.integers(pasts == 0, tokens + 1) if n.has(_FRESH) or not past else fresh
        if not n.has(_FRESH):
            longest = rng.integers(batch)
            pasts[longest], fresh[longest] = past, tokens
    n.tensor(_LAST, *[(batch,)] * 30, (batch, 1), (1, batch), data=filled_with(pasts + fresh - 1))
    n.tensor(_TOTAL, *SCALAR, data=filled_with(past + tokens))
    n.tensor(_FRESH, (batch,), within=(0, tokens), data=filled_with(fresh))
    stated = known(n, _TOTAL)
    if stated is None:
        return -1
    _check_lengths(n, step, int(stated.item()), capacity)
    return int(stated.item())


def _check_lengths(n: Node, step: _Step, total: int, capacity: int | None) -> None:
    """`capacity` is None for a windowed cache, which need not hold every token."""
    padded, tokens = n.has(_FRESH), step.tokens
    n.require(tokens > 0 and (tokens <= total or (padded and capacity is None)), "the tokens must be within the total")
    n.require(padded or step.batch == 1 or tokens in (1, total), "a chunk after a past needs a batch of 1")
    last, fresh = known(n, _LAST), known(n, _FRESH)
    if last is None or (padded and fresh is None):
        return
    lengths = last.ravel().astype(np.int64) + 1
    n.require(((lengths > 0) & (lengths <= total)).all(), "lengths must be within the total")
    longest = lengths.max() if step.batch else total
    n.require(padded or tokens == total or longest == total, "the total must be the longest length")
    short = capacity is None and not padded and (lengths < tokens).any()
    n.limit(short, "takes no padded prompt into a windowed cache", _ON_CPU, "cpu")
    pasts = lengths - (fresh if fresh is not None else lengths if tokens == total else tokens)
    n.require((pasts >= 0).all(), "a length must count the new tokens")
    if capacity is not None:
        n.require(((pasts if step.appends else lengths) <= capacity).all(), "the past must hold the earlier tokens")
        n.require(not padded or (pasts + tokens <= max(capacity, total)).all(), "the cache must hold a padded chunk")


def _rotation(n: Node, step: _Step, total: int, past: int) -> None:
    rotates = n.argument("do_rotary", 1, default=0, present=n.has(_COS))
    n.require(n.has(_COS) or not rotates, "do_rotary needs the caches")
    if not n.has(_COS):
        n.tensor(_POSITIONS, (step.batch, step.tokens), present=False)
        return
    n.flag("rotary_interleaved")
    rows = Size(max(total, 0), least=total, most=total + 8)
    cache = n.tensor(_COS, (rows, Size(1, step.head_size // 2, 8)), span=(-1, 1))
    n.tensor(_SIN, cache, span=(-1, 1))

    def positions(rng: np.random.Generator, shape: tuple[int, ...]) -> object:
        """In a first prompt the CPU reads only the first id and CUDA reads them all. A count suits both."""
        if past:
            return rng.integers(cache[0], size=shape)
        return rng.integers(cache[0] - step.tokens + 1) + np.arange(step.tokens)

    n.tensor(_POSITIONS, (step.batch, step.tokens), within=(0, cache[0] - 1), data=positions)
