"""Quantization and its inverse, and how the operands of every quantized operator are drawn."""

import ml_dtypes
import numpy as np

from ortfuzz.generators.dtypes import FLOAT, FLOAT16, INT32, UINT8, dtype_name, integer_range, numpy_dtype
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.heads import known
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Data, Node
from ortfuzz.generators.operators.shapes import ANY_SHAPE, Axes, Form, Size
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

USUAL_STEP = 0.03
WHOLE_RANGE = (-(2.0**31), 2.0**31)
# ORT, its quantizer and onnx's own tests take a vector of one element for a scalar.
ONE_VALUE: tuple[Form, ...] = ((), (), (), (1,))
# How much coarser a result's step is than one that just spans it. The last takes the quotient past 32 bits.
_ZOOMS = (*[1.0] * 12, *[0.25] * 6, *[4.0] * 3, *[1 / 64] * 2, 2.0**-26)


def is_narrow_float(dtype: int) -> bool:
    return dtype_name(dtype).startswith(("float8", "float6", "float4"))


def tolerated(size: int) -> Form:
    """A vector of this size is valid, but only a scalar is drawn."""
    return (Axes(0, 1, Size(size, size), most=0),)


def alike(shape: Shape) -> Form:
    """The form of a zero point, given the shape of its scale."""
    return (Axes(0, 1, Size(1, 1), len(shape), len(shape)),) if shape in ((), (1,)) else shape


def codes(n: Node, slot: int, *forms: Form, dtype: int | tuple[int, ...] = ()) -> Shape:
    """Quantized values. With no span they may also come from an earlier node."""
    span = n.choose(f"the span of input {slot}", WHOLE_RANGE, WHOLE_RANGE, None)
    return n.tensor(slot, *forms, dtype=dtype, span=span)


def activations(n: Node, slot: int, *forms: Form, dtype: tuple[int, ...] = ()) -> Shape:
    """Floats of which one NaN or infinity would leave many results open. Most are drawn with none."""
    spans = (-2.0, 2.0), (0.0, 6.0), (-30.0, 1.0), None, None
    return n.tensor(slot, *forms, dtype=dtype, span=n.choose(f"the span of input {slot}", *spans))


def scale(n: Node, slot: int, *forms: Form, about: float = USUAL_STEP, dtype: int | tuple[int, ...] = ()) -> Shape:
    """Powers of two make results exact, and so make ties."""
    exact = n.choose("the scales are powers of two", False, False, False, True)

    def data(rng: np.random.Generator, shape: Shape) -> Array:
        exponents = np.log2(about) + rng.uniform(-0.7, 0.7, shape)
        return np.asarray(2.0 ** (np.round(exponents) if exact else exponents))

    return n.tensor(slot, *(forms or ONE_VALUE), data=data, dtype=dtype)


def result_scale(n: Node, slot: int, reach: float, *forms: Form, steps: float = 128) -> Shape:
    """A scale at which a result of size `reach` is about `steps` from its zero point."""
    return scale(n, slot, *forms, about=(reach or 1.0) / steps * n.choose("the result's step", *_ZOOMS))


def zero_point(n: Node, slot: int, dtype: int, *forms: Form, constant: bool = False, uniform: bool = False) -> Shape:
    """`dtype` is the type to draw. A `uniform` one has the same value throughout."""
    if not n.has(slot):
        return ()
    dtype = n.dtype(slot) or dtype
    place = n.choose(f"zero point {slot}", "central", *["anywhere", "symmetric"] * 2, "lowest", "highest")

    def data(rng: np.random.Generator, shape: Shape) -> Array:
        if dtype == INT32 or is_narrow_float(dtype):
            return np.zeros(shape)
        low, high = integer_range(numpy_dtype(dtype))
        middle, near = (low + high + 1) // 2, (high - low) // 16
        spans = {"central": (middle - near, middle + near), "symmetric": (middle, middle), "lowest": (low, low)}
        first, last = (spans | {"highest": (high, high), "anywhere": (low, high)})[place]
        return rng.integers(first, last, () if uniform else shape, endpoint=True)

    return n.tensor(slot, *(forms or ONE_VALUE), dtype=dtype, data=data, constant=constant)


