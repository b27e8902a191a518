"""Sets one value against another within a tolerance, whichever witness the other comes from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import epsilon, is_float
from ortfuzz.generators.value import Array, Value, parts
from ortfuzz.oracles.allowance import Loss
from ortfuzz.oracles.outcome import Verdict, Witness

# Tolerances in last bits of an output's largest element. Single and double precision kernels use polynomial
# approximations and long sums; half precision ones compute in float32 and round once.
_LAST_BITS = {2: 2.0, 4: 100.0, 8: 100.0}
_SPREAD_FACTOR = 2.0
BASELINE_FACTOR = 4.0
# An element that nudging moves by this share of the output's scale cannot tell right from wrong.
_UNSTABLE_SHARE = 0.25
# A difference between two sessions of this share is no rounding, whatever nudging does.
GROSS_SHARE = 0.01
_WORST_FIRST = tuple(Verdict)
_DWARFING = 256.0


@dataclass(frozen=True)
class Judgement:
    """Of one output. `message` says what is wrong or untested.

    `intended` marks an output that the kernels' ordinary rounding does not explain, and a row of intended.py does.
    `losses` are the intended losses that this takes. There are none if an optimizer only rounds in another way.
    `error` is the largest of an output that is or would be wrong, as a share of its largest right element.
    `non_finite` says that the element which is most wrong is an infinity or a NaN.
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
    non_finite: bool = False


RIGHT = Judgement(Verdict.CLEAN)
UNSTABLE = Judgement(Verdict.UNJUDGED, "it changes with the last bit of the inputs")


def precision(dtype: np.dtype[Any]) -> float:
    # ORT keeps float attributes such as alpha and epsilon in single precision, whatever the data's type.
    return max(epsilon(dtype), epsilon(np.dtype(np.float32)))


def last_bits(dtype: np.dtype[Any], scale: Any) -> Any:
    """Of a float, or of each in an array."""
    return _LAST_BITS[dtype.itemsize] * precision(dtype) * np.maximum(scale, 2.0**-10) if is_float(dtype) else 0.0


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


def distance(a: Array, b: Array) -> Array:
    """Zero where both are the same infinity or NaN; infinite where only one is."""
    if a.dtype == object:
        return np.where(a == b, 0.0, np.inf)
    if a.dtype.itemsize == 8 and a.dtype.kind in "iu" and a.dtype == b.dtype:
        larger, smaller = np.maximum(a, b).astype(np.uint64), np.minimum(a, b).astype(np.uint64)
        # The difference is meant to wrap, and for scalars the operator would warn of that.
        return np.asarray(np.subtract(larger, smaller), np.float64)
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
        allowed = float(np.broadcast_to(tolerance, error.shape)[at])
        non_finite = is_float(actual.dtype) and not np.isfinite(float(actual[at]))
        return Judgement(Verdict.FAILS, message, allowed, error=share, non_finite=non_finite)
    excused = (error > floor) & unstable
    return UNSTABLE if excused.any() else RIGHT


def unless_gross(judgement: Judgement, actual: Array, baseline: Array, ignored: Array | bool = False) -> Judgement:
    """A tolerance that lets two sessions differ grossly has proved nothing."""
    if judgement.verdict is not Verdict.CLEAN or baseline.shape != actual.shape or not is_float(actual.dtype):
        return judgement
    gap, scale = np.where(ignored, 0, distance(actual, baseline)), scales(baseline)
    if (gap <= np.maximum(GROSS_SHARE * scale, BASELINE_FACTOR * last_bits(actual.dtype, scale))).all():
        return judgement
    message = f"optimizing moves it by {gap.max():.2g}, but the model amplifies rounding as far"
    return replace(judgement, verdict=Verdict.UNJUDGED, message=message)


def worst(judgements: Iterable[Judgement]) -> Judgement:
    def order(each: Judgement) -> tuple[int, bool, float]:
        return _WORST_FIRST.index(each.verdict), not each.intended, -each.error if each.intended else 0.0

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
    part = f"part {judgement.part}" if judgement.part else "the length"
    return _worded(judgement, f"{part} of output {name!r}")


def _worded(judgement: Judgement, subject: str) -> Judgement:
    fails = judgement.verdict is Verdict.FAILS
    return replace(judgement, message=f"{subject} {judgement.message}") if fails else judgement
