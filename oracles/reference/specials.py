"""Marks the results that depend on a NaN, an infinity or a huge float, where an operator's spec leaves them open."""

import math
from functools import cache
from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.operators import Specials
from ortfuzz.generators.value import Array, mapped
from ortfuzz.oracles.reference.kernel import largest_float
from ortfuzz.oracles.reference.open_elements import Compute, open_where_changed, opened, replaced
from ortfuzz.oracles.reference.tensor import Held, Tensor, depending, tensors_in

_REASON = "the spec does not say what NaN, infinity or overflow gives here"
_STAND_INS = (777.0, -777.0, 0.0)


@cache
def _huge(dtype: np.dtype[Any]) -> float:
    """Past this a sum of squares overflows. Half precision is summed in single."""
    return float(max(largest_float(dtype), 3e38) ** 0.4)


def _special(tensor: Tensor, specials: Specials) -> Array:
    """The elements that leave open what depends on them."""
    if not is_float(tensor.dtype):
        return np.zeros((), bool)
    nan, huge = np.isnan(tensor.values), np.isfinite(tensor.values) & (np.abs(tensor.values) >= _huge(tensor.dtype))
    if specials is Specials.SPREAD:
        return np.asarray(huge | ~np.isfinite(tensor.values))
    return np.asarray(nan if specials is Specials.NAN_OPEN else nan | huge if specials is Specials.OPEN else huge)


def _can_overflow(tensors: list[Tensor]) -> bool:
    """The product of their sums of sizes bounds every sum of products, and leaves room for a factor such as alpha."""
    sizes = (np.abs(each.values.astype(np.float64)) for each in tensors)
    bound = 64 * math.prod(max(float(each.sum(where=np.isfinite(each))), 1) for each in sizes)
    return any(bound > max(largest_float(each.dtype), 3e38) for each in tensors if is_float(each.dtype))


def left_open(specials: Specials, operands: list[Held], results: list[Held], compute: Compute) -> list[Held]:
    """An element depends on the special values if it changes when others stand in for them."""
    if specials is Specials.DEFINED:
        return results
    tensors = tensors_in(operands)
    present = any(_special(tensor, specials).any() for tensor in tensors)
    if specials is Specials.OVERFLOW_OPEN:
        present = present and _can_overflow(tensors)
    if not present and specials in (Specials.HUGE_OPEN, Specials.OVERFLOW_OPEN):
        return results
    if present and specials is Specials.SPREAD:
        return depending(results, _REASON)
    # A NaN that such an operator makes itself, as from 0 / 0, is open too. So is an infinity beside the specials.
    finite_only = specials is not Specials.NAN_OPEN and (present or any(map(_has_infinity, tensors)))
    results = [mapped(each, lambda tensor: opened(tensor, _no_number(tensor, finite_only))) for each in results]
    # An infinity can hide what the others do, and so goes with them.
    kind = Specials.SPREAD if specials is Specials.OPEN else specials
    others = [replaced(operands, lambda tensor: _special(tensor, kind), each) for each in _STAND_INS if present]
    if present and any(_special(each, Specials.HUGE_OPEN).any() for each in tensors) and _can_overflow(tensors):
        # What overflows on the way may cancel or saturate in the reference, whatever number stands in for it.
        others.append(replaced(operands, lambda tensor: _special(tensor, Specials.HUGE_OPEN), math.nan))
    return open_where_changed(results, others, compute, _REASON)


def _has_infinity(tensor: Tensor) -> bool:
    return is_float(tensor.dtype) and bool(np.isinf(tensor.values).any())


def _no_number(tensor: Tensor, finite_only: bool) -> Array:
    if finite_only and is_float(tensor.dtype):
        return np.asarray(~np.isfinite(tensor.values))
    return np.asarray(tensor.values != tensor.values)
