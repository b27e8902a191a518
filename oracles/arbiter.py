"""Says whether a session's outputs are right, by their error against the float64 reference.

Outputs within a few last bits of the reference pass at once. For the others the reference is evaluated again
several times with every input and every inexact result nudged by its last bits. How far each output element then
moves is how far a correct kernel could be off, ties and cancellation included.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import ml_dtypes
import numpy as np

from ortfuzz.generators.case import Case, InvalidGraph, split_step
from ortfuzz.generators.dtypes import epsilon, is_float
from ortfuzz.generators.protos import reads
from ortfuzz.generators.value import Array, Feeds, Value, parts, tensors_of
from ortfuzz.oracles.allowance import Allowance, Loss
from ortfuzz.oracles.intended import SATURATION, allowances, can_saturate
from ortfuzz.oracles.outcome import Verdict, Witness
from ortfuzz.oracles.reference.interpreter import Evaluation, Interpreter
from ortfuzz.oracles.reference.kernel import Invocation, Unevaluable, largest_float
from ortfuzz.oracles.reference.nodes import Disturbance
from ortfuzz.oracles.reference.tensor import Operands, Tensor

_TRIALS = 13
_FIRST_TRIALS = 3
# Tolerances in last bits of an output's largest element. Single and double precision kernels use polynomial
# approximations and long sums; half precision ones compute in float32 and round once.
_LAST_BITS = {2: 2.0, 4: 100.0, 8: 100.0}
_NUDGE_BITS = {2: 1.0, 4: 8.0, 8: 8.0}
# How far a float of ordinary size may be moved by being nudged twice.
_NUDGED_ONE = 2 * _NUDGE_BITS[4] * 2.0**-23
_SPREAD_FACTOR = 2.0
_BASELINE_FACTOR = 4.0
# An element that nudging moves by this share of the output's scale cannot tell right from wrong.
_UNSTABLE_SHARE = 0.25
# A difference between two sessions of this share is no rounding, whatever nudging does.
_GROSS_SHARE = 0.01
_ORDINARY = 2.0
_DWARFING = 256.0
_SMALLEST_NORMAL = 2.0**-126

# An output, and the position of one of its tensors among its `parts`.
Part = tuple[str, int]


@dataclass(frozen=True)
class Judgement:
    """Of one output. `message` says what is wrong or untested.

    `intended` marks an output that the kernels' ordinary rounding does not explain, and a row of intended.py does.
    `losses` are the intended losses that this takes. There are none if an optimizer only rounds in another way.
    `error` is the largest of an output that is or would be wrong, as a share of its largest right element.
    """

    verdict: Verdict
    message: str = ""
    tolerance: float = 0.0
    part: int = 0
    witness: Witness | None = Witness.REFERENCE
    misshapen: bool = False
    intended: bool = False
    losses: tuple[Loss, ...] = ()
    error: float = 0.0


RIGHT = Judgement(Verdict.CLEAN)
_UNSTABLE = Judgement(Verdict.UNJUDGED, "it changes with the last bit of the inputs")
_OPEN = Judgement(Verdict.UNJUDGED, "the spec leaves every element open", witness=None)
_SATURATED = Judgement(Verdict.UNJUDGED, "its 8-bit products can saturate", intended=True, losses=(SATURATION,))


def precision(dtype: np.dtype[Any]) -> float:
    # ORT keeps float attributes such as alpha and epsilon in single precision, whatever the data's type.
    return max(epsilon(dtype), epsilon(np.dtype(np.float32)))


def last_bits(dtype: np.dtype[Any], scale: Any) -> Any:
    """Of a float, or of each in an array."""
    return _LAST_BITS[dtype.itemsize] * precision(dtype) * np.maximum(scale, 2.0**-10) if is_float(dtype) else 0.0


def _most_unexplained(dtype: np.dtype[Any], scale: float) -> float:
    """However small an output is, a gross error in it has to be explained by nudging."""
    if not is_float(dtype):
        return 0.0
    underflow = max(2 * float(ml_dtypes.finfo(dtype).smallest_subnormal), _SMALLEST_NORMAL)
    return max(_GROSS_SHARE, last_bits(dtype, 1.0)) * scale + underflow


def scales(expected: Array, left_open: Array | bool = False) -> Array | float:
    """The size that each element's last bits go by: the largest one's, unless that dwarfs it as a mask does."""
    judged = ~np.broadcast_to(left_open, expected.shape)
    largest = magnitude(expected[judged])
    if largest < _DWARFING or not is_float(expected.dtype):
        return largest
    sizes = np.abs(expected.astype(np.float64))
    rising = np.sort(np.maximum(sizes[judged & np.isfinite(sizes)], 1))
    below = rising[:-1][rising[1:] / _DWARFING >= rising[:-1]]
    return np.where(sizes <= below[0], below[0], largest) if below.size else largest


def nudge(values: Array, dtype: np.dtype[Any], rng: np.random.Generator) -> Array:
    """Never past the type's limit."""
    return _moved(values, dtype, rng.uniform(-1, 1, values.shape))


