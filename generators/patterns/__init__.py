"""Patterns: the smallest graphs that make an optimizer fire or exercise a kernel.

Every module here is imported, and so is each one named by an `ortfuzz.patterns` entry point.
"""

import importlib
import importlib.metadata
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.dtypes import BFLOAT16, DOUBLE, FLOAT, FLOAT16, INT8, INT32, INT64, STRING, UINT8

Make = Callable[[Builder], Value | Sequence[Value]]

# A type is listed more often to be drawn more often.
ANY_DTYPE = (FLOAT, FLOAT16, FLOAT16, FLOAT16, FLOAT16, DOUBLE, DOUBLE, INT32, INT64, BFLOAT16, INT8, UINT8, STRING)


@dataclass(frozen=True)
class Pattern:
    """The first of `dtypes` and `opset` are the defaults. Types and opsets that make the graph invalid are skipped.

    A `sealed` pattern takes its own options only, and no generic twist. `since` is the first release to have it.
    """

    name: str
    family: str
    make: Make
    optimizers: tuple[str, ...] = ()
    weight: int = 2
    opset: int = 17
    dtypes: tuple[int, ...] = ANY_DTYPE
    config: Mapping[str, str] = field(default_factory=dict)
    cuda_only: bool = False
    sealed: bool = False
    since: str = "0"


_REGISTRY: dict[str, Pattern] = {}


def pattern(*optimizers: str, **details: Any) -> Callable[[Make], Make]:
    """Register a function that builds a graph and returns its outputs, with the optimizers that it makes fire."""

    def register(make: Make) -> Make:
        family = make.__module__.rpartition(".")[2]
        _REGISTRY[make.__name__] = Pattern(make.__name__, family, make, optimizers, **details)
        return make

    return register


@cache
def _import_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    for entry_point in importlib.metadata.entry_points(group="ortfuzz.patterns"):
        entry_point.load()


def all_patterns() -> dict[str, Pattern]:
    _import_all()
    return dict(sorted(_REGISTRY.items()))
