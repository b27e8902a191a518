"""Hypothesis strategies for recipes, and a way to draw from them that depends on a seed and an index alone."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Generic, TypeVar

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ortfuzz.generators.catalog import KNOB_WEIGHTS, Catalog, Draft
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.generators.twists import twist_kinds

T = TypeVar("T")

# How many twists a fresh case gets. Most bugs lie one or two away from a pattern.
_TWIST_COUNTS = (0, *[1] * 6, *[2] * 7, *[3] * 4, 4, 5)
_TRIES_PER_TWIST = 4
_GROUP = 16
_WORD = st.integers(0, 2**24 - 1)


@dataclass
class Menu:
    """What to draw from. A pattern is named once for each unit of weight.

    `parents` are recipes worth twisting further. `is_stale` marks twists that have been tried on a pattern.
    """

    patterns: Sequence[str]
    parents: Sequence[Recipe] = ()
    is_stale: Callable[[str, Twist], bool] = field(default=lambda pattern, twist: False)
    only_mutants: bool = False


class _Chooser:
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def number(self) -> int:
        return self._draw(_WORD)

    def one_of(self, choices: Sequence[T]) -> T:
        return choices[self.number() % len(choices)]

    def chance(self, percent: int) -> bool:
        return self.number() % 100 < percent


@cache
def _kinds() -> list[str]:
    weights = {**KNOB_WEIGHTS, **{name: kind.weight for name, kind in twist_kinds().items()}}
    return [name for name, weight in weights.items() for _ in range(weight)]


@st.composite
def recipes(draw: st.DrawFn, catalog: Catalog, menu: Menu) -> Recipe:
    """Recipes whose graphs pass the validator."""
    choose = _Chooser(draw)
    draft = (
        catalog.draft(choose.one_of(menu.parents))
        if menu.parents and choose.chance(100 if menu.only_mutants else 35)
        else None
    )
    if draft:
        count = choose.one_of((1, 1, 2))
    else:
        draft, count = _variant(choose, catalog, choose.one_of(menu.patterns)), choose.one_of(_TWIST_COUNTS)
    for _ in range(count):
        draft = _twisted(choose, catalog, menu, draft)
    return draft.recipe(choose.number())


def _variant(choose: _Chooser, catalog: Catalog, pattern: str) -> Draft:
    draft = catalog.draft(Recipe(pattern))
    assert draft, f"{pattern} is on the menu, but is invalid without twists"
    seen: set[str] = set()
    # A choice can bring up further knobs, so this goes round until there are no new ones.
    while knobs := {name: knob for name, knob in draft.knobs.items() if knob.common and name not in seen}:
        seen.update(knobs)
        twists = []
        for name, knob in knobs.items():
            # The default opset keeps a large share: there the optimizer is known to fire.
            share, position = divmod(choose.number(), len(knob.choices))
            if position and (knob.kind != "opset" or share % 100 < 60):
                twists.append(Twist(knob.kind, name, knob.choices[position]))
        while (varied := catalog.draft(draft.recipe(0).plus(*twists))) is None:
            twists.remove(choose.one_of(twists))
        draft = varied
    return draft


def _twisted(choose: _Chooser, catalog: Catalog, menu: Menu, draft: Draft) -> Draft:
    """The draft with one more twist, or as it was if several tries give nothing valid."""
    last = next(reversed(draft.notes), None)
    for attempt in range(_TRIES_PER_TWIST):
        if last and last.kind not in KNOB_WEIGHTS and attempt == 0 and choose.chance(30):
            # Attributes interact, and so do the elements of a constant: stay where the last twist was.
            offers = [twist for twist in catalog.offers(draft, last.kind) if twist.where == last.where]
        else:
            # A pattern with many options of its own is mostly about them.
            own = sum(knob.kind == "option" for knob in draft.knobs.values())
            kind = "option" if choose.chance(90 if draft.pattern.sealed else min(2 * own, 40)) else None
            offers = catalog.offers(draft, kind or choose.one_of(_kinds()))
        if not offers:
            continue
        first, second = (offers[number % len(offers)] for number in divmod(choose.number(), 2**12))
        twist = second if menu.is_stale(draft.pattern.name, first) else first
        twisted = catalog.draft(draft.recipe(0).plus(twist))
        if twisted and twist in twisted.notes:
            return twisted
    return draft


class Sampler(Generic[T]):
    """Draws from a strategy without Hypothesis's own search, whose seeding does not replay across processes."""

    def __init__(self, strategy: st.SearchStrategy[T]) -> None:
        self._drawn: list[T] = []
        self._count = 1

        @st.composite
        def several(draw: st.DrawFn) -> None:
            self._drawn = [draw(strategy) for _ in range(self._count)]

        @settings(database=None, deadline=None, suppress_health_check=list(HealthCheck))
        @given(several())
        def keep(_: None) -> None:
            pass

        self._feed = keep.hypothesis.fuzz_one_input  # type: ignore[attr-defined]

    def sample(self, seed: int, index: int, attempt: int = 0) -> T:
        return self._sample(f"{seed} {index} {attempt}", 1)[0]

    def samples(self, seed: int, indices: range) -> list[T]:
        """A value for each index. They are drawn in groups, since entering Hypothesis costs a third of a draw."""
        first = indices.start - indices.start % _GROUP
        groups = (
            self._sample(f"{seed} {at}", min(_GROUP, indices.stop - at)) for at in range(first, indices.stop, _GROUP)
        )
        return [value for group in groups for value in group][indices.start - first :]

    def _sample(self, key: str, count: int) -> list[T]:
        self._count, self._drawn = count, []
        self._feed(hashlib.shake_128(key.encode()).digest(1024 * count))
        assert len(self._drawn) == count, "the strategy drew more than its share of bytes"
        return self._drawn
