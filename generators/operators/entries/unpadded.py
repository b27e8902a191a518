"""Operators on sequences whose padding is taken out, and the position biases that go with them."""

import numpy as np

from ortfuzz.generators.dtypes import INT32
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.vocabulary import drawn_from
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, SOME, Size, drawn_as
from ortfuzz.generators.value import Array

_FEW = Size(1, most=5)


def token_offsets(lengths: Array, longest: int) -> Array:
    """Where each real token lies in the padded batch, and then where each piece of padding does."""
    padding = np.arange(longest) >= np.asarray(lengths)[:, None]
    return np.argsort(padding.ravel(), kind="stable").reshape(padding.shape)


def _offsets(n: Node) -> Array:
    """Describes token_offset. The lengths that come back are those of a drawn node only."""
    batch, longest = n.size("batch", _FEW), n.size("longest", Size(1, most=17))
    lengths = n.rng("lengths").integers(1, longest + 1, batch)
    offsets = token_offsets(lengths, longest)
    n.tensor("token_offset", tuple(drawn_as(size) for size in offsets.shape), data=lambda *_: offsets)
    return lengths


def _packing(n: Node) -> tuple[int, int, int]:
    """The batch size, the padded length and the number of tokens."""
    lengths = _offsets(n)
    batch, longest = n.content("token_offset").shape
    n.tensor("cumulative_sequence_length", (batch + 1,), data=lambda *_: np.cumsum([0, *lengths]))
    given = np.diff(n.content("cumulative_sequence_length"))
    n.assume(((given > 0) & (given <= longest)).all() and n.content("cumulative_sequence_length")[0] == 0)
    n.assume(np.array_equal(n.content("token_offset"), token_offsets(given, longest)))
    return batch, longest, int(given.sum())


def _heads(n: Node) -> int:
    heads: int = n.argument("num_heads", 1, 2, 3)
    n.require(heads > 0, "there must be a head")
    return heads


def _width(heads: int) -> Size:
    return Size(1, multiple=heads, least=heads, most=32 * heads)


def _scores(n: Node, batch: int, heads: int, longest: int) -> None:
    n.argument("scale", 0.5, 2.0)
    n.tensor("attention_bias", *[(b, h, longest, longest) for b in (batch, 1) for h in (heads, 1)], span=(-2, 2))


@operator("com.microsoft.RemovePadding", specials=Specials.DEFINED, exact=True)
def remove_padding(n: Node) -> None:
    batch, longest, width = n.tensor(0, (SOME, SOME, ANY))
    n.tensor(1, (batch,), within=(0, longest), span=(1, longest))
    n.output(0, (-1, width))
    for slot, shape in enumerate([(batch, longest), (batch + 1,), (1,)], 1):
        n.output(slot, shape, INT32)


@operator("com.microsoft.RestorePadding", specials=Specials.DEFINED, exact=True)
def restore_padding(n: Node) -> None:
    lengths = _offsets(n)
    offsets, drawn = n.content("token_offset"), int(lengths.sum())
    tokens, width = n.tensor(0, (Size(high=offsets.size, least=drawn, most=drawn), ANY))
    n.assume(np.array_equal(np.sort(offsets.ravel()), np.arange(offsets.size)))
    n.assume(tokens and (np.diff(offsets.ravel()[:tokens]) > 0).all())
    n.output(0, (*offsets.shape, width))


@operator("com.microsoft.PackedAttention")
def packed_attention(n: Node) -> None:
    heads, (batch, longest, tokens) = _heads(n), _packing(n)
    _, width = n.tensor(0, (tokens, SOME), span=(-1, 1))
    sizes = n.argument("qkv_hidden_sizes", [8 * heads, 8 * heads, 4 * heads], [2 * heads, 2 * heads, 6 * heads])
    n.assume(not sizes or (len(sizes) == 3 and sizes[0] == sizes[1] and not any(each % heads for each in sizes)))
    _, total = n.tensor(1, (width, sum(sizes) if sizes else _width(3 * heads)), span=(-1, 1))
    n.tensor(2, (total,), span=(-1, 1))
    _scores(n, batch, heads, longest)
    n.output(0, (tokens, sizes[2] if sizes else total // 3))


@operator("com.microsoft.PackedMultiHeadAttention")
def packed_multi_head_attention(n: Node) -> None:
    heads, (batch, longest, tokens) = _heads(n), _packing(n)
    if n.has(1):
        _, width = n.tensor(1, n.tensor(0, (tokens, _width(heads)), span=(-2, 2)), span=(-2, 2))
        n.assume(n.has(2, True))
        _, value_width = n.tensor(2, (tokens, width), (tokens, _width(heads)), span=(-2, 2))
    else:
        n.assume(not n.has(2, False))
        width = value_width = heads * n.tensor(0, (tokens, heads, 3, Size(1, most=32)), span=(-2, 2))[3]
    n.tensor(3, (2 * width + value_width,), span=(-1, 1))
    _scores(n, batch, heads, longest)
    n.output(0, (tokens, value_width))


@operator("com.microsoft.RelativePositionBias", specials=Specials.DEFINED)
def relative_position_bias(n: Node) -> None:
    buckets, heads = n.tensor(0, (Size(multiple=4, least=4, most=32), SOME))
    # With a prime distance, no position lies on the edge of a bucket.
    n.assume(n.argument("max_distance", 37, 127, 17) > buckets // 2 > 1)
    n.flag("is_bidirectional")
    length = drawn_from(n.size("length", Size(1, most=40)))
    for slot in (1, 2):
        n.tensor(slot, (1,), (), data=length, within=(0, 1 << 10))
    n.assume(n.content(1).item() == n.content(2).item())
    n.output(0, (1, heads, -1, -1))


@operator("com.microsoft.GatedRelativePositionBias")
def gated_relative_position_bias(n: Node) -> None:
    heads = _heads(n)
    n.assume(not n.has("token_offset", False))
    batch, length, width = n.tensor(0, (SOME, SOME, _width(heads)), span=(-1, 1))
    n.tensor(1, (width,), span=(-1, 1))
    n.tensor(2, (1, heads, length, length))
    n.tensor(4, n.tensor(3, (width // heads, Size(2, multiple=2, most=16)), span=(-1, 1))[1:], span=(-1, 1))
    n.tensor(5, (1, heads, 1, 1))
    n.output(0, (batch, heads, length, length))
