"""What a campaign hands to a driver, and what it gets back."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from ortfuzz.fuzz.campaign.backlog import Pending
from ortfuzz.fuzz.campaign.feedback import Reached
from ortfuzz.fuzz.campaign.guide import Hand
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.campaign.tracing import Sought
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.finding import Finding


@dataclass(frozen=True)
class Causes:
    """The findings that a store has. Every batch carries them, so they stay pickled until a driver needs them."""

    _pickled: tuple[bytes, ...] = ()

    def plus(self, findings: Iterable[Finding]) -> "Causes":
        return Causes((*self._pickled, pickle.dumps(list(findings))))

    @property
    def findings(self) -> list[Finding]:
        return [finding for each in self._pickled for finding in _unpickled(each)]


@lru_cache(maxsize=1024)
def _unpickled(data: bytes) -> list[Finding]:
    return list(pickle.loads(data))


@dataclass(frozen=True)
class Batch:
    """Cases to try, with the causes that the campaign knew when it dealt them. The result depends on nothing else."""

    indices: range
    known: Causes = Causes()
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
