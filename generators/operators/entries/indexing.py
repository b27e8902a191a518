"""Operators that read or write elements by index, or find the indices of some."""

import math
from functools import partial

import numpy as np

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import BOOL, INT64
from ortfuzz.generators.operators.entries.moving import NUMBERS, moves
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, Axes, Form, Size, drawn_as
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

Rng = np.random.Generator
# ORT shares out the updates of ScatterND among threads from about 210,000 elements.
_UPDATES, _THREADED_UPDATES = 1 << 16, 1 << 18


@moves("Gather", weight=6)
def gather(n: Node) -> None:
    data = n.tensor("data", (Axes(1),))
    size = data[n.axis("axis", len(data))]
    n.tensor("indices", (Axes(most=3),), within=(-size, size - 1), span=None if n.opset >= 11 else (0, size - 1))


def _element_forms(data: Shape, axis: int, along: Size) -> list[Form]:
    """Off the axis, indices cover all of the data or a corner of it."""
    corner = [Size(high=size) for size in data]
    return [(*sizes[:axis], along, *sizes[axis + 1 :]) for sizes in (data, corner)]


@moves("GatherElements", weight=6)
def gather_elements(n: Node) -> None:
    data = n.tensor("data", (Axes(1),))
    axis = n.axis("axis", len(data))
    n.tensor("indices", *_element_forms(data, axis, ANY), within=(-data[axis], data[axis] - 1))


def _tuples(sizes: Shape, rng: Rng, shape: Shape) -> Array:
    limits = np.maximum(np.array(sizes[: shape[-1]], np.int64), 1)
    return rng.integers(-limits, limits, shape)


def _require_tuples_in_range(n: Node, sizes: Shape) -> None:
    indices = n.content(1)
    limits = np.array(sizes[: indices.shape[-1]], np.int64)
    n.require(((-limits <= indices) & (indices < limits)).all(), "indices must be in range")


@moves("GatherND com.microsoft.GatherND", weight=6)
def gather_nd(n: Node) -> None:
    data = n.tensor(0, (Axes(1),))
    batch = 0 if n.domain else n.argument("batch_dims", *range(len(data)), default=0)
    n.require(0 <= batch < len(data), "batch_dims must be less than the rank")
    form: Form = (*data[:batch], Axes(most=3), Size(1, len(data) - batch))
    indices = n.tensor(1, form, data=partial(_tuples, data[batch:]))
    n.output(0, (*indices[:-1], *data[batch + indices[-1] :]))
    _require_tuples_in_range(n, data[batch:])


def _scattered(n: Node) -> tuple[Shape, bool]:
    """The data's shape, and whether updates are reduced, so that indices may repeat."""
    modes = ("none", "add", "mul", *when(n.opset >= 18, "max", "min"), *when(n.opset >= 29, "mean"))
    reduction = n.mode("reduction", *modes, default="none")
    dtypes = () if reduction == "none" else NUMBERS if reduction == "mean" else (*NUMBERS, BOOL)
    return n.tensor("data", (Axes(1),), dtype=dtypes), reduction != "none"


def _distinct_along(size: int, axis: int, signed: bool, rng: Rng, shape: Shape) -> Array:
    if shape[axis] > size:
        raise InvalidGraph("there are too few positions for the indices to differ")
    order = rng.random((*shape[:axis], size, *shape[axis + 1 :])).argsort(axis).take(range(shape[axis]), axis)
    return np.asarray(order - size * signed * rng.integers(2, size=shape))


@moves("Scatter ScatterElements", weight=10)
def scatter_elements(n: Node) -> None:
    data, reduces = _scattered(n)
    axis = n.axis("axis", len(data))
    size = data[axis]
    forms = _element_forms(data, axis, ANY if reduces else Size(most=size))
    distinct = None if reduces else partial(_distinct_along, size, axis, n.opset >= 11)
    n.tensor("updates", n.tensor("indices", *forms, within=(-size, size - 1), data=distinct))


