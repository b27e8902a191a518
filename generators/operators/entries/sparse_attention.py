"""SparseAttention. It runs only with its past and present bound to one buffer, as its pattern has them."""

import numpy as np

from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.heads import SCALAR, filled_with, head_count, joined, known, together
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Size, drawn_as
from ortfuzz.generators.value import Array


def block_layouts(rng: np.random.Generator, layouts: int, blocks: int) -> tuple[Array, Array]:
    """Causal block masks that keep their diagonals, as row and column indices. Unused columns are -1."""
    kept = np.tril(rng.random((layouts, blocks, blocks)) < 0.5) | np.eye(blocks, dtype=bool)
    rows = np.pad(kept.sum(2).cumsum(1), ((0, 0), (1, 0)))
    columns = np.full((layouts, rows.max()), -1)
    for at, layout in enumerate(kept):
        columns[at, : rows[at, -1]] = layout.nonzero()[1]
    return rows, columns


@operator("com.microsoft.SparseAttention", specials=Specials.NAN_OPEN, weight=1)
def sparse_attention(n: Node) -> None:
    kv_heads = head_count(n, "kv_num_heads", 1, 2)
    heads = head_count(n, "num_heads", 2 * kv_heads, kv_heads)
    n.require(heads % kv_heads == 0, "heads must form whole groups")
    packed_heads = heads if together(n, 1, 2, "keys and values") else heads + 2 * kv_heads
    rotates = n.flag("do_rotary")
    width = joined(packed_heads, multiple=16 if rotates else 8, most=32)
    batch, tokens, hidden = n.tensor(0, (Size(least=1, most=2), Size(1, most=33), width))
    head_size = hidden // packed_heads
    for slot in (1, 2):
        n.tensor(slot, (batch, tokens, kv_heads * head_size))
    cache = n.tensor(3, (batch, kv_heads, Size(tokens, most=65), head_size))
    n.tensor(4, cache)
    n.output(0, (batch, tokens, heads * head_size))
    for slot in (1, 2):
        n.output(slot, cache)
    n.argument("scale", 0.5)

    block = head_count(n, "sparse_block_size", 16, 32)
    apart, words = not n.wiring.shared >= {3, 4}, "needs each past bound to one buffer with its present"
    n.limit(apart, words, "contrib_ops/cpu/sparse/sparse_attention.cc", "cpu")
    # With a smaller block, the kernel is not even made.
    n.limit(apart and block >= 64, words, "contrib_ops/cuda/sparse/sparse_attention.cc", "cuda")
    blocks = -(-cache[2] // block) if n.is_drawn else 1
    rows, columns = block_layouts(n.rng("layouts"), n.choose("layouts", 1, heads), blocks)
    layouts, starts = n.tensor(5, (drawn_as(len(rows), 1), drawn_as(rows.shape[1], 2)), data=filled_with(rows))
    n.require(heads % layouts == 0, "the layouts must go round the heads")
    n.tensor(6, (layouts, drawn_as(columns.shape[1])), within=(-1, starts - 2), data=filled_with(columns))
    drawn = cache[2] if tokens == 1 else tokens
    n.tensor(7, *SCALAR, within=(tokens, min(cache[2], block * (starts - 1))), data=filled_with(drawn))
    stated = known(n, 7)
    total = 0 if stated is None else int(stated.item())
    n.tensor(8, (batch,), within=(1, total or cache[2]), span=(1, drawn))
    if rotates:
        n.require(together(n, 9, 10, "the rotary caches", True), "do_rotary needs the caches")
        n.tensor(10, n.tensor(9, (Size(total, most=total + 8), Size(1, head_size // 2, 8)), span=(-1, 1)), span=(-1, 1))
        n.flag("rotary_interleaved")
