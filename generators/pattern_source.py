"""Patterns with twists, as a source of cases."""

import random
from collections.abc import Iterator, Sequence

from ortfuzz.generators.attention_backends import UNBOUND_BACKENDS
from ortfuzz.generators.case import Case
from ortfuzz.generators.catalog import Catalog, Draft
from ortfuzz.generators.pattern_draws import drawn_recipe
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.generators.source import Origin, Steering

# What batches take turns with. The last leaves the choice to ORT.
_BACKEND_TURNS = (*([Twist("backend", "", name)] for name in UNBOUND_BACKENDS), [])


class PatternSource:
    def __init__(self, catalog: Catalog, menu: Sequence[str] = ()) -> None:
        self.catalog, self.menu = catalog, menu
        self._steering = Steering()

    def steer(self, steering: Steering) -> None:
        self._steering = steering

    def draw(self, seed: int, index: int, attempt: int = 0) -> Recipe:
        return drawn_recipe(self.catalog, self.menu, self._steering, random.Random(f"{seed} {index} {attempt}"))

    def case(self, recipe: Recipe) -> Case | None:
        return self.catalog.case(recipe)

    def refed(self, recipe: Recipe, rng: random.Random) -> Iterator[Recipe]:
        return iter(())

    def tidied(self, recipe: Recipe) -> Recipe | None:
        draft = self.catalog.draft(recipe)
        return draft.recipe(recipe.seed) if draft else None

    def aligned(self, recipe: Recipe, seed: int, batch: int) -> Recipe:
        """With its batch's attention backend, and with its batch's opset if it has left its pattern's.

        Batches take turns with both, so a campaign still covers them all.
        """
        opset = random.Random(f"{seed} {batch}").choice(self.catalog.opsets)
        twists = tuple(twist._replace(how=opset) if twist.kind == "opset" else twist for twist in recipe.twists)
        own = self.tidied(recipe._replace(twists=twists)) or recipe
        plain = own.without([each for each in own.twists if each.kind == "backend"])
        return self.tidied(plain.plus(*_BACKEND_TURNS[batch % len(_BACKEND_TURNS)])) or recipe

    def simpler(self, recipe: Recipe, *, other_shapes: bool = False) -> Iterator[Recipe]:
        yield from _simpler(self.catalog, recipe)
        if other_shapes:
            yield from _reshaped(self.catalog, recipe)

    def resized(self, recipe: Recipe) -> Iterator[Recipe]:
        """The options without a theme name no cause, and the pattern alone knows which sizes go with them."""
        draft = self._draft(recipe)
        return (recipe.plus(each) for each in self.catalog.offers(draft, "option") if not draft.knobs[each.where].theme)

    def aims(self, recipe: Recipe) -> Sequence[str]:
        return self.catalog.library[recipe.pattern].optimizers

    def origin(self, recipe: Recipe) -> Origin:
        draft = self._draft(recipe)
        return Origin(draft.themes, tuple(draft.words))

    def seeks_edges(self, recipe: Recipe) -> bool:
        return False

    def _draft(self, recipe: Recipe) -> Draft:
        draft = self.catalog.draft(recipe)
        assert draft, "the recipe has given a case"
        return draft


def _simpler(catalog: Catalog, recipe: Recipe) -> Iterator[Recipe]:
    twists = recipe.twists
    if len(twists) > 2:
        yield from (recipe._replace(twists=kept) for kept in ((), twists[-1:]))
    yield from (recipe.without([twist]) for twist in reversed(twists))
    yield from filter(None, (catalog.in_default_type(recipe), catalog.second_pattern_alone(recipe)))
    whole = catalog.draft(recipe)
    for twist in twists:
        rest = catalog.draft(recipe.without([twist]))
        for plainer in _plainer(catalog, whole, rest, twist) if whole and rest else ():
            yield recipe._replace(twists=tuple(plainer if each == twist else each for each in twists))
    # Some twists are valid only together.
    if len(twists) <= 5:
        yield from (recipe.without([a, b]) for at, a in enumerate(twists) for b in twists[:at])


def _reshaped(catalog: Catalog, recipe: Recipe) -> Iterator[Recipe]:
    """A shape fits the sizes around it. Without the twist that set those, another shape may do the same."""
    for shaping in (twist for twist in recipe.twists if twist.kind in ("broadcast", "axis")):
        for other in (twist for twist in recipe.twists if twist != shaping):
            rest = catalog.draft(recipe.without([shaping, other]))
            offers = [*catalog.offers(rest, "broadcast"), *catalog.offers(rest, "axis")] if rest else []
            yield from (recipe.without([shaping, other]).plus(each) for each in offers if each.where == shaping.where)


def _plainer(catalog: Catalog, whole: Draft, rest: Draft, twist: Twist) -> Iterator[Twist]:
    """Twists that do a part of what this one does. Where that part is enough, it is the better name for the cause."""
    if twist.kind in ("edge", "share") and twist.how[0] is not None:
        yield Twist("split", twist.where, twist.how[0])
    if twist.kind == "edge" and twist.how[1] != "an Identity":
        yield Twist("edge", twist.where, (twist.how[0], "an Identity", twist.how[2]))
    if twist.kind == "precision":
        yield from (Twist("split", twist.where, slot) for slot in (0, 1))
    if twist.kind == "computed" or (twist.kind, twist.how) == ("form", "overridable"):
        # Feeding a constant may matter only because it changes the value.
        yield from [each for each in catalog.offers(rest, "constant") if each.where == twist.where][-2:]
        yield Twist("form", twist.where, "input")
    if twist.kind == "nest":
        # Inlining puts the nodes in another order.
        yield from catalog.offers(rest, "order")[:6]
    if twist.kind == "option":
        # Some options raise the opset.
        offers = catalog.offers(rest, "opset")
        yield from [*(each for each in offers if each.how == whole.graph.opset), *offers[-1:]]