def _distinct_tuples(sizes: Shape, rng: Rng, shape: Shape) -> Array:
    if not math.prod(shape):
        return np.zeros(shape, np.int64)
    cells = rng.permutation(math.prod(sizes))[: math.prod(shape[:-1])]
    tuples = np.stack(np.unravel_index(cells, sizes), -1).reshape(shape)
    return np.asarray(tuples - np.array(sizes) * rng.integers(2, size=shape))


@moves("ScatterND", weight=14)
def scatter_nd(n: Node) -> None:
    data, reduces = _scattered(n)
    depth = 0 if n.rarely("tuples are empty") else n.choose("tuple length", *range(1, len(data) + 1))
    cells, width = math.prod(data[:depth]), max(math.prod(data[depth:]), depth, 1)
    room = _UPDATES // width
    if reduces and cells and n.rarely("there are updates enough for several threads", 6):
        leading: Axes = Axes(each=drawn_as(_THREADED_UPDATES // width), least=1, most=1)
    else:
        rank, count = n.choose("axes of tuples", 1, 1, 0, 2, 3), room if reduces and cells else min(cells, room)
        n.assume(count or rank)
        leading = Axes(each=Size(most=int(count ** (1 / max(rank, 1)))), least=rank, most=rank)
    tuples = partial(_tuples if reduces else _distinct_tuples, data[:depth])
    indices = n.tensor("indices", (leading, drawn_as(depth, high=len(data))), data=tuples)
    n.tensor("updates", (*indices[:-1], *data[indices[-1] :]))
    _require_tuples_in_range(n, data)


@moves("TensorScatter")
def tensor_scatter(n: Node) -> None:
    cache = n.tensor("past_cache", (Axes(2),))
    rank = len(cache)
    axis = n.argument("axis", *range(1, rank), *range(1 - rank, 0), present=rank == 2 or None)
    n.require(0 < abs(axis) < rank, "axis must be in range, and not the batch's")
    axis %= rank
    circular, capacity = n.mode("mode", "linear", "circular") == "circular", cache[axis]
    length = n.tensor("update", (*cache[:axis], Size(high=capacity), *cache[axis + 1 :]))[axis]
    if circular:
        n.tensor("write_indices", cache[:1], span=(0, n.choose("last start", capacity, 3 * capacity, 2**40)))
    else:
        n.tensor("write_indices", cache[:1], within=(0, capacity - length))


@moves("Compress")
def compress(n: Node) -> None:
    data = n.tensor("input", (Axes(1),))
    axis = n.axis("axis", len(data))
    size = math.prod(data) if axis is None else data[axis]
    n.tensor("condition", (size,), (Size(most=size),))
    n.output(0, (-1,) if axis is None else (*data[:axis], -1, *data[axis + 1 :]))


def _repetitive(n: Node, form: Form) -> Shape:
    """The first input, which often holds only a few different values, 0 among them."""
    if count := n.choose("number of different values", 0, 0, 2, 3):
        return n.tensor(0, form, dtype=NUMBERS, data=lambda rng, shape: rng.integers(-1, count - 1, shape))
    return n.tensor(0, form)


@moves("NonZero")
def non_zero(n: Node) -> None:
    n.output(0, (len(_repetitive(n, (Axes(),))), -1), INT64)


@moves("Unique", weight=6)
def unique(n: Node) -> None:
    shape = _repetitive(n, (Axes(most=4, each=Size(most=300)),))
    n.flag("sorted", 1)
    if (axis := n.axis("axis", len(shape))) is not None:
        n.output(0, (*shape[:axis], -1, *shape[axis + 1 :]))
    n.output(2, (math.prod(shape) if axis is None else shape[axis],), INT64)


@moves("com.microsoft.Unique")
def own_unique(n: Node) -> None:
    shape = _repetitive(n, (ANY,))
    n.output(0, (-1,))
    n.output(1, shape, INT64)
    n.output(2, (-1,), INT64)
