"""What the sources that draw from operator entries have in common: a case is the choices that made it."""

import contextlib
import random
import re
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.drafting.choices import Choices, Redraw
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.generators.source import Origin, Steering
from ortfuzz.generators.validator import known_part_error
from ortfuzz.generators.value import fingerprint

_TRIES = 40
_REFEEDINGS, _RESIZINGS, _MOST_MISSES = 8, 10, 2
# Beyond this, other inputs cost about as much as another model does.
_REFED_BYTES = 1 << 15
# The kind of twist that gives one input other values, and leaves the rest of the case as it was drawn.
_REDRAWN = "redrawn"
_MUTANTS = 0.25
_REMEMBERED = 160
_SMALLER_SIZES = (1, 4, 8, 16, 17, 32, 64, 128, 256, 1024)


class Draft(NamedTuple):
    case: Case
    recipe: Recipe
    notes: dict[Twist, str]
    flavours: dict[str, set[str]]
    varying: Sequence[str] = ()
    redraws: Mapping[str, Redraw] = {}


def _inputs(case: Case) -> object:
    return fingerprint([*(case.feeds or {}).values()])


def _redrawn(first: Draft, twist: Twist) -> Draft:
    """Without that input, as in a simpler recipe, it stays as it is."""
    redraw, feeds = first.redraws.get(twist.where), first.case.feeds or {}
    if redraw is None or redraw.input not in feeds:
        return first
    choices = Choices(first.recipe._replace(twists=(twist,)))
    with np.errstate(over="ignore", invalid="ignore"):
        case = replace(first.case, feeds={**feeds, redraw.input: redraw.values(choices.within(redraw.prefix))})
    notes = {each: words for each, words in first.notes.items() if each.where != twist.where}
    return Draft(case, first.recipe.plus(twist), notes | choices.notes, {})


