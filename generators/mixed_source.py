"""Several sources as one. They take turns, so each gets its share of any run."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ortfuzz.generators.case import Case
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.source import Origin, Source, Steering

# Consecutive cases of one source.
TURN = 32

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Rota(Generic[T]):
    """Whose turn each case is: `opening` is gone through once, and then `cycle` for ever."""

    cycle: Sequence[T]
    opening: Sequence[T] = ()

    def at(self, index: int) -> T:
        turn = index // TURN
        return self.opening[turn] if turn < len(self.opening) else self.cycle[turn % len(self.cycle)]

    def mapped(self, change: Callable[[T], U]) -> "Rota[U]":
        return Rota([*map(change, self.cycle)], [*map(change, self.opening)])


class MixedSource:
    """A source is in the cycle once for each unit of its share. The first also takes the recipes that none lists."""

    def __init__(self, rota: Rota[Source]) -> None:
        self.rota, self._sources = rota, list({id(each): each for each in rota.cycle}.values())
        self._turns = rota
        self._owners = {name: source for source in self._sources for name in source.menu}
        self.menu: Sequence[str] = [name for source in self._sources for name in source.menu]

    def steer(self, steering: Steering) -> None:
        """With `kinds`, which are all of one source, that source takes every turn."""
        self._turns = Rota([self._owners[steering.kinds[0]]]) if steering.kinds else self.rota
        for source in self._sources:
            source.steer(steering._replace(parents=[each for each in steering.parents if self._of(each) is source]))

    def draw(self, seed: int, index: int, attempt: int = 0) -> Recipe:
        return self._turns.at(index).draw(seed, index, attempt)

    def case(self, recipe: Recipe) -> Case | None:
        return self._of(recipe).case(recipe)

    def refed(self, recipe: Recipe, rng: random.Random) -> Iterator[Recipe]:
        return self._of(recipe).refed(recipe, rng)

    def tidied(self, recipe: Recipe) -> Recipe | None:
        return self._of(recipe).tidied(recipe)

    def aligned(self, recipe: Recipe, seed: int, batch: int) -> Recipe:
        return self._of(recipe).aligned(recipe, seed, batch)

    def simpler(self, recipe: Recipe, *, other_shapes: bool = False) -> Iterator[Recipe]:
        return self._of(recipe).simpler(recipe, other_shapes=other_shapes)

    def resized(self, recipe: Recipe) -> Iterator[Recipe]:
        return self._of(recipe).resized(recipe)

    def aims(self, recipe: Recipe) -> Sequence[str]:
        return self._of(recipe).aims(recipe)

    def origin(self, recipe: Recipe) -> Origin:
        return self._of(recipe).origin(recipe)

    def seeks_edges(self, recipe: Recipe) -> bool:
        return self._of(recipe).seeks_edges(recipe)

    def _of(self, recipe: Recipe) -> Source:
        return self._owners.get(recipe.pattern, self._sources[0])
