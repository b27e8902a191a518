"""The operators of com.microsoft.nchwc, whose tensors hold their channels in blocks of 8 or 16, by the processor.

Only results that are the same with either block can be judged. So images are often one pixel, or repeat every 8 values.
"""

import numpy as np

from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.convolutions import fused_activation
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.entries.windows import pooled_sizes, sliding, weights_of
from ortfuzz.generators.operators.node import Data, Node
from ortfuzz.generators.operators.shapes import Size, drawn_as
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

_DOMAIN = "com.microsoft.nchwc"
_BATCH = Size(most=3)


def _repeating(rng: np.random.Generator, shape: Shape) -> Array:
    return np.resize(rng.uniform(-2, 2, 8), shape)


def _sides(n: Node) -> tuple[Size, Data | None]:
    if n.choose("one pixel", False, True):
        return drawn_as(1), None
    return Size(least=1, most=17), None if n.rarely("any values") else _repeating


def _image(n: Node) -> Shape:
    side, data = _sides(n)
    return n.tensor(0, (_BATCH, drawn_as(n.choose("channels", 16, 32, 48)), side, side), data=data)


@operator(f"{_DOMAIN}.MaxPool {_DOMAIN}.AveragePool", weight=3)
def pool(n: Node) -> None:
    x = _image(n)
    n.output(0, (*x[:2], *pooled_sizes(n, x[2:])))
    n.flag("count_include_pad" if n.op == "AveragePool" else "storage_order")


@operator(f"{_DOMAIN}.GlobalMaxPool {_DOMAIN}.GlobalAveragePool", weight=1)
def global_pool(n: Node) -> None:
    n.output(0, (*_image(n)[:2], 1, 1))


@operator(f"{_DOMAIN}.Upsample", specials=Specials.SPREAD, weight=2)
def upsample(n: Node) -> None:
    x = _image(n)
    scales = n.argument("scales", [1, 1, *n.picks("scale", 2, 2, 1, 3, 4)], present=True) or ()
    n.require(len(scales) == 4 and scales[:2] == [1, 1] and min(scales) > 0, "only height and width may be scaled")
    n.output(0, tuple(size * scale for size, scale in zip(x, scales, strict=True)))
    if n.mode("mode", "linear", "nearest") == "linear":
        n.mode("coordinate_transformation_mode", "half_pixel", "align_corners", "asymmetric")


@operator(f"{_DOMAIN}.ReorderInput", specials=Specials.DEFINED, exact=True, weight=2)
def reorder_input(n: Node) -> None:
    (side, data), last = _sides(n), n.flag("channels_last")
    channels = drawn_as(n.choose("channels", 16, 32, *when(data is None, 12, 28)))
    # Channels first, a plane's values end up far apart, and only a constant image stays as it is.
    data = data if last or data is None else lambda rng, shape: rng.uniform(-2, 2, (shape[0], 1, 1, 1))
    x = n.tensor(0, (_BATCH, side, side, channels) if last else (_BATCH, channels, side, side), data=data)
    count, sizes = (x[3], x[1:3]) if last else (x[1], x[2:])
    n.require(count % 4 == 0, "the channels must be a multiple of 4")
    n.output(0, (x[0], count + -count % 16 if -count % 16 < 8 else -1, *sizes))


@operator(f"{_DOMAIN}.ReorderOutput", specials=Specials.DEFINED, exact=True, weight=2)
def reorder_output(n: Node) -> None:
    x = _image(n)
    count = n.argument("channels", *(x[1] - spare for spare in (0, 0, 1, 3, 4, 7)), default=0, present=True)
    n.require(0 < count <= x[1], "the input must have that many channels")
    n.require(x[1] - count < 16, "only the last block may have spare channels")
    n.output(0, (x[0], *x[2:], count) if n.flag("channels_last") else (x[0], count, *x[2:]))


@operator(f"{_DOMAIN}.Conv", weight=4)
def conv(n: Node) -> None:
    side, data = _sides(n)
    # An input with fewer channels than a block has them first, as usual.
    channels = drawn_as(n.choose("channels", 16, 32, 32, *when(data is None, 3)))
    x = n.tensor(0, (_BATCH, channels, side, side), data=data)
    groups = n.argument("group", 1, *when(x[1] >= 16, x[1]), *when(x[1] == 32, 2), default=1)
    n.require(groups > 0 and x[1] % groups == 0, "channels must fit the groups")
    filters = drawn_as(x[1] if groups > 1 else n.choose("filters", 16, 32, 48, 80))

    def window_of(drawn: list[int]) -> Shape:
        return weights_of(n, 1, (filters, x[1] // groups), drawn, data=_repeating)[2:]

    sizes = [each.steps for each in sliding(n, x[2:], window_of, pool=False)]
    shape = x[0], n.tensor(1)[0], *sizes
    n.output(0, shape)
    n.tensor(2, shape[1:2], data=_repeating)
    n.tensor(3, shape)
    fused_activation(n)
