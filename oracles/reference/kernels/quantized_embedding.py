"""QEmbedLayerNormalization."""

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, kernel
from ortfuzz.oracles.reference.kernels.normalization import standardized


@kernel("com.microsoft:QEmbedLayerNormalization")
def _quantized_embedding(call: Invocation, ids: Array, segment_ids: Array | None, *rest: Array) -> list[Array]:
    tables, mask, scales, zero_points = rest[:5], rest[5], rest[6:11], rest[11:]

    def table(at: int) -> Array:
        return np.asarray((tables[at].astype(np.float64) - zero_points[at].item()) * scales[at].item())

    embedded = table(0)[ids] + table(1)[: ids.shape[1]] + (0 if segment_ids is None else table(2)[segment_ids])
    result = standardized(call, embedded, (-1,), 1e-12)[0] * table(3) + table(4)
    return [result, _mask_index(ids, mask)]


def _mask_index(ids: Array, mask: Array | None) -> Array:
    """The docs give both the place of the first 0 and the number of words, so it is open where those differ."""
    if mask is None:
        return np.ma.array(np.zeros(len(ids), np.int32), mask=True)
    words = (mask == 1).sum(1, dtype=np.int32)
    return np.ma.array(words, mask=(mask != (np.arange(mask.shape[1]) < words[:, None])).any(1))
