"""SparseAttention, which runs only with its past and present bound to one buffer."""

import numpy as np

from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.capabilities import CONTRIB
from ortfuzz.generators.dtypes import FLOAT, FLOAT16, INT32
from ortfuzz.generators.operators.entries.sparse_attention import block_layouts
from ortfuzz.generators.patterns import pattern

_BLOCK, _HEAD_SIZE = 16, 16


@pattern(dtypes=(FLOAT, FLOAT16), sealed=True, weight=1)
def sparse_attention(g: Builder) -> list[Value]:
    """One step, over enough blocks for a layout to hide some."""
    tokens, past = g.variant("(new, past) tokens", (1, 40), (50, 0), (3, 0), (1, 47), (1, 48), theme="")
    total, batch = past + tokens, g.option("the batch", 1, 2, theme="")
    heads, kv_heads = g.variant("(num_heads, kv_num_heads)", (2, 1), (2, 2), (4, 2), theme="")
    projections: list[Value | None] = [None] * 3
    if g.option("Q, K and V are packed", False, True):
        projections[0] = g.input("qkv", batch, tokens, (heads + 2 * kv_heads) * _HEAD_SIZE)
    else:
        counts = {"q": heads, "k": kv_heads, "v": kv_heads}
        projections = [g.input(name, batch, tokens, count * _HEAD_SIZE) for name, count in counts.items()]
    capacity = total + g.option("spare room in the cache", 0, 5, theme="")
    pasts = [g.input(name, batch, kv_heads, capacity, _HEAD_SIZE) for name in ("past_key", "past_value")]
    rng = np.random.default_rng(g.variant("the layout's seed", *range(8), theme=""))
    rows, columns = block_layouts(rng, g.option("the number of layouts", 1, 2), -(-capacity // _BLOCK))
    lengths = [total, total - g.option("tokens fewer in the batch's second entry", 0, 2)][:batch]
    integers = {"rows": rows, "columns": columns, "total": total, "lengths": lengths}
    rotates = g.option("it rotates", False, True)
    results = g.multi(
        "SparseAttention", *projections, *pasts,
        *(g.constant(name, values, INT32, form="input") for name, values in integers.items()),
        *(g.weight(name, capacity, _HEAD_SIZE // 2) for name in ("cos_cache", "sin_cache") if rotates),
        outputs=(True,) * 3, domain=CONTRIB, num_heads=heads, kv_num_heads=kv_heads, sparse_block_size=_BLOCK,
        scale=g.option("scale", None, 0.5), do_rotary=1 if rotates else None,
        rotary_interleaved=g.option("the rotation is interleaved", None, 1) if rotates else None,
    )  # fmt: skip
    for cache, present in zip(pasts, results[1:], strict=True):
        g.carry(present, cache, shared=True)
    return results
