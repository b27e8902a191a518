"""Says whether a session's outputs are right, by their error against the float64 reference.

Outputs within a few last bits of the reference pass at once. For the others the reference is evaluated again
several times with every input and every inexact result nudged by its last bits. How far each output element then
moves is how far a correct kernel could be off, ties and cancellation included.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from ortfuzz.generators.case import Array, Case, Feeds
from ortfuzz.generators.dtypes import epsilon, is_float
from ortfuzz.oracles.intended import Allowance, allowances
from ortfuzz.oracles.reference.interpreter import Disturbance, Interpreter, Operands, Tensor
from ortfuzz.oracles.reference.kernel import Invocation, Unevaluable

_TRIALS = 13
_FIRST_TRIALS = 3
# Tolerances in last bits of an output's largest element. Single and double precision kernels use polynomial
# approximations and long sums; half precision ones compute in float32 and round once.
_LAST_BITS = {2: 2.0, 4: 100.0, 8: 100.0}
_NUDGE_BITS = {2: 1.0, 4: 8.0, 8: 8.0}
_SPREAD_FACTOR = 2.0
_BASELINE_FACTOR = 4.0
# An element that nudging moves by this share of the output's scale cannot tell right from wrong.
_UNSTABLE_SHARE = 0.25


class Ruling(Enum):
    RIGHT = "right"
    WRONG = "wrong"
    UNSTABLE = "unstable"


@dataclass(frozen=True)
class Judgement:
    """For a wrong output: its name, what is wrong, and the tolerance that it exceeded."""

    ruling: Ruling
    output: str = ""
    message: str = ""
    tolerance: float = 0.0


RIGHT = Judgement(Ruling.RIGHT)


def precision(dtype: np.dtype[Any]) -> float:
    # ORT keeps float attributes such as alpha and epsilon in single precision, whatever the data's type.
    return max(epsilon(dtype), epsilon(np.dtype(np.float32)))


def last_bits(dtype: np.dtype[Any], scale: float) -> float:
    return _LAST_BITS[dtype.itemsize] * precision(dtype) * max(scale, 2.0**-10) if is_float(dtype) else 0.0


def nudge(values: Array, dtype: np.dtype[Any], rng: np.random.Generator) -> Array:
    return np.asarray(values * (1 + _NUDGE_BITS[dtype.itemsize] * precision(dtype) * rng.uniform(-1, 1, values.shape)))


def distance(a: Array, b: Array) -> Array:
    """Zero where both are the same infinity or NaN; infinite where only one is."""
    if a.dtype == object:
        return np.where(a == b, 0.0, np.inf)
    if a.dtype.itemsize == 8 and a.dtype.kind in "iu" and a.dtype == b.dtype:
        return np.asarray(np.maximum(a, b) - np.minimum(a, b), np.float64)
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(invalid="ignore"):
        gap = np.asarray(np.abs(a - b))
    if not np.isfinite(gap).all():
        gap = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, np.where(np.isfinite(gap), gap, np.inf))
    return gap


def magnitude(values: Array) -> float:
    if values.dtype == object:
        return 1.0
    sizes = np.abs(values.astype(np.float64))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def misfit(name: str, actual: Array | None, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Judgement | None:
    if actual is None:
        return Judgement(Ruling.WRONG, name, f"output {name!r} is missing")
    if actual.dtype != dtype:
        return Judgement(Ruling.WRONG, name, f"output {name!r} has type {actual.dtype}, not {dtype}")
    if actual.shape != shape:
        return Judgement(Ruling.WRONG, name, f"output {name!r} has shape {list(actual.shape)}, not {list(shape)}")
    return None


def rule(name: str, actual: Array, expected: Array, floor: Array | float, spread: Array) -> Judgement:
    """Compare one output, given the error that rounding explains and how far nudging moves each element."""
    error, tolerance = distance(actual, expected), floor + _SPREAD_FACTOR * spread
    excess = np.where(error > tolerance, error, -1.0)
    if (excess >= 0).any():
        at = np.unravel_index(int(excess.argmax()), excess.shape)
        got, wanted = (repr(x[at]) if x.dtype == object else f"{float(x[at]):.6g}" for x in (actual, expected))
        message = f"output {name!r} is {got} at {[int(i) for i in at]}, not {wanted}"
        return Judgement(Ruling.WRONG, name, message, float(np.broadcast_to(tolerance, error.shape)[at]))
    excused = (error > floor) & (spread > _UNSTABLE_SHARE * magnitude(expected))
    return Judgement(Ruling.UNSTABLE, name) if excused.any() else RIGHT


def worst(judgements: Sequence[Judgement]) -> Judgement:
    return min(
        judgements, key=lambda each: (Ruling.WRONG, Ruling.UNSTABLE, Ruling.RIGHT).index(each.ruling), default=RIGHT
    )


class _MarkUndefined(Disturbance):
    undefined = float("nan")


class _Round(Disturbance):
    """The model's own arithmetic. It can cancel to exactly zero, which no nudge ever does."""

    def result(self, call: Invocation, operands: Operands, tensor: Tensor) -> Array:
        return tensor.values.astype(tensor.dtype).astype(np.float64) if is_float(tensor.dtype) else tensor.values