class DraftingSource(ABC):
    """`rejected` counts the draws that came to nothing, by their kind of case and the reason."""

    def __init__(self, menu: Sequence[str]) -> None:
        self.menu = menu
        self.rejected: Counter[tuple[str, str]] = Counter()
        self._steering = Steering()
        self._drafts: OrderedDict[Recipe, Draft | None] = OrderedDict()

    @abstractmethod
    def make(self, kind: str, choices: Choices) -> Case:
        """Raises InvalidGraph."""

    def is_wanted(self, kind: str, case: Case) -> bool:
        """It is asked only of new draws, so a recipe gives the same case whatever is under test."""
        return True

    def steer(self, steering: Steering) -> None:
        self._steering = steering

    def draw(self, seed: int, index: int, attempt: int = 0) -> Recipe:
        rng = random.Random(f"{seed} {index} {attempt}")
        return self.drawn(rng.choice(self._steering.kinds or self.menu), rng)

    def drawn(self, kind: str, rng: random.Random) -> Recipe:
        """A valid case of a kind, unless many tries give none."""
        parents = self._steering.parents
        parent = rng.choice(parents) if parents and rng.random() < _MUTANTS else None
        return self._tried(kind, parent, rng) or Recipe(kind)

    def can_draw(self, kind: str, rng: random.Random, rounds: int) -> bool:
        return any(self._tried(kind, None, rng) is not None for _ in range(rounds))

    def _tried(self, kind: str, parent: Recipe | None, rng: random.Random) -> Recipe | None:
        for attempt in range(_TRIES):
            # A form that stays untried may be one that is never valid.
            is_stale = (Steering() if attempt else self._steering).is_stale
            start = (parent or Recipe(kind))._replace(seed=rng.getrandbits(24))
            if draft := self._made(start.pattern, Choices(start, rng, mutating=parent is not None, is_stale=is_stale)):
                self._remember(draft.recipe, draft)
                return draft.recipe
        return None

    def case(self, recipe: Recipe) -> Case | None:
        draft = self._draft(recipe)
        return draft.case if draft else None

    def refed(self, recipe: Recipe, rng: random.Random) -> Iterator[Recipe]:
        """Recipes of the same model on other inputs."""
        first = self._draft(recipe)
        if not first or len(first.case.model.graph.node) > 1:
            return
        seen = [_inputs(first.case)]
        turns = zip_longest(self._resized(first, rng), self._revalued(first, rng))
        for draft in filter(None, chain.from_iterable(turns)):
            seen.append(_inputs(draft.case))
            if seen[-1] not in seen[:-1]:
                self._remember(draft.recipe, draft)
                yield draft.recipe

    def _revalued(self, first: Draft, rng: random.Random) -> Iterator[Draft | None]:
        """The first input, which holds the data, is changed more often than all the others."""
        left = {where: rng.sample(sorted(own), len(own)) for where, own in first.flavours.items()}
        for _ in range(_REFEEDINGS if left and first.case.nbytes <= _REFED_BYTES else 0):
            where = rng.choice([*left][: rng.choice((1, len(left)))])
            if left[where] and where in first.redraws:
                yield _redrawn(first, Twist(_REDRAWN, where, left[where].pop()))
            elif left[where]:
                yield self._alike(first, Choices(first.recipe.plus(Twist("values", where, left[where].pop()))))

    def _resized(self, first: Draft, rng: random.Random) -> Iterator[Draft | None]:
        """With other sizes and arguments. Where that changes the model too, fewer of them are changed."""
        varying, misses = first.varying, 0
        for _ in range(min(_RESIZINGS, 2 * len(varying))):
            yield (draft := self._alike(first, Choices(first.recipe, rng, redrawn={*varying, *first.flavours})))
            if draft is None:
                varying, misses = rng.sample(varying, -(-len(varying) // 2)), misses + 1
                if misses == _MOST_MISSES:
                    return

    def _alike(self, first: Draft, choices: Choices) -> Draft | None:
        """None if the model changes too, as where an entry draws a scale to suit the data."""
        with contextlib.suppress(InvalidGraph), np.errstate(over="ignore", invalid="ignore"):
            if (case := self.make(first.recipe.pattern, choices)).serialized == first.case.serialized:
                return Draft(case, choices.recipe, choices.notes, {})
        return None

    def tidied(self, recipe: Recipe) -> Recipe | None:
        draft = self._draft(recipe)
        return draft.recipe if draft else None

    def aligned(self, recipe: Recipe, seed: int, batch: int) -> Recipe:
        return recipe

    def simpler(self, recipe: Recipe, *, other_shapes: bool = False) -> Iterator[Recipe]:
        """Without runs of twists, the long ones first: of the dozens that a case has, few matter."""
        twists, length = recipe.twists, len(recipe.twists)
        kinds = dict.fromkeys(twist.kind for twist in twists)
        runs = [twists, *([twist for twist in twists if twist.kind == kind] for kind in kinds)] if length > 2 else []
        while length > 1:
            length = -(-length // 3)
            runs += [twists[at : at + length] for at in reversed(range(0, len(twists), length))]
        yield from dict.fromkeys(recipe.without(run) for run in runs or [twists] if run)

    def resized(self, recipe: Recipe) -> Iterator[Recipe]:
        for twist in recipe.twists:
            for size in (each for each in _SMALLER_SIZES if twist.kind == "size" and each < twist.how):
                yield recipe.without([twist]).plus(twist._replace(how=size))

    def aims(self, recipe: Recipe) -> Sequence[str]:
        return ()

    def origin(self, recipe: Recipe) -> Origin:
        draft = self._draft(recipe)
        assert draft, "the recipe has given a case"
        return Origin(tuple(sorted({*draft.notes.values()} - {""})), ())

    def seeks_edges(self, recipe: Recipe) -> bool:
        return True

    def _draft(self, recipe: Recipe) -> Draft | None:
        if recipe in self._drafts:
            return self._drafts[recipe]
        if twist := next((each for each in recipe.twists if each.kind == _REDRAWN), None):
            first = self._draft(recipe.without([twist]))
            self._remember(recipe, first and _redrawn(first, twist))
        else:
            self._remember(recipe, self._made(recipe.pattern, Choices(recipe)))
        return self._drafts[recipe]

    def _made(self, kind: str, choices: Choices) -> Draft | None:
        try:
            # A value that is too large for a narrow type is meant to become infinite.
            with np.errstate(over="ignore", invalid="ignore"):
                case = self.make(kind, choices)
            if error := known_part_error(case):
                raise InvalidGraph(f"onnx refuses it: {error}")
            if choices.drawing and not self.is_wanted(kind, case):
                raise InvalidGraph("it would not run on the provider under test")
        except InvalidGraph as error:
            self.rejected[kind, re.sub(r"\[.*|\(.*|-?\d+", "", str(error)[:120])] += choices.drawing
            return None
        varying = choices.sizes + choices.arguments
        return Draft(case, choices.recipe, choices.notes, choices.flavours, varying, choices.redraws)

    def _remember(self, recipe: Recipe, draft: Draft | None) -> None:
        self._drafts[recipe] = draft
        if len(self._drafts) > _REMEMBERED:
            self._drafts.popitem(last=False)
