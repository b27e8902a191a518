"""Draws single nodes that are large enough to time. Their values are plain, and no reference is asked about them."""

import contextlib
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.drafting.choices import Choices
from ortfuzz.generators.drafting.source import DraftingSource
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.validator import known_part_error

_TRIES = 12
_LONG_AXES = range(16, 1026)


class _Roomy(Choices):
    def _drawn(self, rng: random.Random, kind: str, where: str, choices: Sequence[Any]) -> int:
        if kind == "values":
            return 0
        if kind == "size":
            usable = sorted({size for size in choices if size <= _LONG_AXES[-1]})
            long = [size for size in usable if size in _LONG_AXES] or usable[-1:] or choices[:1]
            return choices.index(rng.choice(long[len(long) // 2 :]))
        return super()._drawn(rng, kind, where, choices)


def large_case(source: DraftingSource, kind: str, rng: random.Random) -> Case | None:
    """The largest of the first two that are valid."""
    cases: list[Case] = []
    for _ in range(_TRIES):
        choices = _Roomy(Recipe(kind, seed=rng.getrandbits(24)), rng, kept=0)
        with contextlib.suppress(InvalidGraph), np.errstate(over="ignore", invalid="ignore"):
            if not known_part_error(case := source.make(kind, choices)):
                cases.append(case)
        if len(cases) == 2:
            break
    return max(cases, key=lambda each: each.nbytes, default=None)
