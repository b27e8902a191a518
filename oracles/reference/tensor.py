"""The values that the reference computes with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.value import Array, Value, mapped
from ortfuzz.oracles.reference.kernel import Undefined, Unevaluable

DEPENDS_ON_OPEN = "it depends on a result that the spec leaves open"


class Tensor(NamedTuple):
    """`values` is float64 for any float; `dtype` is the type that the model gives it.

    If its values are one possibility among many, as after a random operator, `arbitrary` says why. If only some
    are, `undefined` marks them.
    """

    values: Array
    dtype: np.dtype[Any]
    arbitrary: str = ""
    undefined: Array | None = None

    @classmethod
    def of(cls, array: Array) -> Tensor:
        undefined = np.ma.getmaskarray(array) if np.ma.is_masked(array) else None
        array = np.asarray(array)
        array = array.astype(object) if array.dtype.kind in "US" else array
        return cls(array.astype(np.float64) if is_float(array.dtype) else array, array.dtype, "", undefined)


Operands = Sequence[Tensor | None]
# A Value whose tensors are Tensors or, in its place, the Unevaluable that says why there is none.
Held = Any


def rounded(values: Mapping[str, Held]) -> dict[str, Value]:
    """Those that are known, in the types that the model gives them."""
    known = {name: held for name, held in values.items() if not isinstance(held, Unevaluable)}
    with np.errstate(all="ignore"):
        return {name: mapped(held, lambda each: each.values.astype(each.dtype)) for name, held in known.items()}


def tensors_in(values: Sequence[Held]) -> list[Tensor]:
    nested = [part for held in values if isinstance(held, list) for part in tensors_in(held)]
    return [held for held in values if isinstance(held, Tensor)] + nested


def why_arbitrary(operands: Sequence[Held]) -> str:
    """Why whatever is computed from these is arbitrary, or ""."""
    for tensor in tensors_in(operands):
        if tensor.arbitrary or tensor.undefined is not None:
            return tensor.arbitrary or DEPENDS_ON_OPEN
    return ""


def why_wholly_arbitrary(operands: Sequence[Held]) -> str:
    """The same, for a node that follows single open elements itself."""
    return next((tensor.arbitrary for tensor in tensors_in(operands) if tensor.arbitrary), "")


def depending(results: list[Held], arbitrary: str) -> list[Held]:
    if not arbitrary:
        return results
    if any(isinstance(item, dict) for held in results for item in (held if isinstance(held, list) else [held])):
        raise Undefined(arbitrary)
    return list(mapped(results, lambda held: held._replace(arbitrary=arbitrary) if isinstance(held, Tensor) else held))
