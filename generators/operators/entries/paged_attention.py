"""PagedAttention: requests of any lengths in one batch, over a cache in blocks."""

import numpy as np

from ortfuzz.generators.dtypes import FLOATS, INT8, UINT8, dtype_name, dtype_named
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.heads import filled_with, head_count, known, request_offsets, seldom, together
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Size, drawn_as
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

_QUERY, _KEY, _VALUE, _KEY_CACHE, _VALUE_CACHE, _OFFSETS, _PASTS, _TABLE, _COS, _SIN = range(10)
_SLOTS, _SINK, _Q_NORM, _K_NORM, _K_SCALE, _V_SCALE, _BOUNDS = range(10, 17)
_KERNEL = "contrib_ops/cuda/bert/paged_attention.cc"
_CHECKS = "contrib_ops/cpu/bert/paged_attention_helper.h"
# The span of a cache's values, and that of its scales.
_SPANS = {INT8: ((-128, 127), (0.035, 0.05)), UINT8: ((0, 255), (0.6, 0.9))}


def head_groups(n: Node, *kv_counts: int) -> tuple[int, int]:
    """The query's heads and the cache's. Kernels for tensor cores take groups of 4, 6 or 8."""
    kv_heads = head_count(n, "kv_num_heads", *kv_counts)
    heads = head_count(n, "num_heads", *(kv_heads * group for group in (2, 1, 3, 4, 6, 8)))
    n.require(heads % kv_heads == 0, "heads must form whole groups")
    return heads, kv_heads


def heads_of_size(count: int, size: int, multiple: int = 1) -> Size:
    """An axis of `count` heads, each a `multiple` wide, and drawn `size` wide."""
    return drawn_as(count * size, 1)._replace(multiple=count * multiple)


def norm_weights(n: Node, first: int, head_size: int) -> None:
    if together(n, first, first + 1, "the norm weights", seldom(n, "normalization", 2)):
        n.tensor(first + 1, n.tensor(first, (head_size,), span=(-1.5, 1.5)), span=(-1.5, 1.5))
        n.require(n.argument("qk_norm_epsilon", 0.5, 1e-5, default=1e-6) > 0, "qk_norm_epsilon must be positive")


