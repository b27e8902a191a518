"""The ways in which the arbiter has the reference evaluated again, to see how far a result may move."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.value import Array
from ortfuzz.oracles.allowance import Allowance
from ortfuzz.oracles.intended import SATURATION, can_saturate
from ortfuzz.oracles.judgement import precision
from ortfuzz.oracles.reference.kernel import Invocation, Unevaluable, largest_float
from ortfuzz.oracles.reference.nodes import Disturbance
from ortfuzz.oracles.reference.tensor import Operands, Tensor

FIRST_TRIALS = 3
SMALLEST_NORMAL = 2.0**-126
_NUDGE_BITS = {2: 1.0, 4: 8.0, 8: 8.0}
# How far a float of ordinary size may be moved by being nudged twice.
_NUDGED_ONE = 2 * _NUDGE_BITS[4] * 2.0**-23


def nudge(values: Array, dtype: np.dtype[Any], rng: np.random.Generator) -> Array:
    """Never past the type's limit."""
    return _moved(values, dtype, rng.uniform(-1, 1, values.shape))


def _moved(values: Array, dtype: np.dtype[Any], direction: Array | float) -> Array:
    factors, limit = 1 + _NUDGE_BITS[dtype.itemsize] * precision(dtype) * direction, largest_float(dtype)
    return np.asarray(values * np.where(np.abs(values) > limit / 2, np.minimum(factors, 1), factors))


class MarkUndefined(Disturbance):
    undefined = float("nan")


class MarkAnyNumber(Disturbance):
    any_number = float("nan")


class Survey(Disturbance):
    """Changes nothing, and notes the rows that give some node slack."""

    def __init__(self, rows: Sequence[Allowance]) -> None:
        self._rows, self.active = rows, set[Allowance]()

    def result(self, call: Invocation, operands: Operands, tensor: Tensor) -> Array:
        self.active.update(row for row in self._rows if call.op in row.ops and np.any(row.slack(call, operands)))
        return tensor.values


class RefuseSaturation(Disturbance):
    def operands(self, call: Invocation, operands: Operands) -> Operands:
        if can_saturate(call, operands):
            raise Unevaluable(SATURATION.reason)
        return operands


class Round(Disturbance):
    """The model's own arithmetic. It can cancel to exactly zero, which no nudge ever does."""

    def result(self, call: Invocation, operands: Operands, tensor: Tensor) -> Array:
        if not is_float(tensor.dtype):
            return tensor.values
        rounded = tensor.values.astype(tensor.dtype).astype(np.float64)
        # The terms of a result that is too small for full precision may each have underflowed.
        return np.where((rounded != tensor.values) & (np.abs(rounded) < SMALLEST_NORMAL), 0.0, rounded)


def _levelled(values: Array, slack: Array | float, otherwise: Array) -> Array:
    """A value may level off at exactly 0 or 1, which a Cast to bool or an Equal tells from any other error."""
    reach, sizes = np.where(slack, slack + _NUDGED_ONE, 0), np.abs(values)
    return np.where(sizes <= reach, 0.0, np.where(np.abs(sizes - 1) <= reach, np.sign(values), otherwise))


class Nudge(Disturbance):
    def __init__(self, trial: int, rows: Sequence[Allowance]) -> None:
        self._rng, self._rows = np.random.default_rng(trial), rows
        # The first two trials push every value one way, so that each tie is seen from both sides.
        self._direction = (1.0, -1.0)[trial] if trial < 2 else None
        self._levels_off = trial == FIRST_TRIALS
        self._flips_zeros = trial == 1
        self.tie, self.scatter = self._direction or 0.0, None if self._direction else self._rng

    def _signs(self, shape: tuple[int, ...]) -> Array | float:
        return self._direction or np.sign(self._rng.random(shape) - 0.5)

    def _nudged(self, tensor: Tensor) -> Array:
        if self._direction is None:
            return nudge(tensor.values, tensor.dtype, self._rng)
        return _moved(tensor.values, tensor.dtype, self._direction)

    def _loosened(self, call: Invocation, operands: Operands, slot: int | None, values: Array) -> Array:
        for row in self._rows:
            if row.operand == slot and call.op in row.ops:
                slack = 1.01 * row.slack(call, operands)
                moved = values + slack * self._signs(values.shape)
                values = _levelled(values, slack, moved) if self._levels_off else moved
        return values

    def feed(self, tensor: Tensor) -> Array:
        # A fed scalar may be an exponent, and a negative number has no inexact power.
        whole = tensor.values.size == 1 and is_float(tensor.dtype) and tensor.values.item().is_integer()
        return self._nudged(tensor) if is_float(tensor.dtype) and not whole else tensor.values

    def weight(self, tensor: Tensor) -> Array:
        # Scalars and whole numbers are a model's parameters and masks, and are meant as they stand.
        is_data = tensor.values.size > 1 and is_float(tensor.dtype) and (tensor.values % 1).any()
        return self._nudged(tensor) if is_data else tensor.values

    def operands(self, call: Invocation, operands: Operands) -> Operands:
        changed = list(operands)
        for slot, tensor in enumerate(operands):
            if tensor and is_float(tensor.dtype):
                changed[slot] = tensor._replace(values=self._loosened(call, operands, slot, tensor.values))
        return changed

    def result(self, call: Invocation, operands: Operands, tensor: Tensor) -> Array:
        if not is_float(tensor.dtype):
            return tensor.values
        exact = tensor.values.astype(np.float32).astype(tensor.dtype).astype(np.float64) == tensor.values
        # No spec fixes the sign of a zero that was computed, and a division would make two infinities of it.
        kept = np.where(tensor.values == 0, -tensor.values, tensor.values) if self._flips_zeros else tensor.values
        return self._loosened(call, operands, None, np.where(exact, kept, self._nudged(tensor)))
