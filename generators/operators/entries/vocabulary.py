"""Draws the values of inputs and attributes from given pools, so that an entry can make the two meet."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ortfuzz.generators.operators.node import Data, Node

T = TypeVar("T")


def when(condition: object, *choices: T) -> tuple[T, ...]:
    """Choices to put among others, or none."""
    return choices if condition else ()


def drawn_from(*pool: Any) -> Data:
    values = np.array(pool, object if isinstance(pool[0], str) else None)
    return lambda rng, shape: values[rng.integers(len(values), size=shape)]


def some_of(n: Node, name: str, pool: Sequence[Any], count: int, *, repeats: bool = False) -> list[Any]:
    return [pool[at] for at in n.rng(name).choice(len(pool), count if repeats else min(count, len(pool)), repeats)]


def floats(n: Node, name: str, count: int, low: float = -1.0, high: float = 1.0) -> list[float]:
    """A node that is checked has its own, and the count that its shapes call for may be billions."""
    return [float(each) for each in n.rng(name).uniform(low, high, count if n.is_drawn else 1).round(3)]


def one_of(n: Node, chosen: str, **choices: Any) -> Any:
    """The value of the only one of these attributes that is set. `chosen` is the one to draw."""
    values = [n.argument(name, choice, present=name == chosen) for name, choice in choices.items()]
    given = [each for each in values if each is not None]
    n.require(len(given) == 1, f"one of {', '.join(choices)} must be set, and no other")
    return given[0]


def class_labels(n: Node, integers: str, count: int) -> Any:
    """`integers` names the attribute for labels that are not text."""
    kind = n.choose("labels", "positions", "other integers", "text")
    numbers = list(range(count)) if kind == "positions" else some_of(n, "labels", range(-9, 9 + count), count)
    choices = {integers: numbers, "classlabels_strings": [f"c{each}" for each in numbers]}
    return one_of(n, "classlabels_strings" if kind == "text" else integers, **choices)
