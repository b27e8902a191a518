"""The sets of twists that are known to fail, which later cases steer around."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from ortfuzz.generators.recipe import Recipe, Twist

_KEPT_PER_PATTERN = 200


@dataclass(frozen=True)
class Failures:
    """Every batch carries a copy, so each pattern's share stays pickled until it is needed."""

    _by_pattern: Mapping[str, bytes] = field(default_factory=dict)

    def of(self, pattern: str) -> tuple[tuple[Twist, ...], ...]:
        return _unpickled(self._by_pattern[pattern]) if pattern in self._by_pattern else ()

    def plus(self, recipe: Recipe) -> Failures:
        known = self.of(recipe.pattern)
        if not recipe.twists or recipe.twists in known:
            return self
        kept = (*known, recipe.twists)[-_KEPT_PER_PATTERN:]
        return Failures({**self._by_pattern, recipe.pattern: pickle.dumps(kept)})


@lru_cache(maxsize=256)
def _unpickled(data: bytes) -> tuple[tuple[Twist, ...], ...]:
    return tuple(pickle.loads(data))
