"""Operators that read a shape, or give the same elements another one."""

import math

from ortfuzz.generators.dtypes import DOUBLE, FLOAT, INT32, INT64
from ortfuzz.generators.operators.entries.moving import either_way, moves, shuffled, strided, vector
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, ANY_SHAPE, Axes, Broadcast, Form, Size, fits
from ortfuzz.generators.tensor_type import Shape

# Any shape, drawn more often with axes of size 1.
_WITH_ONES: tuple[Form, ...] = (
    (1, Axes(most=4)),
    (Axes(most=4), 1),
    (Axes(most=3), 1, ANY),
    (Axes(each=Size(most=2)),),
    ANY_SHAPE,
)


@moves("Size", weight=1)
def size(n: Node) -> None:
    n.tensor(0)


@moves("Shape")
def shape(n: Node) -> None:
    rank = len(n.tensor(0))
    for name in ("start", "end"):
        n.argument(name, *range(rank + 2), *range(-rank - 1, 0), 2**63 - 1, -(2**63))


def _regrouped(n: Node, old: Shape) -> list[int]:
    """Another shape with as many elements."""
    kept = n.choose("axes kept", *range(len(old) + 1))
    left, sizes = math.prod(old[kept:]), []
    for at in range(n.choose("new axes", 0, 1, 1, 2, 3)):
        sizes.append(n.choose(f"new size {at}", *(each for each in range(1, 17) if left % each == 0)))
        left //= sizes[-1]
    if left != 1 or n.choose("with a spare axis", False, True):
        sizes.insert(n.choose("place of the rest", *range(len(sizes) + 1)), left)
    return [*old[:kept], *sizes]


