"""Convolutions: plain, fused, deformable and transposed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.windows import (
    alike_or_not,
    convolved_shape,
    fitting_dilations,
    groups_of,
    image_form,
    padding,
    per_axis,
    slides,
    weights_of,
)
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, Axes, Size
from ortfuzz.generators.tensor_type import Shape

_ACTIVATIONS: dict[str, list[list[float]]] = {
    "Relu": [],
    "Sigmoid": [],
    "Tanh": [],
    "LeakyRelu": [[0.1], [0.0], [-1.0], [2.0]],
    "Clip": [[-1.0, 1.0], [0.0, 6.0], [0.5, 0.5]],
    "HardSigmoid": [[0.2, 0.5], [-0.5, 0.25], [1.0, 0.0]],
}
_MOST_OUTPUTS = 1 << 19


@operator("Conv", specials=Specials.OVERFLOW_OPEN, weight=20)
def conv(n: Node) -> None:
    shape = convolved_shape(n, n.tensor(0, image_form(n)))
    n.tensor(2, shape[1:2])
    n.assume(math.prod(shape) <= _MOST_OUTPUTS)


def fused_activation(n: Node) -> None:
    if choices := _ACTIVATIONS.get(n.argument("activation", *_ACTIVATIONS)):
        given = n.argument("activation_params", *choices, present=True) or ()
        n.require(len(given) == len(choices[0]), "activation_params must fit the activation")


@operator("com.microsoft.FusedConv", weight=12)
def fused_conv(n: Node) -> None:
    shape = convolved_shape(n, n.tensor(0, image_form(n)))
    n.output(0, shape)
    n.tensor(2, shape[1:2])
    n.tensor(3, shape)
    fused_activation(n)
    n.assume(math.prod(shape) <= _MOST_OUTPUTS)


@operator("DeformConv", weight=8)
def deformable_conv(n: Node) -> None:
    rank = n.choose("spatial axes", 1, 3) if n.rarely("any rank") else 2
    spatial = Axes(1, each=Size(least=1, most=12), least=rank, most=rank)
    x = n.tensor("X", (Size(least=1, most=3), Size(least=1, most=12), spatial))
    shape = convolved_shape(n, x, span=(-2, 2))
    source = "core/providers/cpu/nn/deform_conv_attributes.h"
    n.limit(len(x) != 4, "deforms only along two spatial axes", source)
    n.limit(0 in (x[1], shape[1]), "needs at least one channel and one filter", source)
    groups = n.argument("offset_group", *(count for count in (2, 3, x[1], 1) if count and x[1] % count == 0))
    n.require(groups > 0 and x[1] % groups == 0, "channels must fit the groups of offsets")
    taps = groups * math.prod(n.tensor("W")[2:])
    span = n.choose("offsets", (-2, 2), (-1, 1), (0, 0), (-12, 12), (-2, 2), (-1e10, 1e10), None)
    n.tensor("offset", (x[0], taps * (len(x) - 2), *shape[2:]), span=span)
    n.tensor("B", shape[1:2], span=(-2, 2))
    # Past two axes the spec gives the mask the shape of the offsets, and no meaning.
    planes = Size(taps, taps * (len(x) - 2), most=taps) if len(x) > 4 else taps
    n.tensor("mask", (x[0], planes, *shape[2:]), span=(-1, 1))


def uncropped_sizes(attributes: Mapping[str, Any], sizes: Sequence[int], window: Sequence[int]) -> list[int]:
    """Of a transposed convolution's output, before the padding is taken off."""
    extras = attributes.get("output_padding") or [0] * len(sizes)
    pairs = zip(slides(attributes, sizes, window), extras, strict=True)
    return [(each.size - 1) * each.stride + each.reach + extra for each, extra in pairs]


