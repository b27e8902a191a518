"""ORT's operators that embed or hash runs of token ids."""

import itertools

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, kernel, padded
from ortfuzz.oracles.reference.kernels.elementwise import ACTIVATION_ERROR


@kernel("com.microsoft:WordConvEmbedding")
def _word_embedding(call: Invocation, words: Array, weights: Array, bias: Array, letters: Array) -> Array:
    """A word is padded with zeros, of which it keeps as many as it needs to fill one window."""
    width, lengths = weights.shape[2], (words > 0).sum(1)
    windows = np.lib.stride_tricks.sliding_window_view(letters[words], width, 1)
    features = np.tanh(np.einsum("wpdk,fkd->wpf", windows, weights[:, 0]) + bias)
    inside = np.arange(features.shape[1]) <= np.maximum(lengths - width, 0)[:, None]
    y = call.near(features.max(1, initial=-1, where=inside[..., None]), ACTIVATION_ERROR)
    # The docs give no meaning to an empty word, or to a gap in one.
    meaningless = (lengths == 0) | ((words > 0) != (np.arange(words.shape[1]) < lengths[:, None])).any(1)
    return np.ma.array(y, mask=np.broadcast_to(meaningless[:, None], y.shape))


class _Hasher:
    def __init__(self, call: Invocation, multipliers: Array, sizes: Array, offsets: Array | None, eos: Array | None):
        self.reach, self._heads = call.get("max_ngram_size") - 1, call.get("n_head_per_ngram")
        self._multipliers, self._sizes, self._offsets = multipliers[: self.reach + 1], sizes, offsets
        self._filler = call.get("pad_id") if eos is None else eos.item()
        self._resets = eos is not None and bool(call.get("reset_on_eos"))

    def history(self, ids: Array, past: Array | None, row: int) -> Array:
        return np.concatenate([np.full(self.reach, self._filler, ids.dtype) if past is None else past[row], ids])

    def hashes(self, history: Array, segments: Array | None) -> Array:
        """`segments` has one for each id of `history`."""
        positions = np.arange(self.reach, len(history))[:, None] - np.arange(self.reach + 1)
        grams = history[positions]
        cut = (grams[:, 1:] == self._filler) & self._resets
        if segments is not None:
            cut |= np.diff(segments[positions]) != 0
        grams[:, 1:][np.logical_or.accumulate(cut, 1)] = self._filler
        mixes = np.bitwise_xor.accumulate(grams * self._multipliers, 1)[:, 1:]
        hashes = np.repeat(mixes, self._heads, 1) % self._sizes
        return np.asarray(hashes if self._offsets is None else hashes + self._offsets)


def _with_past(segments: Array, reach: int) -> Array:
    """Where nothing tells, the past is of the first token's segment."""
    return np.concatenate([np.repeat(segments[:1] if len(segments) else 0, reach), segments])


@kernel("com.microsoft:NGramHashMapping")
def _ngram_hashes(
    call: Invocation, ids: Array, multipliers: Array, sizes: Array, *optional: Array | None
) -> list[Array]:
    past, offsets, eos, segments = padded(optional, 4)
    hasher = _Hasher(call, multipliers, sizes, offsets, eos)
    hashes, present = np.zeros((*ids.shape, len(sizes)), ids.dtype), np.zeros((len(ids), hasher.reach), ids.dtype)
    for row, own in enumerate(ids):
        history = hasher.history(own, past, row)
        hashes[row] = hasher.hashes(history, None if segments is None else _with_past(segments[row], hasher.reach))
        present[row] = history[-hasher.reach :]
    return [hashes, present]


@kernel("com.microsoft:VarlenNGramHashMapping")
def _packed_ngram_hashes(
    call: Invocation, ids: Array, multipliers: Array, sizes: Array, starts: Array, *optional: Array | None
) -> list[Array]:
    past, offsets, eos, segments, past_segments, captures = padded(optional, 6)
    hasher = _Hasher(call, multipliers, sizes, offsets, eos)
    reach, capacity = hasher.reach, call.get("state_update_capacity", 0)
    states = np.full((len(starts) - 1, capacity, reach), call.get("pad_id"), ids.dtype)
    hashes, present, present_segments = [], [], []
    for row, (start, end) in enumerate(itertools.pairwise(starts)):
        history = hasher.history(ids[start:end], past, row)
        own = np.zeros(len(history), np.int32) if segments is None else _with_past(segments[start:end], reach)
        if segments is not None and past_segments is not None:
            own[:reach] = past_segments[row]
        hashes.append(hasher.hashes(history, own))
        present.append(history[-reach:])
        present_segments.append(own[-reach:])
        for at in range(0 if captures is None else min(captures[row], capacity, end - start)):
            states[row, at] = history[at + 1 : at + 1 + reach]
    return [np.concatenate(hashes), np.stack(present), np.stack(present_segments), states]