@moves("Reshape", weight=6)
def reshape(n: Node) -> None:
    old, zero_is_a_size = n.tensor("data"), n.flag("allowzero")
    drawn = _regrouped(n, old)
    for axis, (new, own) in enumerate(zip(drawn, old, strict=False)):
        if new == own and not zero_is_a_size and n.choose(f"axis {axis} copied", False, True):
            drawn[axis] = 0
    if len(drawn) > 0 and n.choose("with -1", False, True):
        drawn[n.choose("place of -1", *range(len(drawn)))] = -1
    sizes = vector(n, "shape", drawn)
    n.require(min(sizes, default=0) >= -1 and sizes.count(-1) <= 1, "only one size may be negative, and it must be -1")
    if zero_is_a_size:
        n.require(0 not in sizes or -1 not in sizes, "with allowzero, 0 and -1 exclude each other")
    else:
        n.require(0 not in sizes[len(old) :], "a 0 must have an axis to copy")
        sizes = [size or old[axis] for axis, size in enumerate(sizes)]
    known, count = abs(math.prod(sizes)), math.prod(old)
    n.require(count % known == 0 if known and -1 in sizes else count == known, "the element count must stay the same")
    n.assume(known or -1 not in sizes)
    n.output(0, tuple(count // known if size < 0 else size for size in sizes))


@moves("Flatten")
def flatten(n: Node) -> None:
    n.axis("axis", len(n.tensor(0)), past_the_end=True)


@moves("Squeeze")
def squeeze(n: Node) -> None:
    old = n.tensor("data", *_WITH_ONES)
    ones = [axis for axis, size in enumerate(old) if size == 1]
    chosen = shuffled(n, "order", ones)[: n.choose("number of axes", *range(1, len(ones) + 1), len(ones))]
    drawn = [either_way(n, f"axis {axis}", axis, len(old)) for axis in chosen]
    if n.opset >= 13 and n.rarely("axes empty", 20):
        axes = n.argument("axes", [], present=True)
    else:
        axes = n.argument("axes", drawn, present=None if drawn else False)
    n.require(all(-len(old) <= axis < len(old) for axis in axes or ()), "axes must be in range")
    n.require(all(old[axis] == 1 for axis in axes or ()), "a squeezed axis must have size 1")


@moves("Unsqueeze")
def unsqueeze(n: Node) -> None:
    rank = len(n.tensor("data", (Axes(most=4),)))
    count = n.choose("number of axes", *[1, 1, 2, 3] * 3, *when(n.opset >= 13, 0))
    chosen = shuffled(n, "order", range(rank + count))[:count]
    axes = n.argument("axes", [either_way(n, f"axis {at}", axis, rank + count) for at, axis in enumerate(chosen)])
    rank += len(axes)
    n.require(all(-rank <= axis < rank for axis in axes), "axes must be in range")
    n.require(len({axis % rank for axis in axes}) == len(axes), "axes must be distinct")


@moves("com.microsoft.ExpandDims")
def expand_dims(n: Node) -> None:
    old = n.tensor(0, (Axes(most=5),))
    n.output(0, (-1,) * (len(old) + 1))
    axis = n.axis(1, len(old) + 1)
    n.output(0, (*old[:axis], 1, *old[axis:]))


@moves("Transpose", weight=9)
def transpose(n: Node) -> None:
    axes = list(range(len(strided(n, n.tensor(0, ANY_SHAPE, (Axes(least=3),))))))
    perm = n.argument("perm", shuffled(n, "order", axes), present=n.choose("with perm", False, *[bool(axes)] * 5))
    n.require(perm is None or sorted(perm) == axes, "perm must name each axis once")


@moves("Expand", weight=6)
def expand(n: Node) -> None:
    old = n.tensor("input", *_WITH_ONES)
    padded = (1,) * n.choose("new axes", 0, 0, 1, 2) + old
    grown = n.shape("output", tuple(ANY if size == 1 else size for size in padded))
    drawn = [n.choose(f"size {axis}", size, size, size, 1) for axis, size in enumerate(grown)]
    sizes = vector(n, "shape", drawn[n.choose("axes left out", 0, 0, 0, 0, 1, len(drawn)) :])
    n.require(min(sizes, default=0) >= 0, "no size may be negative")
    n.require(fits(tuple(sizes), Broadcast(old)), "the shape must broadcast with the input's")


@moves("Tile", weight=6)
def tile(n: Node) -> None:
    n.assume(n.opset >= 6)
    old = n.tensor("input", *_WITH_ONES[:1], ANY_SHAPE, ANY_SHAPE)
    repeats = vector(n, "repeats", n.picks("repeats", len(old), *[1] * 8, *[2] * 5, 3, 3, 4, 9, 0))
    n.require(len(repeats) == len(old), "there must be a repeat for each axis")
    n.require(min(repeats, default=0) >= 0, "no repeat may be negative")


@moves("DepthToSpace SpaceToDepth")
def blocks(n: Node) -> None:
    block = n.argument("blocksize", 2, 2, 1, 3, 4)
    n.require(block > 0, "blocksize must be positive")
    n.mode("mode", "DCR", "CRD")
    few, side = Size(most=5), Size(multiple=block, most=66)
    n.tensor(
        0, (few, Size(multiple=block**2, most=144), ANY, ANY) if n.op == "DepthToSpace" else (few, ANY, side, side)
    )


@moves("com.microsoft.UnfoldTensor")
def unfold(n: Node) -> None:
    # The kernel is registered for every type, and declines most.
    dtypes = () if n.rarely("it has any type", 12) else (FLOAT, DOUBLE, INT32, INT64)
    old = n.tensor(0, (Axes(1, most=5),), dtype=dtypes)
    axis = n.axis("dim", len(old), default=-1)
    length = old[axis]
    window = n.argument("size", *(each for each in (2, 1, 3, length // 2, length) if 0 < each <= length), 1)
    step = n.argument("step", 2, 1, 3, window, length + 1, default=1)
    n.require(0 <= window <= length and step > 0, "the window must fit in the axis, and the step must be positive")
    n.output(0, (*old[:axis], (length - window) // step + 1, *old[axis + 1 :], window))