class _Nudge(Disturbance):
    def __init__(self, trial: int, rows: Sequence[Allowance]) -> None:
        self._rng, self._rows = np.random.default_rng(trial), rows
        # The first two trials push every value one way, so that each tie is seen from both sides.
        self._direction = (1.0, -1.0)[trial] if trial < 2 else None
        self._to_zero = trial == _FIRST_TRIALS

    def _signs(self, shape: tuple[int, ...]) -> Array | float:
        return self._direction or np.sign(self._rng.random(shape) - 0.5)

    def _nudged(self, tensor: Tensor) -> Array:
        if self._direction is None:
            return nudge(tensor.values, tensor.dtype, self._rng)
        return tensor.values * (1 + self._direction * _NUDGE_BITS[tensor.dtype.itemsize] * precision(tensor.dtype))

    def _loosened(self, call: Invocation, operands: Operands, slot: int | None, values: Array) -> Array:
        for row in self._rows:
            if row.operand == slot and call.op in row.ops:
                slack = 1.01 * row.slack(call, operands)
                moved = values + slack * self._signs(values.shape)
                # A small value may be lost altogether, which a Cast to bool tells from any other error.
                values = np.where(np.abs(values) <= slack, 0.0, moved) if self._to_zero else moved
        return values

    def feed(self, tensor: Tensor) -> Array:
        # A fed scalar may be an exponent, and a negative number has no inexact power.
        whole = tensor.values.size == 1 and is_float(tensor.dtype) and tensor.values.item().is_integer()
        return self._nudged(tensor) if is_float(tensor.dtype) and not whole else tensor.values

    def operands(self, call: Invocation, operands: Operands) -> Operands:
        changed = list(operands)
        for slot, tensor in enumerate(operands):
            if tensor and is_float(tensor.dtype):
                # Quantizing divides or multiplies by a reciprocal first, which can tip an exact tie either way.
                values = self._nudged(tensor) if "Quantize" in call.op and slot == 0 else tensor.values
                if call.op in ("Resize", "Upsample") and slot:
                    # A scale such as 1.1 is itself rounded, and decides on which side of a pixel a coordinate falls.
                    values = np.where(values * 16 % 1 == 0, values, self._nudged(tensor))
                changed[slot] = tensor._replace(values=self._loosened(call, operands, slot, values))
        return changed

    def result(self, call: Invocation, operands: Operands, tensor: Tensor) -> Array:
        if not is_float(tensor.dtype):
            return tensor.values
        exact = tensor.values.astype(np.float32).astype(tensor.dtype).astype(np.float64) == tensor.values
        return self._loosened(call, operands, None, np.where(exact, tensor.values, self._nudged(tensor)))


