"""Grows a graph node by node, each drawn to fit the values that are there."""

import contextlib
from collections.abc import Sequence
from functools import cache, partial

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.drafting.choices import Choices
from ortfuzz.generators.drafting.control_flow import CONSTRUCTS, FUNCTION, Site
from ortfuzz.generators.drafting.kernels import Kernels
from ortfuzz.generators.drafting.placing import place
from ortfuzz.generators.drafting.scope import Scope
from ortfuzz.generators.operators import Key, Specials, entry_for, key_of, name_of
from ortfuzz.generators.protos import reads

_TRIES_PER_NODE = 6
_DEEPEST = 2
# One node in about this many holds a graph. Inside a body more do, since nesting is where names and scopes go wrong.
_CONSTRUCT_EVERY = (9, 5)


class Grower:
    """`favoured` operators make up half of the nodes."""

    def __init__(self, kernels: Kernels, favoured: Sequence[Key] = ()) -> None:
        self._kernels, self._favoured = kernels, [name_of(key) for key in favoured]
        self._menu = cache(self._make_menu)

    def add(self, scope: Scope, choices: Choices, name: str, stem: str, depth: int = 0) -> None:
        """One node of an operator or a construct. Raises InvalidGraph."""
        if name in CONSTRUCTS:
            CONSTRUCTS[name](Site(scope, choices, stem, partial(self.grow, depth=depth + 1)))
        else:
            place(scope, choices, key_of(name), stem)

    def grow(self, scope: Scope, choices: Choices, stem: str, most: int, least: int = 1, depth: int = 0) -> None:
        """Each node is a twist, so a recipe that loses one still has the others."""
        menu, count = self._menu(scope.opsets[""], depth), choices.count(least, most)
        for at in range(most):
            tries = _TRIES_PER_NODE if at < count and choices.drawing else 1
            for tries_left in reversed(range(tries)):
                with contextlib.suppress(InvalidGraph), scope.attempt(choices):
                    if name := choices.pick("node", f"node {at}", menu if at < count else [""], "{}", always=True):
                        before, start = {each.name for each in scope.pool}, len(scope.nodes)
                        self.add(scope, choices.within(f"node {at} "), name, f"{stem}n{at}_", depth)
                        read = (each for node in scope.nodes[start:] for each in reads(node))
                        if tries_left and before and before.isdisjoint(read):
                            raise InvalidGraph("a node should read the graph")
                    break

    def _make_menu(self, opset: int, depth: int) -> list[str]:
        keys = [key for key in self._kernels.candidates() if key[0] or self._kernels.signature(key, opset)]
        # ORT puts these in itself, where a value crosses to another device.
        keys = [key for key in keys if not key[1].startswith("Memcpy")]
        names = [name_of(key) for key in keys for _ in range(_weight(key))]
        constructs = [*CONSTRUCTS, "If", "Loop", FUNCTION] if depth < _DEEPEST else []
        names += constructs * (len(names) // (8 * _CONSTRUCT_EVERY[depth > 0]))
        return ["", *names, *self._favoured * (len(names) // max(len(self._favoured), 1))]


def _weight(key: Key) -> int:
    """Optimizers mostly rewrite the standard operators that move values or work element by element."""
    entry = entry_for(*key)
    if entry is None or key[0]:
        return int(entry is not None)
    return 8 if entry.exact is True else 5 if entry.specials is not Specials.OPEN else 3
