"""DynamicSparseAttention: each query attends to the keys that a selector lists."""

import numpy as np

from ortfuzz.generators.dtypes import BFLOAT16, FLOAT16, INT8, INT32
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.heads import SCALAR, filled_with, seldom, together
from ortfuzz.generators.operators.entries.paged_attention import (
    head_groups,
    heads_of_size,
    norm_weights,
    offset_rotation,
)
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Size, drawn_as
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

_QUERY, _KEY, _VALUE, _PAST_KEY, _PAST_VALUE, _OTHER_KEY, _OTHER_VALUE, _SELECTED, _COUNTS, _LAST = range(10)
_TOTAL, _COS, _SIN, _POSITIONS, _Q_NORM, _K_NORM, _SINK, _COMMITTED, _K_SCALE, _V_SCALE = range(10, 20)
# These have the output's type.
LIKE_THE_OUTPUT = (_OTHER_KEY, _COS, _Q_NORM, _SINK)
_KERNEL = "contrib_ops/cuda/bert/dynamic_sparse_attention.cc"
_SCHEMA = "core/graph/contrib_ops/bert_defs.cc"


@operator("com.microsoft.DynamicSparseAttention", specials=Specials.NAN_OPEN, weight=16)
def dynamic_sparse_attention(n: Node) -> None:
    phase = n.choose("the step", "a prompt", "a decode", "a later chunk")
    stored = n.choose("the cache's type", "the query's", "the query's", "the query's", "int8", "float16")
    heads, kv_heads = head_groups(n, 1, 2)
    count = heads if together(n, _KEY, _VALUE, "keys and values") else heads + 2 * kv_heads
    size = n.choose("the head size", 16, 1, 3, 8, 33, 64, 128, 256, 256)
    widens = n.argument("output_bf16", 1, default=0, present=seldom(n, "an output of another type", 4))
    form = Size(1, most=3), Size(1, most=1 if phase == "a decode" else 33), heads_of_size(count, size)
    span = (-2, 2) if stored == "int8" else None
    batch, tokens, width = n.tensor(_QUERY, form, span=span, dtype=(FLOAT16,) if widens else ())
    head_size, dtype = width // count, BFLOAT16 if widens else n.dtype(_QUERY)
    n.limit(head_size > 1024, "takes heads of at most 1,024 channels", _KERNEL, "cuda")
    for slot in (_KEY, _VALUE):
        n.tensor(slot, (batch, tokens, kv_heads * head_size), span=span, dtype=n.dtype(_QUERY))
    n.output(0, (batch, tokens, heads * head_size), dtype)
    n.output_dtype(0, dtype)

    past = 0 if phase == "a prompt" else n.size("cached tokens", Size(1, most=1025))
    drawn = batch, kv_heads, past + tokens + n.choose("spare room in the cache", 0, 1, 9), head_size
    cached = together(n, _PAST_KEY, _PAST_VALUE, "past keys and values", past > 0 or stored != "the query's" or None)
    kind = {"int8": INT8, "float16": FLOAT16}.get(stored, n.dtype(_QUERY))
    capacity = _cache(n, drawn, kind) if cached else tokens
    for slot in (1, 2):
        n.output(slot, (batch, kv_heads, capacity, head_size), n.dtype(_PAST_KEY))
    n.output(3, (1,), INT32)
    n.limit(n.wants(3, seldom(n, "validation", 2)), "has no validation_status", _SCHEMA, "webgpu")
    n.limit(cached and n.dtype(_PAST_KEY) != n.dtype(_QUERY), "needs a cache of the query's type", _SCHEMA, "webgpu")
    n.require(n.argument("scale", 0.5, 1.0, 0.01, default=1) >= 0, "scale must not be negative")
    n.require(n.argument("is_causal", 1, default=1) == 1, "is_causal must be 1")
    n.flag("smooth_softmax")
    n.tensor(_SINK, (heads,))
    norm_weights(n, _Q_NORM, head_size)
    rows = offset_rotation(n, _COS, head_size, past + tokens, 1)
    n.tensor(_POSITIONS, (batch, tokens), within=(0, rows - 1) if rows else None, present=None if rows else False)
    others = _auxiliary(n, (batch, kv_heads, Size(most=129), head_size))
    n.assume(all(n.dtype(slot) in (0, dtype) for slot in LIKE_THE_OUTPUT))

    positions = _pasts(n, batch, tokens, past, capacity)[:, None] + np.arange(tokens)
    n.require(not rows or n.has(_POSITIONS) or positions.max() < rows, "the rotary caches are too short")
    _selection(n, positions.ravel() + 1 if others is None else np.full(positions.size, others))


