"""Named choices. They are drawn at random or replayed from a recipe, and each that is off its default is a twist."""

from __future__ import annotations

import copy
import random
import zlib
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.generators.value import Array

T = TypeVar("T")

# The share of a case's choices that are left at their default. Some bugs hide behind any other oddity.
_DEFAULT_SHARES = (0.0, 0.0, 0.0, 0.25, 0.5)
# A mutant draws its types anew: a kernel has a copy of its parent's path for each. It keeps this share of the rest.
_KEPT_IN_A_MUTANT = 0.78
_DEFAULT = object()
# The kinds of choice that select a kernel's code. Sizes and values are too many to try each.
FORMS = ("dtype", "opset", "attribute")
_DRAWS_FOR_A_FORM = 4
_SIZES = ("size", "broadcast")


class Redraw(NamedTuple):
    """How the values of one `input` are drawn, by choices whose names start with `prefix`."""

    input: str
    prefix: str
    values: Callable[[Choices], Array]


class Choices:
    """With `rng`, they are drawn: afresh, or if `mutating`, mostly as the recipe has them. `kept` is that share.

    If some are named as `redrawn`, those alone are drawn.

    `flavours` has the other kinds of value that each fed tensor could have had, and `redraws` gives it those.
    `sizes` names the choices of sizes, and `arguments` those of the small inputs that are fed.
    """

    def __init__(
        self,
        recipe: Recipe,
        rng: random.Random | None = None,
        *,
        mutating: bool = False,
        kept: float | None = None,
        redrawn: Collection[str] = (),
        is_stale: Callable[[str, Twist], bool] = lambda kind, twist: True,
    ) -> None:
        self._is_stale, self._redrawn = is_stale, redrawn
        self.sizes: list[str] = []
        self.arguments: list[str] = []
        self.notes: dict[Twist, str] = {}
        self.flavours: dict[str, set[str]] = {}
        self.redraws: dict[str, Redraw] = {}
        self._recipe, self._rng, self._prefix = recipe, rng, ""
        # A name that is asked for again gets the same answer, since a recipe holds only one.
        self._made: dict[str, Any] = {}
        self._chosen = {twist.where: twist.how for twist in recipe.twists}
        self._mutating = mutating
        self._kept = _KEPT_IN_A_MUTANT if mutating else rng.choice(_DEFAULT_SHARES) if rng else 1.0
        self._kept = self._kept if kept is None else kept

    @property
    def recipe(self) -> Recipe:
        return self._recipe._replace(twists=tuple(self.notes))

    @property
    def drawing(self) -> bool:
        return self._rng is not None

    @property
    def seed(self) -> int:
        return self._recipe.seed

    def count(self, least: int, most: int) -> int:
        """How many of `most` parts to draw, fewer more often. It is no twist: a recipe has the parts that it has."""
        fresh = self._rng and not self._chosen
        return min(self._rng.randint(least, most), self._rng.randint(least, most)) if self._rng and fresh else most

    def within(self, prefix: str) -> Choices:
        """The same choices, for a part of the graph with names of its own."""
        part = copy.copy(self)
        part._prefix += prefix
        return part

    def pick(self, kind: str, name: str, choices: Sequence[T], theme: str = "", *, always: bool = False) -> T:
        """Feedback counts the `theme`, which has `{}` for the choice. With `always`, every fresh case draws it."""
        where = self._prefix + name
        is_drawn = (always and not self._chosen) or (self._mutating and kind == "dtype")
        is_new = where not in self._made
        if not is_new:
            at = _position(self._made[where], choices)
        elif self._rng and len(choices) > 1 and self._is_drawn(self._rng, where, is_drawn):
            at = self._drawn(self._rng, kind, where, choices)
        else:
            at = _position(self._chosen[where], choices) if where in self._chosen else 0
        choice = choices[at]
        if is_new:
            if kind in _SIZES:
                self.sizes.append(where)
            is_default = not at or _spelling(choice, at) == _spelling(choices[0], 0)
            how = self._made[where] = _DEFAULT if is_default else _spelling(choice, at)
            if not is_default:
                words = theme.replace("{}", _in_words(choice)) if "{}" in theme else theme
                self.notes[Twist(kind, where, how)] = words
        return choice

    def _is_drawn(self, rng: random.Random, where: str, always: bool) -> bool:
        return where in self._redrawn if self._redrawn else rng.random() >= self._kept or always

    def _drawn(self, rng: random.Random, kind: str, where: str, choices: Sequence[Any]) -> int:
        """A form that the campaign has not tried comes first, but the default keeps its share."""
        first, default = rng.randrange(len(choices)), _spelling(choices[0], 0)
        if kind not in FORMS or self._prefix or _spelling(choices[first], first) == default:
            return first
        draws = [first, *(rng.randrange(len(choices)) for _ in range(_DRAWS_FOR_A_FORM - 1))]
        twists = ((at, Twist(kind, where, _spelling(choices[at], at))) for at in draws)
        untried = (at for at, each in twists if each.how != default and not self._is_stale(self._recipe.pattern, each))
        return next(untried, first)

    def flavour(self, name: str, menu: Sequence[str]) -> str:
        chosen = self.pick("values", f"{name} values", menu, "{}")
        self.flavours[f"{self._prefix}{name} values"] = {*menu} - {chosen}
        return chosen

    def may_redraw(self, name: str, fed_as: str, values: Callable[[Choices], Array]) -> None:
        self.redraws[f"{self._prefix}{name} values"] = Redraw(fed_as, self._prefix, values)

    def hold(self, name: str) -> None:
        """Note that a tensor's values are a part of the model."""
        self.flavours.pop(f"{self._prefix}{name} values", None)

    def hold_all(self) -> None:
        """Note that other inputs would test nothing."""
        for each in (self.flavours, self.sizes, self.arguments):
            each.clear()

    def feed(self, name: str) -> None:
        self.arguments.append(self._prefix + name)

    def rename(self, name: str, theme: str) -> None:
        """Give the last choice, if it was a twist of this name, the theme that its value calls for."""
        twist = next(reversed(self.notes), None)
        if twist and twist.where == self._prefix + name:
            self.notes[twist] = theme

    @property
    def made(self) -> int:
        return len(self._made)

    def forget(self, count: int) -> None:
        """Keep only the first `count` that were `made`: the others belong to a part that came to nothing."""
        gone = {self._made.popitem()[0] for _ in range(self.made - count)}
        for twist in [each for each in self.notes if each.where in gone]:
            del self.notes[twist]

    def rng(self, name: str) -> np.random.Generator:
        """It depends on the name and the seed alone, so dropping a twist leaves the other data as it was."""
        return np.random.Generator(np.random.SFC64(zlib.crc32(f"{self._recipe.seed} {self._prefix}{name}".encode())))


def _spelling(choice: Any, position: int) -> Any:
    """A list goes by its position, since its content follows the shapes around it."""
    return choice if choice is None or isinstance(choice, (int, str)) else f"#{position}"


def _position(how: Any, choices: Sequence[Any]) -> int:
    if how is not _DEFAULT:
        for at, choice in enumerate(choices):
            if _spelling(choice, at) == how:
                return at
    return 0


def _in_words(choice: Any) -> str:
    text = str(choice.tolist() if isinstance(choice, np.ndarray) else choice)
    return text if len(text) <= 40 and "\n" not in text else "given"