def _granularity(n: Node, x: Shape) -> list[Form]:
    """The forms of the scale."""
    has_axis = bool(n.domain) or n.opset >= 13
    kinds = ["per tensor", *when(has_axis, "per axis"), *when(not n.domain and n.opset >= 21, "blocked")]
    kind = n.choose("the granularity", *(kinds if x else kinds[:1]))
    axes = [*range(len(x)), *range(-len(x), 0)] or [0]
    needs_axis = kind != "per tensor" and (len(x) < 2 or bool(n.domain))
    axis = n.argument("axis", *axes, default=1, present=needs_axis or None)
    block = n.argument("block_size", 2, 1, 3, 4, 5, 16, 32, 128, 129, default=0, present=kind == "blocked")
    in_range = -len(x) <= axis < len(x)
    if block:
        n.require(block > 0 and in_range, "blocks need a positive size, and an axis that is in range")
        return [tuple(-(-size // block) if at == axis % len(x) else size for at, size in enumerate(x))]
    if not (has_axis and in_range):
        return list(ONE_VALUE) if has_axis else [(), (), alike(())]
    if kind == "per axis":
        return [(x[axis],)]
    return [*ONE_VALUE, tolerated(x[axis])]


def _steps(dtype: int) -> float:
    """How far a type reaches from its middle."""
    if not dtype:
        return 1.0
    kind = numpy_dtype(dtype)
    return float(ml_dtypes.finfo(kind).max) if is_narrow_float(dtype) else np.ptp(integer_range(kind)) / 2


def _halves_of(step: float, steps: int) -> Data:
    return lambda rng, shape: rng.integers(-2 * steps - 4, 2 * steps + 4, shape, endpoint=True) * step / 2


@operator("QuantizeLinear com.microsoft.QuantizeLinear", specials=Specials.DEFINED, exact=(0, 1, 2), weight=20)
def quantize(n: Node) -> None:
    by_attribute = not n.domain and n.opset >= 21 and n.choose("output_dtype names the type", False, False, True)
    has_zero = n.has(2, None if by_attribute else n.choose("there is a zero point", True, True, True, False))
    dtype = n.output_dtype(0, *when(not has_zero and not by_attribute, UINT8))
    # A reciprocal is inexact unless the step is a power of two, and so can turn a tie.
    tied_step = n.choose("x is at ties of the step", 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0625, 0.375, 7.0)
    x = n.tensor(0, ANY_SHAPE, data=_halves_of(tied_step, int(min(_steps(dtype), 200))) if tied_step else None)
    forms = _granularity(n, x)
    if tied_step:
        scales = n.tensor(1, *forms, dtype=n.dtype(0), data=lambda rng, shape: tied_step)
    else:
        zoom = n.choose("the result's step", *_ZOOMS)
        about = max(2 / _steps(dtype) * zoom, 2e-4 if n.dtype(0) == FLOAT16 else 0)
        scale_type = n.choose("the scale's type", *[n.dtype(0)] * 15, FLOAT, FLOAT16)
        scales = scale(n, 1, *forms, about=about, dtype=scale_type)
    zero_point(n, 2, dtype, alike(scales))
    named = n.argument("output_dtype", dtype, default=0, present=by_attribute)
    n.require(not (named and has_zero) or named == n.dtype(2), "output_dtype must be the zero point's type")
    n.flag("saturate", 1)
    n.argument("precision", FLOAT, FLOAT16, present=n.rarely("the precision is given", 8))
    n.output(0, x, n.dtype(2) or named or UINT8)


@operator("DequantizeLinear com.microsoft.DequantizeLinear", specials=Specials.OVERFLOW_OPEN, weight=14)
def dequantize(n: Node) -> None:
    x = codes(n, 0)
    forms = _granularity(n, x)
    scales = scale(n, 1, *forms, about=n.choose("the step", 0.03, 1.0, 2e-4, 100.0))
    n.output(0, x, n.dtype(1))
    zero_point(n, 2, n.dtype(0), alike(scales))
    zeros, source = known(n, 2), "core/providers/cpu/quantization/quantize_linear.cc"
    shifted = zeros is not None and is_narrow_float(n.dtype(0)) and zeros.any()
    n.limit(shifted, "takes only a zero point of 0 for narrow floats", source, "cpu")
    if not n.domain and n.opset >= 23:
        named = n.choose("output_dtype names the type", False, False, True)
        dtype = n.output_dtype(0, *when(not named, n.dtype(1)))
        n.argument("output_dtype", dtype, present=named)


@operator("DynamicQuantizeLinear", specials=Specials.SPREAD, weight=6)
def dynamic_quantize(n: Node) -> None:
    activations(n, 0)
