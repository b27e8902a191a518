"""What a campaign hands to a driver, and what it gets back."""

from dataclasses import dataclass, field

from ortfuzz.fuzz.bug import Bug
from ortfuzz.fuzz.campaign.backlog import Pending
from ortfuzz.fuzz.campaign.failures import Failures
from ortfuzz.fuzz.campaign.feedback import Reached
from ortfuzz.fuzz.campaign.guide import Hand
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.campaign.tracing import Sought


@dataclass(frozen=True)
class Batch:
    """Cases to try, with all that the campaign knew when it dealt them. The result depends on nothing else.

    `known` has the id that each known key gives. A finding with one of these is a repro that the store has already.
    """

    indices: range
    known: frozenset[str] = frozenset()
    hand: Hand = field(default_factory=Hand)
    tried: bytes = b""
    failures: Failures = field(default_factory=Failures)
    sought: Sought | None = None


@dataclass
class BatchResult:
    """`bugs` are not shrunk, and some may be known. `blocks` were met in any session, unless it is `untraced`.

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
