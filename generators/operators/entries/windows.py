"""What convolutions and pools share: a window that slides over the spatial axes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Axes, Form, Size, drawn_as
from ortfuzz.generators.tensor_type import Shape

_MOST_TAPS = 150
POOL_CHECKS = "core/providers/cpu/nn/pool_attributes.h"


class Slide(NamedTuple):
    """A window along one axis. With SAME and a long stride, `before` and `after` can be negative."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def room(self) -> int:
        """How far the window can move within the padded axis."""
        return self.size + self.before + self.after - self.reach

    @property
    def drops_last(self) -> bool:
        """Whether rounding up gives a window that starts past the input, which does not count."""
        return self.ceil_mode and -(-self.room // self.stride) * self.stride >= self.size + self.before

    @property
    def steps(self) -> int:
        return (-(-self.room // self.stride) if self.ceil_mode else self.room // self.stride) + 1 - self.drops_last


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def slides(attributes: Mapping[str, Any], sizes: Sequence[int], window: Sequence[int]) -> list[Slide]:
    rank, auto_pad = len(sizes), attributes.get("auto_pad") or "NOTSET"
    pads = attributes.get("pads") or [0] * 2 * rank
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    ceil_mode, result = bool(attributes.get("ceil_mode")), []
    for axis, (size, taps, stride, dilation) in enumerate(zip(sizes, window, strides, dilations, strict=True)):
        before, after = pads[axis], pads[axis + rank]
        if auto_pad.startswith("SAME"):
            total = (-(-size // stride) - 1) * stride + (taps - 1) * dilation + 1 - size
            before, after = split_padding(total, auto_pad)
        result.append(Slide(size, taps, stride, dilation, before, after, ceil_mode))
    return result


def image_form(n: Node, ranks: Sequence[int] = (), *, last: bool = False) -> Form:
    """A batch, channels and spatial axes, whose number is drawn from `ranks`. The channels may come `last`."""
    rank = n.choose("spatial axes", *(ranks or (*[2] * 14, *[1] * 6, *[3] * 5, 4)))
    least = n.choose("least spatial size", *[1] * 7, *[4] * 8, 0)
    spatial = Axes(1, each=Size(least=least, most=(300, 300, 33, 9, 5)[rank]), least=rank, most=rank)
    batch, channels = Size(most=3), Size(least=min(least, 1), most=65)
    return (batch, spatial, channels) if last else (batch, channels, spatial)


def per_axis(n: Node, name: str, drawn: Sequence[int], low: int, present: bool | None = None) -> list[int]:
    """An attribute with as many values as `drawn`, each at least `low`, which is also their default."""
    values = n.argument(name, list(drawn), present=present) or [low] * len(drawn)
    n.require(len(values) == len(drawn) and min(values) >= low, f"{name} needs {len(drawn)} values of {low} or more")
    return list(values)


def alike_or_not(n: Node, name: str, count: int, *choices: int) -> list[int]:
    """Kernels have fast paths for square windows and even padding."""
    if n.choose(f"{name} differs by axis", False, True):
        return n.picks(name, count, *choices)
    return [n.choose(name, *choices)] * count


def padding(n: Node, drawn: Sequence[int]) -> dict[str, Any]:
    """The attributes auto_pad and pads."""
    given = n.argument("pads", list(drawn))
    legal = ["NOTSET"] if given else ["SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET"]
    auto_pad = n.argument("auto_pad", *legal) or "NOTSET"
    n.require(auto_pad in ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"), "auto_pad must name a kind of padding")
    pads = per_axis(n, "pads", drawn, 0)
    # Exporters give a pool both, with pads of zero, and runtimes take that.
    n.require(
        auto_pad == "NOTSET" or not (any(pads) or (given and "Conv" in n.op)), "pads and auto_pad exclude each other"
    )
    return {"auto_pad": auto_pad, "pads": pads}


def fitting_dilations(wished: Sequence[int], window: Sequence[int], widths: Sequence[int]) -> list[int]:
    """Each is lowered until the window fits in the padded axis."""
    return [max(min(wished[at], (widths[at] - 1) // max(taps - 1, 1)), 1) for at, taps in enumerate(window)]


def sliding(n: Node, sizes: Shape, window_of: Callable[[list[int]], Sequence[int]], *, pool: bool) -> list[Slide]:
    """States a window's attributes. `window_of` is given sizes to draw, and returns those that the node has."""
    rank = len(sizes)
    wished = alike_or_not(n, "window", rank, 2, 3, 3, 3, 1, 1, 4, 5, 7)
    if n.rarely("window as large as the input", 10) and math.prod(sizes) <= _MOST_TAPS:
        wished = [max(size, 1) for size in sizes]
    wished = wished if math.prod(wished) <= _MOST_TAPS else [min(taps, 3) for taps in wished]
    pads = alike_or_not(n, "pad", 2 * rank, 1, 1, 0, 0, 2, 3)
    attributes = padding(n, [min(pad, taps - 1) if pool else pad for pad, taps in zip(pads, wished * 2, strict=True)])
    pads, same = attributes["pads"], attributes["auto_pad"].startswith("SAME")
    attributes["strides"] = per_axis(n, "strides", alike_or_not(n, "stride", rank, 2, 2, 2, 1, 1, 3, 4), 1)
    attributes["ceil_mode"] = pool and n.flag("ceil_mode")
    spare = [stride - 1 if attributes["ceil_mode"] else 8 * same for stride in attributes["strides"]]
    widths = [max(size + pads[at] + pads[at + rank] + spare[at], 1) for at, size in enumerate(sizes)]
    window = window_of(list(map(min, wished, widths)))
    gaps = fitting_dilations(alike_or_not(n, "dilation", rank, 2, 2, 1, 3), window, widths)
    # ORT's convolutions decline the two together.
    plain = same and not pool and not n.choose("dilations with SAME", False, False, False, True)
    attributes["dilations"] = per_axis(n, "dilations", gaps, 1, False if plain else None)
    result = slides(attributes, sizes, window)
    n.require(same or all(each.steps > 0 for each in result), "the window must fit in the padded input")
    return result


def pooled_sizes(n: Node, sizes: Shape) -> Shape:
    """States a pool's attributes, given the input's spatial sizes, and returns the output's."""
    result = sliding(n, sizes, lambda drawn: per_axis(n, "kernel_shape", drawn, 1, present=True), pool=True)
    n.require(all(max(each.before, each.after) < each.reach for each in result), "no window may be padding alone")
    wide = n.argument("pads") and any(max(each.before, each.after) >= each.taps for each in result)
    n.limit(wide, "pads by less than kernel_shape, whatever the dilation", POOL_CHECKS)
    return tuple(max(each.steps, 0) for each in result)


def groups_of(n: Node, channels: int) -> int:
    divisors = [count for count in (2, channels, channels, 3, 4, 1) if count and channels % count == 0]
    groups: int = n.argument("group", *divisors, default=1)
    n.require(groups > 0 and channels % groups == 0, "channels must fit the groups")
    return groups


def weights_of(n: Node, slot: int, leading: tuple[int | Size, int | Size], drawn: Sequence[int], **how: Any) -> Shape:
    shape = n.tensor(slot, (*leading, *(drawn_as(taps, 1) for taps in drawn)), **how)
    stated = n.argument("kernel_shape", list(shape[2:]))
    n.require(not stated or tuple(stated) == shape[2:], "kernel_shape must fit the weights")
    return shape


def convolved_shape(n: Node, x: Shape, slot: int = 1, **how: Any) -> Shape:
    """States a convolution's attributes and its weights, which are at `slot` and drawn as `how` tells `n.tensor`.

    `x` and the result, which is the output's shape, have their channels first.
    """
    groups = groups_of(n, x[1])
    filters = Size(multiple=groups, most=groups if n.choose("one filter a group", False, False, True) else 66)
    shapes: list[Shape] = []

    def window_of(drawn: list[int]) -> Shape:
        shapes.append(weights_of(n, slot, (filters, x[1] // groups), drawn, **how))
        return shapes[0][2:]

    result = sliding(n, x[2:], window_of, pool=False)
    return x[0], shapes[0][0], *(each.steps for each in result)
