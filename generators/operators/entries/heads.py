"""What the entries of the attention operators share."""

from typing import Any

import numpy as np

from ortfuzz.generators.operators.node import Data, Node, Place, Undescribed
from ortfuzz.generators.operators.shapes import Form, Size, drawn_as
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

BATCH = Size(most=4)
SCALAR: tuple[Form, ...] = ((), (1,))


def seldom(n: Node, name: str, odds: int = 8) -> bool | None:
    """A value for `present` that leaves the choice open once in `odds` times, and otherwise says no."""
    return None if n.choose(name, *["ruled out"] * (odds - 1), "possible") == "possible" else False


def joined(heads: int, *, multiple: int = 1, most: int = 65) -> Size:
    """An axis of `heads` heads, each a `multiple` wide."""
    return Size(1, multiple=heads * multiple, most=heads * most)


def head_count(n: Node, name: str, *choices: int) -> int:
    count = n.argument(name, *choices, present=True)
    n.require(count and count > 0, f"{name} must be positive")
    return int(count)


def together(n: Node, first: Place, second: Place, what: str, present: bool | None = None) -> bool:
    """Whether two inputs are there. Neither may come alone."""
    there = n.has(first, present)
    n.require(n.has(second, there) == there, f"{what} come together")
    return there


def known(n: Node, place: Place) -> Array | None:
    """An input's values, where a check has them. Unlike `content`, it lets the check go on without."""
    try:
        return n.content(place)
    except Undescribed:
        return None


def filled_with(values: Any) -> Data:
    return lambda rng, shape: np.reshape(values, shape)


def score_bias(n: Node, slot: int, scores: Shape, present: bool | None = None, *, alike: bool = False) -> None:
    """An attention_bias of ORT's. The last of `scores` is -1 where the number of keys is not known.

    With `alike`, it is drawn the same for the whole batch.
    """
    batch, heads, tokens, total = scores
    forms = [(b, h, tokens, total if total >= 0 else Size()) for b in (batch, 1) for h in (heads, 1)]
    n.tensor(slot, *forms, present=present, data=(lambda rng, shape: rng.uniform(-2, 2, shape[1:])) if alike else None)


def drawn_with(n: Node, place: Place, *forms: Form, **details: Any) -> Shape:
    """Like `tensor`, but `forms` are no rule. An input has a type before it is described only in a check."""
    return n.tensor(place, *(() if n.dtype(place) else forms), **details)


def request_offsets(n: Node, slot: int, batch: int, tokens: int, *, least: int) -> int:
    """Where each request of a packed batch starts, and the last one ends. Returns their number; `batch` are drawn."""

    def offsets(rng: np.random.Generator, shape: Shape) -> Array:
        return np.cumsum([0, *(least + rng.multinomial(tokens - least * batch, rng.dirichlet([1] * batch)))])

    count = n.tensor(slot, (drawn_as(batch + 1, 2),), data=offsets)[0] - 1
    if (values := known(n, slot)) is not None:
        n.require(values[0] == 0 and values[-1] == tokens, "the offsets must run from 0 to the number of tokens")
        n.require((np.diff(values) >= least).all(), f"each request must have {least} or more tokens")
    return count


def state_window(n: Node) -> Shape:
    """Describes that attribute, and returns the axis that it puts before a state's own, if any."""
    window = n.argument("state_window", 2, 1, 8, default=0, present=seldom(n, "a window of states", 12))
    return (window,) if window > 0 else ()


def state_update_capacity(n: Node, slot: int, batch: int) -> int:
    """Describes that attribute, and capture_count, which is at `slot`."""
    capacity: int = n.argument("state_update_capacity", 2, 1, 8, 0, default=0)
    n.require(n.has(slot, capacity > 0) == (capacity > 0), "capture_count comes with a positive state_update_capacity")
    n.tensor(slot, (batch,), span=(-1, capacity + 1))
    return capacity
