"""Operators that cut tensors, join them, or add a border."""

from collections.abc import Sequence

import numpy as np

from ortfuzz.generators.dtypes import INT32, INT64
from ortfuzz.generators.operators.entries.moving import moves, partition, vector
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Node, Place
from ortfuzz.generators.operators.shapes import ANY, Axes, Form, Size
from ortfuzz.generators.tensor_type import Shape


@moves("Concat", weight=6)
def concat(n: Node) -> None:
    # CUDA passes up to 32 addresses by value, and more in a buffer.
    first, *others = n.variadic(*[2, 2, 2, 1, 3, 3, 4, 5] * 3, 33)
    shape = n.tensor(first, (Axes(1),))
    axis = n.axis("axis", len(shape), default=1)
    forms: list[Form] = [(*shape[:axis], size, *shape[axis + 1 :]) for size in (ANY, ANY, Size(most=1))]
    for slot in others:
        n.tensor(slot, shape, *forms)


@moves("Split", weight=6)
def split(n: Node) -> None:
    shape = n.tensor("input", (Axes(1),))
    size, count = shape[n.axis("axis", len(shape), default=0)], n.output_count(*[2, 2, 2, 1, 3, 3, 4, 5] * 3, 33)
    may_divide = size % count == 0 or (n.opset >= 18 and size >= count)
    sizes = vector(n, "split", partition(n, size, count), present=None if may_divide else True)
    stated = n.argument("num_outputs", count, present=sizes is None)
    if n.opset >= 18:
        n.require((sizes is None) != (stated is None), "exactly one of split and num_outputs must be given")
    if sizes is not None:
        n.require(len(sizes) == count and sum(sizes) == size, "the parts must fit the outputs, and add up to the axis")
        n.require(min(sizes) >= 0, "no part may have a negative size")
    elif stated is None:
        n.require(size % count == 0, "the axis must divide into equal parts")
    else:
        n.require(stated == count, "num_outputs must be the number of outputs")
        n.assume(-(-size // count) * (count - 1) <= size)


def sliced(size: int, start: int, end: int, step: int) -> range:
    """The positions that Slice takes. Going backwards, a start before the axis is its first element, unlike numpy's."""
    start, end = (each + size if each < 0 else each for each in (start, end))
    top = size if step > 0 else size - 1
    return range(min(max(start, 0), top), min(max(end, 0 if step > 0 else -1), top), step)


def _bounds(n: Node, name: str, size: int, step: int, largest: int) -> tuple[int, int]:
    """A start and an end, which mostly have elements between them."""
    low = (0, 0, 1, 1, size // 3, -size, 1 - size, -size - 1, -size - 2, -largest - 1, -largest, -2, size)
    high = (size, size, size - 1, -1, -1, -2, size // 2 + 1, size + 1, largest - 1, 1, 0)
    starts, ends = (low, (*high, largest, largest)) if step > 0 else ((*high, largest), low)
    return n.choose(f"start {name}", *starts), n.choose(f"end {name}", *ends)


@moves("Slice", weight=14)
def slice_(n: Node) -> None:
    _slice(n, ("starts", "ends", "axes"), "steps")


@moves("DynamicSlice", weight=2, opsets=(9,))
def dynamic_slice(n: Node) -> None:
    _slice(n, (1, 2, 3), None)


def _slice(n: Node, places: Sequence[Place], steps_place: Place | None) -> None:
    shape = n.tensor(0, (Axes(least=1),))
    n.output(0, (-1,) * len(shape))
    axes = n.axes(places[2], len(shape), least=0 if n.opset >= 10 and n.rarely("axes may be empty", 12) else 1)
    sizes = shape if axes is None else [shape[axis] for axis in axes]
    dtype = n.dtype(places[2]) or n.choose("index type", INT64, INT64 if n.opset < 10 else INT32)
    largest = 2**31 - 1 if dtype == INT32 else 2**63 - 1
    strides = n.picks("step", len(sizes), *[1, 1, 1, -1, -1, 2, -2, 3, -3] * 2, 7, largest, -largest - 1)
    steps = vector(n, steps_place, strides, dtype=dtype) if steps_place else None
    n.require(0 not in (steps or ()), "no step may be 0")
    walks = zip(sizes, steps or [1] * len(sizes), strict=False)
    drawn = [_bounds(n, str(at), size, step, largest) for at, (size, step) in enumerate(walks)]
    starts, ends = (vector(n, places[side], [pair[side] for pair in drawn], dtype=dtype) for side in (0, 1))
    lengths = {len(each) for each in (starts, ends, axes, steps) if each is not None}
    n.require(len(lengths) == 1 and len(starts) <= len(sizes), "starts, ends, axes and steps must have one length")
    result = list(shape)
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        result[axis] = len(sliced(shape[axis], starts[at], ends[at], steps[at] if steps else 1))
    n.output(0, tuple(result))


def _border(n: Node, name: str, size: int, mode: str, *, wide: bool, crops: bool) -> tuple[int, int]:
    """The amounts before and after one axis."""
    amounts = [0, 0, 0, 0, 1, 1, 1, 2, 2, 3, 9, *(min(size + more, 40) for more in (-1, 0, 1, size + 1))]
    if mode != "constant" and not size:
        return 0, 0
    if not wide:
        amounts = [each for each in amounts if each < size]
    if crops:
        amounts += [-1, -1, -1, -2, -(size // 2), -size]
    return n.choose(f"before {name}", *amounts), n.choose(f"after {name}", *amounts)


def _drawn_pads(n: Node, sizes: Sequence[int], mode: str) -> list[int]:
    # Trailing axes with no border are copied as one run.
    padded = len(sizes) - n.choose("trailing axes left alone", 0, 0, 0, 1, 2)
    wide = mode != "reflect" or n.rarely("with wide reflections", 4)
    crops = n.choose("with cropping", False, False, True)
    pairs = [
        _border(n, str(at), size, mode, wide=wide, crops=crops) if at < max(padded, 1) else (0, 0)
        for at, size in enumerate(sizes)
    ]
    return [pair[side] for side in (0, 1) for pair in pairs]


def _padded(n: Node, shape: Shape, axes: Sequence[int], pads: Sequence[int], mode: str) -> Shape:
    n.require(len(pads) == 2 * len(axes), "there must be two pads for each axis")
    result, wide = list(shape), False
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        kept, result[axis] = shape[axis] + min(before, 0) + min(after, 0), shape[axis] + before + after
        repeats = mode != "constant" and max(before, after) > 0
        n.require(kept > 0 if repeats else result[axis] >= 0, "there must be something to pad with")
        wide |= mode == "reflect" and repeats and max(before, after) >= kept
    n.limit(wide and all(result), "reflects by less than the size of the axis", "core/providers/cpu/tensor/pad.cc")
    return tuple(result)


@moves("Pad", weight=20)
def pad(n: Node) -> None:
    n.assume(n.opset >= 2)
    shape = n.tensor("data", *[(Axes(least=1, most=5),)] * 3, (Axes(most=4),))
    mode = n.mode("mode", "constant", "reflect", "edge", *when(n.opset >= 19, "wrap"))
    n.tensor("constant_value", ())
    n.argument("value", 1.5, 0.0, -0.0, -np.inf, np.nan)
    given = n.axes("axes", len(shape), least=0 if not shape or n.rarely("axes may be empty", 12) else 1)
    axes = range(len(shape)) if given is None else given
    pads = vector(n, "pads", _drawn_pads(n, [shape[axis] for axis in axes], mode))
    n.output(0, _padded(n, shape, axes, pads, mode))


@moves("com.microsoft.Pad", weight=3)
def own_pad(n: Node) -> None:
    shape = n.tensor(0, (Axes(1, most=5),))
    n.output(0, (-1,) * len(shape))
    mode = n.mode("mode", "constant", "reflect", "edge", default="constant")
    n.tensor(2, (), (1,))
    drawn = np.array(_drawn_pads(n, shape, mode))
    pads = n.argument(1, drawn, drawn[None])
    n.tensor(1, (2 * len(shape),), (1, 2 * len(shape)))
    n.assume(pads is not None)
    n.output(0, _padded(n, shape, range(len(shape)), pads.ravel().tolist(), mode))


@moves("CenterCropPad")
def center_crop_pad(n: Node) -> None:
    shape = n.tensor("input_data", (Axes(least=1, most=4),))
    axes = n.axes("axes", len(shape), least=1)
    old = shape if axes is None else [shape[axis] for axis in axes]
    changes = n.picks("change", len(old), 1, -1, 0, 2, -2, 3, -3, 8)
    drawn = [max(size + change, 0) for size, change in zip(old, changes, strict=True)]
    sizes = vector(n, "shape", drawn, dtype=0 if n.rarely("shape has any type", 5) else INT64)
    n.require(len(sizes) == len(old) and min(sizes, default=0) >= 0, "there must be a size, from 0, for each axis")


@moves("Crop", weight=2, opsets=(9,))
def crop(n: Node) -> None:
    batch, channels, height, width = n.tensor(0, (Size(most=4), Size(most=5), ANY, ANY))
    left, top, right, bottom = (
        min(each, room // 2)
        for each, room in zip(n.picks("border", 4, 1, 0, 0, 2, 3), (width, height) * 2, strict=True)
    )
    border = n.argument("border", [left, top, right, bottom], present=True)
    n.require(border and len(border) == 4 and min(border) >= 0, "border must have four sizes")
    left, top, right, bottom = border
    inner = [height - top - bottom, width - left - right]
    n.require(min(inner) >= 0, "the borders must fit in the image")
    scale = n.argument("scale", [height - top, width - left], [(height - top + 1) // 2, (width - left + 1) // 2])
    rows, columns = scale or inner
    n.require(0 <= rows <= height - top and 0 <= columns <= width - left, "the window must fit in the image")
    n.output(0, (batch, channels, rows, columns))


@moves("Trilu com.microsoft.Trilu")
def trilu(n: Node) -> None:
    shape = n.tensor(0, (Axes(most=3), ANY, ANY))
    n.output(0, shape)
    n.flag("upper", 1)
    edges = [sign * (size + more) for sign, size in ((-1, shape[-2]), (1, shape[-1])) for more in (-1, 0, 1)]
    n.argument(1, 1, 0, -1, 2, -2, 1, -1, *edges, 2**31, -(2**31) - 1, 2**63 - 1, -(2**63))


@moves("ReverseSequence")
def reverse_sequence(n: Node) -> None:
    shape = n.tensor("input", (Axes(2),))
    batch_first = n.choose("batch first", False, True)
    batch = n.argument("batch_axis", int(not batch_first), present=batch_first or None)
    time = n.argument("time_axis", int(batch_first), present=batch_first or None)
    n.require({batch, time} == {0, 1}, "batch_axis and time_axis must be 0 and 1, in either order")
    n.tensor("sequence_lens", (shape[batch],), within=(0, shape[time]))
