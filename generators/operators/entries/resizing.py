"""Resize, and Upsample before it."""

import itertools
import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from ortfuzz.generators.dtypes import FLOAT
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Axes, Size, drawn_as
from ortfuzz.generators.tensor_type import Shape

_CROP = "tf_crop_and_resize"
# A rank, and the axes that change. ORT interpolates in these layouts alone.
_CUBIC_LAYOUTS = ((4, (2, 3)), (4, (2, 3)), (2, (0, 1)))
_LINEAR_LAYOUTS = (*_CUBIC_LAYOUTS, (4, (1, 2)), (4, (1, 2)), (3, (0, 1, 2)), (5, (2, 3, 4)))
_LAYOUTS = (*_LINEAR_LAYOUTS, (1, (0,)), (3, (2,)), (4, (0, 1, 2, 3)), (4, (1,)), (5, (0, 2, 4)))
_UP = (2.0, 2.0, 2.0, 1.0, 3.0, 1.5, 4.0, 2.5, 1.25, 1.1, 1.7)
_DOWN = (0.5, 0.5, 0.25, 0.75, 0.6, 0.8, 1 / 3)
_REGIONS = ((0.25, 0.75), (0.0, 1.0), (0.0, 0.5), (0.4, 0.6), (-0.5, 1.5), (0.5, 1.25), (1.0, 0.0), (0.5, 0.5))


@cache
def _sizes_at_a_tie(shift: float, tie: float) -> list[tuple[int, int]]:
    """Sizes before and after, with a point that is `tie` past a pixel, but not in single precision."""
    pairs = []
    for size, resized in itertools.product(range(2, 34), repeat=2):
        places = np.arange(resized) + shift
        exact = places * size / resized - shift
        rounded = places.astype(np.float32) / np.float32(resized / size) - np.float32(shift)
        if ((exact % 1 == tie) & (exact != rounded)).any():
            pairs.append((size, resized))
    return pairs


def _tied_sizes(n: Node, mode: str, transformation: str) -> tuple[int, int] | None:
    if mode != "nearest" or n.opset < 11 or not n.choose("a tie that rounding can miss", False, True):
        return None
    tie = 0.5 if n.argument("nearest_mode").startswith("round") else 0.0
    return n.choose("sizes at the tie", *_sizes_at_a_tie(0.0 if transformation == "asymmetric" else 0.5, tie))


def _image(n: Node, mode: str, last: int = 0) -> tuple[Shape, list[int]]:
    """With the axes to change. The `last` of them is drawn with this size, if it is given."""
    layouts = {"linear": _LINEAR_LAYOUTS, "cubic": _CUBIC_LAYOUTS}.get(mode, _LAYOUTS)
    rank, changed = n.choose("layout", *(_LAYOUTS if n.rarely("any layout") else layouts))
    least, most = int(not n.rarely("may be empty")), (300, 33, 9, 6)[len(changed) - 1]
    sizes = [Size(least=least, most=most if axis in changed else 9 if axis else 3) for axis in range(rank)]
    if last:
        sizes[changed[-1]] = drawn_as(last)
    # The other form is seldom drawn. It says that every rank is valid.
    x = n.tensor("X", *[tuple(sizes)] * 40, (Axes(each=Size(least=1, most=5), least=1),))
    return x, [axis for axis in changed if axis < len(x)] or [0]


def _scales(n: Node, axes: Sequence[int], changed: Sequence[int], menu: Sequence[float]) -> list[float]:
    if n.choose("scales differ by axis", False, True):
        return [n.choose(f"scale {axis}", *menu) if axis in changed else 1.0 for axis in axes]
    scale = n.choose("scale", *menu)
    return [scale if axis in changed else 1.0 for axis in axes]


@operator("Upsample", specials=Specials.DEFINED, exact=(1,), weight=6)
def upsample(n: Node) -> None:
    n.assume(n.opset >= 7)
    x, changed = _image(n, n.argument("mode", "linear", "nearest"))
    scales = n.argument("scales", _scales(n, range(len(x)), changed, _UP))
    n.require(len(scales) == len(x) and all(each >= 1 for each in scales), "each axis needs a scale of 1 or more")


