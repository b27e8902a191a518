"""Follows open elements through a node, so that the results which do not depend on them are still judged."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.value import Array, mapped
from ortfuzz.oracles.reference.kernel import Unevaluable
from ortfuzz.oracles.reference.tensor import DEPENDS_ON_OPEN, Held, Tensor, depending, tensors_in

Compute = Callable[[list[Held]], list[Held]]

_ELEMENTWISE = frozenset(
    "Abs Add And Cast Equal Greater GreaterOrEqual Identity IsInf IsNaN Less LessOrEqual Max Min Mul Neg Not Or Sub "
    "Where Xor".split()
)
# These move the elements of their first input, and Concat those of all.
_MOVING = frozenset("Concat Expand Flatten Gather Reshape Slice Split Squeeze Tile Transpose Unsqueeze".split())
# NaN spreads through arithmetic, and the others turn a comparison.
_STAND_INS = (np.nan, np.inf, -np.inf, 0.0)


def opened(tensor: Tensor, where: Array) -> Tensor:
    if not where.any():
        return tensor
    where = where if tensor.undefined is None else where | tensor.undefined
    return tensor._replace(undefined=np.broadcast_to(where, tensor.values.shape))


def replaced(operands: list[Held], where: Callable[[Tensor], Array], stand_in: float) -> list[Held]:
    def replace(tensor: Tensor) -> Tensor:
        chosen = where(tensor)
        return tensor._replace(values=np.where(chosen, stand_in, tensor.values)) if chosen.any() else tensor

    return list(mapped(operands, replace))


def open_where_changed(
    results: list[Held], other_operands: Sequence[list[Held]], compute: Compute, reason: str
) -> list[Held]:
    """Where other operands give another result, or an open one. If they give none like it, all is arbitrary."""
    own = tensors_in(results)
    try:
        others = [tensors_in(compute(operands)) for operands in other_operands]
    except (Unevaluable, InvalidGraph):
        return depending(results, reason)
    marked = {id(tensor): tensor for tensor in own}
    for other in others:
        if [each.values.shape for each in other] != [each.values.shape for each in own]:
            return depending(results, reason)
        for tensor, changed in zip(own, other, strict=True):
            differs = (changed.values != tensor.values) | _mask(changed) | bool(changed.arbitrary)
            marked[id(tensor)] = opened(marked[id(tensor)], np.asarray(differs))
    return list(mapped(results, lambda tensor: marked[id(tensor)]))


def _mask(tensor: Tensor) -> Array:
    return np.zeros(tensor.values.shape, bool) if tensor.undefined is None else tensor.undefined


def followed(op: str, operands: list[Held], compute: Compute) -> list[Held]:
    """The node's results, open where they depend on open elements of its operands."""
    results, partly = compute(operands), [each for each in tensors_in(operands) if each.undefined is not None]
    if not partly or op in ("Shape", "Size"):
        return results
    if not all(isinstance(each, Tensor) or each is None for each in [*operands, *results]):
        return depending(results, DEPENDS_ON_OPEN)
    if op in _ELEMENTWISE:
        return [opened(results[0], np.asarray(reduce(np.logical_or, map(_mask, partly))))]
    data, rest = (operands, []) if op == "Concat" else (operands[:1], operands[1:])
    if op in _MOVING and all(each.undefined is None for each in tensors_in(rest)):
        masks = compute([*(Tensor.of(_mask(each)) for each in data), *rest])
        return [opened(result, mask.values) for result, mask in zip(results, masks, strict=True)]
    if not all(is_float(each.dtype) for each in [*partly, *tensors_in(results)]):
        return depending(results, DEPENDS_ON_OPEN)
    others = [replaced(operands, _mask, stand_in) for stand_in in _STAND_INS]
    return open_where_changed(results, others, compute, DEPENDS_ON_OPEN)
