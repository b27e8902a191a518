"""ORT's multi-head attention operators: with and without the projection, quantized, and for decoding."""

import numpy as np

from ortfuzz.generators.dtypes import FLOAT, INT8
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.heads import (
    BATCH,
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
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, Form, Size, drawn_as
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

_TOKENS, _KEYS, _PAST = Size(most=65), Size(most=1025), Size(most=65)


def _scoring(n: Node) -> None:
    n.argument("scale", 0.5, 1.0, 0.01, 0.0)
    n.argument("mask_filter_value", -1000.0, -3.0, -1e9, float(np.finfo(np.float32).min))


def _mask(n: Node, slot: int, scores: Shape, *kinds: str) -> None:
    """`kinds` are those to draw. The last of `scores` is -1 where the number of keys is not known."""
    batch, _, tokens, total = scores
    if not n.has(slot):
        return
    kind = n.choose("the mask", *kinds)
    shapes = {"lengths": (batch,), "ends and starts": (2 * batch,), "for each query": (batch, tokens, total)}

    def values(rng: np.random.Generator, shape: Shape) -> Array:
        if len(shape) > 1:
            return np.asarray(rng.random(shape) < rng.choice([0.5, 0.8]))
        ends = rng.integers(total + 1, size=batch)
        return ends if kind == "lengths" else np.concatenate([ends, rng.integers(ends + 1)])

    mask = drawn_with(n, slot, shapes.get(kind, (batch, total)), data=values)
    offsets = len(mask) == 1 and mask[0] in (batch, 2 * batch, 3 * batch + 2)
    raw = 1 < len(mask) < 5 and (mask[0] == batch or mask == (1, 1)) and (len(mask) != 3 or mask[1] == tokens)
    n.require(offsets or raw, "the mask must fit the batch")
    # Some forms cover the new keys alone, and some a whole buffer.
    n.assume(len(mask) in (1, 4) or total in (-1, mask[-1]))


def _filled(n: Node, slot: int, capacity: int, fresh: int) -> int:
    """The number of keys in a shared buffer once `fresh` are added, or -1 if that is not known."""
    n.assume(capacity >= fresh)
    n.tensor(slot, *SCALAR, within=(0, capacity - fresh), present=True)
    length = known(n, slot)
    return -1 if length is None else int(length.item()) + fresh


def _stacked_past(n: Node, slot: int, keys: Shape, present: bool | None = None) -> int:
    """The length of a past that has keys and values in one tensor. States the present."""
    batch, heads, tokens, head_size = keys
    past = n.tensor(slot, (2, batch, heads, _PAST, head_size), present=present)
    n.wants(1, True if past else present)
    length = past[3] if past else 0
    kept = length if n.argument("past_present_share_buffer", 0) else length + tokens
    n.output(1, (2, batch, heads, kept, head_size), n.results[0].dtype)
    return length


@operator("com.microsoft.Attention", specials=Specials.NAN_OPEN, weight=12)
def attention(n: Node) -> None:
    heads = head_count(n, "num_heads", 2, 1, 3, 4)
    batch, tokens, width = n.tensor(0, (BATCH, _TOKENS, Size(least=1, most=65)))
    drawn = [n.size(f"hidden size of {name}", joined(heads, most=33)) for name in ("Q", "V")]
    sizes = n.argument("qkv_hidden_sizes", [drawn[0], drawn[0], drawn[1]], [drawn[0]] * 3)
    columns = n.tensor(1, (width, sum(sizes) if sizes else joined(3 * heads, most=33)), span=(-1, 1))[1]
    sizes = sizes or [columns // 3] * 3
    fitting = len(sizes) == 3 and sizes[0] == sizes[1] and all(size > 0 and size % heads == 0 for size in sizes)
    n.require(fitting, "the weights must split into heads")
    n.output(0, (batch, tokens, sizes[2]))
    n.tensor(2, (columns,), present=seldom(n, "a node without a bias", 6) is False or None)
    n.flag("unidirectional")
    _scoring(n)
    if n.argument("do_rotary", 1, present=seldom(n, "rotation", 24)):
        n.argument("rotary_embedding_dim", 32)
    equal = sizes[1] == sizes[2]
    past = _stacked_past(n, 4, (batch, heads, tokens, sizes[0] // heads), None if equal else False)
    n.require(equal or not n.has(4), "a past needs keys and values of one size")
    total = _filled(n, 6, past, tokens) if n.argument("past_present_share_buffer") else past + tokens
    score_bias(n, 5, (batch, heads, tokens, total), seldom(n, "a bias with a past", 12) if n.has(4) else None)
    n.limit(
        n.has(4) and n.has(5), "takes a past or an attention_bias, not both", "contrib_ops/cpu/bert/attention_base.h"
    )
    _mask(n, 3, (batch, heads, tokens, total), "for all queries", "lengths", "ends and starts", "for each query")


@operator("com.microsoft.QAttention", specials=Specials.NAN_OPEN, weight=8)
def quantized_attention(n: Node) -> None:
    heads = head_count(n, "num_heads", 2, 1, 3, 4)
    batch, tokens, width = n.tensor(0, (BATCH, _TOKENS, Size(least=1, most=129)), span=(0, 255))
    # Larger signed weights saturate on x86 without VNNI.
    columns = n.tensor(1, (width, joined(3 * heads, most=33)), span=(-64, 64))[1]
    n.tensor(2, (columns,))
    n.output(0, (batch, tokens, columns // 3), n.dtype(2))
    n.tensor(3, *SCALAR, span=(0.002, 0.01))
    scales = n.tensor(4, *SCALAR, (columns,), span=(0.002, 0.01))
    n.tensor(6, *SCALAR, span=(0, 255))
    zeros = n.tensor(7, *SCALAR, (columns,), span=(-128, 127) if n.dtype(1) == INT8 else (0, 255))
    source = "contrib_ops/cuda/quantization/attention_quantization.cc"
    n.limit((columns,) in (scales, zeros), "takes one scale and zero point for all weights", source, "cuda")
    n.flag("unidirectional")
    _scoring(n)
    n.argument("do_rotary", 0)
    total = _stacked_past(n, 8, (batch, heads, tokens, columns // 3 // heads)) + tokens
    _mask(n, 5, (batch, heads, tokens, total), "lengths", "lengths", "for all queries", "ends and starts")


def _keys_and_values(n: Node, query: Shape, keys: Size, split: bool) -> tuple[Shape, int]:
    """Returns the shape of the keys, split into heads, and the head size of the values."""
    batch, heads, _, head_size = query
    key = drawn_with(n, 1, (batch, heads, keys, head_size) if split else (batch, keys, heads * head_size), present=True)
    if len(key) == 5:
        length = n.tensor(1, (batch, ANY, heads, 2, head_size))[1]
        return (batch, heads, length, head_size), head_size
    n.tensor(1, (batch, ANY, heads * head_size), (batch, heads, ANY, head_size))
    n.require(n.has(2, True), "keys and values come together")
    own = not (split or n.has(6)) and n.choose("the head size of V", "that of Q", "its own") == "its own"
    width = joined(heads) if own else joined(heads, most=head_size)._replace(least=heads * head_size)
    width = width._replace(low=0, least=max(width.least, 1))
    value = n.tensor(2, (*key[:2], width) if len(key) == 3 else (*key[:3], drawn_as(head_size)))
    return (batch, heads, key[-2], head_size), value[-1] // (heads if len(key) == 3 else 1)


def _projection_bias(n: Node, slot: int, keys: Shape, value_size: int, split: bool) -> None:
    """Keys and values that come split into heads have had their bias."""
    hidden = keys[1] * keys[3]

    def for_queries_alone(rng: np.random.Generator, shape: Shape) -> Array:
        return np.asarray(rng.uniform(-2, 2, shape) * (np.arange(shape[0]) < hidden))

    n.tensor(slot, (2 * hidden + keys[1] * value_size,), data=for_queries_alone if split else None)


def _pasts(n: Node, slot: int, keys: Shape, value_size: int, length: Size) -> int:
    """Returns their length, or 0."""
    if not together(n, slot, slot + 1, "past keys and values"):
        return 0
    past = n.tensor(slot, (*keys[:2], length, keys[3]))
    n.tensor(slot + 1, (*past[:3], value_size))
    return past[2]


def _outputs(n: Node, scores: Shape, kept: int, sizes: tuple[int, int]) -> None:
    batch, heads, tokens, _ = scores
    n.output(0, (batch, tokens, heads * sizes[1]))
    for slot, size in enumerate(sizes, 1):
        n.output(slot, (batch, heads, kept, size))
    n.output(3, scores)


def _beams(n: Node, slot: int, batch: int, capacity: int, present: bool | None) -> int:
    """Describes cache_indirection, and returns the number of beams."""
    width = n.choose("beams", *(count for count in (batch, 1, 2) if count and batch % count == 0))
    shape = drawn_with(n, slot, (batch // width, width, capacity), span=(0, width - 1), present=present)
    if not shape:
        return 1
    n.require(len(shape) == 3 and shape[0] * shape[1] == batch, "the beams must make up the batch")
    n.tensor(slot, shape, within=(0, shape[1] - 1))
    return shape[1]


@operator("com.microsoft.MultiHeadAttention", specials=Specials.NAN_OPEN, weight=14)
def multi_head_attention(n: Node) -> None:
    heads = head_count(n, "num_heads", 2, 1, 3, 4)
    shared = n.has(8, seldom(n, "a shared buffer", 3))
    form: Form = (BATCH, drawn_as(1) if shared else _TOKENS, joined(heads))
    if not shared and seldom(n, "packed Q, K and V", 30) is None:
        form = (BATCH, _TOKENS, heads, 3, Size(least=1, most=16))
    query = drawn_with(n, 0, form)
    n.tensor(0, (ANY, ANY, joined(heads)), (ANY, ANY, heads, 3, ANY))
    batch, tokens = query[:2]
    keys: Shape = (batch, heads, tokens, query[4] if len(query) == 5 else query[2] // heads)
    across = not shared and n.choose("the keys", "one for each query", "any number") == "any number"
    split = not shared and len(query) == 3 and seldom(n, "keys that are split into heads", 5) is None
    n.has(6, shared or (False if split else None))
    value_size = keys[3]
    if n.has(1, len(query) == 3):
        keys, value_size = _keys_and_values(n, keys, _KEYS if across else drawn_as(tokens), split)
    else:
        n.assume(len(query) == 5)
    _projection_bias(n, 3, keys, value_size, split)
    past = _pasts(n, 6, keys, value_size, _PAST)
    total = _filled(n, 8, past, keys[2]) if shared else past + keys[2]
    unaligned, source = keys[3] % (2 if n.dtype(0) == FLOAT else 4), "contrib_ops/cuda/bert/attention_kv_cache.cu"
    n.limit(shared and unaligned, "appends to a shared buffer only heads in multiples of 8 bytes", source, "cuda")
    _outputs(n, (batch, heads, tokens, total), past if shared else total, (keys[3], value_size))
    presents = n.wants(2, n.wants(1, n.has(6) or (False if split else None)))
    packed, source = len(query) == 5 or len(n.tensor(1)) == 5, "contrib_ops/cuda/bert/multihead_attention.cc"
    n.limit(packed and presents, "gives no presents for packed keys and values", source, "cuda")
    beams = _beams(n, 9, batch, past, shared)
    n.argument("unidirectional", int(keys[2] == tokens), 0)
    _scoring(n)
    score_bias(n, 5, (batch, heads, tokens, total), alike=beams > 1)
    _mask(n, 4, (batch, heads, tokens, total), "for all queries", "lengths", "for each query")


@operator("com.microsoft.DecoderMaskedMultiHeadAttention", specials=Specials.NAN_OPEN, weight=8)
def decoder_attention(n: Node) -> None:
    heads = head_count(n, "num_heads", 2, 1, 3, 4)
    batch, _, width = n.tensor(0, (BATCH, 1, joined(heads, most=24)))
    split = n.choose("the keys", "the token's own", "an encoder's") == "an encoder's"
    together(n, 5, 6, "past keys and values", not split)
    if n.has(1, True):
        keys, value_size = _keys_and_values(
            n, (batch, heads, 1, width // heads), _KEYS if split else drawn_as(1), split
        )
    else:
        keys, value_size = (batch, heads, 1, width // heads // 3), width // heads // 3
    _projection_bias(n, 10, keys, value_size, split)
    source = "contrib_ops/cpu/bert/decoder_masked_multihead_attention.cc"
    n.limit(value_size != keys[3], "needs keys and values of one head size", source)
    past = _pasts(n, 5, keys, value_size, _PAST._replace(least=1))
    shared = n.argument("past_present_share_buffer", 1, present=not split) and n.has(5)
    total = _filled(n, 7, past, 1) if shared else past + keys[2]
    _outputs(n, (batch, heads, 1, total), past if shared else total, (keys[3], value_size))
    n.wants(2, n.wants(1, not split))
    n.wants(3, bool(n.argument("output_qk", 1, 0)))
    beams = _beams(n, 9, batch, past, False if split else None)
    n.tensor(8, *SCALAR, data=filled_with(beams), present=n.has(9), within=(beams, beams) if n.has(9) else None)
    _scoring(n)
    score_bias(n, 4, (batch, heads, 1, total), False if split else None, alike=beams > 1)
    _mask(n, 3, (batch, heads, 1, total), "for all queries")
