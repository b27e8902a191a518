"""Draws shapes where kernels break."""

import math
from functools import cache, lru_cache

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.drafting.choices import Choices
from ortfuzz.generators.operators.shapes import ANY, Axes, Broadcast, Form, Size
from ortfuzz.generators.tensor_type import Shape

MAX_ELEMENTS = 1 << 18

_SMALL = (0, 0, 0, *[1] * 13, *[2] * 16, *[3] * 14, *[4] * 8, *[5] * 5, 6, 6)
# Either side of vector widths, of the tiles of matrix kernels, and of the sizes from which work is split into threads.
_VECTORS = (7, 8, 8, 9, 10, 12, 15, 16, 16, 17, 20, 24)
_BLOCKS = (31, 32, 33, 48, 63, 64, 65)
# A stretched result is judged only where rows are independent. Along any other axis the reference has to pass 65,535.
_PAST_A_GRID = 66_000
_LARGE = (100, 127, 128, 129, 255, 256, 257, 513, 1023, 1024, 1025, 4097, 16385, _PAST_A_GRID)
_REAL, _NARROW = (128, 256, 512), 16
_SIZES = (*_SMALL, *_SMALL, *_VECTORS, *_VECTORS, *_BLOCKS, *_BLOCKS, *_LARGE)
_RANK_WEIGHTS = (2, 5, 6, 5, 4, 2, 1)
# Few cases gain from being large along every axis, and all would be slow.
_ROOM = 1 << 16


@lru_cache(maxsize=2048)
def _sizes(size: Size, position: int, room: int, has_a_role: bool) -> tuple[int, ...]:
    """The default comes first, and differs between neighbouring axes."""
    floor = max(size.low, size.least)
    scaled = _SIZES if size.multiple == 1 else [count * size.multiple for count in _SIZES]
    near_floor = [-(-floor // size.multiple) * size.multiple + step * size.multiple for step in (0, 0, 1, 1, 2, 3)]
    legal = [each for each in (*scaled, *near_floor * 8 * (floor > 2)) if size.drawable(each)]
    if has_a_role and size.most and size.least < size.most >= _NARROW:
        # An entry keeps a head or a sequence short for the reference's sake. A few are drawn as real models have them.
        real = (count * size.multiple if size.multiple % 8 else count for count in _REAL)
        legal += [each for each in real if size.fits(each) and each > size.most]
    if not legal:
        raise InvalidGraph("no size is within the bounds")
    usual = size.multiple if size.multiple > 2 else 2 + position % 2
    default = min(legal, key=lambda each: (each == 0, abs(each - usual)))
    return default, *(each for each in legal if each <= max(room, default))


@cache
def _counts(axes: Axes, fixed: int) -> tuple[int, ...]:
    low, high = max(axes.low, axes.least), axes.most if axes.high is None else min(axes.high, axes.most)
    counts = [count for count in range(low, max(high, low) + 1) if count == low or count + fixed < len(_RANK_WEIGHTS)]
    default = min(counts, key=lambda count: abs(count + fixed - 2))
    return default, *(count for count in counts for _ in range(_RANK_WEIGHTS[min(count + fixed, 6)]))


def _size(choices: Choices, name: str, axis: int, size: Size, others: int, has_a_role: bool = False) -> int:
    room = 1 << (_ROOM // others).bit_length() if others > 2 else _PAST_A_GRID
    where = f"{name} axis {axis}"
    chosen = choices.pick("size", where, _sizes(size, axis, room, has_a_role))
    if not chosen:
        choices.rename(where, "zero size")
    return chosen


def drawn_shape(choices: Choices, name: str, form: Form) -> Shape:
    if isinstance(form, Broadcast):
        return _broadcasting(choices, name, form)
    items: list[int | Size] = []
    for item in form:
        if isinstance(item, Axes):
            ranks = [count + len(form) - 1 for count in _counts(item, len(form) - 1)]
            rank = choices.pick("rank", f"{name} rank", ranks, "rank")
            items += [item.each] * (rank - len(form) + 1)
        else:
            items.append(item)
    # Axes are named from the back, so that a twist keeps its meaning when the rank changes.
    shape = [1 if isinstance(item, Size) else int(item) for item in items]
    for axis in range(-1, -len(items) - 1, -1):
        if isinstance(size := items[axis], Size):
            undrawn = sum(isinstance(item, Size) for item in items[:axis])
            others = math.prod(filter(None, shape)) << undrawn
            shape[axis] = _size(choices, name, axis, size, others, any(size is item for item in form))
    return tuple(shape)


def _broadcasting(choices: Choices, name: str, form: Broadcast) -> Shape:
    other = form.other
    ranks = [*[len(other)] * 5, *range(len(other)), 0, *([] if form.one_way else [len(other) + 1, len(other) + 2])]
    rank = choices.pick("rank", f"{name} rank", ranks, "broadcast")
    shape, elements = [], math.prod(filter(None, other))
    for axis in range(-1, -rank - 1, -1):
        theirs = other[axis] if -axis <= len(other) else 1
        differs = choices.pick("broadcast", f"{name} broadcast {axis}", (False, False, True), "broadcast")
        if theirs == 1 and not form.one_way and (differs or -axis > len(other)):
            shape.append(_size(choices, name, axis, ANY, elements))
            elements *= shape[-1] or 1
        else:
            shape.append(1 if differs else theirs)
    return tuple(reversed(shape))
