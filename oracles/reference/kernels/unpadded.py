"""Operators on sequences whose padding is taken out, and the position biases that go with them."""

import itertools

import numpy as np

from ortfuzz.generators.operators.entries.unpadded import token_offsets
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, kernel
from ortfuzz.oracles.reference.kernels.elementwise import sigmoid
from ortfuzz.oracles.reference.kernels.reductions import softmax


@kernel("com.microsoft:RemovePadding")
def _remove_padding(call: Invocation, x: Array, lengths: Array) -> list[Array]:
    real = np.arange(x.shape[1]) < lengths[:, None]
    counts = token_offsets(lengths, x.shape[1]), np.cumsum([0, *lengths]), lengths.max(keepdims=True)
    return [x[real], *(each.astype(np.int32) for each in counts)]


@kernel("com.microsoft:RestorePadding")
def _restore_padding(call: Invocation, x: Array, offsets: Array) -> Array:
    padded = np.zeros((offsets.size, x.shape[1]))
    padded[offsets.ravel()[: len(x)]] = x
    return padded.reshape(*offsets.shape, x.shape[1])


def _attended(call: Invocation, projected: list[Array], bounds: Array, bias: Array | None) -> Array:
    """Each sequence attends to itself alone."""
    heads, results = call.get("num_heads"), []
    q, k, v = (each.reshape(len(each), heads, -1).swapaxes(0, 1) for each in projected)
    for at, (start, end) in enumerate(itertools.pairwise(bounds)):
        scores = q[:, start:end] @ k[:, start:end].swapaxes(1, 2) * (call.get("scale") or q.shape[2] ** -0.5)
        own = 0 if bias is None else bias[at % len(bias), :, : end - start, : end - start]
        results.append((softmax(scores + own) @ v[:, start:end]).swapaxes(0, 1).reshape(end - start, -1))
    return np.concatenate(results)


@kernel("com.microsoft:PackedAttention")
def _packed_attention(
    call: Invocation, x: Array, weights: Array, bias: Array, _: Array, bounds: Array, added: Array | None = None
) -> Array:
    sizes = call.get("qkv_hidden_sizes") or [len(bias) // 3] * 3
    return _attended(call, np.split(x @ weights + bias, np.cumsum(sizes[:2]), 1), bounds, added)


@kernel("com.microsoft:PackedMultiHeadAttention")
def _packed_multi_head_attention(call: Invocation, *operands: Array) -> Array:
    query, key, value, bias, _, bounds, *added = operands
    parts = [query[:, :, at].reshape(len(query), -1) for at in range(3)] if query.ndim == 4 else [query, key, value]
    if bias is not None:
        width = parts[0].shape[1]
        parts = [part + own for part, own in zip(parts, np.split(bias, [width, 2 * width]), strict=True)]
    return _attended(call, parts, bounds, next(iter(added), None))


@kernel("com.microsoft:RelativePositionBias")
def _relative_position_bias(call: Invocation, table: Array, queries: Array, keys: Array) -> Array:
    """T5's buckets: half of them hold one distance each, and the rest grow to `max_distance` by a constant factor."""
    (buckets, heads), ahead = table.shape, np.arange(keys.item()) - np.arange(queries.item())[:, None]
    both = call.get("is_bidirectional", 0)
    count, distance = (buckets // 2, np.abs(ahead)) if both else (buckets, np.maximum(-ahead, 0))
    exact = count // 2
    growth = np.log(np.maximum(distance, exact) / exact) / np.log(call.get("max_distance") / exact)
    far = np.minimum(exact + (growth * (count - exact)).astype(int), count - 1)
    bucket = np.where(distance < exact, distance, far)
    if both:
        bucket[ahead > 0] += count
    return np.asarray(table.reshape(heads, buckets)[None, :, bucket])


@kernel("com.microsoft:GatedRelativePositionBias")
def _gated_relative_position_bias(call: Invocation, *operands: Array) -> Array:
    query, query_bias, positions, weight, bias, factor = operands[:6]
    heads = (query + query_bias).reshape(*query.shape[:2], call.get("num_heads"), -1).swapaxes(1, 2)
    update, reset = (sigmoid(half.sum(-1, keepdims=True)) for half in np.split(heads @ weight + bias, 2, -1))
    return np.asarray((update * (reset * factor - 1) + 2) * positions)
