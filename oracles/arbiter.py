"""Says whether a session's outputs are right, by their error against the float64 reference.

Outputs within a few last bits of the reference pass at once. For the others the reference is evaluated again
several times with every input and every inexact result nudged by its last bits. How far each output element then
moves is how far a correct kernel could be off, ties and cancellation included.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import ml_dtypes
import numpy as np

from ortfuzz.generators.case import Case, InvalidGraph, split_step
from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.protos import reads
from ortfuzz.generators.value import Array, Feeds, Value, parts, tensors_of
from ortfuzz.oracles.allowance import Allowance
from ortfuzz.oracles.disturbances import (
    FIRST_TRIALS,
    SMALLEST_NORMAL,
    MarkAnyNumber,
    MarkUndefined,
    Nudge,
    RefuseSaturation,
    Round,
    Survey,
)
from ortfuzz.oracles.intended import SATURATION, allowances
from ortfuzz.oracles.judgement import (
    BASELINE_FACTOR,
    GROSS_SHARE,
    RIGHT,
    UNSTABLE,
    Judgement,
    distance,
    last_bits,
    magnitude,
    misfit,
    of_parts,
    rule,
    scales,
    unless_gross,
    worst,
)
from ortfuzz.oracles.lineage import positions_behind
from ortfuzz.oracles.outcome import Verdict
from ortfuzz.oracles.reference.interpreter import Evaluation, Interpreter
from ortfuzz.oracles.reference.kernel import Unevaluable, largest_float
from ortfuzz.oracles.reference.nodes import Disturbance
from ortfuzz.oracles.reference.tensor import Tensor

_TRIALS = 13
_ORDINARY = 2.0
_OPEN = Judgement(Verdict.UNJUDGED, "the spec leaves every element open", witness=None)
_SATURATED = Judgement(Verdict.UNJUDGED, "its 8-bit products can saturate", intended=True, losses=(SATURATION,))

# An output, and the position of one of its tensors among its `parts`.
Part = tuple[str, int]


def _most_unexplained(dtype: np.dtype[Any], scale: float) -> float:
    """However small an output is, a gross error in it has to be explained by nudging."""
    if not is_float(dtype):
        return 0.0
    underflow = max(2 * float(ml_dtypes.finfo(dtype).smallest_subnormal), SMALLEST_NORMAL)
    return max(GROSS_SHARE, last_bits(dtype, 1.0)) * scale + underflow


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


class Arbiter:
    """The reference's judge for one case. Construction raises what Interpreter does."""

    def __init__(self, case: Case, window_extra: int = 0) -> None:
        self._interpreter = Interpreter(case, window_extra)
        self.evaluation = self._interpreter.evaluate()
        self._expected, self._case, self._config = _flat(self.evaluation), case, case.settings.config
        self._active: dict[tuple[str, ...], tuple[Allowance, ...]] = {}
        self._plainly_right: dict[Part, Array] = {}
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
        graph = self._case.model.graph
        read = (name for at in positions_behind(graph, output) for name in reads(graph.node[at]))
        needed = {output, split_step(output)[0], *read}
        fed = (each for key, each in tensors_of(self._case.feeds).items() if {key, split_step(key)[0]} & needed)
        return max((magnitude(each) for each in fed if is_float(each.dtype)), default=0)

    @cached_property
    def _undefined(self) -> dict[Part, Array]:
        """The elements that the spec leaves undefined."""
        return {part: moved | _open(self._expected[part]) for part, moved in self._marked(MarkUndefined()).items()}

    @cached_property
    def _any_number(self) -> dict[Part, Array]:
        """The elements that rounding leaves open, though the spec's formula gives a number."""
        return self._marked(MarkAnyNumber())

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
        return set(self._evaluated(RefuseSaturation()))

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
        if self._plainly_right.get(part) is actual and not actual.flags.writeable:
            return RIGHT
        expected, dtype, arbitrary, _ = self._expected[part]
        if arbitrary:
            return Judgement(Verdict.UNJUDGED, arbitrary, witness=None)
        if wrong := misfit(actual, expected.shape, dtype):
            shape_moves = actual.dtype == dtype and self._spread(part, self._rows(fired)).shape != expected.shape
            return UNSTABLE if shape_moves else wrong
        left_open = _open(self._expected[part])
        if left_open.size and left_open.all():
            return _OPEN
        error, floor, most = distance(actual, expected), np.zeros(()), 0.0
        if error.any():
            most = _most_unexplained(dtype, magnitude(expected[~left_open]))
            floor = np.minimum(last_bits(dtype, scales(expected, left_open)), most)
        if (error <= floor).all() or (self._undefined[part] | (error <= floor)).all():
            self._plainly_right[part] = actual
            return RIGHT
        undefined = self._undefined[part] | (self._any_number[part] & np.isfinite(error))
        if undefined.all():
            return _OPEN
        if baseline is None and dtype.itemsize > 2:
            # Terms of ordinary size may cancel, and leave their rounding on a result that is far smaller.
            floor = np.maximum(floor, min(last_bits(dtype, min(self._largest_input(part[0]), _ORDINARY)), most))
        if baseline is not None and is_float(dtype):
            own = np.where(undefined, 0, distance(baseline, expected))
            floor = np.maximum(floor, BASELINE_FACTOR * float(own.max(initial=0, where=own < 16 * floor)))
        ruling = partial(rule, actual, expected, np.where(undefined, np.inf, floor))
        judgement = self._with_fewest_rows(partial(self._ruled, part, ruling), fired)
        if baseline is not None:
            return unless_gross(judgement, actual, baseline, undefined | (error <= floor))
        if judgement.verdict is Verdict.FAILS and part not in self._unsaturated:
            return replace(_SATURATED, error=judgement.error)
        return judgement

    def _ruled(self, part: Part, ruling: Callable[[Array], Judgement], rows: tuple[Allowance, ...]) -> Judgement:
        # Most outputs are cleared by the first few trials, since more trials only widen the tolerance.
        for trials in (1, FIRST_TRIALS, _TRIALS):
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
            self._evaluated(survey := Survey(rows))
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
            nudged = self._evaluated(Round() if len(spreads) == _TRIALS else Nudge(len(spreads) - 1, rows))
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
