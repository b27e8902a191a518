"""What a campaign and an investigation know of the place that cases come from."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from ortfuzz.generators.case import Case
from ortfuzz.generators.recipe import Recipe, Twist


class Origin(NamedTuple):
    """How a case departs from a plain one: as `themes`, which name a cause, and in `words`."""

    themes: tuple[str, ...]
    words: tuple[str, ...]


class Steering(NamedTuple):
    """Mutate `parents`, and prefer the changes that are not stale. `kinds`, if there are any, stand in for the menu."""

    parents: Sequence[Recipe] = ()
    is_stale: Callable[[str, Twist], bool] = lambda kind, twist: True
    kinds: Sequence[str] = ()


class Source(Protocol):
    """A recipe names one of its cases. `menu` names its kinds of case, each once for every unit of its weight."""

    menu: Sequence[str]

    def steer(self, steering: Steering) -> None:
        """It holds for the draws that follow."""

    def draw(self, seed: int, index: int, attempt: int = 0) -> Recipe:
        """It depends on the arguments and the steering alone."""

    def case(self, recipe: Recipe) -> Case | None:
        """None if it would be invalid."""

    def refed(self, recipe: Recipe, rng: random.Random) -> Iterator[Recipe]:
        """Cases of the very same model, with other kinds of value in an input."""

    def tidied(self, recipe: Recipe) -> Recipe | None:
        """Without the changes that have no effect."""

    def aligned(self, recipe: Recipe, seed: int, batch: int) -> Recipe:
        """A like case that can share a session with the others of its batch."""

    def simpler(self, recipe: Recipe, *, other_shapes: bool = False) -> Iterator[Recipe]:
        """Cases with fewer or plainer changes, the likeliest to help first."""

    def resized(self, recipe: Recipe) -> Iterator[Recipe]:
        """Cases with the same changes and other sizes."""

    def aims(self, recipe: Recipe) -> Sequence[str]:
        """The optimizers that the case is meant to make fire."""

    def origin(self, recipe: Recipe) -> Origin:
        """Its twists that have an effect."""

    def seeks_edges(self, recipe: Recipe) -> bool:
        """Whether the case is about a kernel's corners. If not, it is about an optimizer, and needs tame values."""