class Arbiter:
    """The judge for one case. Construction raises Unevaluable or InvalidGraph if there is no reference result."""

    def __init__(self, case: Case, window_extra: int = 0) -> None:
        self._interpreter = Interpreter(case, window_extra)
        self.evaluation = self._interpreter.evaluate()
        self._spreads: dict[tuple[Allowance, ...], list[dict[str, Array]]] = {}

    @cached_property
    def overflows(self) -> bool:
        """Whether some value is NaN or infinite in the type that the model gives it."""
        return any(
            not (np.abs(tensor.values) <= float(ml_dtypes.finfo(tensor.dtype).max)).all()
            for _, tensor in self.evaluation.trace
            if is_float(tensor.dtype)
        )

    @cached_property
    def undefined(self) -> dict[str, Array]:
        """For each output, the elements that the spec leaves undefined."""
        expected = self.evaluation.outputs
        try:
            marked = self._interpreter.evaluate(_MarkUndefined()).outputs
        except Unevaluable:
            return {name: np.ones(tensor.values.shape, bool) for name, tensor in expected.items()}
        return {name: distance(marked[name].values, tensor.values) > 0 for name, tensor in expected.items()}

    def expected(self, name: str) -> Array:
        """The reference's value of one output, with NaN where it is undefined."""
        values = self.evaluation.outputs[name].values
        return np.where(self.undefined[name], np.nan, values) if self.undefined[name].any() else values

    def judge(self, outputs: Feeds, fired: tuple[str, ...] = (), baseline: Feeds | None = None) -> Judgement:
        """`baseline` is the output of an unoptimized session that was judged right; its own error is allowed too."""
        return worst([self._judge(name, outputs, fired, baseline) for name in self.evaluation.outputs])

    def _judge(self, name: str, outputs: Feeds, fired: tuple[str, ...], baseline: Feeds | None) -> Judgement:
        expected, dtype = self.evaluation.outputs[name]
        judgement = misfit(name, outputs.get(name), expected.shape, dtype)
        if judgement and "shape" in judgement.message and self._spread(allowances(fired))[name].shape != expected.shape:
            return Judgement(Ruling.UNSTABLE, name)
        if judgement:
            return judgement
        actual, floor = outputs[name], last_bits(dtype, magnitude(expected))
        error = distance(actual, expected)
        if (error <= floor).all() or (self.undefined[name] | (error <= floor)).all():
            return RIGHT
        undefined = self.undefined[name]
        if baseline is not None and is_float(dtype):
            own = np.where(undefined, 0, distance(baseline[name], expected))
            floor = max(floor, _BASELINE_FACTOR * float(own.max(initial=0, where=own < 16 * floor)))
        floors = np.where(undefined, np.inf, floor)
        # Most outputs are cleared by the first few trials, since more trials only widen the tolerance.
        if rule(name, actual, expected, floors, self._spread(allowances(()), _FIRST_TRIALS)[name]) is RIGHT:
            return RIGHT
        judgement = rule(name, actual, expected, floors, self._spread(allowances(()))[name])
        if judgement.ruling is Ruling.WRONG and allowances(fired) != allowances(()):
            judgement = rule(name, actual, expected, floors, self._spread(allowances(fired))[name])
            return judgement if judgement.ruling is Ruling.WRONG else RIGHT
        return judgement

    def _spread(self, rows: tuple[Allowance, ...], trials: int = _TRIALS) -> Mapping[str, Array]:
        """How far each element moves under nudging. Where the shape itself moves, one infinite value."""
        expected = self.evaluation.outputs
        spreads = self._spreads.setdefault(
            rows, [{name: np.zeros(each.values.shape) for name, each in expected.items()}]
        )
        while len(spreads) <= trials:
            disturbance = _Round() if len(spreads) == _TRIALS else _Nudge(len(spreads) - 1, rows)
            try:
                nudged = self._interpreter.evaluate(disturbance).outputs
            except Unevaluable:
                nudged = {}
            spreads.append(
                {name: _widened(spreads[-1][name], nudged.get(name), each) for name, each in expected.items()}
            )
        return {name: _pooled(spread, expected[name]) for name, spread in spreads[trials].items()}


def _widened(spread: Array, nudged: Tensor | None, expected: Tensor) -> Array:
    if nudged and nudged.values.shape == spread.shape == expected.values.shape:
        return np.maximum(spread, distance(nudged.values, expected.values))
    return np.full((1,) * (expected.values.ndim + 1), np.inf)


def _pooled(spread: Array, expected: Tensor) -> Array:
    """A dozen trials can leave one element nearly still by chance, so each gets at least the typical movement."""
    if not (spread.size and is_float(expected.dtype)):
        return spread
    return np.asarray(np.maximum(spread, np.sort(spread, axis=None)[(spread.size - 1) // 2]))
