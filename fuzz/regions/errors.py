"""How far two values are apart, as a share of the second's size. Large tensors are taken in pieces."""

import math

import numpy as np

from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.value import Array, Value, parts
from ortfuzz.oracles import judgement

_PIECE = 1 << 16
# As in the arbiter, a tensor of tiny values is allowed the error of larger ones.
_LEAST_SCALE = 2.0**-10


def relative_error(actual: Value, expected: Value) -> float:
    """Infinite if their shapes differ, or only one is finite somewhere."""
    if actual is expected:
        return 0.0
    ours, theirs = parts(actual), parts(expected)
    return max(map(_between, ours, theirs)) if len(ours) == len(theirs) else math.inf


def _between(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return math.inf
    ours, theirs, gap, scale = actual.reshape(-1), expected.reshape(-1), 0.0, _LEAST_SCALE
    for start in range(0, ours.size, _PIECE):
        a, b = ours[start : start + _PIECE], theirs[start : start + _PIECE]
        with np.errstate(all="ignore"):
            quick = float(np.abs(a - b).max()) if a.dtype.kind == b.dtype.kind == "f" else math.nan
        if math.isfinite(quick):
            gap, scale = max(gap, quick), max(scale, float(np.abs(b).max()))
        else:
            gap, scale = max(gap, float(judgement.distance(a, b).max())), max(scale, judgement.magnitude(b))
    return gap / scale


def rounding(value: Value) -> float:
    """The relative error that one correct kernel may have."""
    return max((judgement.last_bits(each.dtype, 1.0) for each in parts(value) if is_float(each.dtype)), default=0.0)


def agree(actual: Value, expected: Value, factor: float = 1.0) -> bool:
    same_types = [each.dtype for each in parts(actual)] == [each.dtype for each in parts(expected)]
    return same_types and relative_error(actual, expected) <= factor * rounding(expected)
