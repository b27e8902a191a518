"""A campaign's part in coverage: it keeps the corpus, and gives each batch to what still finds something."""

import logging
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ortfuzz.fuzz.campaign.feedback import Reached
from ortfuzz.fuzz.campaign.focus import Focus, files_matching
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.tracing import Sought
from ortfuzz.fuzz.campaign.yields import Yields
from ortfuzz.fuzz.errors import Unavailable
from ortfuzz.fuzz.harness.breakpoints import helper_library
from ortfuzz.fuzz.store.coverage import Coverage, Kept, packed
from ortfuzz.generators.mixed_source import TURN, Rota
from ortfuzz.generators.recipe import Recipe

# A case with this many new blocks has found something, wherever they are.
_BEYOND_CHANCE = 32
# What a kind's first case with some special value, type or attribute counts as.
_CORNER_FINDS = 0.5
# The shares of the budget are worked out anew after this many batches.
_BATCHES_PER_SHARING = 4

UNGUIDED: dict[str, Any] = {"blocks_reached": 0, "blocks_known": 0, "blocks_new": 0, "source_files": {}}


class Hand(NamedTuple):
    """What a batch is to try: `replays` as they are, and then fresh cases of `kinds` and mutants of `parents`.

    With `mutating`, all of those are mutants.
    """

    kinds: Sequence[str] = ()
    parents: Sequence[Recipe] = ()
    replays: Sequence[Recipe] = ()
    mutating: bool = False


class Guide:
    """Only whether a case is a find steers it, and never its count of new blocks: that varies from run to run.

    `met` has the blocks that this run has met.
    """

    def __init__(self, plan: Plan, stored: Coverage | None, menus: Rota[Sequence[str]]) -> None:
        code = plan.runtime.code_map()
        coverage = Coverage(plan.runtime.name, code.digest, code.spans, code.none())
        self.coverage = coverage = coverage.plus(stored) if stored else coverage
        self.met, self._reached_before = code.none(), coverage.count
        self._code, self._menus, self._focus = code, menus, Focus(code, plan.files) if plan.files else None
        if self._focus:
            coverage.reopen(self._focus.blocks)
        self._yields = Yields(coverage.yields, menus.cycle)
        self._weights: list[dict[str, float]] = []
        self._parents: dict[str, list[Kept]] = defaultdict(list)
        for case, own in coverage.cases.items():
            if self._is_find(own):
                self._parents[case.kind].append(case)
        kinds = {kind for menu in menus.cycle for kind in menu}
        # Later cases tend to reach what earlier ones did too. Taken from the end, they leave those nothing to add.
        self._to_replay = [case for case in coverage.waiting if case.kind in kinds]
        self._replaying: set[Kept] = set()

    def sought(self) -> Sought:
        return Sought(self._code.digest, packed(~(self.coverage.owned | (self._code.hashing & self.met))))

    def hand(self, number: int, indices: range, seed: str) -> Hand:
        """For the batch of this number. Every other one goes to the cases that wait, while there are any."""
        rng, count = random.Random(seed), len(indices)
        replays = [self._to_replay.pop() for _ in range(min(count, len(self._to_replay)) * (1 - number % 2))]
        self._replaying.update(replays)
        if not self._weights or number % _BATCHES_PER_SHARING == 0:
            weights = self._yields.weights(self._parents)
            self._weights = self._focus.narrowed(weights) if self._focus else weights
        # Until there are yields to go by, the rota's opening chooses the source.
        in_opening = indices.start // TURN < len(self._menus.opening) // 2
        due = self._menus.at(indices.start)[0] if in_opening else None
        weighted = zip(self._yields.groups, self._weights, strict=True)
        choices = [(group, own) for group, own in weighted if due is None or due in group.shares]
        ((group, own),) = rng.choices(choices, [sum(each.values()) for _, each in choices])
        kinds = rng.choices(list(own), list(own.values()), k=count)
        parents = [_rather_late(self._parents[kind], rng).recipe for kind in kinds] if group.mutating else []
        return Hand(kinds, parents, [case.recipe for case in replays], group.mutating)

    def meet(self, blocks: list[int]) -> None:
        self.met[blocks] = self.coverage.reached[blocks] = True

    def learn(self, reached: Reached, *, mutating: bool = False, new_corner: bool = False) -> None:
        """A corner, such as NaN for an operator, can break a kernel on a path that has long been reached."""
        coverage, kind = self.coverage, reached.recipe.pattern
        if reached.replay and (replay := Kept.of(reached.replay)) in self._replaying:
            self._replaying.remove(replay)
            coverage.waiting.pop(replay, None)
        own = coverage.admit(case := Kept.of(reached.recipe), reached.blocks) if reached.blocks else []
        if is_find := self._is_find(own):
            self._parents[kind].append(case)
        elif own and coverage.cases[case] == own:
            # It may owe them to chance, and is not kept. They stay owned, so that they cost no more breakpoints.
            del coverage.cases[case]
        if self._focus:
            self._focus.learn(kind, own)
        if not reached.replay:
            self._yields.tried(kind, mutating=mutating, found=is_find + _CORNER_FINDS * new_corner, cost=reached.cost)

    def summary(self) -> dict[str, Any]:
        reached, ran = self.coverage.count, self.coverage.by_file(self.met) if self._focus else {}
        return {
            "blocks_reached": reached,
            "blocks_known": self._code.size,
            "blocks_new": reached - self._reached_before,
            "source_files": {
                file: {"blocks_reached": ran[file][0], "blocks_known": ran[file][1]}
                for file in (self._focus.files if self._focus else ())
            },
        }

    def _is_find(self, own: list[int]) -> bool:
        """Elsewhere lie the clocks, allocators and containers, a few of whose blocks can pass any number of reruns."""
        return len(own) >= _BEYOND_CHANCE or bool(self._code.specific[own].any())


def _rather_late(cases: Sequence[Kept], rng: random.Random) -> Kept:
    """What took longer to reach is rarer, and has more around it that is still unreached."""
    return cases[max(rng.randrange(len(cases)), rng.randrange(len(cases)))]


def with_coverage(plan: Plan) -> Plan:
    """The plan with coverage, if the build's blocks can be found. That fills the cache before the budget starts."""
    try:
        code = plan.runtime.code_map()
        helper_library()
    except Unavailable as error:
        go_unguided(plan, str(error))
        return plan
    files_matching(code, plan.files)
    return replace(plan, coverage=True)


def go_unguided(plan: Plan, reason: str) -> None:
    if plan.files:
        raise Unavailable(f"--source needs coverage, which does not work here: {reason}")
    logging.getLogger(__name__).warning("going on without coverage: %s", reason)
