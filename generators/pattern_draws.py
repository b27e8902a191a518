"""Draws a pattern, its variant and its twists."""

import random
from collections.abc import Sequence
from functools import cache

from ortfuzz.generators.catalog import KNOB_WEIGHTS, Catalog, Draft
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.generators.source import Steering
from ortfuzz.generators.twists import twist_kinds

# How many twists a fresh case gets. Most bugs lie one or two away from a pattern.
_TWIST_COUNTS = (0, *[1] * 6, *[2] * 7, *[3] * 4, 4, 5)
_TRIES_PER_TWIST = 4
_MUTANTS = 0.35


@cache
def _kinds() -> list[str]:
    weights = {**KNOB_WEIGHTS, **{name: kind.weight for name, kind in twist_kinds().items()}}
    return [name for name, weight in weights.items() for _ in range(weight)]


def drawn_recipe(catalog: Catalog, menu: Sequence[str], steering: Steering, rng: random.Random) -> Recipe:
    """One whose graph passes the validator."""
    draft = catalog.draft(rng.choice(steering.parents)) if steering.parents and rng.random() < _MUTANTS else None
    if draft:
        count = rng.choice((1, 1, 2))
    else:
        draft, count = _variant(rng, catalog, rng.choice(steering.kinds or menu)), rng.choice(_TWIST_COUNTS)
    for _ in range(count):
        draft = _twisted(rng, catalog, steering, draft)
    return draft.recipe(rng.getrandbits(24))


def _variant(rng: random.Random, catalog: Catalog, pattern: str) -> Draft:
    draft = catalog.draft(Recipe(pattern))
    assert draft, f"{pattern} is on the menu, but is invalid without twists"
    seen: set[str] = set()
    # A choice can bring up further knobs, so this goes round until there are no new ones.
    while knobs := {name: knob for name, knob in draft.knobs.items() if knob.common and name not in seen}:
        seen.update(knobs)
        twists = []
        for name, knob in knobs.items():
            # The default opset keeps a large share: there the optimizer is known to fire.
            position = rng.randrange(len(knob.choices))
            if position and (knob.kind != "opset" or rng.random() < 0.6):
                twists.append(Twist(knob.kind, name, knob.choices[position]))
        while (varied := catalog.draft(draft.recipe(0).plus(*twists))) is None:
            twists.remove(rng.choice(twists))
        draft = varied
    return draft


def _twisted(rng: random.Random, catalog: Catalog, steering: Steering, draft: Draft) -> Draft:
    """The draft with one more twist, or as it was if several tries give nothing valid."""
    last = next(reversed(draft.notes), None)
    for attempt in range(_TRIES_PER_TWIST):
        if last and last.kind not in KNOB_WEIGHTS and attempt == 0 and rng.random() < 0.3:
            # Attributes interact, and so do the elements of a constant: stay where the last twist was.
            offers = [twist for twist in catalog.offers(draft, last.kind) if twist.where == last.where]
        else:
            # A pattern with many options of its own is mostly about them.
            own = sum(knob.kind == "option" for knob in draft.knobs.values())
            is_own = rng.random() < (0.9 if draft.pattern.sealed else min(0.02 * own, 0.4))
            offers = catalog.offers(draft, "option" if is_own else rng.choice(_kinds()))
        if not offers:
            continue
        first, second = rng.choices(offers, k=2)
        twist = second if steering.is_stale(draft.pattern.name, first) else first
        twisted = catalog.draft(draft.recipe(0).plus(twist))
        if twisted and twist in twisted.notes:
            return twisted
    return draft
