"""What each operator's schema leaves to prose, stated once. Generation, validation and input invention all read it.

Every module in `entries` is imported.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import Any

import onnx

from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.protos import domain_of

Describe = Callable[[Node], object]
Key = tuple[str, str]


class Specials(Enum):
    """What the spec says of NaN, infinities and floats near their type's limit. An open result is not judged."""

    DEFINED = "every result follows from IEEE arithmetic, or from moving values"
    OVERFLOW_OPEN = "the same, until a sum of products of the inputs can overflow in some order. Then as HUGE_OPEN"
    HUGE_OPEN = "NaN and infinities do too, but a result that depends on a float whose square may overflow is open"
    NAN_OPEN = "a result that depends on a NaN is open"
    OPEN = "a result that depends on a NaN or such a float is open. Beside an infinity, only finite results are judged"
    SPREAD = "with any of them, every result is open"


@dataclass(frozen=True)
class Operator:
    """`exact` has the inputs whose last bits a correct kernel cannot lose, or is True for all. Ties in them count.

    `weight` is its share of the draws, if not by the size of its schema. `opsets` are those to draw, where the
    schemas do not tell. `random` is True if each run draws new numbers, or the input that can ask for that.
    """

    describe: Describe
    specials: Specials = Specials.OPEN
    exact: bool | tuple[int, ...] = False
    weight: int = 0
    opsets: tuple[int, ...] = ()
    random: bool | int = False

    def is_exact(self, slot: int) -> bool:
        return self.exact if isinstance(self.exact, bool) else slot in self.exact


_ENTRIES: dict[Key, Operator] = {}


def key_of(name: str) -> Key:
    """From `Name` or `domain.Name`."""
    domain, _, op = name.rpartition(".")
    return "" if domain == "ai.onnx" else domain, op


def name_of(key: Key) -> str:
    return ".".join(filter(None, key))


def operator(names: str, **details: Any) -> Callable[[Describe], Describe]:
    """Register a function as the entry of each operator in `names`, which are separated by spaces."""

    def register(describe: Describe) -> Describe:
        for name in names.split():
            assert key_of(name) not in _ENTRIES, f"{name} has two entries"
            _ENTRIES[key_of(name)] = Operator(describe, **details)
        return describe

    return register


@cache
def all_entries() -> dict[Key, Operator]:
    package = importlib.import_module(f"{__name__}.entries")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return _ENTRIES


def entry_for(domain: str, op: str) -> Operator | None:
    return all_entries().get((domain, op))


def is_random(node: onnx.NodeProto) -> bool:
    """Sampling has no entry to say so."""
    entry = entry_for(domain_of(node), node.op_type)
    random = entry.random if entry else node.op_type == "Sampling"
    return random if isinstance(random, bool) else any(node.input[random : random + 1])