def _moved(values: Array, dtype: np.dtype[Any], direction: Array | float) -> Array:
    factors, limit = 1 + _NUDGE_BITS[dtype.itemsize] * precision(dtype) * direction, largest_float(dtype)
    return np.asarray(values * np.where(np.abs(values) > limit / 2, np.minimum(factors, 1), factors))


def distance(a: Array, b: Array) -> Array:
    """Zero where both are the same infinity or NaN; infinite where only one is."""
    if a.dtype == object:
        return np.where(a == b, 0.0, np.inf)
    if a.dtype.itemsize == 8 and a.dtype.kind in "iu" and a.dtype == b.dtype:
        return np.asarray(np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64), np.float64)
    with np.errstate(all="ignore"):
        a, b = a.astype(np.float64), b.astype(np.float64)
        gap = np.asarray(np.abs(a - b))
    if not np.isfinite(gap).all():
        gap = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, np.where(np.isfinite(gap), gap, np.inf))
    return gap


def magnitude(values: Array) -> float:
    if values.dtype == object:
        return 1.0
    sizes = np.abs(values.astype(np.float64))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def misfit(actual: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Judgement | None:
    if actual.dtype != dtype:
        return Judgement(Verdict.FAILS, f"has type {actual.dtype}, not {dtype}")
    if actual.shape != shape:
        return Judgement(Verdict.FAILS, f"has shape {list(actual.shape)}, not {list(shape)}", misshapen=True)
    return None


def _spelled(values: Array, at: tuple[Any, ...]) -> str:
    if values.dtype == object:
        return repr(values[at])
    return str(values[at]) if values.dtype.kind in "iu" else f"{float(values[at]):.6g}"


def rule(actual: Array, expected: Array, floor: Array | float, spread: Array) -> Judgement:
    """Compare one tensor, given the error that rounding explains and how far nudging moves each element."""
    scale = magnitude(expected)
    unstable = spread > _UNSTABLE_SHARE * scale
    # A few trials do not find the reach of an integer that jumps about, as a hash does.
    jumps = np.where(unstable, 2 * scale, 0) if expected.dtype.kind in "iu" else 0
    error, tolerance = distance(actual, expected), floor + _SPREAD_FACTOR * spread + jumps
    excess = np.where(error > tolerance, error, -1.0)
    if (excess >= 0).any():
        at = np.unravel_index(int(excess.argmax()), excess.shape)
        got, wanted = (_spelled(each, at) for each in (actual, expected))
        message = f"is {got} at {[int(i) for i in at]}, not {wanted}"
        judged = np.broadcast_to(np.isfinite(floor), error.shape)
        share = float(error[judged].max()) / (magnitude(expected[judged]) or 1.0)
        return Judgement(Verdict.FAILS, message, float(np.broadcast_to(tolerance, error.shape)[at]), error=share)
    excused = (error > floor) & unstable
    return _UNSTABLE if excused.any() else RIGHT


def unless_gross(judgement: Judgement, actual: Array, baseline: Array, ignored: Array | bool = False) -> Judgement:
    """A tolerance that lets two sessions differ grossly has proved nothing."""
    if judgement.verdict is not Verdict.CLEAN or baseline.shape != actual.shape or not is_float(actual.dtype):
        return judgement
    gap, scale = np.where(ignored, 0, distance(actual, baseline)), scales(baseline)
    if (gap <= np.maximum(_GROSS_SHARE * scale, _BASELINE_FACTOR * last_bits(actual.dtype, scale))).all():
        return judgement
    message = f"optimizing moves it by {gap.max():.2g}, but the model amplifies rounding as far"
    return replace(judgement, verdict=Verdict.UNJUDGED, message=message)


def worst(judgements: Iterable[Judgement]) -> Judgement:
    def order(each: Judgement) -> tuple[int, bool, float]:
        return list(Verdict).index(each.verdict), not each.intended, -each.error if each.intended else 0.0

    return min(judgements, key=order, default=RIGHT)


def of_parts(name: str, actual: Value, count: int, judge: Callable[[int, Array], Judgement]) -> Judgement:
    """The worst judgement of an output's tensors, of which `count` are expected, with a failure put into words."""
    if isinstance(actual, np.ndarray):
        return _worded(judge(0, actual), f"output {name!r}")
    judgements = [replace(judge(at, array), part=at) for at, array in enumerate(parts(actual)[:count])]
    # An item with no witness does not hide the others. A length alone vouches for nothing.
    witnessed = [each for each in judgements if each.witness]
    judgement = worst(witnessed if len(witnessed) > 1 else judgements)
    if judgement.verdict is Verdict.CLEAN and len(witnessed) < len(judgements):
        return replace(judgement, message=f"in part: {worst(judgements).message}")
    if actual is None and judgement.verdict is Verdict.FAILS:
        return replace(judgement, message=f"output {name!r} has no value")
    return _worded(judgement, f"{f'part {judgement.part}' if judgement.part else 'the length'} of output {name!r}")


def _worded(judgement: Judgement, subject: str) -> Judgement:
    fails = judgement.verdict is Verdict.FAILS
    return replace(judgement, message=f"{subject} {judgement.message}") if fails else judgement


def _flat(evaluation: Evaluation) -> dict[Part, Tensor]:
    return {
        (name, at): part if isinstance(part, Tensor) else Tensor.of(part)
        for name, held in evaluation.outputs.items()
        if not isinstance(held, Unevaluable)
        for at, part in enumerate(parts(held))
    }


def _too_large(tensor: Tensor) -> Array:
    if not is_float(tensor.dtype):
        return np.zeros(tensor.values.shape, bool)
    return np.asarray(np.isfinite(tensor.values) & (np.abs(tensor.values) > largest_float(tensor.dtype)))


def _open(tensor: Tensor) -> Array:
    """The elements that are known at once to have no one right value."""
    return _too_large(tensor) if tensor.undefined is None else np.asarray(_too_large(tensor) | tensor.undefined)


class _MarkUndefined(Disturbance):
    undefined = float("nan")


class _MarkAnyNumber(Disturbance):
    any_number = float("nan")


class _Survey(Disturbance):
    """Changes nothing, and notes the rows that give some node slack."""

    def __init__(self, rows: Sequence[Allowance]) -> None:
        self._rows, self.active = rows, set[Allowance]()

    def result(self, call: Invocation, operands: Operands, tensor: Tensor) -> Array:
        self.active.update(row for row in self._rows if call.op in row.ops and np.any(row.slack(call, operands)))
        return tensor.values


class _RefuseSaturation(Disturbance):
    def operands(self, call: Invocation, operands: Operands) -> Operands:
        if can_saturate(call, operands):
            raise Unevaluable(SATURATION.reason)
        return operands


class _Round(Disturbance):
    """The model's own arithmetic. It can cancel to exactly zero, which no nudge ever does."""

    def result(self, call: Invocation, operands: Operands, tensor: Tensor) -> Array:
        if not is_float(tensor.dtype):
            return tensor.values
        rounded = tensor.values.astype(tensor.dtype).astype(np.float64)
        # The terms of a result that is too small for full precision may each have underflowed.
        return np.where((rounded != tensor.values) & (np.abs(rounded) < _SMALLEST_NORMAL), 0.0, rounded)


def _levelled(values: Array, slack: Array | float, otherwise: Array) -> Array:
    """A value may level off at exactly 0 or 1, which a Cast to bool or an Equal tells from any other error."""
    reach, sizes = np.where(slack, slack + _NUDGED_ONE, 0), np.abs(values)
    return np.where(sizes <= reach, 0.0, np.where(np.abs(sizes - 1) <= reach, np.sign(values), otherwise))


class _Nudge(Disturbance):
    def __init__(self, trial: int, rows: Sequence[Allowance]) -> None:
        self._rng, self._rows = np.random.default_rng(trial), rows
        # The first two trials push every value one way, so that each tie is seen from both sides.
        self._direction = (1.0, -1.0)[trial] if trial < 2 else None
        self._levels_off = trial == _FIRST_TRIALS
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


class Arbiter:
    """The reference's judge for one case. Construction raises what Interpreter does."""

    def __init__(self, case: Case, window_extra: int = 0) -> None:
        self._interpreter = Interpreter(case, window_extra)
        self.evaluation = self._interpreter.evaluate()
        self._expected, self._case, self._config = _flat(self.evaluation), case, case.settings.config
        self._active: dict[tuple[str, ...], tuple[Allowance, ...]] = {}
        self._spreads: dict[tuple[Allowance, ...], list[dict[Part, Array]]] = {}

    @cached_property
    def overflows(self) -> bool:
        """Whether a value on the way to the outputs is too large for its type. A kernel may or may not keep it."""
        outputs = {id(tensor.values) for tensor in self._expected.values()}
        inner = (tensor for tensor in self.evaluation.trace if id(tensor.values) not in outputs)
        return any(_too_large(tensor).any() for tensor in inner if not tensor.arbitrary)

    @cached_property
    def finite(self) -> bool:
        """Whether every value is finite in the type that the model gives it."""
        return all(
            (np.abs(tensor.values) <= largest_float(tensor.dtype)).all()
            for tensor in self.evaluation.trace
            if is_float(tensor.dtype) and not tensor.arbitrary
        )

    @property
    def has_fixed_values(self) -> bool:
        """Whether some element of an output is known at once to have one right value."""
        return any(not (each.arbitrary or _open(each).all()) for each in self._expected.values())

    def _largest_input(self, output: str) -> float:
        """Of those that it depends on."""
        needed = {output, split_step(output)[0]}
        for node in reversed(self._case.model.graph.node):
            if not needed.isdisjoint(node.output):
                needed.update(reads(node))
        fed = (each for key, each in tensors_of(self._case.feeds).items() if {key, split_step(key)[0]} & needed)
        return max((magnitude(each) for each in fed if is_float(each.dtype)), default=0)

    @cached_property
    def _undefined(self) -> dict[Part, Array]:
        """The elements that the spec leaves undefined."""
        return {part: moved | _open(self._expected[part]) for part, moved in self._marked(_MarkUndefined()).items()}

    @cached_property
    def _any_number(self) -> dict[Part, Array]:
        """The elements that rounding leaves open, though the spec's formula gives a number."""
        return self._marked(_MarkAnyNumber())

    def _marked(self, marking: Disturbance) -> dict[Part, Array]:
        marked = {part: tensor.values for part, tensor in self._evaluated(marking).items()}
        return {
            part: distance(marked[part], values) > 0
            if part in marked and marked[part].shape == values.shape
            else np.ones(values.shape, bool)
            for part, (values, *_) in self._expected.items()
        }

    @cached_property
    def _unsaturated(self) -> set[Part]:
        """Those that depend on no 8-bit products that can saturate."""
        return set(self._evaluated(_RefuseSaturation()))

    def expected(self, part: Part) -> Array | None:
        """The reference's value of one tensor, masked where it is undefined."""
        if part not in self._expected:
            return None
        values, undefined = self._expected[part].values, self._undefined[part]
        # numpy's own filler for a type that it does not know cannot be unpickled.
        return np.ma.array(values, mask=undefined, fill_value=values.flat[0]) if undefined.any() else values

    def judge(self, name: str, actual: Value, fired: tuple[str, ...] = (), baseline: Value = None) -> Judgement:
        """`baseline` is the output of an unoptimized session that was judged right; its own error is allowed too."""
        held = self.evaluation.outputs[name]
        if isinstance(held, Unevaluable):
            return Judgement(Verdict.UNJUDGED, str(held), witness=None)
        own = dict(enumerate(parts(baseline) if baseline is not None else ()))
        return of_parts(name, actual, len(parts(held)), lambda at, x: self._judge((name, at), x, fired, own.get(at)))

    def judge_all(self, outputs: Feeds, fired: tuple[str, ...] = ()) -> Judgement:
        """The worst judgement of the outputs that the reference has a value for."""
        judgements = [self.judge(name, outputs[name], fired) for name in self.evaluation.outputs if name in outputs]
        return worst([each for each in judgements if each.witness] or [Judgement(Verdict.UNJUDGED)])

    def _judge(self, part: Part, actual: Array, fired: tuple[str, ...], baseline: Array | None) -> Judgement:
        expected, dtype, arbitrary, _ = self._expected[part]
        if arbitrary:
            return Judgement(Verdict.UNJUDGED, arbitrary, witness=None)
        if wrong := misfit(actual, expected.shape, dtype):
            shape_moves = actual.dtype == dtype and self._spread(part, self._rows(fired)).shape != expected.shape
            return _UNSTABLE if shape_moves else wrong
        left_open = _open(self._expected[part])
        if left_open.size and left_open.all():
            return _OPEN
        error, most = distance(actual, expected), _most_unexplained(dtype, magnitude(expected[~left_open]))
        floor = np.minimum(last_bits(dtype, scales(expected, left_open)), most)
        if (error <= floor).all() or (self._undefined[part] | (error <= floor)).all():
            return RIGHT
        undefined = self._undefined[part] | (self._any_number[part] & np.isfinite(error))
        if undefined.all():
            return _OPEN
        if baseline is None and dtype.itemsize > 2:
            # Terms of ordinary size may cancel, and leave their rounding on a result that is far smaller.
            floor = np.maximum(floor, min(last_bits(dtype, min(self._largest_input(part[0]), _ORDINARY)), most))
        if baseline is not None and is_float(dtype):
            own = np.where(undefined, 0, distance(baseline, expected))
            floor = np.maximum(floor, _BASELINE_FACTOR * float(own.max(initial=0, where=own < 16 * floor)))
        ruling = partial(rule, actual, expected, np.where(undefined, np.inf, floor))
        judgement = self._with_fewest_rows(partial(self._ruled, part, ruling), fired)
        if baseline is not None:
            return unless_gross(judgement, actual, baseline, undefined | (error <= floor))
        if judgement.verdict is Verdict.FAILS and part not in self._unsaturated:
            return replace(_SATURATED, error=judgement.error)
        return judgement

    def _ruled(self, part: Part, ruling: Callable[[Array], Judgement], rows: tuple[Allowance, ...]) -> Judgement:
        # Most outputs are cleared by the first few trials, since more trials only widen the tolerance.
        for trials in (1, _FIRST_TRIALS, _TRIALS):
            if (judgement := ruling(self._spread(part, rows, trials))) is RIGHT:
                break
        return judgement

    def _with_fewest_rows(
        self, ruled: Callable[[tuple[Allowance, ...]], Judgement], fired: tuple[str, ...]
    ) -> Judgement:
        """By the kernels' ordinary rounding if that will do, and else with the intended losses that it takes."""
        strict = ruled(rounding := tuple(row for row in allowances((), self._config) if not row.remedy))
        if strict.verdict is not Verdict.FAILS or (rows := self._rows(fired)) == rounding:
            return strict
        judgement = ruled(rows)
        if judgement.verdict is Verdict.FAILS:
            return judgement
        for row in [row for row in rows if row.remedy]:
            fewer = tuple(each for each in rows if each is not row)
            if (without := ruled(fewer)).verdict is not Verdict.FAILS:
                rows, judgement = fewer, without
        losses = tuple(row.loss for row in rows if row.remedy)
        return replace(judgement, intended=True, losses=losses, error=strict.error)

    def _rows(self, fired: tuple[str, ...]) -> tuple[Allowance, ...]:
        """Those of the kernels' ordinary rounding, and the others that bear on this case."""
        if fired not in self._active:
            rows = allowances(fired, self._config)
            self._evaluated(survey := _Survey(rows))
            self._active[fired] = tuple(
                row for row in rows if row in survey.active or not (row.remedy or row.optimizers)
            )
        return self._active[fired]

    def _evaluated(self, disturbance: Disturbance) -> dict[Part, Tensor]:
        try:
            return _flat(self._interpreter.evaluate(disturbance))
        except (Unevaluable, InvalidGraph):
            return {}

    def _spread(self, part: Part, rows: tuple[Allowance, ...], trials: int = _TRIALS) -> Array:
        """How far each element moves under nudging. Where the shape itself moves, one infinite value."""
        expected = self._expected
        spreads = self._spreads.setdefault(rows, [{key: np.zeros(each.values.shape) for key, each in expected.items()}])
        while len(spreads) <= trials:
            nudged = self._evaluated(_Round() if len(spreads) == _TRIALS else _Nudge(len(spreads) - 1, rows))
            spreads.append({key: _widened(spreads[-1][key], nudged.get(key), each) for key, each in expected.items()})
        return _pooled(spreads[trials][part], expected[part], self._undefined[part] | self._any_number[part])


def _widened(spread: Array, nudged: Tensor | None, expected: Tensor) -> Array:
    if nudged and nudged.values.shape == spread.shape == expected.values.shape:
        return np.maximum(spread, distance(nudged.values, expected.values))
    return np.full((1,) * (expected.values.ndim + 1), np.inf)


def _pooled(spread: Array, expected: Tensor, left_open: Array) -> Array:
    """A dozen trials can leave one element nearly still by chance, so each gets at least the typical movement."""
    if spread.shape != left_open.shape or left_open.all() or not is_float(expected.dtype):
        return spread
    judged = np.sort(spread[~left_open])
    return np.asarray(np.maximum(spread, judged[(judged.size - 1) // 2]))
