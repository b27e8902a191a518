"""Reads an entry to give a node's invented inputs values that suit it."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.operators.checking import Given
from ortfuzz.generators.operators.node import Operand, Place, Wanted
from ortfuzz.generators.value import Array


class _Inventing(Given):
    free: Collection[int] = ()
    invented: dict[int, Array]

    def argument(
        self, place: Place, *choices: Any, default: Any = None, present: bool | None = None, dtype: int = 0
    ) -> Any:
        slot = None if self._is_attribute(place) else self.slot(place)
        if slot is not None and (old := self._free_array(slot)) is not None:
            fitting = next((each for each in choices if np.size(each) == old.size), None)
            self._give(slot, old if fitting is None else np.reshape(fitting, old.shape))
        return super().argument(place, *choices, default=default)

    def _tensor(self, slot: int, wanted: Wanted) -> Operand:
        old, bounds = self._free_array(slot), wanted.span or wanted.within
        if old is not None and wanted.data:
            self._give(slot, np.broadcast_to(wanted.data(self.rng(""), old.shape), old.shape))
        elif old is not None and bounds and old.size and not bounds[0] <= old.min() <= old.max() <= bounds[1]:
            low, high = bounds
            spread = is_float(old.dtype) and np.isfinite(bounds).all()
            self._give(
                slot, self.rng("").uniform(low, high, old.shape) if spread else old.astype(float).clip(low, high)
            )
        return super()._tensor(slot, wanted)

    def _free_array(self, slot: int) -> Array | None:
        operand = self.operand(slot) if slot in self.free and slot not in self.invented else None
        return operand.array if operand else None

    def _give(self, slot: int, values: Array) -> None:
        operand = self._inputs[slot]
        assert operand and operand.array is not None
        self.invented[slot] = np.array(values).astype(operand.array.dtype)
        self._inputs[slot] = operand._replace(array=self.invented[slot])


def suitable_values(
    key: tuple[str, str],
    opset: int,
    attributes: Mapping[str, Any],
    inputs: Sequence[Operand | None],
    outputs: Sequence[bool],
    free: Collection[int],
) -> dict[int, Array]:
    """New values, in their present shapes, for those of the `free` inputs that the entry has a view on."""
    node = _Inventing(key[1], key[0], opset, attributes, inputs, outputs)
    node.free, node.invented = free, {}
    # A rule that is still broken is for the validator to report.
    with contextlib.suppress(InvalidGraph):
        node.check()
    return node.invented
