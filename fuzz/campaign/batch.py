"""What a campaign hands to a driver, and what it gets back."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, TypeVar

from ortfuzz.fuzz.campaign.backlog import Pending
from ortfuzz.fuzz.campaign.feedback import Reached
from ortfuzz.fuzz.campaign.guide import Hand
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.campaign.tracing import Sought
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.finding import Finding

T = TypeVar("T")


@dataclass(frozen=True)
class Parcel(Generic[T]):
    """A list that only grows, and that many tasks carry. Each part is pickled once, and unpickled once by a driver."""

    _parts: tuple[bytes, ...] = ()

    def plus(self, items: Iterable[T]) -> "Parcel[T]":
        return Parcel((*self._parts, pickle.dumps(list(items))))

    @property
    def items(self) -> list[T]:
        return [item for part in self._parts for item in _unpickled(part)]


@cache
def _unpickled(data: bytes) -> list[Any]:
    return list(pickle.loads(data))


@dataclass(frozen=True)
class Batch:
    """Cases to try, with the causes that the campaign knows so far. Those spare work, and change no case."""

    indices: range
    known: Parcel[Finding] = field(default_factory=Parcel)
    hand: Hand = field(default_factory=Hand)
    tried: bytes = b""
    sought: Sought | None = None


@dataclass
class BatchResult:
    """`bugs` are not shrunk, and no known cause explains them as they are.

    `blocks` were met in any session, unless it is `untraced`.
    `cut_off` has the cases that went wrong, and that there was no time to look into.
    """

    tally: Tally = field(default_factory=Tally)
    reached: list[Reached] = field(default_factory=list)
    bugs: list[Bug] = field(default_factory=list)
    cut_off: list[Pending] = field(default_factory=list)
    complete: bool = True
    mutating: bool = False
    blocks: list[int] = field(default_factory=list)
    untraced: str = ""
