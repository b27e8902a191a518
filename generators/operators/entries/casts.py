"""Conversions between element types."""

import numpy as np
from onnx import TensorProto

from ortfuzz.generators.dtypes import BOOL, STRING, dtype_name, numpy_dtype
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.vocabulary import drawn_from
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Axes
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

_ALL = tuple(each for each in TensorProto.DataType.values() if each)
_NUMBERS = tuple(each for each in _ALL if each != STRING)
_FLOATS = tuple(each for each in _ALL if "float" in dtype_name(each) or each == TensorProto.DOUBLE)
_NARROW_FLOATS = tuple(each for each in _FLOATS if numpy_dtype(each).itemsize == 1)
_INTEGERS = tuple(each for each in _ALL if "int" in dtype_name(each))
_WIDE = (TensorProto.INT64, TensorProto.UINT64)
# Strings, and the types to which the spec lets them be cast.
_TEXTS = {
    "decimal strings": (("1.5", "-0.375", "1e-5", "1E8", "+2", ".5", "100.", "-0", "007", "314.15926"), _FLOATS),
    "special strings": (("INF", "+INF", "-INF", "NaN", "inf", "-Inf", "nan", "nAN", "1"), _FLOATS),
    "digits": (("0", "1", "+1", "01"), (*_INTEGERS, BOOL, STRING)),
    "long integer strings": (("9007199254740993", "9223372036854775807", "4294967296", "010"), _WIDE),
}


def _near_roundings(rng: np.random.Generator, shape: Shape) -> Array:
    """Values with few digits, at every scale of a narrow float. Many are ties, or just beside one."""
    digits = rng.integers(32, 64, shape) + rng.choice([0, 0, 0, 2.0**-5, -(2.0**-5)], shape)
    at_the_limits = [2, 3, 10] * 4
    exponents = rng.choice([*range(-24, 12), *range(-6, 4), *at_the_limits], shape)
    return np.asarray(np.ldexp(digits, exponents) * rng.choice([1, 1, -1], shape))


def _source(n: Node) -> tuple[int, ...]:
    """Describes the input, and returns the types that suit its values."""
    kind = n.choose("source", *["any"] * 14, *["near roundings"] * 6, *["small"] * 3, *_TEXTS)
    if kind in _TEXTS:
        n.tensor(0, dtype=STRING, data=drawn_from(*_TEXTS[kind][0]))
        return _TEXTS[kind][1]
    if kind == "near roundings":
        n.tensor(0, dtype=_FLOATS, data=_near_roundings)
        return _NARROW_FLOATS if n.opset >= 19 else _FLOATS
    n.tensor(0, dtype=_NUMBERS, span=n.choose("span", (0, 8), (0, 256), (-128, 128)) if kind == "small" else None)
    return _ALL if n.dtype(0) in _INTEGERS or n.choose("may be spelled", False, False, True) else _NUMBERS


@operator("Cast", specials=Specials.DEFINED, exact=True, weight=30)
@operator("CastLike", specials=Specials.DEFINED, exact=True, weight=6)
def cast(n: Node) -> None:
    targets = _source(n)
    if n.op == "Cast":
        to = n.argument("to", n.output_dtype(0, *targets))
    else:
        n.tensor(1, (Axes(most=2),), dtype=targets)
        to = n.dtype(1)
    # The spec ignores these attributes for other types.
    needless = n.rarely("needless attributes", 16)
    saturate = n.argument("saturate", 0, 0, 1, present=None if needless or to in _NARROW_FLOATS else False)
    rounds, source = to == TensorProto.FLOAT8E8M0, "core/providers/cpu/tensor/cast_op.cc"
    rounding = n.mode("round_mode", "up", "down", "nearest", present=None if needless or rounds else False)
    n.limit(saturate == 0 and "float8" not in dtype_name(to), "turns saturation off only for float8", source)
    n.limit(rounding not in (None, "up") and not rounds, "takes a round_mode only for float8e8m0", source, "cpu")


@operator("BitCast", specials=Specials.DEFINED, exact=True)
def bit_cast(n: Node) -> None:
    n.tensor(0)
    width = numpy_dtype(n.dtype(0)).itemsize
    n.argument("to", n.output_dtype(0, *(each for each in _NUMBERS if numpy_dtype(each).itemsize == width)))
