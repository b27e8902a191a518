"""Rotary position embeddings."""

from ortfuzz.generators.dtypes import FLOATS
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.heads import BATCH, SCALAR, joined, seldom
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, Size, drawn_as
from ortfuzz.generators.tensor_type import Shape

_TOKENS = Size(most=65)


def _input(n: Node, heads: int, multiple: int) -> Shape:
    some_heads = drawn_as(heads) if heads else Size(least=1, most=5)
    split = (BATCH, some_heads, _TOKENS, joined(1, multiple=multiple, most=130))
    return n.tensor(0, split, (BATCH, _TOKENS, joined(heads or 1, multiple=multiple, most=130)))


def _rotated(n: Node, head_size: int, present: bool | None = None) -> int:
    """rotary_embedding_dim, or 0. The widths lie on either side of what vector code takes at once."""
    widths = (2, head_size // 4 * 2, head_size // 2 * 2, head_size // 2 * 2 - 2, 6, 8, 14, 16, 18, 32, 34, 0)
    choices = [width for width in widths if 0 <= width <= head_size]
    return int(n.argument("rotary_embedding_dim", *choices, default=0, present=present))


@operator("RotaryEmbedding", specials=Specials.OVERFLOW_OPEN, weight=6)
def standard_rotary(n: Node) -> None:
    n.require(n.opset >= 23, "it needs opset 23")
    heads = n.argument("num_heads", 2, 1, 3, 4, default=0)
    x = _input(n, max(heads, 0), 2)
    n.require(len(x) == 4 or heads > 0, "an input of rank 3 needs num_heads")
    batch, tokens, head_size = x[0], x[-2], x[3] if len(x) == 4 else x[2] // heads
    rotated = _rotated(n, head_size) or head_size
    n.require(rotated % 2 == 0 and 0 < rotated <= head_size, "an even number of channels must be rotated")
    source = "core/providers/cuda/llm/rotary_embedding_impl.cu"
    n.limit(head_size > 1024, "takes heads of at most 1,024 channels", source, "cuda")
    n.flag("interleaved")
    if n.has("position_ids"):
        rows = Size(least=1 if seldom(n, "a cache shorter than the input") is None else max(tokens, 1), most=130)
        cache = n.tensor("cos_cache", (rows, rotated // 2))
        n.tensor("sin_cache", cache)
        n.tensor("position_ids", (batch, tokens), within=(0, cache[0] - 1))
    else:
        for name in ("cos_cache", "sin_cache"):
            n.tensor(name, (batch, tokens, rotated // 2))


def _input_and_caches(n: Node) -> tuple[int, int, Shape]:
    """The batch, the number of tokens and the shape of a cache, for ORT's own operators."""
    heads = n.argument("num_heads", 2, 1, 3, 4, default=0)
    n.require(heads >= 0, "num_heads must not be negative")
    x = _input(n, heads, 1)
    n.require(heads or len(x) == 4 or n.op == "RotaryEmbedding", "an input of rank 3 needs num_heads")
    n.require(n.dtype(0) in FLOATS, "the input must be a float")
    n.output(0, x)
    width = x[3] if len(x) == 4 else x[2] // (heads or 1)
    rotated = _rotated(n, width, None if heads else False)
    source = "contrib_ops/cuda/bert/rotary_embedding_impl.cu"
    n.limit((heads or len(x) == 4) and width > 1024, "takes heads of at most 1,024 channels", source, "cuda")
    n.require(heads or not rotated, "partial rotation needs num_heads")
    n.require(rotated <= width and (rotated or width) % 2 == 0, "an even number of channels must be rotated")
    half: int | Size = (rotated or width) // 2
    if len(x) == 3 and not heads:
        # The caches tell the head size.
        half = drawn_as(n.choose("pairs in a head", *(width // 2 // k for k in (1, 2, 3) if width % (2 * k) == 0)), 1)
    packed = n.argument("is_packed_batching", 0, 1, default=0)
    cache = n.tensor(2, (Size(0 if packed else x[-2], least=max(x[-2], 1), most=130), half))
    n.require(rotated or width % (2 * cache[1]) == 0, "the input must split into heads")
    n.tensor(3, cache)
    n.flag("interleaved")
    n.argument("scale", 1.0)
    return x[0], x[-2], cache


@operator("com.microsoft.RotaryEmbedding", specials=Specials.OVERFLOW_OPEN, weight=6)
def contrib_rotary(n: Node) -> None:
    batch, tokens, (rows, _) = _input_and_caches(n)

    def last(shape: Shape) -> int:
        """One id is that of the first token, and the others count up from it."""
        return rows - (1 if len(shape) == 2 else max(tokens, 1))

    ids = n.tensor(1, (batch, tokens), *SCALAR, data=lambda rng, shape: rng.integers(last(shape) + 1, size=shape))
    n.require(((n.content(1) >= 0) & (n.content(1) <= last(ids))).all(), "the caches are too short")


@operator("com.microsoft.MRotaryEmbedding", specials=Specials.OVERFLOW_OPEN)
def multimodal_rotary(n: Node) -> None:
    batch, tokens, (rows, pairs) = _input_and_caches(n)
    n.tensor(1, (3, batch, tokens), within=(0, rows - 1))
    third, half = pairs // 3, pairs // 2
    splits = ([pairs - 2 * third, third, third], [pairs, 0, 0], [0, pairs, 0], [0, half, pairs - half])
    sections = n.argument("mrope_section", *splits, [pairs - half, half - half // 2, half // 2], default=[])
    n.require(len(sections) == 3 and min(sections) >= 0 and sum(sections) == pairs, "three sections must fill a cache")
    n.require(n.argument("mrope_layout", 1, 0, default=0) in (0, 1), "mrope_layout must be 0 or 1")


@operator("com.microsoft.GemmaRotaryEmbedding")
def gemma_rotary(n: Node) -> None:
    batch, length, width = n.tensor(0, (ANY, ANY, ANY), span=(-8, 8))
    shape = n.tensor(1, (batch, ANY, length, width))
    for slot in (2, 3, 4):
        n.tensor(slot, shape)
    for slot in (0, 1):
        n.output(slot, shape, n.dtype(1))
