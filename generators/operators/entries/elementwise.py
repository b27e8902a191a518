"""Operators that work element by element, on one input or on several that broadcast together."""

import numpy as np

from ortfuzz.generators.dtypes import BOOL, FLOATS, INT64, integer_range, numpy_dtype
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.moving import strided
from ortfuzz.generators.operators.entries.vocabulary import drawn_from, when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY_SHAPE, Broadcast, Form
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

# Outside these the result is NaN, which tests less.
_DOMAINS = {
    **dict.fromkeys(["Acos", "Asin", "Atanh"], (-1.0, 1.0)),
    **dict.fromkeys(["Log", "Sqrt"], (0.0, 9.0)),
    "Acosh": (1.0, 9.0),
    "Log1p": (-1.0, 4.0),
}
_NONZERO = (-1, -1, -1, 1, 1, 2, -2, 3, -3, 5, 7, -8)


def _wide_integers(rng: np.random.Generator, shape: Shape) -> Array:
    """Small ones, and either side of where 32 bits or a double's digits end."""
    bases = np.array([0, 0, 2**31, 3 * 2**30, 2**32, 2**53 + 1])[rng.integers(6, size=shape)]
    return np.asarray((bases + rng.integers(-9, 10, shape)) * rng.choice([1, 1, -1], shape))


def numbers(n: Node, form: Form = ANY_SHAPE) -> Shape:
    """A first input of any type, and more often one that shows an int64 being handled in a narrower type."""
    if n.rarely("wide integers", 10):
        return n.tensor(0, form, dtype=INT64, data=_wide_integers)
    return n.tensor(0, form)


def _broadcasting(n: Node, *shapes: Shape) -> Broadcast:
    # Until opset 7 an attribute said how to broadcast.
    n.assume(n.opset >= 7)
    return Broadcast(strided(n, np.broadcast_shapes(*shapes)))


@operator("Abs Neg", specials=Specials.DEFINED, exact=True)
@operator("Sign", specials=Specials.NAN_OPEN, exact=True)
def signed(n: Node) -> None:
    numbers(n)


@operator("Ceil Floor Round Not BitwiseNot IsNaN", specials=Specials.DEFINED, exact=True)
@operator("Asinh Atan Cos Cosh Erf Exp Expm1 Reciprocal Sigmoid Sin Sinh Tan Tanh", specials=Specials.DEFINED)
def unary(n: Node) -> None:
    n.tensor(0)


@operator(" ".join(_DOMAINS), specials=Specials.DEFINED)
def unary_with_domain(n: Node) -> None:
    n.tensor(0, span=_DOMAINS[n.op] if n.choose("within the domain", True, False) else None)


@operator("IsInf", specials=Specials.DEFINED, exact=True)
def is_infinite(n: Node) -> None:
    n.tensor(0, data=drawn_from(np.inf, -np.inf, np.nan, 0, 1, -4e4) if n.choose("mixed", True, False) else None)
    n.flag("detect_negative")
    n.flag("detect_positive")


@operator("Add Sub Mul", specials=Specials.DEFINED, weight=6)
@operator("And Or Xor BitwiseAnd BitwiseOr BitwiseXor", specials=Specials.DEFINED, exact=True)
def binary(n: Node) -> None:
    n.tensor(1, _broadcasting(n, n.tensor(0)))


@operator("Equal Greater GreaterOrEqual Less LessOrEqual", specials=Specials.DEFINED, exact=True, weight=4)
def comparison(n: Node) -> None:
    first, alike = numbers(n), n.choose("with its own values", False, False, True)
    data = (lambda rng, shape: _values_of(n.content(0), rng, shape)) if alike else None
    second = n.tensor(1, _broadcasting(n, first), data=data)
    n.output(0, np.broadcast_shapes(first, second), BOOL)


def _values_of(source: Array, rng: np.random.Generator, shape: Shape) -> Array:
    """Equal ones, in place or elsewhere. For integers also their neighbours, which a float cannot tell apart."""
    values = np.resize(source, shape)
    if values.dtype.kind not in "iu":
        return values
    return np.asarray(values ^ rng.integers(2, size=shape).astype(values.dtype))


@operator("Div", specials=Specials.DEFINED, weight=8)
@operator("Mod", specials=Specials.DEFINED, exact=True, weight=10)
def division(n: Node) -> None:
    form, is_float = _broadcasting(n, numbers(n)), n.dtype(0) in FLOATS
    signs = ["positive", *when(numpy_dtype(n.dtype(0)).kind == "i", "negative")]
    # Many integers would nearly always include a zero.
    kind = "any" if is_float else n.choose("divisor", *["small"] * 4, *signs * 2, "any")
    span = {"positive": (1, np.inf), "negative": (-np.inf, -1)}.get(kind)
    n.tensor(1, form, span=span, data=drawn_from(*_NONZERO) if kind == "small" else None)
    if n.op == "Mod":
        needs_fmod = is_float and n.opset < 28
        fmod = n.argument("fmod", *((1,) if needs_fmod else (1, 0)), present=needs_fmod or None)
        n.require(fmod in (0, 1), "fmod must be 0 or 1")
        n.require(fmod or not needs_fmod, "floats need fmod before opset 28")


@operator("Pow", specials=Specials.DEFINED, exact=(1,), weight=10)
def power(n: Node) -> None:
    form = _broadcasting(n, n.tensor(0, span=(0, 4) if n.choose("positive base", False, False, True) else None))
    # Kernels have their own code for some exponents.
    exponents = n.choose("exponents", (2,), (3,), (0.5,), (-1,), (0, 1, 2, 3, 4), (1.5, -0.5, -2), (11, 19, 33), (), ())
    n.tensor(1, form, data=drawn_from(*exponents) if exponents else None)


@operator("BitShift", specials=Specials.DEFINED, exact=True, weight=4)
def bit_shift(n: Node) -> None:
    form = _broadcasting(n, n.tensor(0))
    low, high = integer_range(numpy_dtype(n.dtype(0)))
    bits = (high - low).bit_length()
    beyond = when(n.opset >= 28, (-2, bits + 2), None)
    n.tensor(1, form, span=n.choose("amounts", (0, bits - 1), (0, bits - 1), (0, bits), *beyond))
    n.mode("direction", "LEFT", "RIGHT")


@operator("Max Min", specials=Specials.NAN_OPEN, exact=True, weight=8)
@operator("Sum Mean", specials=Specials.OVERFLOW_OPEN, weight=4)
def variadic(n: Node) -> None:
    shapes = [numbers(n) if n.op in ("Max", "Min") else n.tensor(0)]
    for slot in n.variadic(2, 2, 1, 3, 3, 4, 9)[1:]:
        shapes.append(n.tensor(slot, _broadcasting(n, *shapes) if n.opset >= 8 else shapes[0]))


@operator("Where", specials=Specials.DEFINED, exact=True, weight=8)
def where(n: Node) -> None:
    x = n.tensor(1)
    y = n.tensor(2, _broadcasting(n, x))
    n.tensor(0, _broadcasting(n, x, y))
