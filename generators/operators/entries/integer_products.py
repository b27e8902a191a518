"""Matrix products and convolutions of integers."""

import math
from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import FLOAT, INT8, INT32, UINT8, UINT16, UINT32
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.linear import product_shape
from ortfuzz.generators.operators.entries.quantization import (
    ONE_VALUE,
    USUAL_STEP,
    WHOLE_RANGE,
    activations,
    alike,
    codes,
    result_scale,
    scale,
    tolerated,
    zero_point,
)
from ortfuzz.generators.operators.entries.windows import convolved_shape, image_form
from ortfuzz.generators.operators.node import Node, Undescribed
from ortfuzz.generators.operators.shapes import Axes, Broadcast, Form, Size, drawn_as, fits
from ortfuzz.generators.tensor_type import Shape

# No pair of products of these with uint8 values overflows 16 bits.
_SEVEN_BITS = (-64.0, 64.0)
# A fusion hands on the operand of a Mul, whatever its shape.
_ANY_BROADCAST: Form = (Axes(most=0),)


def _sizes(n: Node) -> tuple[Size, Size, Size]:
    """Rows, depth and columns. Large matrices fill several of a kernel's tiles in every direction."""
    if n.choose("the matrices are large", False, False, False, False, True):
        rows = n.choose("the fewest rows", 17, 49, 130, 200)
        return Size(least=rows, most=260), Size(least=n.choose("the least depth", 33, 130), most=260), Size(least=17)
    return Size(most=1025), Size(most=4097), Size()


def left_forms(rows: Size, depth: Size | int) -> list[Form]:
    matrix: Form = (rows, depth)
    batched: Form = (Axes(1, each=Size(most=3), most=2), rows, depth)
    return [matrix] * 4 + [batched, batched, (depth,)]


