"""Gives a share of another source's cases a step to take, or a switch. Each is a twist like any other."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ortfuzz.generators import stretching
from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.generators.source import Origin, Source, Steering
from ortfuzz.generators.steps import STEPS, steps_for, with_step
from ortfuzz.generators.switches import Switches
from ortfuzz.generators.value import tensors_of

_KIND, _SWITCH = "step", "session key"
SCRIPT_KINDS = (_KIND, _SWITCH)
# ORT splits only large work among threads, so the larger a case, the likelier it takes them.
_PARALLEL_ELEMENTS = 1 << 15
_IN_PLACE_SHARE = 0.15
# A case with steps cannot share a session, which is what makes a GPU fast.
_GPU_SCALE = 0.25
# Past a CUDA grid's 65,535, and past twice that. Both are multiples of 16, and neither of 64.
_SIZES, _LONG_LIST, _ROOM = (70_000, 70_000, 70_000, 131_088), 3000, 1 << 22
# Kernels spread their first axis over a grid, so each operator has that stretched first, and often.
_LONG_BATCH = Twist(_KIND, stretching.STEP, (0, _SIZES[0]))
# It is then in its usual form, since rare forms are mostly declined. The version and type still choose the kernel.
_USUAL_SHARE, _KERNEL_CHOICES = 0.4, ("opset", "dtype")
# The worker holds a tensor so many times over.
_HUGE, _HUGE_SHARE, _COPIES = 1 << 31, 0.02, 3


def _steps(recipe: Recipe) -> list[Twist]:
    return [twist for twist in recipe.twists if twist.kind in SCRIPT_KINDS]


def _plain(recipe: Recipe) -> Recipe:
    return recipe.without(_steps(recipe))


class Stretches(NamedTuple):
    """The `share` of cases that are stretched. If `memory` allows, a few of those go past 2^31 elements."""

    share: float
    memory: int = 0


def _stretched(case: Case, axis: int, size: int) -> Case | None:
    """None if it takes more room than its size is worth, which a simpler recipe's usual widths may do."""
    anchor = next((each for each in stretching.anchors(case) if each.axis == axis), None)
    candidates = stretching.stretchings(case, anchor, size) if anchor and case.settings.steps == () else ()
    large = next(filter(None, (with_step(each, stretching.STEP) for each in candidates)), None)
    return large if large and max(stretching.elements(large)) <= _ROOM * max(size // _SIZES[0], 1) else None


def _taken(case: Case, twist: Twist) -> Case | None:
    if twist.kind == _SWITCH:
        return replace(case, settings=case.settings.overridden(Settings({twist.where: twist.how})))
    return _stretched(case, *twist.how) if twist.how else with_step(case, twist.where)


class ScriptedSource:
    def __init__(
        self,
        inner: Source,
        share: float,
        *,
        gpu: bool = False,
        stretches: Stretches | None = None,
        switches: Switches | None = None,
    ) -> None:
        self._stretches, self._switches = stretches, switches
        self.inner, self.menu, self._names = inner, inner.menu, steps_for(gpu=gpu)
        self._steering, self._share, self._scale = Steering(), share, _GPU_SCALE if gpu else 1

    def steer(self, steering: Steering) -> None:
        self._steering = steering
        self.inner.steer(steering._replace(parents=list(map(_plain, steering.parents))))

    def draw(self, seed: int, index: int, attempt: int = 0) -> Recipe:
        return self._scripted(self.inner.draw(seed, index, attempt))

    def case(self, recipe: Recipe) -> Case | None:
        case = self.inner.case(_plain(recipe))
        for step in _steps(recipe):
            case = case and _taken(case, step)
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
        own = {
            each.where: f"{each.where} is {each.how}" if each.kind == _SWITCH else STEPS[each.where].words
            for each in _steps(recipe)
        }
        return Origin(tuple(sorted({*themes, *own})), (*own.values(), *words))

    def seeks_edges(self, recipe: Recipe) -> bool:
        return self.inner.seeks_edges(recipe)

    def _large(self, recipe: Recipe, stretches: Stretches) -> Recipe | None:
        """With one axis stretched, and the others at their smallest."""
        rng = random.Random(f"{recipe.pattern} {recipe.seed} stretch")
        if rng.random() >= stretches.share:
            return None
        if not self._steering.is_stale(recipe.pattern, _LONG_BATCH) or rng.random() < _USUAL_SHARE:
            usual = self.inner.tidied(recipe.without([e for e in recipe.twists if e.kind not in _KERNEL_CHOICES]))
            if usual and self.case(usual.plus(_LONG_BATCH)):
                return usual.plus(_LONG_BATCH)
        small = self.inner.tidied(recipe.without([each for each in recipe.twists if each.kind == "size"]))
        if not (small and (case := self.inner.case(small)) and (anchors := stretching.anchors(case))):
            return None
        (axis,) = (each.axis for each in rng.choices(anchors, range(len(anchors), 0, -1)))
        size = _LONG_LIST if axis == stretching.LENGTH else rng.choice(_SIZES)
        if (large := _stretched(case, axis, size)) is None:
            return None
        elements = stretching.elements(large)
        if stretches.memory and rng.random() < _HUGE_SHARE and max(elements) >= size:
            times = _HUGE // max(elements) + 1
            width = max((each.itemsize for each in tensors_of(large.feeds).values()), default=8)
            if _COPIES * width * times * sum(elements) < stretches.memory and _stretched(case, axis, size * times):
                size *= times
        return small.plus(Twist(_KIND, stretching.STEP, (axis, size)))

    def _switched(self, recipe: Recipe, switches: Switches) -> Recipe | None:
        rng, case = random.Random(f"{recipe.pattern} {recipe.seed} switch"), self.inner.case(recipe)
        entry = switches.draw(case.model, rng) if case else None
        return entry and recipe.plus(Twist(_SWITCH, *entry))

    def _scripted(self, recipe: Recipe) -> Recipe:
        rng = random.Random(f"{recipe.pattern} {recipe.seed}")
        if self._stretches and (large := self._large(recipe, self._stretches)):
            return large
        if self._switches and (switched := self._switched(recipe, self._switches)):
            return switched
        chosen = rng.random() < self._scale * self._share
        case = self.inner.case(recipe) if chosen or self.seeks_edges(recipe) else None
        # A case with settings of its own is about those.
        if case is None or case.settings != Settings():
            return recipe
        elements = max([len(case.serialized) // 4, *(array.size for array in tensors_of(case.feeds).values())])
        names = ["threads"] if rng.random() < self._scale * elements / _PARALLEL_ELEMENTS else []
        # Few cases have state, so those that do take this step often.
        if "in_place" in self._names and rng.random() < _IN_PLACE_SHARE:
            names.append("in_place")
        if chosen:
            names += rng.sample(self._names, len(self._names))
        name = next((each for each in names if with_step(case, each)), None)
        return recipe.plus(Twist(_KIND, name, None)) if name else recipe
