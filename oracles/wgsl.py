"""What WebGPU's shading language lets a result differ by. The bounds are those of WGSL's "Floating Point Accuracy"."""

from collections.abc import Callable, Iterable

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.allowance import Allowance, values_of
from ortfuzz.oracles.reference.kernel import Invocation
from ortfuzz.oracles.reference.tensor import Operands
from ortfuzz.oracles.symptom import Effect, Symptom

_PROVIDER = "webgpu"
_RANKING = ("ArgMax", "ArgMin", "TopK")
_REMEDY = "Run the node on another provider than WebGPU."
INDETERMINATE = "WGSL leaves the result open"
SOURCE = "WGSL's spec: a shader may assume that no value overflows, and that none is infinite, NaN or subnormal"

# How far a result may be off: of the first input, one unit in the last place of 1, and whether the type is float16.
Bound = Callable[[Array, float, bool], Array | float]


def _sine(x: Array, ulp: float, half: bool) -> Array:
    """WGSL bounds it within ±π. Beyond, it may lose as much as rounding its argument would."""
    return np.asarray((2**-7 if half else 2**-11) + 2 * ulp * np.abs(x))


def _exp(x: Array, ulp: float, half: bool) -> Array:
    return np.asarray(((1 if half else 3) + 2 * np.abs(x)) * ulp * np.exp(x))


def _log(x: Array, ulp: float, half: bool) -> Array:
    return np.asarray((2**-7 if half else 2**-21) + 3 * ulp * np.abs(np.log(x)))


def _atan(x: Array, ulp: float, half: bool) -> Array:
    return np.asarray((5 if half else 4096) * ulp * np.abs(x))


def _tanh(x: Array, ulp: float, half: bool) -> float:
    return max(1e-5, 4 * ulp)


def _row(ops: str, bound: Bound, reason: str) -> Allowance:
    def slack(call: Invocation, operands: Operands) -> Array:
        half = call.dtypes[0] == np.float16
        with np.errstate(all="ignore"):
            return np.nan_to_num(bound(values_of(operands, 0), 2**-10 if half else 2**-23, half), posinf=0)

    return Allowance(
        (_PROVIDER,), tuple(ops.split()), None, slack, f"WGSL's bound for {ops}. {reason}", _REMEDY, lossy=False
    )


def _flushed(call: Invocation, operands: Operands) -> Array | float:
    x, dtype = np.abs(values_of(operands, 0)), call.dtypes[0]
    return np.where(x < np.finfo(dtype).tiny, x, 0) if dtype in (np.float16, np.float32) else 0.0


ALLOWANCES = (
    _row("Sin Cos", _sine, "The error is absolute: 2^-11, and 2^-7 in float16."),
    _row("Tan", lambda x, *of: _sine(x, *of) * (1 + np.abs(np.tan(x))) / np.abs(np.cos(x)), "As sin(x) / cos(x)."),
    _row("Exp", _exp, "3 + 2|x| units in the last place, and 1 + 2|x| in float16."),
    _row("Elu Selu Celu", lambda x, *of: 2 * _exp(np.minimum(x, 0), *of), "As exp(x) - 1, whose terms cancel."),
    _row("Sinh Cosh", lambda x, *of: _exp(np.abs(x), *of), "As the exponentials that they are made of."),
    _row("Log", _log, "An absolute 2^-21 near 1, and 2^-7 in float16. Elsewhere 3 units in the last place."),
    _row("Softplus", lambda x, *of: _log(1 + np.exp(x), *of), "As the logarithm that it is."),
    _row(
        "Asinh Acosh",
        lambda x, ulp, half: _log(2 * np.abs(x) + 2, ulp, half) + 8 * ulp * np.square(np.minimum(x, 0)),
        "As log(x + sqrt(x² ± 1)), whose terms cancel where x is negative.",
    ),
    _row("Atanh", lambda x, *of: _log((1 + x) / (1 - x), *of), "As half of log((1 + x) / (1 - x))."),
    _row("Atan", lambda x, *of: _atan(np.arctan(x), *of), "4,096 units in the last place, and 5 in float16."),
    _row("Asin", lambda x, ulp, half: _atan(np.arcsin(x), ulp, half) + (3.91e-3 if half else 6.81e-5), "As atan2."),
    _row("Acos", lambda x, ulp, half: _atan(np.arccos(x), ulp, half) + (3.91e-3 if half else 6.77e-5), "As atan2."),
    _row("Tanh", _tanh, "An absolute 1e-5, or as sinh(x) / cosh(x)."),
    _row("Gelu FastGelu BiasGelu", lambda x, *of: np.abs(x) * _tanh(x, *of), "The same, times the argument."),
    Allowance(
        (_PROVIDER,),
        (*"Abs Cast Ceil Clip Div Floor LeakyRelu Log Max Min Mul Neg Pow Relu Sign Sqrt".split(), *_RANKING),
        0,
        _flushed,
        "A subnormal input may be taken for zero.",
        _REMEDY,
        lossy=False,
    ),
)


def is_indeterminate(symptom: Symptom, values: Iterable[Array], *, overflowed: bool) -> bool:
    """`values` are those that the case holds and computes. A product of two large ones may overflow in a shader.

    A subnormal float may be taken for zero, and so turn any comparison or quotient. Those of float16 are too common
    to excuse a whole case, and have their allowance.
    """
    if symptom.effect is not Effect.WRONG_VALUE or symptom.target.provider != _PROVIDER:
        return False
    for each in (each for each in values if each.dtype in (np.float16, np.float32)):
        limit = float(np.finfo(each.dtype).max)
        if not (np.abs(each) <= (limit**0.5 if overflowed else limit)).all():
            return True
        if each.dtype == np.float32 and ((each != 0) & (np.abs(each) < np.finfo(each.dtype).tiny)).any():
            return True
    return False