def _transposed(n: Node, bias_slot: int) -> tuple[Shape, list[int], list[int]]:
    """States all but the padding. Returns the batch and filters, the uncropped sizes, and those that SAME asks for."""
    rank = n.choose("spatial axes", 2, 2, 2, 2, 1, 1, 3)
    spatial = Axes(1, each=Size(least=1, most=(65, 17, 5)[rank - 1]), least=rank, most=rank)
    x = n.tensor(0, (Size(most=3), Size(least=1, most=33), spatial))
    rank, groups = len(x) - 2, groups_of(n, x[1])
    window = alike_or_not(n, "window", rank, 3, 3, 2, 2, 1, 4)
    weights = weights_of(n, 1, (x[1], Size(least=1, most=max(17 // groups, 2))), window)
    n.tensor(bias_slot, (weights[1] * groups,))
    strides = per_axis(n, "strides", alike_or_not(n, "stride", rank, 2, 2, 1, 3), 1)
    dilations = per_axis(n, "dilations", alike_or_not(n, "dilation", rank, 2, 1, 3), 1)
    limits = list(map(max, strides, dilations))
    wished = alike_or_not(n, "extra", rank, 1, 0, 2)
    steps = limits if n.rarely("output_padding may reach the stride") else strides
    extras = per_axis(n, "output_padding", [min(a, b - 1) for a, b in zip(wished, steps, strict=True)], 0)
    n.require(all(a < b for a, b in zip(extras, limits, strict=True)), "output_padding must be less than a step")
    attributes = {"strides": strides, "dilations": dilations, "output_padding": extras}
    same = [size * stride for size, stride in zip(x[2:], strides, strict=True)]
    return (x[0], weights[1] * groups), uncropped_sizes(attributes, x[2:], weights[2:]), same


def _crops(n: Node, sizes: Sequence[int]) -> list[int]:
    wished = alike_or_not(n, "pad", 2 * len(sizes), 1, 1, 0, 2, 3)
    return [min(pad, (size - 1) // 2) for pad, size in zip(wished, [*sizes] * 2, strict=True)]


def _cropped(n: Node, sizes: Sequence[int], pads: Sequence[int]) -> list[int]:
    left = [size - pads[at] - pads[at + len(sizes)] for at, size in enumerate(sizes)]
    n.require(min(left) >= 0, "pads must leave an output")
    return left


@operator("ConvTranspose", specials=Specials.OVERFLOW_OPEN, weight=20)
def conv_transpose(n: Node) -> None:
    leading, sizes, same = _transposed(n, 2)
    given = padding(n, _crops(n, sizes))
    less = n.picks("cropped", len(sizes), 1, 1, 0, 2, 3, 4)
    drawn = [max(size - each, 1) for size, each in zip(sizes, less, strict=True)]
    stated = n.argument("output_shape", drawn, present=None if n.choose("may state its shape", True, False) else False)
    if not stated:
        stated = same if given["auto_pad"].startswith("SAME") else _cropped(n, sizes, given["pads"])
    n.output(0, (*leading, *stated[-len(sizes) :]))


@operator("com.microsoft.ConvTransposeWithDynamicPads", specials=Specials.OVERFLOW_OPEN, weight=6)
def conv_transpose_with_dynamic_pads(n: Node) -> None:
    leading, sizes, _ = _transposed(n, 3)
    n.output(0, (*leading, *[-1] * len(sizes)))
    n.assume(n.argument("auto_pad", "NOTSET") in (None, "NOTSET"))
    pads = n.argument(2, _crops(n, sizes), default=[0] * 2 * len(sizes), present=not n.rarely("no pads"))
    n.require(len(pads) == 2 * len(sizes) and min(pads) >= 0, "each axis needs two pads, of 0 or more")
    n.output(0, (*leading, *_cropped(n, sizes, pads)))


@operator("Col2Im", specials=Specials.OVERFLOW_OPEN, weight=8)
def columns_to_image(n: Node) -> None:
    rank = n.choose("spatial axes", 2, 2, 2, 3, 3, 4)
    drawn = n.shape("image", (Size(least=1, most=(17, 6, 4)[rank - 2]),) * rank)
    image = n.argument("image_shape", list(drawn))
    rank = len(image)
    pads = per_axis(n, "pads", alike_or_not(n, "pad", 2 * rank, 1, 0, 2), 0)
    widths = [size + pads[at] + pads[at + rank] for at, size in enumerate(image)]
    block = n.argument("block_shape", list(map(min, alike_or_not(n, "block", rank, 2, 1, 3), widths)))
    n.require(len(block) == rank and min(block) > 0, "block_shape needs a positive size for each axis")
    gaps = fitting_dilations(alike_or_not(n, "dilation", rank, 2, 1, 3), block, widths)
    strides = per_axis(n, "strides", alike_or_not(n, "stride", rank, 2, 1, 3), 1)
    axes = slides({"pads": pads, "strides": strides, "dilations": per_axis(n, "dilations", gaps, 1)}, image, block)
    n.require(all(each.steps > 0 for each in axes), "the block must fit in the padded image")
    columns = Size(multiple=math.prod(block), most=5 * math.prod(block))
    x = n.tensor("input", (ANY._replace(most=3), columns, math.prod(each.steps for each in axes)))
    n.limit(
        0 in (x[1], *image), "takes no empty image, nor one without channels", "core/providers/cpu/tensor/col2im.cc"
    )
