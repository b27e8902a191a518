"""The standard Attention."""

from functools import partial

import ml_dtypes
import numpy as np

from ortfuzz.generators.dtypes import BFLOAT16, BOOL, DOUBLE, FLOAT, FLOAT16, numpy_dtype
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.heads import BATCH, drawn_with, joined, known, seldom, together
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Size, broadcasts_to, drawn_as
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

_TOKENS, _KEYS, _HEAD_SIZE = Size(most=65), Size(most=1025), Size(least=1, most=65)
_ON_CPU, _ON_CUDA = "core/providers/cpu/llm/attention.cc", "core/providers/cuda/llm/attention.cc"


@operator("Attention", specials=Specials.NAN_OPEN, weight=24)
def attention(n: Node) -> None:
    n.require(n.opset >= 23, "it needs opset 23")
    (batch, heads, tokens), keys, values = _projections(n)
    total = keys[2]
    cached = together(n, "past_key", "past_value", "past keys and values")
    if cached:
        past = n.tensor("past_key", (*keys[:2], Size(most=130), keys[3]))[2]
        n.tensor("past_value", (*values[:2], past, values[3]))
        total += past
    masked = _mask(n, (batch, heads, tokens, total))
    # Where there is no kernel, as for doubles, the function body has no such limit.
    empty = 0 in (batch, tokens, keys[2], keys[3], values[3]) and n.dtype("Q") != DOUBLE
    n.limit(empty, "takes no empty batch, sequence or head", "core/providers/cpu/llm/attention_parameters.h")
    if n.has("nonpad_kv_seqlen", False if cached else None):
        n.require(not cached, "nonpad_kv_seqlen does not go with a past")
        n.tensor("nonpad_kv_seqlen", (batch,), within=(0, total), span=(0, min(masked, total)))
    presents = n.wants(2, n.wants(1, True if cached else False if n.has("nonpad_kv_seqlen") else None))
    n.limit(cached and not presents, "takes a past only with its present", _ON_CUDA, "cuda")
    n.flag("is_causal")
    n.limit(n.argument("scale", 0.5, 1.0, 0.01, default=1) <= 0, "takes only a positive scale", _ON_CPU)
    n.limit(n.argument("softcap", 1.5, 30.0, 0.0, default=0) < 0, "takes no negative softcap", _ON_CUDA, "cuda")
    precision = n.argument("softmax_precision", FLOAT, DOUBLE, FLOAT16, BFLOAT16)
    n.limit(precision == DOUBLE, "has no softmax in double precision", _ON_CUDA, "cuda")
    n.require(n.argument("qk_matmul_output_mode", 1, 2, 3, 0) in range(4), "qk_matmul_output_mode must be from 0 to 3")
    for name in ("left_window_size", "right_window_size"):
        n.require(n.argument(name, 1, 0, 2, 7, total, -1, default=-1) >= -1, f"{name} must be -1 or more")
    if (lengths := known(n, "nonpad_kv_seqlen")) is not None:
        n.require(masked == 1 or (lengths <= masked).all(), "the mask must cover nonpad_kv_seqlen")


def _projections(n: Node) -> tuple[Shape, Shape, Shape]:
    """The queries' first three axes and the shapes of the keys and values, all split into heads."""
    split = n.choose("the rank of Q, K and V", 4, 3) == 4
    kv_heads = n.argument("kv_num_heads", 1, 2, 3, default=0, present=not split)
    heads = n.argument("q_num_heads", *(kv_heads * group for group in (2, 1, 3, 4)), default=0, present=not split)
    form = (BATCH, Size(least=1, most=6), _TOKENS, _HEAD_SIZE) if split else (BATCH, _TOKENS, joined(heads))
    query = drawn_with(n, "Q", form)
    n.require(len(query) == 4 or (len(query) == 3 and min(heads, kv_heads) > 0), "Q needs rank 4, or 3 and head counts")
    batch = query[0]
    if len(query) == 4:
        heads = query[1]
        kv_heads = n.choose("key heads", *(count for count in range(max(heads, 1), 0, -1) if heads % count == 0))
        keys = n.tensor("K", (batch, drawn_as(kv_heads, 1), _KEYS, query[3]))
        values = n.tensor("V", (*keys[:3], _value_size(n, query[3], 1)), dtype=n.dtype("Q"))
    else:
        n.require(query[2] % heads == 0, "Q must split into heads")
        head_size = query[2] // heads
        keys = (batch, kv_heads, n.tensor("K", (batch, _KEYS, kv_heads * head_size))[1], head_size)
        width_of_values = n.tensor("V", (batch, keys[2], _value_size(n, head_size, kv_heads)), dtype=n.dtype("Q"))[2]
        values = (*keys[:3], width_of_values // kv_heads)
    n.require(heads % keys[1] == 0, "heads must form whole groups")
    return (batch, heads, query[-2]), keys, values


def _value_size(n: Node, head_size: int, heads: int) -> Size:
    same = n.choose("the head size of V", "that of Q", "its own") == "that of Q"
    return Size(multiple=heads, least=heads * (head_size if same else 1), most=heads * (head_size if same else 65))


def _mask(n: Node, scores: Shape) -> int:
    """Returns the number of keys that it covers."""
    total = scores[-1]
    if not n.has("attn_mask"):
        return total
    rank = n.choose("the mask's rank", 4, 4, 2, 2, 3, 3, *when(seldom(n, "a mask of one axis") is None, 1))
    leading = [n.choose(f"the mask's axis {at}", scores[at], scores[at], 1) for at in range(4 - rank, 2)]
    leading += when(rank > 1, scores[2] if seldom(n, "one row for all queries") is False else 1)
    short = n.opset >= 24 and total > 2 and seldom(n, "a short mask", 6) is None
    drawn = [*leading, n.choose("masked keys", total - 1, max(total // 2, 2)) if short else total]
    kind = n.choose("the mask", "boolean", "boolean", "additive", "minus infinity", "the lowest float")
    dtype = BOOL if kind == "boolean" else n.dtype("Q")
    data = None if kind in ("boolean", "additive") else partial(_additive_mask, kind, dtype)
    mask = drawn_with(n, "attn_mask", tuple(drawn), dtype=dtype, data=data)
    last = mask[-1] if mask else 1
    fits = broadcasts_to(mask[:-1], scores[:-1]) and (last in (1, total) or (n.opset >= 24 and last < total))
    n.require(fits, "the mask must broadcast to the scores")
    n.limit(len(mask) < 2, "takes only a mask of two axes or more", "core/providers/cpu/llm/attention_helper.h")
    return last


def _additive_mask(kind: str, dtype: int, rng: np.random.Generator, shape: Shape) -> Array:
    fill = -np.inf if kind == "minus infinity" else float(ml_dtypes.finfo(numpy_dtype(dtype)).min)
    return np.where(rng.random(shape) < rng.choice([0.2, 0.6]), fill, 0.0)
