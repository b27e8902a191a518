"""Generic twists: named edits that apply to any pattern. Every module here is imported.

An edit may break the graph. It is kept only if the result passes the validator.
"""

import importlib
import pkgutil
from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar, NamedTuple

from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.graph import Graph

# The name of a node or value, and what to do there: a number, a string, None, or a tuple of these.
Site = tuple[str, Any]


class Twisted(NamedTuple):
    """Twists with one `theme` count as one cause; "" marks a twist that only helps a cause along."""

    graph: Graph
    theme: str
    says: str


class TwistKind:
    """Subclasses register themselves. `weight` is the kind's share of the draws."""

    registry: ClassVar[dict[str, "TwistKind"]] = {}
    weight = 0

    def __init_subclass__(cls, name: str, weight: int) -> None:
        cls.weight = weight
        cls.registry[name] = cls()

    def sites(self, graph: Graph, build: Capabilities) -> Iterable[Site]:
        raise NotImplementedError

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        raise NotImplementedError


@cache
def twist_kinds() -> dict[str, TwistKind]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return dict(sorted(TwistKind.registry.items()))