def offset_rotation(n: Node, first: int, head_size: int, positions: int, multiple: int) -> int:
    """The caches at `first` and after it, drawn for so many `positions`. Returns their rows, or 0 if nothing turns."""
    cached = together(n, first, first + 1, "the rotary caches", None if head_size >= 2 * multiple else False)
    rotates = n.argument("do_rotary", 1, default=0, present=cached)
    n.require(cached or not rotates, "do_rotary needs the caches")
    if not cached:
        return 0
    n.flag("rotary_interleaved")
    form = Size(1, least=positions, most=positions + 8), Size(1, head_size // 2, multiple)
    rows, pairs = n.tensor(first + 1, n.tensor(first, form, span=(-1, 1)), span=(-1, 1))
    room = head_size - 2 * pairs
    offset = n.argument("rotary_offset", room // 8 * 8, room // 16 * 8, default=0)
    n.require(0 <= offset <= room and offset % 8 == 0, "rotary_offset must be a multiple of 8 that leaves room")
    return rows if rotates else 0


@operator("com.microsoft.PagedAttention", specials=Specials.NAN_OPEN, weight=16)
def paged_attention(n: Node) -> None:
    latent = n.mode("kv_cache_layout", "LATENT", "SEPARATE", present=seldom(n, "a latent cache", 2)) == "LATENT"
    phase = n.choose("the step", "a prompt", "a decode", "a mixed batch")
    stored = n.choose("the cache's type", *["the query's"] * 6, "int8", "int8", "float8e4m3fn", "uint8")
    heads, kv_heads = head_groups(n, 1, *when(not latent, 2, 3))
    separate = n.has(_KEY, latent or None)
    n.require(n.has(_VALUE, separate and not latent) == (separate and not latent), "a value comes with a separate key")
    n.require(n.has(_VALUE_CACHE, not latent) != latent, "only a separate layout has a value cache")
    n.require(not latent or (separate and kv_heads == 1), "a latent cache needs a key of one head")
    count, size = heads if separate else heads + 2 * kv_heads, n.choose("the head size", 16, 8, 32, 40, 64, 128, 256)
    span = None if stored == "the query's" else (-2, 2)
    form = Size(least=int(phase == "a decode"), most=4 if phase == "a decode" else 65), heads_of_size(count, size, 8)
    tokens, width = n.tensor(_QUERY, form, span=span)
    head_size = width // count
    for slot in (_KEY, _VALUE):
        n.tensor(slot, (tokens, kv_heads * head_size), span=span)
    n.output(0, (tokens, heads * _scoring(n, heads, head_size, latent=latent)))

    lengths = _lengths(n, phase, tokens)
    block = n.choose("the block size", 16, 16, 32, 64, 128, 256, 256)
    drawn = int((-(-lengths // block)).sum()) + n.choose("spare blocks", 0, 1)
    dtype = n.dtype(_QUERY) if span is None else dtype_named(stored)
    blocks, block = _caches(n, (max(drawn, 1), block, kv_heads, head_size), dtype, latent=latent)
    _pages(n, lengths, blocks, block, tokens)
    rows = offset_rotation(n, _COS, head_size, int(lengths.max()), 8)
    source = "contrib_ops/cpu/bert/group_query_attention_helper.h"
    n.limit(n.has(_COS) and head_size % 16, "rotates only heads in multiples of 16", source)
    n.require(not rows or lengths.max() <= rows, "the rotary caches must have a row for each position")
    _bounds(n)


def _scoring(n: Node, heads: int, head_size: int, *, latent: bool) -> int:
    """Returns the size of a value's head."""
    narrower = (head_size // 2, head_size - 3, 1) if latent else ()
    value_size: int = n.argument("v_head_size", *narrower, head_size, 0, default=0) or head_size
    n.require(0 < value_size <= head_size and (latent or value_size == head_size), "v_head_size must fit the cache")
    scale = n.argument("scale", 0.5, 1.0, 0.01, present=value_size != head_size or None)
    n.require(scale or value_size == head_size, "narrower values need a scale")
    n.argument("softcap", 1.5, 30.0, 0.0)
    n.argument("is_causal", 1, 0)
    n.argument("local_window_size", 2, 1, 3, 16, 17, 100, -1, present=seldom(n, "a window", 2))
    n.tensor(_SINK, (heads,), present=seldom(n, "a sink", 8 if latent else 2))
    norm_weights(n, _Q_NORM, head_size)
    n.limit(latent and (n.has(_SINK) or n.has(_Q_NORM)), "has no sink and no norms with a latent cache", _CHECKS)
    return value_size


def _lengths(n: Node, phase: str, tokens: int) -> Array:
    """Of each request, with its new tokens. They are zeros if a check does not know them."""
    batch = tokens if phase == "a decode" else n.choose("requests", 1, 2, 3)
    if phase == "a decode":
        n.tensor(_OFFSETS, (batch + 1,), data=filled_with(np.arange(batch + 1)))
    batch = request_offsets(n, _OFFSETS, batch, tokens, least=0)
    past = 0 if phase == "a prompt" else n.size("cached tokens", Size(1, most=513))
    n.tensor(_PASTS, (batch,), data=lambda rng, _: rng.permutation([past, *rng.integers(past + 1, size=batch - 1)]))
    offsets, pasts = known(n, _OFFSETS), known(n, _PASTS)
    if offsets is None or pasts is None:
        return np.zeros(batch, int)
    # CUDA answers a malformed length with zeros, and other backends may refuse it.
    n.require((pasts >= 0).all(), "past lengths must not be negative")
    return np.asarray(pasts + np.diff(offsets).astype(int))


def _caches(n: Node, drawn: Shape, dtype: int, *, latent: bool) -> Shape:
    """Returns the number of blocks, and their size."""
    blocks, block, kv_heads, head_size = drawn
    dtype = n.dtype(_KEY_CACHE) or dtype
    span, scales = _SPANS.get(dtype, ((-2, 2), (0.5, 1.0)))
    form = drawn_as(blocks), drawn_as(block, 1), kv_heads, head_size // (2 if dtype == UINT8 else 1)
    cache = n.tensor(_KEY_CACHE, form, dtype=dtype, span=span)
    n.tensor(_VALUE_CACHE, cache, span=span)
    n.require(dtype == n.dtype(_QUERY) or dtype not in FLOATS, "a float cache must have the query's type")
    n.limit(cache[1] < 16 or cache[1] & (cache[1] - 1), "needs a block size that is a power of 2, from 16", _CHECKS)
    source = "contrib_ops/cuda/bert/paged_attention_helper.h"
    n.limit(cache[1] % 256, "needs a block size in multiples of 256", source, until="1.29")
    n.limit(latent and dtype == UINT8, "has no latent cache of 4 bits", _CHECKS)
    for side, slot in (("k", _K_SCALE), ("v", _V_SCALE))[: 2 - latent]:
        scaled = dtype not in FLOATS
        kind = n.argument(f"{side}_quant_type", "PER_TENSOR", "PER_CHANNEL", default="NONE", present=scaled)
        n.require(n.has(slot, scaled) == scaled == (kind != "NONE"), "a quantized cache comes with a kind and a scale")
        forms = [(kv_heads, 1, head_size), (kv_heads, head_size)] if kind == "PER_CHANNEL" else [(1,), ()]
        n.tensor(slot, *forms, span=scales)
        names = ("int4", "float4e2m1") if dtype == UINT8 else (dtype_name(dtype), "")
        named = n.argument(f"{side}_cache_dtype", names[0], default="", present=dtype == UINT8 or None)
        n.require(named in names, f"{side}_cache_dtype must fit the cache")
    returned = n.wants(1, seldom(n, "caches as outputs", 3))
    n.require(n.wants(2, returned and not latent) == (returned and not latent), "all caches are outputs, or none")
    apart = returned and not n.wiring.shared >= {_KEY_CACHE, *when(not latent, _VALUE_CACHE)}
    n.limit(apart, "needs each cache bound to one buffer with its output", _KERNEL, "cuda")
    for slot in (1, 2):
        n.output(slot, cache, dtype)
    return cache[:2]


def _pages(n: Node, lengths: Array, blocks: int, block: int, tokens: int) -> None:
    """Where the cache is read and written."""
    needed = -(-lengths // block)

    def table(rng: np.random.Generator, shape: Shape) -> Array:
        pages, live = np.full(shape, rng.choice([-1, 0])), np.arange(shape[1]) < needed[:, None]
        pages[live] = rng.permutation(blocks)[: live.sum()]
        return pages

    def slots(rng: np.random.Generator, shape: Shape) -> Array:
        derived = slots_of(n.content(_TABLE), block, *places(n.content(_OFFSETS), n.content(_PASTS)))
        return np.where(rng.random(shape) < rng.choice([0, 0.3]), -1, derived)

    pages = drawn_as(max(int(needed.max()), 1) + n.choose("spare pages", 0, 1, 5), int(needed.max()))
    n.tensor(_TABLE, (len(lengths), pages), within=(-1, blocks - 1), data=table)
    n.tensor(_SLOTS, (tokens,), within=(-1, blocks * block - 1), data=slots)


def places(offsets: Array, pasts: Array) -> tuple[Array, Array]:
    """The request of each new token, and its position there."""
    requests = np.arange(len(pasts)).repeat(np.diff(offsets))
    return requests, np.arange(len(requests)) - offsets[requests] + pasts[requests]


def slots_of(table: Array, block: int, requests: Array | int, positions: Array) -> Array:
    """Rows of a cache whose blocks are laid end to end. One in an unmapped page is negative."""
    return np.asarray(table[requests, positions // block] * block + positions % block)


def _bounds(n: Node) -> None:
    fresh = np.diff(n.content(_OFFSETS))
    most_new, longest = int(fresh.max()), int((n.content(_PASTS) + fresh).max())
    choices = [most_new, longest], [most_new, longest, longest], [0, 0], [most_new + 7, 2 * longest + 300, 0]
    if (bounds := n.argument(_BOUNDS, *choices)) is not None:
        n.require(len(bounds) in (2, 3) and min(bounds) >= 0, "attention_metadata must have two or three bounds")
        holds = (bounds[0] or most_new) >= most_new and (bounds[1] or longest) >= longest >= sum(bounds[2:])
        n.require(holds, "the bounds of attention_metadata must hold")
