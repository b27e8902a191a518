"""Graphs of several nodes, as a source of cases: free ones, and ones that grow out of a seed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.drafting.choices import Choices
from ortfuzz.generators.drafting.growth import Grower
from ortfuzz.generators.drafting.kernels import Kernels
from ortfuzz.generators.drafting.scope import DECLARATIONS, Scope
from ortfuzz.generators.drafting.source import DraftingSource
from ortfuzz.generators.drafting.splicing import spliced
from ortfuzz.generators.operators import Key
from ortfuzz.generators.recipe import Recipe

FREE = "free graph"
_MOST_NODES = 12
_OPSETS = (13, 11, 15, 17, 18, 19, 21, 22, 23, 24)

# Gives a seed's case for a data seed, or None if the build cannot take it.
Seed = Callable[[int], Case | None]


class GraphSource(DraftingSource):
    """`seeds` has those of each kind of case, by name. Half of the cases are free."""

    def __init__(self, kernels: Kernels, seeds: Mapping[str, Mapping[str, Seed]], favoured: Sequence[Key] = ()) -> None:
        kinds = [kind for kind in seeds if seeds[kind]]
        super().__init__([*[FREE] * max(len(kinds), 1), *kinds])
        self._kernels, self._seeds, self._grower = kernels, seeds, Grower(kernels, favoured)
        newest = kernels.build.max_opset
        self._opsets = [min(21, newest), *(each for each in _OPSETS if each < newest), newest]

    def make(self, kind: str, choices: Choices) -> Case:
        if kind != FREE:
            name = choices.pick("seed", "seed", ["", *self._seeds.get(kind, ())], "{}", always=True)
            if not name or (seed := self._seeds[kind][name](choices.seed)) is None:
                raise InvalidGraph("the build cannot take the seed")
            return spliced(replace(seed, expected=None), self._kernels, self._grower, choices)
        scope = Scope(self._kernels, choices.pick("opset", "opset", self._opsets), free=True)
        self._grower.grow(scope, choices, "", _MOST_NODES, least=2)
        outputs = scope.unread()
        if len(scope.nodes) < (2 if choices.drawing else 1):
            raise InvalidGraph("a graph needs nodes")
        others = {each.name: each for each in scope.pool if each.name not in {held.name for held in outputs}}
        extra = choices.pick("use", "also returns", [*[""] * (2 * len(others) + 1), *others], "another output")
        if extra and extra not in {each.name for each in scope.computed}:
            choices.rename("also returns", "an input or a weight as an output")
        sizes = choices.pick("declared", "sizes", DECLARATIONS, "{} sizes")
        return scope.case([*outputs, *([others[extra]] if extra else [])], sizes)

    def simpler(self, recipe: Recipe, *, other_shapes: bool = False) -> Iterator[Recipe]:
        nodes = [twist for twist in recipe.twists if twist.kind == "node"]
        if len(nodes) > 2:
            yield from (recipe.without([each for each in nodes if each != kept]) for kept in nodes)
        yield from (recipe.without([node]) for node in reversed(nodes))
        yield from super().simpler(recipe)
