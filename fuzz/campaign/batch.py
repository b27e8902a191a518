"""What a campaign hands to a driver, and what it gets back."""

import pickle
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, TypeVar

from ortfuzz.fuzz.campaign.backlog import Pending
from ortfuzz.fuzz.campaign.feedback import Reached
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.campaign.tracing import Trace
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.finding import Finding

T = TypeVar("T")


@dataclass(frozen=True)
class Parcel(Generic[T]):
    """A list that only grows, and that many tasks carry. Each part is packed once, and unpacked once by a driver."""

    _parts: tuple[bytes, ...] = ()

    def plus(self, items: Iterable[T]) -> "Parcel[T]":
        return Parcel((*self._parts, zlib.compress(pickle.dumps(list(items)), 1)))

    @property
    def items(self) -> list[T]:
        return [item for part in self._parts for item in _unpickled(part)]


@cache
def _unpickled(data: bytes) -> list[Any]:
    return list(pickle.loads(zlib.decompress(data)))


@dataclass(frozen=True)
class Batch:
    """Cases to try, with the causes that the campaign knows so far. Those spare work, and change no case.

    `kinds`, `parents` and `tried` steer the sources. With `traced`, its blocks are wanted.
    Hundreds of batches wait at a time, so `parents` are recipes as text.
    """

    indices: range
    known: Parcel[Finding] = field(default_factory=Parcel)
    kinds: Sequence[str] = ()
    parents: Sequence[str] = ()
    tried: bytes = b""
    traced: bool = False


@dataclass
class BatchResult:
    """`bugs` are not shrunk, and no known cause explains them as they are.

    `untraced` says why there is no `trace`, if one was wanted.
    `cut_off` has the cases that went wrong, and that there was no time to look into.
    `reaches` has the id of each cause that explained a case, with that case's kernel.
    """

    tally: Tally = field(default_factory=Tally)
    reached: list[Reached] = field(default_factory=list)
    bugs: list[Bug] = field(default_factory=list)
    cut_off: list[Pending] = field(default_factory=list)
    reaches: set[tuple[str, str]] = field(default_factory=set)
    complete: bool = True
    trace: Trace | None = None
    untraced: str = ""
