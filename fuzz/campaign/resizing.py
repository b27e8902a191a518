"""Shrinks a generated case through its pattern, which alone knows which of its sizes go together."""

from collections.abc import Callable

from ortfuzz.generators.case import Case
from ortfuzz.generators.catalog import Catalog
from ortfuzz.generators.recipe import Recipe

# Below this, the reducer's own passes do as well.
_WORTHWHILE_BYTES = 1200
_MAX_TRIES = 12


def resized(catalog: Catalog, recipe: Recipe, case: Case, still_shows: Callable[[Case], bool]) -> Case:
    """The smallest case that options without a theme lead to. Those are the ones that name no cause."""
    for _ in range(_MAX_TRIES):
        draft = catalog.draft(recipe)
        if draft is None or len(case.serialized) < _WORTHWHILE_BYTES:
            break
        neutral = [twist for twist in catalog.offers(draft, "option") if not draft.knobs[twist.where].theme]
        candidates = [(each, catalog.case(each)) for each in map(recipe.plus, neutral)]
        smaller = [(each, made) for each, made in candidates if made and _is_smaller(made, case)]
        smaller.sort(key=lambda pair: len(pair[1].serialized))
        found = next((pair for pair in smaller[:_MAX_TRIES] if still_shows(pair[1])), None)
        if found is None:
            break
        recipe, case = found
    return case


def _is_smaller(candidate: Case, case: Case) -> bool:
    """With the same operators, so that the twists that name the cause all stay in effect."""
    ours, theirs = ([node.op_type for node in each.model.graph.node] for each in (candidate, case))
    return ours == theirs and len(candidate.serialized) < 0.9 * len(case.serialized)
