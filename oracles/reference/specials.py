"""Marks the results that depend on a NaN, an infinity or a huge float, where an operator's spec leaves them open."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.operators import Specials
from ortfuzz.generators.value import Array, mapped
from ortfuzz.oracles.reference.kernel import Unevaluable, largest_float
from ortfuzz.oracles.reference.tensor import Held, Tensor, depending, tensors_in

_REASON = "the spec does not say what NaN, infinity or overflow gives here"
_STAND_INS = (777.0, -777.0, 0.0)


@cache
def _huge(dtype: np.dtype[Any]) -> float:
    """Past this a sum of squares overflows. Half precision is summed in single."""
    return float(max(largest_float(dtype), 3e38) ** 0.4)


def _special(tensor: Tensor, specials: Specials) -> Array:
    if not is_float(tensor.dtype):
        return np.zeros((), bool)
    if specials is Specials.NAN_OPEN:
        return np.isnan(tensor.values)
    special = ~(np.abs(tensor.values) < _huge(tensor.dtype))
    return special & np.isfinite(tensor.values) if specials is Specials.HUGE_OPEN else special


def left_open(
    specials: Specials, operands: list[Held], results: list[Held], compute: Callable[[list[Held]], list[Held]]
) -> list[Held]:
    """An element depends on the special values if it changes when others stand in for them."""
    if specials is Specials.DEFINED:
        return results
    others: list[list[Tensor]] = []
    if any(_special(tensor, specials).any() for tensor in tensors_in(operands)):
        if specials is Specials.SPREAD:
            return depending(results, _REASON)
        try:
            others = [tensors_in(compute(_replaced(operands, specials, stand_in))) for stand_in in _STAND_INS]
        except (Unevaluable, InvalidGraph):
            return depending(results, _REASON)
    elif specials is Specials.HUGE_OPEN:
        return results
    own = tensors_in(results)
    if any([each.values.shape for each in other] != [each.values.shape for each in own] for other in others):
        return depending(results, _REASON)
    marked = {id(tensor): _marked(tensor, [other[at] for other in others], specials) for at, tensor in enumerate(own)}
    return list(mapped(results, lambda tensor: marked[id(tensor)]))


def _replaced(operands: list[Held], specials: Specials, stand_in: float) -> list[Held]:
    def replace(tensor: Tensor) -> Tensor:
        special = _special(tensor, specials)
        return tensor._replace(values=np.where(special, stand_in, tensor.values)) if special.any() else tensor

    return list(mapped(operands, replace))


def _marked(tensor: Tensor, others: list[Tensor], specials: Specials) -> Tensor:
    """A NaN that such an operator makes itself, as from 0 / 0, is open too. So is an infinity beside the specials."""
    undefined = np.asarray(tensor.values != tensor.values)
    if others and specials is not Specials.NAN_OPEN and is_float(tensor.dtype):
        undefined = ~np.isfinite(tensor.values)
    for other in others:
        undefined = undefined | (other.values != tensor.values)
    if not undefined.any():
        return tensor
    return tensor._replace(
        undefined=np.asarray(undefined if tensor.undefined is None else undefined | tensor.undefined)
    )
