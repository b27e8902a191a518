"""A symptom is what an oracle saw."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from ortfuzz.oracles.frames import Frame, frames_in_message, telling_frame
from ortfuzz.oracles.outcome import Target, Witness
from ortfuzz.oracles.signatures import is_from_kernel, is_shape_conflict, signature


class Kind(StrEnum):
    CRASH = "crash"
    HANG = "hang"
    LOAD_FAILURE = "load-failure"
    RUN_FAILURE = "run-failure"
    MISMATCH = "mismatch"
    WORKSPACE = "workspace"
    SLOW = "slow"
    MEMORY = "memory"
    CHANGE = "change"


REFUSALS = (Kind.LOAD_FAILURE, Kind.RUN_FAILURE)
# These show only when one session is set against another.
CONTRASTS = (Kind.SLOW, Kind.MEMORY, Kind.CHANGE)


class Effect(StrEnum):
    """What a bug does. Whether ORT refuses a node when it loads or when it runs is often up to the graph around it."""

    CRASH = "crash"
    HANG = "hang"
    REFUSAL = "refusal"
    WRONG_VALUE = "wrong value"
    WRONG_SHAPE = "wrong shape"
    WORKSPACE = "workspace"
    SLOW = "slow"
    MEMORY = "memory"
    CHANGE = "change"


@dataclass(frozen=True)
class Symptom:
    """The first of its `witnesses` convicts, and another may second that. `part` is the output's tensor that is wrong.

    `doubt` is the reason, if there is one, why it may be no bug. `stack` and `report` are its outcome's.
    Where the case has lost a user's names, `named` is the message that had them. A `fatal` one cost a worker.
    """

    kind: Kind
    target: Target
    message: str
    at_load: bool = False
    witnesses: tuple[Witness, ...] = ()
    output: str = ""
    tolerance: float = 0.0
    part: int = 0
    misshapen: bool = False
    doubt: str = ""
    stack: tuple[Frame, ...] = field(default=(), compare=False)
    report: str = field(default="", compare=False)
    named: str = field(default="", compare=False)
    fatal: bool = field(default=False, compare=False)

    @property
    def frames(self) -> tuple[Frame, ...]:
        """Innermost first."""
        return self.stack or frames_in_message(self.message)

    @cached_property
    def source(self) -> Frame | None:
        return telling_frame(self.frames)

    @cached_property
    def signature(self) -> str:
        """Empty for wrong results, which have no words of their own."""
        if self.kind is Kind.WORKSPACE:
            return self.message.partition(":")[0]
        return "" if self.kind in (Kind.MISMATCH, Kind.HANG, *CONTRASTS) else signature(self.message)

    @cached_property
    def words(self) -> str:
        """What ORT itself says of the cause. A bare signal, an exit status or a memory cap says nothing."""
        if self.kind is Kind.CRASH and ":" not in self.message:
            return ""
        # A kernel can make one complaint when it is created, or when it runs.
        return re.sub(r"^Non-zero status code returned while running \w+ node\. Name _ ", "", self.signature)

    @cached_property
    def effect(self) -> Effect:
        if self.kind is Kind.MISMATCH:
            return Effect.WRONG_SHAPE if self.misshapen else Effect.WRONG_VALUE
        return Effect.REFUSAL if self.kind in REFUSALS else Effect(self.kind.value)

    @property
    def miscomputes(self) -> bool:
        """A wrong shape is a wrong result in one graph, and an error downstream in the next."""
        met_early = self.kind is Kind.LOAD_FAILURE and (is_shape_conflict(self.message) or is_from_kernel(self.message))
        return met_early or self.kind in (Kind.MISMATCH, Kind.RUN_FAILURE)

    @property
    def rests_on(self) -> Witness | None:
        """The witness that has the right result."""
        return next(iter(self.witnesses), None)

    @property
    def confidence(self) -> str:
        return "low" if self.doubt else "high"

    @property
    def optimized(self) -> bool:
        return self.target.optimized

    @property
    def needs_inputs(self) -> bool:
        """A refusal to load unoptimized is a bug only if inputs show the model to be valid. Steps need them too."""
        plain_refusal = self.kind is Kind.LOAD_FAILURE and not self.optimized
        return not self.at_load or plain_refusal or self.rests_on is Witness.WITHOUT_STEPS
