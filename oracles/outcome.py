"""Where a case was tried, and what happened there."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from ortfuzz.generators.value import Feeds
from ortfuzz.oracles.frames import Frame
from ortfuzz.oracles.logs import finished_transformers, fired_transformers

# The provider that every build has, and that ORT falls back to.
HOST = "cpu"
LEVEL_NAMES = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}
LEVELS = tuple(LEVEL_NAMES)
NO_BLOCKS = frozenset[int]()


class Target(NamedTuple):
    """A provider at one of `LEVELS`, with some optimizers switched off."""

    provider: str
    level: str
    disabled: tuple[str, ...] = ()

    @property
    def baseline(self) -> Target:
        return Target(self.provider, "disable")

    @property
    def optimized(self) -> bool:
        return self.level != "disable"


ON_HOST = Target(HOST, "disable")


class Verdict(StrEnum):
    """The one scale for an output, a case, and a build that is asked about a bug."""

    FAILS = "fails"
    UNJUDGED = "unjudged"
    UNSUPPORTED = "unsupported"
    INVALID = "invalid"
    CLEAN = "clean"

    @property
    def decisive(self) -> bool:
        return self in (Verdict.FAILS, Verdict.CLEAN)


class Witness(StrEnum):
    """What a result is set against. `ORIGINAL_GRAPH` seconds the reference where only a saved graph was evaluated."""

    REFERENCE = "the float64 reference"
    GIVEN = "the given outputs"
    UNOPTIMIZED = "the unoptimized session"
    ON_THE_HOST = "the CPU provider"
    OLDER_BUILD = "the older build"
    WITHOUT_STEPS = "the same case without its steps"
    OTHER_SESSION = "another provider or level"
    ORIGINAL_GRAPH = "the original graph"
    SMALLER_SIZE = "a smaller size"


class Status(StrEnum):
    OK = "ok"
    ERROR = "error"
    CRASH = "crash"
    HANG = "hang"


@dataclass(frozen=True, eq=False)
class Outcome:
    """One session. `outputs` is None unless it ran to the end.

    `placement` counts nodes by provider. Where kernels do not run, `optimized` is the saved graph, and `evaluated_by`
    says what computed `outputs` from it. A worker that died leaves its `stack`, and perhaps a sanitizer's `report`.
    `blocks` are those of ORT's code at which it met a breakpoint. `dry_run` says how far its kernels' host code
    ran, if only that did, and `declined` has ORT's words if that code does not support the case.

    After an error with a `spoilt_device`, the worker was replaced.
    A worker that was killed at its cap is `over_memory`. One that died `in_brief_run` was at a stretched size which,
    by its time at a smaller one, takes a fraction of a second.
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
    stack: tuple[Frame, ...] = ()
    report: str = ""
    blocks: frozenset[int] = NO_BLOCKS
    dry_run: str = ""
    declined: str = ""
    over_memory: bool = False
    in_brief_run: bool = False
    spoilt_device: bool = False

    @property
    def lost_worker(self) -> bool:
        return self.spoilt_device or self.status in (Status.CRASH, Status.HANG)

    @property
    def refused(self) -> bool:
        return self.status is Status.ERROR and not self.loaded

    @property
    def placed(self) -> bool:
        """Whether the provider got a node. A session that fell back to the host is no test of it."""
        return self.target.provider in self.placement

    @property
    def actors(self) -> tuple[str, ...]:
        """Whatever may have given up precision: the optimizers that fired, and the provider if it got a node."""
        return (*self.fired, self.target.provider) if self.placed else self.fired

    @cached_property
    def passes(self) -> list[tuple[str, bool]]:
        """Each completed transformer in order, and whether it changed the graph."""
        return finished_transformers(self.log)

    @cached_property
    def fired(self) -> tuple[str, ...]:
        """The transformers that changed the graph, in the order of their last change."""
        return fired_transformers(self.log)
