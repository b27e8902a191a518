"""The sets of twists that are known to fail, which later cases steer around."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from ortfuzz.fuzz.bug import Bug
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.generators.source import Source

_KEPT_PER_PATTERN = 200


@dataclass(frozen=True)
class Failures:
    """Every batch carries a copy, so each pattern's share stays pickled until it is needed."""

    _by_pattern: Mapping[str, bytes] = field(default_factory=dict)

    def of(self, pattern: str) -> tuple[tuple[Twist, ...], ...]:
        return _unpickled(self._by_pattern[pattern]) if pattern in self._by_pattern else ()

    def avoided(self, recipe: Recipe, source: Source) -> Recipe:
        """The recipe without one twist of each set that is known to fail."""
        for known in self.of(recipe.pattern):
            if all(twist in recipe.twists for twist in known):
                recipe = source.tidied(recipe.without([known[recipe.seed % len(known)]])) or recipe
        return recipe

    def plus(self, bugs: Iterable[Bug]) -> Failures:
        grown = self
        for recipe in (Recipe.from_json(bug.record.recipe) for bug in bugs if bug.record.recipe):
            if recipe.twists and recipe.twists not in (known := grown.of(recipe.pattern)):
                kept = (*known, recipe.twists)[-_KEPT_PER_PATTERN:]
                grown = Failures({**grown._by_pattern, recipe.pattern: pickle.dumps(kept)})
        return grown


@lru_cache(maxsize=256)
def _unpickled(data: bytes) -> tuple[tuple[Twist, ...], ...]:
    return tuple(pickle.loads(data))
