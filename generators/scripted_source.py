"""Gives a share of another source's cases a step to take. The step is a twist like any other."""

import random
from collections.abc import Iterator, Sequence

from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.generators.source import Origin, Source, Steering
from ortfuzz.generators.steps import STEPS, steps_for, with_step
from ortfuzz.generators.value import tensors_of

_KIND = "step"
# ORT splits only large work among threads, so the larger a case, the likelier it takes them.
_PARALLEL_ELEMENTS = 1 << 15


def _steps(recipe: Recipe) -> list[Twist]:
    return [twist for twist in recipe.twists if twist.kind == _KIND]


def _plain(recipe: Recipe) -> Recipe:
    return recipe.without(_steps(recipe))


class ScriptedSource:
    def __init__(self, inner: Source, share: float, *, gpu: bool = False) -> None:
        self.inner, self.menu, self._share, self._names = inner, inner.menu, share, steps_for(gpu=gpu)

    def steer(self, steering: Steering) -> None:
        self.inner.steer(steering._replace(parents=list(map(_plain, steering.parents))))

    def draw(self, seed: int, index: int, attempt: int = 0) -> Recipe:
        return self._scripted(self.inner.draw(seed, index, attempt))

    def case(self, recipe: Recipe) -> Case | None:
        case = self.inner.case(_plain(recipe))
        for step in _steps(recipe):
            case = case and with_step(case, step.where)
        return case

    def refed(self, recipe: Recipe, rng: random.Random) -> Iterator[Recipe]:
        return iter(()) if _steps(recipe) else self.inner.refed(recipe, rng)

    def tidied(self, recipe: Recipe) -> Recipe | None:
        tidy = self.inner.tidied(_plain(recipe))
        return tidy and tidy.plus(*_steps(recipe))

    def aligned(self, recipe: Recipe, seed: int, batch: int) -> Recipe:
        return recipe if _steps(recipe) else self.inner.aligned(recipe, seed, batch)

    def simpler(self, recipe: Recipe, *, other_shapes: bool = False) -> Iterator[Recipe]:
        yield from (recipe.without([step]) for step in _steps(recipe))
        yield from (
            each.plus(*_steps(recipe)) for each in self.inner.simpler(_plain(recipe), other_shapes=other_shapes)
        )

    def resized(self, recipe: Recipe) -> Iterator[Recipe]:
        return (each.plus(*_steps(recipe)) for each in self.inner.resized(_plain(recipe)))

    def aims(self, recipe: Recipe) -> Sequence[str]:
        return self.inner.aims(_plain(recipe))

    def origin(self, recipe: Recipe) -> Origin:
        themes, words = self.inner.origin(_plain(recipe))
        names = [step.where for step in _steps(recipe)]
        return Origin(tuple(sorted({*themes, *names})), (*(STEPS[name].words for name in names), *words))

    def seeks_edges(self, recipe: Recipe) -> bool:
        return self.inner.seeks_edges(recipe)

    def _scripted(self, recipe: Recipe) -> Recipe:
        rng = random.Random(f"{recipe.pattern} {recipe.seed}")
        chosen = rng.random() < self._share
        case = self.inner.case(recipe) if chosen or self.seeks_edges(recipe) else None
        # A case with settings of its own is about those.
        if case is None or case.settings != Settings():
            return recipe
        elements = max([len(case.serialized) // 4, *(array.size for array in tensors_of(case.feeds).values())])
        names = ["threads"] * (rng.random() < elements / _PARALLEL_ELEMENTS)
        names += rng.sample(self._names, len(self._names)) * chosen
        name = next((each for each in names if with_step(case, each)), None)
        return recipe.plus(Twist(_KIND, name, None)) if name else recipe
