"""SparseAttention: causal attention to the blocks of keys that a layout keeps."""

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, kernel
from ortfuzz.oracles.reference.kernels.gqa import Inputs, prepared
from ortfuzz.oracles.reference.kernels.rotary import join_heads
from ortfuzz.oracles.reference.kernels.scores import mask_bias, scores_of, weighted, weights_of


def _kept_blocks(rows: Array, columns: Array, heads: int) -> Array:
    """[heads, query blocks, key blocks]. The heads take the layouts in turn."""
    blocks = rows.shape[1] - 1
    kept = np.zeros((len(rows), blocks, blocks), bool)
    for layout, starts, indices in zip(kept, rows, columns, strict=True):
        layout[np.arange(blocks).repeat(np.diff(starts)), indices[starts[0] : starts[-1]]] = True
    if not kept.diagonal(0, 1, 2).all():
        raise Undefined("a query may be left with no key")
    return kept[np.arange(heads) % len(kept)]


@kernel("com.microsoft:SparseAttention")
def _sparse_attention(call: Invocation, packed: Array, *rest: Array) -> list[Array]:
    key, value, past_key, past_value, rows, columns, total, lengths, *angles = rest
    tokens, block = packed.shape[1], call.get("sparse_block_size")
    pasts = np.maximum(lengths - tokens, 0)
    if tokens != total.item() and (lengths < tokens).any():
        raise Undefined("only a first prompt may be padded")
    given = Inputs(packed, key, value, past_key, past_value, lengths - 1, total, *angles)
    query, key, value = prepared(call, given, pasts[:, None] + np.arange(tokens), first_prompt=False)
    kept, scale = _kept_blocks(rows, columns, query.shape[1]), call.get("scale") or query.shape[3] ** -0.5
    output, *presents = (np.full(x.shape, call.undefined) for x in (query, past_key, past_value))
    for entry, (past, length) in enumerate(zip(pasts, lengths, strict=True)):
        for present, old, new in zip(presents, (past_key, past_value), (key, value), strict=True):
            present[entry, :, :length] = np.concatenate([old[entry, :, :past], new[entry, :, : length - past]], 1)
        keys, values = (present[entry, :, :length] for present in presents)
        asking, asked = np.arange(past, length)[:, None], np.arange(length)
        visible = kept[:, asking // block, asked // block] & (asked <= asking)
        logits = scores_of(query[entry, :, : length - past], keys, scale, call.dtypes[0]) + mask_bias(visible)
        output[entry, :, : length - past] = weighted(weights_of(call, logits, call.dtypes[0]), values)
    return [join_heads(output), *presents]
