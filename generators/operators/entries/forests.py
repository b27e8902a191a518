"""Random decision trees, before any operator's encoding of them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ortfuzz.generators.operators.node import Node

# In the order of TreeEnsemble's codes.
MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
# Small whole numbers are categories, which ORT packs into the bits of a word.
SPLITS = {
    "small whole numbers": (1.0, 2.0, 3.0, 4.0),
    "fractions": (0.1, 0.5, -1.5, 0.0, 2.0),
    "the ends of a word": (0.0, 1.0, 31.0, 32.0, 33.0, 63.0, 64.0, 65.0, -1.0),
    "extremes": (0.0, 1.0, math.inf, -math.inf, 1e-40, 2.0**24),
}


@dataclass(eq=False)
class Branch:
    """A leaf has no `children`. `splits` has one threshold, or the members of a set."""

    votes: list[tuple[int, float]] = field(default_factory=list)
    children: tuple[Branch, ...] = ()
    mode: str = "LEQ"
    feature: int = 0
    splits: tuple[float, ...] = (0.0,)
    missing_is_true: bool = False


class Grower:
    """`votes` is how many a leaf may have. With `shares`, a target's sum over the trees is between 0 and 1."""

    def __init__(
        self, n: Node, features: int, targets: int, splits: tuple[float, ...], votes: str, shares: bool
    ) -> None:
        self._features, self._targets, self._splits, self._votes = features, targets, splits, votes
        self._rng, legal = n.rng("trees"), MODES if n.op == "TreeEnsemble" else MODES[:-1]
        mode = n.choose("mode", "LEQ", *legal, *legal[6:], "mixed", "mixed", "mixed")
        self._modes = legal if mode == "mixed" else (mode,)
        # ORT shares out more than 80 trees among threads.
        self._count = n.choose("trees", 1, 1, 1, 2, 2, 2, 3, 3, 5, 5, 17, 81)
        self._depth = n.choose("depth", 2, 1, 2, 3, 3, 4, 6) if self._count < 9 else 2
        self._stumps = n.rarely("trees of one leaf", 6)
        self._chains = "EQ" in self._modes and n.choose("chains of equality tests", False, True)
        self._shared = n.rarely("shared leaves", 6)
        # ORT takes only whole numbers as the members of a set.
        whole = tuple(each for each in splits if each.is_integer())
        self._members = splits if "MEMBER" in self._modes and n.rarely("any members", 8) else whole
        self.tracks_missing = n.choose("missing values may be true", False, True)
        weights = n.choose("weights", (-2.0, 2.0), (0.125, 2.0), (-2.0, -0.125))
        self._weights = (0.01 / self._count, 0.49 / self._count) if shares else weights
        self._few_weights = n.choose("equal weights", False, False, True)

    def forest(self) -> list[Branch]:
        stumps = [self._stumps and self._rng.random() < 0.5 for _ in range(self._count)]
        return [self._leaf() if stump else self._branch(self._depth) for stump in stumps]

    def _leaf(self) -> Branch:
        rng, (low, high) = self._rng, self._weights
        targets = [int(rng.integers(self._targets))]
        if self._votes == "one for each target":
            targets = list(range(self._targets))
        elif self._votes == "any number":
            targets = [int(each) for each in rng.integers(self._targets, size=rng.integers(3))]
        steps = 1 if self._few_weights else 64
        return Branch([(target, low + (high - low) * int(rng.integers(steps + 1)) / steps) for target in targets])

    def _child(self, depth: int) -> Branch:
        return self._branch(depth) if depth and self._rng.random() < 0.65 else self._leaf()

    def _branch(self, depth: int) -> Branch:
        rng = self._rng
        mode, feature = self._modes[rng.integers(len(self._modes))], int(rng.integers(self._features))
        true, false = self._child(depth - 1), self._child(depth - 1)
        # Converters spell a test of membership as a chain, whose true sides are alike.
        for _ in range(rng.integers(3) if self._chains and mode == "EQ" else 0):
            twin = Branch(true.votes) if rng.random() < 0.7 and not true.children else self._leaf()
            false = self._test(mode, feature, true if self._shared and not true.children else twin, false)
        if self._shared and false.children and not false.children[0].children and rng.random() < 0.3:
            true = false.children[0]
        return self._test(mode, feature, true, false)

    def _test(self, mode: str, feature: int, true: Branch, false: Branch) -> Branch:
        pool = self._members if mode == "MEMBER" else self._splits
        count = self._rng.integers(len(pool)) + 1 if mode == "MEMBER" else 1
        splits = tuple(float(each) for each in self._rng.choice(pool, count, replace=False))
        return Branch([], (true, false), mode, feature, splits, self.tracks_missing and self._rng.random() < 0.5)


def numbered(root: Branch, order: str, rng: np.random.Generator) -> list[Branch]:
    """Each node once, the root first."""
    nodes: dict[Branch, None] = {}
    waiting = [root]
    while waiting:
        node = waiting.pop(0 if order == "by level" else -1)
        if node not in nodes:
            nodes[node] = None
            waiting += node.children[::-1] if order == "true side first" else node.children
    rest = list(nodes)[1:]
    return [root, *([rest[at] for at in rng.permutation(len(rest))] if order == "shuffled" else rest)]
