"""ORT's own operators on tokens: for hashing them, steering a decoder, and aligning its output."""

import itertools

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, kernel

_WORD = 2**32
# Two paths whose costs are this close, as a share of the largest sum, may change places in single precision.
_TIE = 2.0**-18


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> 32 - bits) % _WORD


def _murmur(key: bytes, seed: int) -> int:
    """MurmurHash3 with 32 bits."""
    state = seed % _WORD
    for at in range(0, len(key), 4):
        block = key[at : at + 4]
        state ^= _rotated(int.from_bytes(block, "little") * 0xCC9E2D51 % _WORD, 15) * 0x1B873593 % _WORD
        if len(block) == 4:
            state = (_rotated(state, 13) * 5 + 0xE6546B64) % _WORD
    state ^= len(key)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor % _WORD
    return state


@kernel("com.microsoft:MurmurHash3")
def _hash(call: Invocation, x: Array) -> Array:
    keys = [each.encode() if isinstance(each, str) else each.tobytes() for each in x.astype(call.dtypes[0]).flat]
    hashes = np.array([_murmur(key, call.get("seed", 0)) for key in keys], np.uint32).reshape(x.shape)
    # A NaN's bits do not survive arithmetic, nor conversion.
    return np.ma.array(hashes if call.get("positive", 1) else hashes.view(np.int32), mask=x != x)


def _occurrences(tokens: list[int], run: list[int]) -> list[int]:
    """The position after each."""
    return [end for end in range(len(run), len(tokens) + 1) if tokens[end - len(run) : end] == run]


@kernel("com.microsoft:NGramRepeatBlock")
def _block_repeats(call: Invocation, ids: Array, scores: Array) -> Array:
    result, context = scores.copy(), call.get("ngram_size") - 1
    for row, tokens in zip(result, ids.tolist(), strict=True):
        if len(tokens) > context:
            row[[tokens[end] for end in _occurrences(tokens[:-1], tokens[len(tokens) - context :])]] = -np.inf
    return result


def _suffix_match(source: list[int], tokens: list[int], sizes: range) -> int:
    """Where the source goes on after the longest suffix that it holds, or -1 if it holds that one twice.

    The operator's text says the start of the match. Its own next call needs the end, and ORT's tests expect that.
    """
    match = -1
    for size in sizes:
        ends = _occurrences(source, tokens[-size:]) if size <= len(tokens) else []
        if not ends:
            break
        match = ends[0] if len(ends) == 1 else -1
        if match == len(source):
            break
    return match


@kernel("com.microsoft:BifurcationDetector")
def _bifurcation(
    call: Invocation, source: Array, current: Array, previous: Array, predicted: Array | None = None
) -> list[Array]:
    tokens = current
    if predicted is not None:
        agreed = np.cumprod(predicted[:-1] == source[previous.item() :]).sum()
        tokens = np.concatenate([current, predicted[: agreed + 1]])
    sizes = range(call.get("min_ngram_size", 1), call.get("max_ngram_size", 3) + 1)
    return [tokens, np.full_like(previous, _suffix_match(source.tolist(), tokens.tolist(), sizes))]


@kernel("com.microsoft:DynamicTimeWarping")
def _cheapest_path(call: Invocation, x: Array) -> Array:
    if not x.size:
        raise Undefined("an empty matrix has no path")
    costs = np.nan_to_num(x.reshape(x.shape[-2:]), posinf=0, neginf=0)
    totals = {(0, 0): float(costs[0, 0])}

    def ways_to(row: int, column: int) -> list[tuple[float, tuple[int, int]]]:
        cells = ((row - 1, column - 1), (row - 1, column), (row, column - 1))
        return sorted((totals[cell], cell) for cell in cells if min(cell) >= 0)

    for row, column in itertools.islice(np.ndindex(costs.shape), 1, None):
        totals[row, column] = ways_to(row, column)[0][0] + float(costs[row, column])
    path, tied = [(len(costs) - 1, costs.shape[1] - 1)], False
    margin = _TIE * max(map(abs, totals.values()))
    while path[-1] != (0, 0):
        (total, cell), *others = ways_to(*path[-1])
        tied |= any(other - total <= margin for other, _ in others)
        path.append(cell)
    result = np.array(path[::-1], np.int32).T
    if tied:
        raise Arbitrary("several paths are the cheapest", result)
    return result