def _right_forms(n: Node, a: Shape, columns: Size) -> list[Form]:
    columns = columns._replace(most=max(2**16 // max(math.prod(a[:-1]), a[-1], 1), 20))
    batch = tuple(min(size, 3) for size in n.shape("the batch of B", Broadcast(a[:-2])))
    any_batch = Axes(each=drawn_as(1), most=1)
    matrix: Form = (a[-1], columns)
    batched: Form = (*batch, a[-1], columns)
    return [*[matrix] * 4, batched, batched, (any_batch, a[-1], columns), (a[-1],)]


def _second_factor(n: Node, first: int) -> dict[str, Any]:
    """How to draw it, given the type of the first. Most pairs are drawn so that their sums cannot saturate."""
    signed = n.choose("the second factor is signed", *((True, True, False) if first == INT8 else (False, True)))
    narrow = signed and first == UINT8 and not n.rarely("the signed factor has 8 bits", 16)
    return {"dtype": INT8 if signed else UINT8, "span": _SEVEN_BITS if narrow else WHOLE_RANGE}


def _factors(n: Node, slot: int) -> tuple[Shape, Shape]:
    """A, which is the first input, and B."""
    rows, depth, columns = _sizes(n)
    is_float = n.op == "DynamicQuantizeMatMul"
    a = (activations if is_float else codes)(n, 0, *left_forms(rows, depth))
    return a, n.tensor(slot, *_right_forms(n, a, columns), **_second_factor(n, UINT8 if is_float else n.dtype(0)))


def _per_row(a: Shape) -> list[Form]:
    """ORT takes few of these."""
    if len(a) < 2:
        return list(ONE_VALUE)
    return [*ONE_VALUE * 12, a[:1] if len(a) == 2 else tolerated(a[-2]), (*a[:-1], 1)]


def _per_column(b: Shape) -> list[Form]:
    if len(b) < 2:
        return list(ONE_VALUE)
    return [*ONE_VALUE, *([b[1:]] * 3 if len(b) == 2 else [tolerated(b[-1])]), *[(*b[:-2], 1, b[-1])] * (len(b) - 1)]


def _sum_size(n: Node, terms: int, first: int, second: int) -> float:
    """The usual size of a sum of products. Each factor has its zero point two slots on."""
    try:
        factors = [(n.content(slot), n.content(slot + 2)) for slot in (first, second)]
    except Undescribed:
        return 64 * 64 * math.sqrt(terms)
    if not all(values.size and zero.size for values, zero in factors):
        return 1.0
    a, b = (values - zero.mean() for values, zero in factors)
    return math.hypot(math.sqrt(terms * np.mean(a * a) * np.mean(b * b)), terms * a.mean() * b.mean())


def _bias(n: Node, slot: int, form: Form, size: float, *, constant: bool = False) -> None:
    # Past 2^24 an integer is no longer exact in single precision.
    reach = n.choose("the size of the bias", *[size + 1] * 7, 2.0**26) if n.has(slot) else 0
    n.tensor(slot, form, span=(-reach, reach), constant=constant)


@operator("MatMulInteger", weight=16)
def matmul_integer(n: Node) -> None:
    a, b = _factors(n, 1)
    product_shape(n, a, b)
    per_row = zero_point(n, 2, n.dtype(0), *_per_row(a)) not in ONE_VALUE
    per_column = zero_point(n, 3, n.dtype(1), *_per_column(b)) not in ONE_VALUE
    n.limit(per_row, "takes one zero point for all of A", "core/providers/cpu/quantization/matmul_integer.cc")
    n.limit(per_column, "takes one zero point for all of B", "core/providers/cuda/math/matmul_integer.cc", "cuda")


@operator("com.microsoft.MatMulInteger16", weight=3)
def matmul_of_16_bits(n: Node) -> None:
    rows, depth, columns = _sizes(n)
    a = codes(n, 0, *left_forms(rows, depth))
    reach = n.choose("the size of B", 100, 2**16)
    b = n.tensor(1, *_right_forms(n, a, columns), span=(-reach, reach))
    unsigned = all(n.dtype(slot) == UINT16 for slot in (0, 1))
    n.output(0, product_shape(n, a, b), UINT32 if unsigned else INT32)


@operator("QLinearMatMul", weight=16)
def qlinear_matmul(n: Node) -> None:
    a, b = _factors(n, 3)
    product_shape(n, a, b)
    per_row = zero_point(n, 2, n.dtype(0), alike(scale(n, 1, *_per_row(a)))) not in ONE_VALUE
    zero_point(n, 5, n.dtype(3), alike(scale(n, 4, *_per_column(b))))
    steps = result_scale(n, 6, USUAL_STEP**2 * _sum_size(n, a[-1], 0, 3), *ONE_VALUE, _ANY_BROADCAST, steps=80)
    source = "core/providers/cpu/quantization/quantize_linear_matmul.cc"
    n.limit(per_row or steps not in ONE_VALUE, "takes one scale for all of a, and one for the result", source)
    zero_point(n, 7, n.output_dtype(0, n.dtype(0)), *ONE_VALUE, _ANY_BROADCAST)


def _float_result(n: Node, a: Shape, b: Shape, scale_slot: int, zero_slot: int, bias_slot: int) -> None:
    shape = product_shape(n, a, b)
    scales = scale(n, scale_slot, *_per_column(b), _ANY_BROADCAST)
    is_per_column = any(fits(scales, form) for form in _per_column(b))
    n.require(is_per_column or fits(scales, Broadcast(shape)), "B's scale must broadcast with the result")
    n.output(0, shape, n.dtype(scale_slot))
    zero_point(n, zero_slot, n.dtype(1), *_per_column(b))
    n.tensor(bias_slot, b[-1:] if len(b) > 1 else (1,))


@operator("com.microsoft.DynamicQuantizeMatMul", specials=Specials.SPREAD, weight=10)
def dynamic_quantize_matmul(n: Node) -> None:
    _float_result(n, *_factors(n, 1), 2, 3, 4)


@operator("com.microsoft.MatMulIntegerToFloat", weight=10)
def matmul_integer_to_float(n: Node) -> None:
    a, b = _factors(n, 1)
    _float_result(n, a, b, 3, 5, 6)
    scale(n, 2, *ONE_VALUE, _ANY_BROADCAST)
    zero_point(n, 4, n.dtype(0), *ONE_VALUE, _ANY_BROADCAST)


@operator("com.microsoft.QGemm", weight=14)
def qgemm(n: Node) -> None:
    some_rows, some_depth, some_columns = _sizes(n)
    if n.flag("transA"):
        depth, rows = codes(n, 0, (some_depth, some_rows))
    else:
        rows, depth = codes(n, 0, (some_rows, some_depth))
    some_columns = some_columns._replace(most=max(2**16 // max(rows, depth, 1), 20))
    transposed = n.flag("transB")
    b = n.tensor(3, (some_columns, depth) if transposed else (depth, some_columns), **_second_factor(n, n.dtype(0)))
    columns = b[0] if transposed else b[1]
    scale(n, 1)
    zero_point(n, 2, n.dtype(0))
    zero_point(n, 5, n.dtype(3), alike(scale(n, 4, *ONE_VALUE, *[(columns,)] * 3)))
    size = _sum_size(n, depth, 0, 3)
    _bias(n, 6, Broadcast((rows, columns), one_way=True), size)
    n.argument("alpha", 2.0, 0.5, -1.0, 0.0)
    quantized = n.has(7, n.choose("the result is quantized", True, False))
    n.require(n.has(8, quantized) == quantized, "the result's scale and zero point come together")
    result_scale(n, 7, USUAL_STEP**2 * size, steps=80)
    zero_point(n, 8, n.dtype(0))
    n.output(0, (rows, columns), n.dtype(8) or FLOAT)


@operator("ConvInteger", weight=12)
def conv_integer(n: Node) -> None:
    x = codes(n, 0, image_form(n))
    # The kernel multiplies the weights by the image, so here it is a signed image that can saturate.
    narrow = n.dtype(0) == INT8 and not n.rarely("unsigned weights have 8 bits", 8)
    filters = convolved_shape(n, x, 1, span=(-128, 127) if narrow else WHOLE_RANGE)[1]
    zero_point(n, 2, n.dtype(0))
    zero_point(n, 3, n.dtype(1), *ONE_VALUE * 3, (filters,))


@operator("QLinearConv com.microsoft.QLinearConv", weight=20)
def qlinear_conv(n: Node) -> None:
    last = bool(n.domain) and n.flag("channels_last")
    x = codes(n, 0, image_form(n, last=last))
    # Only constant weights are packed, and only packed ones reach the kernels for symmetric quantization.
    constant = n.choose("every parameter is constant", False, True)
    how = _second_factor(n, n.dtype(0))
    y = convolved_shape(n, (x[0], x[-1], *x[1:-1]) if last else x, 3, constant=constant, **how)
    per_channel = (*ONE_VALUE, *[y[1:2]] * 3)
    scale(n, 1)
    zero_point(n, 2, n.dtype(0), constant=constant)
    scales = scale(n, 4, *per_channel)
    uniform = n.choose("the filters share their zero point", *[True] * 11, False)
    zero_point(n, 5, n.dtype(3), *[alike(scales)] * 8, *per_channel, constant=constant, uniform=uniform)
    size = _sum_size(n, math.prod(n.tensor(3)[1:]), 0, 3)
    _bias(n, 8, y[1:2], size, constant=constant)
    result_scale(n, 6, USUAL_STEP**2 * size, steps=80)
    zero_point(n, 7, n.output_dtype(0, n.dtype(0)))
    n.output(0, (y[0], *y[2:], y[1]) if last else y, n.dtype(7))
