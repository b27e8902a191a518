"""A finding is a symptom with its cause: the place where things first go wrong, and the conditions that it takes."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from ortfuzz.fuzz.cause import titles
from ortfuzz.generators.conditions import Condition
from ortfuzz.generators.conditions.condition import Weight
from ortfuzz.generators.source import Origin
from ortfuzz.oracles.optimizers import code_of
from ortfuzz.oracles.symptom import Effect, Symptom


class Role(StrEnum):
    """What a piece of ORT is. A `PASS` is one that cannot be disabled, and a `FUSION` is a provider's own."""

    KERNEL = "kernel"
    CONTROL_FLOW = "control flow"
    FUNCTION_CALL = "function call"
    PASS = "pass"
    FUSION = "fusion"
    SESSION = "session"
    UNKNOWN = "unknown"


class Piece(NamedTuple):
    """A part of ORT other than an optimizer. An `expanded` kernel is the operator's function body."""

    role: Role = Role.UNKNOWN
    name: str = ""
    domain: str = ""
    expanded: bool = False

    def __bool__(self) -> bool:
        return self.role is not Role.UNKNOWN

    def __str__(self) -> str:
        words = {
            Role.SESSION: "The session",
            Role.FUNCTION_CALL: "A function call",
            Role.FUSION: f"The {self.name} fusion",
        }
        return words.get(self.role, self.name or ("A kernel" if self else ""))


class Outline(NamedTuple):
    """A graph's operators and element type, and a digest of its wiring and attribute names."""

    operators: tuple[str, ...] = ()
    dtype: str = ""
    digest: str = ""


NO_PIECE, _NO_OUTLINE = Piece(), Outline()


@dataclass(frozen=True)
class Finding:
    """Disabling any one of `optimizers` avoids the symptom; with `jointly`, it takes them all. The likeliest is first.

    `piece` is at fault where none does. Beside them, it is what goes wrong after they have done their own work rightly.
    `conditions` are None until they have been sought. A case of an optimizer's own pattern has an `origin`: the twists
    that it cannot do without. `old_title` stands for the title of a crasher from an older format, until then.
    """

    symptom: Symptom
    optimizers: tuple[str, ...] = ()
    jointly: bool = False
    piece: Piece = NO_PIECE
    conditions: tuple[Condition, ...] | None = None
    outline: Outline = _NO_OUTLINE
    origin: Origin | None = None
    old_title: str = ""

    @property
    def culprit(self) -> str:
        return self.optimizers[0] if self.optimizers else str(self.piece) or "ORT"

    @property
    def kernel(self) -> str | None:
        return self.piece.name or None if self.piece.role in (Role.KERNEL, Role.CONTROL_FLOW) else None

    @cached_property
    def place(self) -> tuple[str, ...]:
        """An optimizer serves every provider. Each has its own kernels."""
        if self.optimizers:
            return (code_of(self.optimizers[0]),)
        return self.symptom.target.provider, self.piece.role, self.piece.domain, self.piece.name

    @property
    def needs(self) -> tuple[Condition, ...]:
        """The conditions that tell its cause from others.

        Many edits lead round an optimizer's bug. So where no words of ORT's vouch for it, a weak one tells nothing.
        """
        if self.optimizers and self.symptom.effect is not Effect.REFUSAL and not self.is_narrow:
            return ()
        return self.traits

    @property
    def traits(self) -> tuple[Condition, ...]:
        """The conditions that any reduced case of its cause has, weak ones too."""
        return tuple(each for each in self.conditions or () if each.weight is not Weight.INCIDENTAL)

    @property
    def firm_needs(self) -> tuple[Condition, ...]:
        return tuple(each for each in self.needs if each.weight is not Weight.VAGUE)

    @property
    def is_narrow(self) -> bool:
        return any(each.weight is Weight.TELLING for each in self.conditions or ())

    @property
    def to_disable(self) -> tuple[str, ...]:
        """The smallest set of optimizers whose disabling avoids the symptom."""
        return self.optimizers if self.jointly else self.optimizers[:1]

    @property
    def id(self) -> str:
        aspects = sorted(repr((each.kind, each.operator, each.part)) for each in self.needs)
        return id_of(
            repr((*map(str, self.place), self.symptom.effect.value, self.symptom.words, aspects or self.outline.digest))
        )

    @property
    def title(self) -> str:
        return self.old_title or titles.title(self)


def id_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
