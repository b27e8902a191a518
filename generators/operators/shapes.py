"""Forms: the sets of shapes that an entry allows for an input."""

from typing import NamedTuple

from ortfuzz.generators.tensor_type import Shape


class Size(NamedTuple):
    """One axis. `low`, `high` and `multiple` are rules. `least` and `most` only bound what is drawn."""

    low: int = 0
    high: int | None = None
    multiple: int = 1
    least: int = 0
    most: int | None = None

    def fits(self, size: int) -> bool:
        return self.low <= size <= (size if self.high is None else self.high) and size % self.multiple == 0

    def drawable(self, size: int) -> bool:
        return self.fits(size) and self.least <= size <= (size if self.most is None else self.most)


ANY, SOME = Size(), Size(1)


def drawn_as(size: int, low: int = 0, high: int | None = None) -> Size:
    """An axis that is drawn with one size, and may have any from `low` to `high`."""
    return Size(low, high, least=size, most=size)


class Axes(NamedTuple):
    """A run of axes, at most one in a form. `low` and `high` are rules for their number; `least` and `most` are not."""

    low: int = 0
    high: int | None = None
    each: Size = ANY
    least: int = 0
    most: int = 6


class Broadcast(NamedTuple):
    """Any shape that broadcasts with `other`. With `one_way`, it must leave that shape as it is."""

    other: Shape
    one_way: bool = False


Form = tuple[int | Size | Axes, ...] | Broadcast
ANY_SHAPE: Form = (Axes(),)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))


def spelled_out(form: tuple[int | Size | Axes, ...], rank: int) -> list[int | Size] | None:
    """An item for each axis, or None if the form has no shape of this rank."""
    items: list[int | Size] = []
    for item in form:
        if isinstance(item, Axes):
            count = rank - len(form) + 1
            if not Size(item.low, item.high).fits(count):
                return None
            items += [item.each] * count
        else:
            items.append(item)
    return items if len(items) == rank else None


def fits(shape: Shape, form: Form, *, drawable: bool = False) -> bool:
    """With `drawable`, it must also be within the bounds for drawing."""
    if isinstance(form, Broadcast):
        pairs = zip(shape[::-1], form.other[::-1], strict=False)
        return broadcasts_to(shape, form.other) if form.one_way else all(a == b or 1 in (a, b) for a, b in pairs)
    items, count = spelled_out(form, len(shape)), len(shape) - len(form) + 1
    if items is None or (drawable and any(not e.least <= count <= e.most for e in form if isinstance(e, Axes))):
        return False
    test = Size.drawable if drawable else Size.fits
    return all(
        test(item, size) if isinstance(item, Size) else item == size for item, size in zip(items, shape, strict=True)
    )


def in_words(form: Form) -> str:
    if isinstance(form, Broadcast):
        return f"one that broadcasts {'to' if form.one_way else 'with'} {list(form.other)}"
    return f"[{', '.join(map(_item_in_words, form))}]"


def _item_in_words(item: int | Size | Axes) -> str:
    if not isinstance(item, Size | Axes):
        return str(item)
    bounds = f"{item.low} or more" if item.high is None else f"{item.low} to {item.high}"
    if isinstance(item, Axes):
        return f"{bounds} axes" + f" of {_item_in_words(item.each)}" * (item.each.low > 0)
    return f"a multiple of {item.multiple}" if item.multiple > 1 else "any" if bounds == "0 or more" else bounds