def _sampling(n: Node, mode: str) -> str:
    """States how values are taken, and returns the coordinate transformation."""
    transformations = ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners", _CROP]
    transformations += when(n.opset >= 19, "half_pixel_symmetric") + when(n.opset < 13, "tf_half_pixel_for_nn")
    transformation: str = n.mode("coordinate_transformation_mode", *transformations)

    def where(applies: bool) -> bool | None:
        return None if applies or n.rarely("attributes that do not apply") else False

    roundings = "floor", "ceil", "round_prefer_ceil", "round_prefer_floor"
    n.mode("nearest_mode", *roundings, present=where(mode == "nearest"))
    antialias = n.argument("antialias", 1, 1, 0, present=where(mode != "nearest"))
    filters = mode == "cubic" or bool(antialias)
    excludes = n.argument("exclude_outside", 1, 0, present=where(filters))
    source = "core/providers/cpu/tensor/upsamplebase.h"
    n.limit(excludes and not filters, "takes exclude_outside only with cubic mode or antialiasing", source)
    n.argument("cubic_coeff_a", -0.5, -1.0, 0.0, present=where(mode == "cubic"))
    n.argument("extrapolation_value", 10.0, 3.0, present=where(transformation == _CROP))
    return transformation


def _resized_axes(n: Node, rank: int, changed: list[int]) -> list[int]:
    drawn = changed[::-1] if n.choose("axes in reverse", False, True) else changed
    axes = n.argument("axes", [axis - rank if n.rarely(f"axis {axis} negative", 6) else axis for axis in drawn])
    n.require(all(-rank <= axis < rank for axis in axes or ()), "axes must be in range")
    return [axis % rank for axis in axes] if axes else list(range(rank))


def _size(n: Node, axis: int, size: int, count: int) -> int:
    """An empty axis has nothing to fill another with."""
    return size and n.choose(f"size {axis}", 2 * size, size, *range(1, min(2 * size + 4, (600, 48, 12, 7)[count - 1])))


@operator("Resize", specials=Specials.DEFINED, exact=(1, 2), weight=30, opsets=(19, 19, 19, 18, 18, 13, 13, 11, 10))
def resize(n: Node) -> None:
    mode = n.mode("mode", "linear", *when(n.opset > 10, "cubic"), "linear", "nearest", "nearest")
    transformation = _sampling(n, mode)
    crops, tied = transformation == _CROP, _tied_sizes(n, mode, transformation)
    x, changed = _image(n, mode, tied[0] if tied else 0)
    axes = _resized_axes(n, len(x), changed)
    usual = crops or bool(tied)
    by_size = n.opset > 10 and n.choose("by sizes", *[usual] * (10 if usual else 1), not usual)
    # One scale for every axis takes an image out of the layouts that ORT interpolates.
    may_keep = by_size and not tied and (mode == "nearest" or len(axes) == len(changed) or n.rarely("any policy"))
    policy = n.mode("keep_aspect_ratio_policy", "not_larger", "not_smaller", "stretch", present=may_keep and None)
    drawn = [] if by_size else _scales(n, axes, changed, (*_UP, *_DOWN))
    scales = n.argument("scales", drawn, default=[], present=not by_size)
    n.require(all(scale > 0 for scale in scales), "scales must be positive")
    wished = {axis: _size(n, axis, x[axis], len(changed)) for axis in changed}
    if tied:
        wished[changed[-1]] = tied[1]
    sizes = n.argument("sizes", [wished.get(axis, x[axis]) for axis in axes], default=[], present=by_size)
    n.require(sorted([len(scales), len(sizes)]) == [0, len(axes)], "either scales or sizes must have each axis")
    n.require(all(size >= 0 for size in sizes), "no size may be negative")
    regions = [n.choose(f"region {axis}", *_REGIONS) if axis in changed else (0.0, 1.0) for axis in axes]
    bounds = [each[end] for end in (0, 1) for each in regions] if crops or n.rarely("an unused roi") else []
    roi_type = 0 if n.rarely("any type of roi") else FLOAT
    roi = n.argument("roi", bounds, default=[], present=bool(bounds), dtype=roi_type)
    n.require(not (crops and roi) or len(roi) == 2 * len(axes), "roi needs a start and an end for each axis")
    if sizes and policy in ("not_larger", "not_smaller"):
        growth = max(size / x[axis] for size, axis in zip(sizes, axes, strict=True) if x[axis]) if all(x) else math.inf
        n.assume(math.prod(x) * growth ** len(axes) < 1 << 19)
