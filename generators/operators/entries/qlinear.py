"""ORT's operators that read and write 8-bit values, other than products."""

import math

from ortfuzz.generators.dtypes import FLOAT
from ortfuzz.generators.operators import operator
from ortfuzz.generators.operators.entries.heads import known
from ortfuzz.generators.operators.entries.quantization import (
    ONE_VALUE,
    USUAL_STEP,
    codes,
    result_scale,
    scale,
    tolerated,
    zero_point,
)
from ortfuzz.generators.operators.entries.windows import POOL_CHECKS, image_form, pooled_sizes
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, ANY_SHAPE, SOME, Axes, Broadcast, Form
from ortfuzz.generators.tensor_type import Shape

_REACH = 128 * USUAL_STEP
# Their shape inference refuses a vector of one element, unless its shape is unknown.
_SCALARS_ONLY = ("QLinearAdd", "QLinearMul", "QLinearAveragePool")


def _one_value(n: Node) -> tuple[Form, ...]:
    return (tolerated(1),) if n.op in _SCALARS_ONLY else ONE_VALUE


def _zero_point(n: Node, slot: int, dtype: int) -> None:
    # A quantizer writes every one.
    n.has(slot, n.choose(f"input {slot}", *["given"] * 47, "absent") == "given")
    zero_point(n, slot, dtype, *_one_value(n))


def _quantized(n: Node, slot: int, form: Form, step: float = USUAL_STEP, dtype: int = 0) -> Shape:
    """A tensor, and in the next two slots its scale and zero point."""
    shape = codes(n, slot, form, dtype=dtype or ())
    scale(n, slot + 1, *_one_value(n), about=step, dtype=FLOAT)
    _zero_point(n, slot + 2, n.dtype(slot))
    return shape


def _result(n: Node, slot: int, dtype: int, reach: float = _REACH) -> None:
    result_scale(n, slot, reach, *_one_value(n))
    _zero_point(n, slot + 1, dtype)


def _joined(a: Shape, b: Shape) -> Shape:
    a, b = (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b
    return tuple(theirs if own == 1 else own for own, theirs in zip(a, b, strict=True))


@operator("com.microsoft.QLinearAdd com.microsoft.QLinearMul", weight=10)
def arithmetic(n: Node) -> None:
    a = _quantized(n, 0, ANY_SHAPE)
    b = _quantized(n, 3, Broadcast(a))
    n.output(0, _joined(a, b))
    _result(n, 6, n.dtype(0), _REACH if n.op == "QLinearAdd" else _REACH**2 / 2)


@operator("com.microsoft.QLinearLeakyRelu com.microsoft.QLinearSigmoid", weight=5)
def activation(n: Node) -> None:
    n.output(0, _quantized(n, 0, ANY_SHAPE, n.choose("the input's step", USUAL_STEP, USUAL_STEP, 1.0)))
    if n.op == "QLinearLeakyRelu":
        n.argument("alpha", 0.5, 0.0, -1.0, 2.0, 0.2)
    _result(n, 3, n.dtype(0), _REACH if n.op == "QLinearLeakyRelu" else 0.5)


@operator("com.microsoft.QLinearSoftmax", weight=9)
def softmax(n: Node) -> None:
    x = _quantized(n, 0, (Axes(1),), n.choose("the input's step", USUAL_STEP, 0.2, 0.002, 2.0))
    n.output(0, x)
    n.axis("axis", len(x), default=-1)
    n.argument("opset", 13, 13, 11, 12, 1, 21)
    # A quantizer divides the unit interval into a whole number of steps.
    if steps := n.choose("the steps in a probability of 1", 256, 256, 256, 128, 1024, 255, 0):
        n.tensor(3, *ONE_VALUE, data=lambda rng, shape: 1 / steps)
    else:
        result_scale(n, 3, 0.5)
    zero_point(n, 4, n.dtype(0))


def _like(n: Node, slot: int, model: int, form: Form) -> Shape:
    """An operand that may share the parameters at `model`, so that the kernel copies it."""
    if not n.choose(f"input {slot} is quantized as the result is", False, False, True):
        return _quantized(n, slot, form, dtype=n.dtype(model + 1))
    shape = codes(n, slot, form, dtype=n.dtype(model + 1))
    n.tensor(slot + 1, *ONE_VALUE, dtype=FLOAT, data=lambda rng, _: n.content(model).item())
    n.tensor(slot + 2, *ONE_VALUE, dtype=n.dtype(model + 1), data=lambda rng, _: n.content(model + 1).item())
    return shape


@operator("com.microsoft.QLinearWhere", weight=7)
def where(n: Node) -> None:
    shape = n.tensor(0)
    _result(n, 7, n.output_dtype())
    for slot in (1, 4):
        shape = _joined(shape, _like(n, slot, 7, Broadcast(shape)))
    n.output(0, shape, n.dtype(1))


@operator("com.microsoft.QLinearConcat", weight=7)
def concat(n: Node) -> None:
    _result(n, 0, n.output_dtype())
    count = n.variadic(6, 9, 3, 15).stop
    n.require(count >= 5 and count % 3 == 2, "each tensor must come with a scale and a zero point")
    first = _like(n, 2, 0, (Axes(1),))
    axis = n.axis("axis", len(first))
    others = [_like(n, slot, 0, (*first[:axis], ANY, *first[axis + 1 :])) for slot in range(5, count, 3)]
    n.output(0, (*first[:axis], sum(each[axis] for each in (first, *others)), *first[axis + 1 :]), n.dtype(1))


def _averaging(n: Node, sizes: Shape) -> None:
    """The limit of an average over a whole image."""
    step, result_step = known(n, 1), known(n, 3)
    if step is not None and result_step is not None:
        divisor = result_step.item() * math.prod(sizes)
        beyond = not divisor / 2**32 <= step.item() < divisor * 256
        n.limit(beyond, "rescales a sum only by a factor from 2^-32 to 256", "core/mlas/lib/qlgavgpool.cpp")


@operator("com.microsoft.QLinearGlobalAveragePool", weight=7)
def global_average_pool(n: Node) -> None:
    last = n.flag("channels_last")
    x = _quantized(n, 0, (ANY, Axes(1, each=SOME), ANY) if last else (ANY, ANY, Axes(1, each=SOME)))
    ones = (1,) * (len(x) - 2)
    n.output(0, (x[0], *ones, x[-1]) if last else (*x[:2], *ones))
    _result(n, 3, n.dtype(0))
    _averaging(n, x[1:-1] if last else x[2:])


@operator("com.microsoft.QLinearAveragePool", weight=12)
def average_pool(n: Node) -> None:
    last = n.flag("channels_last")
    x = _quantized(n, 0, image_form(n, (2, 2, 2, 1, 3), last=last))
    image = x[1:-1] if last else x[2:]
    sizes = pooled_sizes(n, image)
    n.output(0, (x[0], *sizes, x[-1]) if last else (*x[:2], *sizes))
    n.flag("count_include_pad")
    _result(n, 3, n.dtype(0))
    n.limit(x[0] and 0 in x, "pools an empty tensor only if its batch is empty", POOL_CHECKS)
    if n.argument("kernel_shape") == list(image) and set(sizes) == {1}:
        _averaging(n, image)
