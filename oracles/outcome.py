"""Where a case was tried, and what happened there."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from ortfuzz.generators.case import Feeds
from ortfuzz.oracles.logs import finished_transformers, fired_transformers

LEVELS = ("disable", "basic", "extended", "layout", "all")


@dataclass(frozen=True)
class Target:
    """A provider (`cpu` or `cuda`) at one of `LEVELS`, with some optimizers switched off."""

    provider: str
    level: str
    disabled: tuple[str, ...] = ()

    @property
    def baseline(self) -> Target:
        return Target(self.provider, "disable")


class Status(StrEnum):
    OK = "ok"
    ERROR = "error"
    CRASH = "crash"
    HANG = "hang"


@dataclass(frozen=True, eq=False)
class Outcome:
    """One session. `outputs` is None unless it ran to the end.

    `placement` counts nodes by provider. Under dry CUDA, `optimized` is the saved graph, and `evaluated_by`
    says what computed `outputs` from it.
    """

    target: Target
    status: Status
    loaded: bool
    message: str = ""
    outputs: Feeds | None = None
    log: str = ""
    placement: Mapping[str, int] = field(default_factory=dict)
    optimized: bytes | None = None
    evaluated_by: str | None = None

    @cached_property
    def passes(self) -> list[tuple[str, bool]]:
        """Each completed transformer in order, and whether it changed the graph."""
        return finished_transformers(self.log)

    @cached_property
    def fired(self) -> tuple[str, ...]:
        """The transformers that changed the graph, in the order of their last change."""
        return fired_transformers(self.log)
