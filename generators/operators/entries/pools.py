"""Pools, and their inverse."""

import math

import numpy as np

from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.windows import POOL_CHECKS, alike_or_not, image_form, per_axis, pooled_sizes
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import SOME, Axes, Size, drawn_as
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array


def _image(n: Node, *, last: bool = False) -> Shape:
    x = n.tensor(0, image_form(n, last=last))
    n.limit(x[0] and 0 in x, "pools an empty tensor only if its batch is empty", POOL_CHECKS)
    return x


@operator("AveragePool", specials=Specials.OVERFLOW_OPEN, weight=16)
def average_pool(n: Node) -> None:
    pooled_sizes(n, _image(n)[2:])
    n.flag("count_include_pad")


@operator("MaxPool", specials=Specials.NAN_OPEN, exact=True, weight=16)
def max_pool(n: Node) -> None:
    pooled_sizes(n, _image(n)[2:])
    n.flag("storage_order")


def _order(n: Node) -> None:
    n.assume(n.argument("p", 1, 3, 2, 4, default=2) > 0)


@operator("LpPool", specials=Specials.HUGE_OPEN, weight=10)
def lp_pool(n: Node) -> None:
    pooled_sizes(n, _image(n)[2:])
    _order(n)


@operator("GlobalAveragePool", specials=Specials.OVERFLOW_OPEN)
@operator("GlobalMaxPool", specials=Specials.NAN_OPEN, exact=True)
@operator("GlobalLpPool", specials=Specials.HUGE_OPEN)
def global_pool(n: Node) -> None:
    _image(n)
    _order(n)


@operator("com.microsoft.NhwcMaxPool", exact=True, weight=8)
def channels_last_max_pool(n: Node) -> None:
    x = _image(n, last=True)
    n.output(0, (x[0], *pooled_sizes(n, x[1:-1]), x[-1]))


def leading_ones(rng: np.random.Generator, shape: Shape) -> Array:
    """A mask of padding: each row starts with a one, and has its zeros last."""
    return np.arange(shape[-1]) <= rng.integers(shape[-1] + 1, size=(*shape[:-1], 1))


@operator("com.microsoft.MaxpoolWithMask", specials=Specials.NAN_OPEN, exact=True)
def masked_max_pool(n: Node) -> None:
    x = _image(n)
    n.output(0, (*x[:2], *pooled_sizes(n, x[2:])))
    n.flag("storage_order")
    if n.choose("a mask for each plane", False, False, False, True):
        n.tensor(1, x, (SOME._replace(most=3), SOME._replace(most=3), *x[2:]), data=lambda rng, shape: 1)
    else:
        one = drawn_as(1)
        n.tensor(1, (one, one, *x[2:]), data=leading_ones)


@operator("MaxUnpool", specials=Specials.DEFINED, exact=True, weight=6)
def max_unpool(n: Node) -> None:
    x = n.tensor("X", (Size(most=3), Size(most=9), Axes(1, each=Size(least=1, most=9), most=3)))
    rank = len(x) - 2
    window = per_axis(n, "kernel_shape", alike_or_not(n, "window", rank, 2, 3, 1), 1, present=True)
    strides = per_axis(n, "strides", alike_or_not(n, "stride", rank, 2, 1, 3), 1)
    wished = alike_or_not(n, "pad", 2 * rank, 1, 0)
    pads = per_axis(n, "pads", [min(pad, (taps - 1) // 2) for pad, taps in zip(wished, window * 2, strict=True)], 0)
    sizes = [(x[2 + at] - 1) * strides[at] + window[at] - pads[at] - pads[at + rank] for at in range(rank)]
    larger = [size + extra for size, extra in zip(sizes, n.picks("extra", rank, 1, 0, 2), strict=True)]
    shape = n.argument("output_shape", [*x[:2], *larger], default=[*x[:2], *sizes])
    n.require(len(shape) == len(x) and min(shape) >= 0, "the output needs a size for each axis")
    source = "core/providers/cpu/nn/Unpool.cc"
    n.limit(math.prod(shape) < math.prod([*x[:2], *sizes]), "takes no output_shape below the computed one", source)
    n.output(0, shape)
    count = math.prod(shape)
    repeats = n.choose("repeated indices", False, False, False, True) or count < math.prod(x)
    n.tensor("I", x, within=(0, count - 1), data=lambda rng, like: rng.choice(max(count, 1), like, repeats))