def _cache(n: Node, drawn: Shape, dtype: int) -> int:
    """Returns its capacity."""
    batch, kv_heads, capacity, head_size = drawn
    span = (-128, 127) if (n.dtype(_PAST_KEY) or dtype) == INT8 else None
    past = n.tensor(_PAST_KEY, (batch, kv_heads, drawn_as(capacity), head_size), dtype=dtype, span=span)
    n.tensor(_PAST_VALUE, past, span=span)
    n.require(n.dtype(_PAST_KEY) in (n.dtype(_QUERY), FLOAT16, INT8), "a cache must be as the query, float16 or int8")
    for slot in (_K_SCALE, _V_SCALE):
        n.require(n.has(slot, bool(span)) == bool(span), "scales come with a cache of int8")
        n.tensor(slot, (kv_heads * head_size,), within=(2.0**-149, 2.0**128), span=(0.01, 0.05))
    return past[2]


def _auxiliary(n: Node, form: tuple[int | Size, ...]) -> int | None:
    """The length of the other source, if the selection is of that."""
    local = n.mode("attention_mode", "local_plus_selected", "selected_only") == "local_plus_selected"
    source = n.argument("selected_kv_source", "auxiliary" if local else "main", default="main", present=local or None)
    n.require(source == ("auxiliary" if local else "main"), "selected_kv_source must fit attention_mode")
    window = n.argument("local_window_size", 2, 1, 3, 16, 129, default=-1, present=local)
    n.require(window > 0 or (window == -1 and not local), "local_window_size must be positive")
    n.require(n.has(_OTHER_KEY, local) == local, "auxiliary keys come with local_plus_selected")
    valued = n.has(_OTHER_VALUE, None if local else False)
    shared = n.argument("auxiliary_kv_shared", 1, default=0, present=local and not valued)
    n.require(valued == local or (local and shared), "auxiliary keys need values, unless they are shared")
    return n.tensor(_OTHER_VALUE if valued else _OTHER_KEY, n.tensor(_OTHER_KEY, form))[2] if local else None


def _pasts(n: Node, batch: int, tokens: int, past: int, capacity: int) -> Array:
    """The cached tokens of each batch entry. One is drawn with `past`."""

    def last(rng: np.random.Generator, _: Shape) -> Array:
        return np.asarray(rng.permutation([past, *rng.integers(past + 1, size=batch - 1)]) + tokens - 1)

    n.tensor(_LAST, (batch,), within=(tokens - 1, capacity - 1), data=last)
    pasts: Array = n.content(_LAST).astype(int) + 1 - tokens
    longest = int(pasts.max()) + tokens
    n.tensor(_TOTAL, *SCALAR, within=(longest, np.inf if n.has(_PAST_KEY) else tokens), data=filled_with(longest))
    if n.tensor(_COMMITTED, (drawn_as(batch, 1, batch),), data=filled_with(pasts)):
        n.require((n.content(_COMMITTED) == pasts).all(), "committed_length must count the cached tokens")
    return pasts


def _selection(n: Node, reach: Array) -> None:
    """Each query may select positions below its `reach`."""
    width = n.choose("the most that is selected", 2, 1, 0, 8, 33, 65, 257, 600)

    def selected(rng: np.random.Generator, shape: Shape) -> Array:
        rows = np.full(shape, -1)
        for row, most in zip(rows, reach, strict=True):
            count = min(most, shape[1], rng.integers(2 * shape[1] + 1))
            row[:count] = rng.choice(most, count, replace=False)
        return rows

    n.tensor(_SELECTED, (len(reach), drawn_as(width)), within=(-1, np.inf), data=selected)
    n.tensor(_COUNTS, (len(reach),), data=lambda rng, _: (n.content(_SELECTED) >= 0).sum(1))
    rows, counts = n.content(_SELECTED), n.content(_COUNTS)
    listed, ordered = np.arange(rows.shape[1]) < counts[:, None], np.sort(rows)
    n.require(((rows >= 0) == listed).all() and (listed.sum(1) == counts).all(), "-1 must follow the counted entries")
    n.require((rows < reach[:, None]).all(), "a selected position must be in the source, and not in the future")
    n.require(((np.diff(ordered) > 0) | (ordered[:, 1:] < 0)).all(), "a position may be selected only once")
