"""A symptom is what an oracle saw; a finding is a symptom with its culprit."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from enum import StrEnum

from ortfuzz.oracles.optimizers import COPIER, RULES, is_enabler
from ortfuzz.oracles.outcome import Target
from ortfuzz.oracles.signatures import (
    is_from_kernel,
    is_shape_conflict,
    is_unsupported,
    lacks_kernel,
    loses_value,
    lost_value,
    same,
    signature,
    similar,
)


class Kind(StrEnum):
    CRASH = "crash"
    HANG = "hang"
    LOAD_FAILURE = "load-failure"
    RUN_FAILURE = "run-failure"
    MISMATCH = "mismatch"
    WORKSPACE = "workspace"


@dataclass(frozen=True)
class Symptom:
    """`witness` says what a mismatch rests on. With the reference alone, the confidence is low."""

    kind: Kind
    target: Target
    message: str
    at_load: bool = False
    witness: str = ""
    output: str = ""
    tolerance: float = 0.0

    @property
    def signature(self) -> str:
        """Empty for wrong results, which have no words of their own."""
        if self.kind is Kind.WORKSPACE:
            return self.message.partition(":")[0]
        return "" if self.kind in (Kind.MISMATCH, Kind.HANG) else signature(self.message)

    @property
    def effect(self) -> str:
        """A wrong shape is a wrong result in one graph, and an error downstream in the next. Both are one effect."""
        met_early = self.kind is Kind.LOAD_FAILURE and (is_shape_conflict(self.message) or is_from_kernel(self.message))
        return "miscomputes" if met_early or self.kind in (Kind.MISMATCH, Kind.RUN_FAILURE) else self.kind.value

    @property
    def is_refusal(self) -> bool:
        """Whether a kernel complains, as it may when it is created or when it runs."""
        return self.kind is Kind.RUN_FAILURE or (self.kind is Kind.LOAD_FAILURE and is_from_kernel(self.message))

    @property
    def confidence(self) -> str:
        return "low" if self.witness == REFERENCE_ALONE else "high"

    @property
    def optimized(self) -> bool:
        return self.target.level != "disable"

    @property
    def needs_inputs(self) -> bool:
        """A refusal to load unoptimized is a bug only if another provider runs the model."""
        return not self.at_load or (self.kind is Kind.LOAD_FAILURE and not self.optimized)

    def resembles(self, other: Symptom, *, loosely: bool = False) -> bool:
        """`loosely` allows for the drift of messages between releases."""
        if (self.kind, self.optimized) != (other.kind, other.optimized):
            return False
        if loosely:
            # An index past the end aborts in one build and segfaults in another.
            return self.kind is Kind.CRASH or similar(self.signature, other.signature)
        return same(self.signature, other.signature)


REFERENCE_ALONE = "the float64 reference alone"
# Operators that ORT implements with another's kernel.
_SAME_KERNEL = dict.fromkeys(["RMSNormalization", "SimplifiedLayerNormalization"], "LayerNormalization")


def code_of(optimizer: str) -> str:
    """One optimizer can be registered under several names."""
    return re.sub(r"(L\d|_CPUExecutionProvider)$", "", optimizer)


@dataclass(frozen=True)
class Finding:
    """Disabling any one of `optimizers` avoids the symptom; with `jointly`, it takes them all.

    The likeliest culprit comes first. `operator` stands in for it when the bug shows with optimization off. Beside
    `optimizers`, it names what goes wrong after they have done their own work correctly.
    `themes` and `twists` say how the case departs from its pattern, if it has one. A `stray` finding is in an
    optimizer that its pattern does not aim at, so those say less of its cause than the reduced graph does.
    """

    symptom: Symptom
    optimizers: tuple[str, ...] = ()
    jointly: bool = False
    operator: str = ""
    pattern: str = ""
    themes: tuple[str, ...] = ()
    twists: tuple[str, ...] = ()
    outline: str = ""
    stray: bool = False

    @property
    def culprit(self) -> str:
        return self.optimizers[0] if self.optimizers else self.operator or "ORT"

    @property
    def code(self) -> str:
        """The piece of ORT at fault. Each provider has its own kernels."""
        if self.optimizers:
            return code_of(self.culprit)
        provider = self.symptom.target.provider
        # CUDA hands every reduction to one cuDNN routine.
        kernel = "Reduce" if provider == "cuda" and self.culprit.startswith("Reduce") else self.culprit
        return f"{_SAME_KERNEL.get(kernel, kernel)} on {provider}"

    @property
    def is_declared_limit(self) -> bool:
        """Whether tidying up only led a kernel to a form that it says it does not support."""
        message = self.symptom.message
        tidying = bool(self.optimizers) and all(is_enabler(name) or name in RULES for name in self.optimizers)
        return tidying and is_unsupported(message) and not (lacks_kernel(message) or loses_value(message))

    @property
    def to_disable(self) -> tuple[str, ...]:
        """The smallest set of optimizers whose disabling avoids the symptom."""
        return self.optimizers if self.jointly else self.optimizers[:1]

    @property
    def keys(self) -> tuple[str, ...]:
        """Two findings that share any key have the same cause."""
        symptom = self.symptom
        culprit = self.code
        # A kernel can make one complaint when it is created, or when it runs.
        words = re.sub(r"^Non-zero status code returned while running \w+ node\. Name _ ", "", symptom.signature)
        keys = [f"{culprit} says {words}"] if words else []
        untwisted = f"no twist in {self.pattern}" if self.optimizers else "any input"
        if self.pattern and symptom.kind is not Kind.WORKSPACE:
            keys.append(f"{culprit} {symptom.effect} with {', '.join(self.themes) or untwisted}")
        if not self.optimizers and sum(theme.startswith("attribute") for theme in self.themes) > 1:
            # Kernels that get the same pair of attributes wrong share the code that reads them.
            keys.append(f"a kernel on {symptom.target.provider} {symptom.effect} with {', '.join(self.themes)}")
        if self.optimizers and (lost := lost_value(symptom.message)):
            keys.append(f"{culprit} loses {lost}")
        if self.themes == ("zero size",) and symptom.kind in (Kind.CRASH, Kind.RUN_FAILURE) and not symptom.at_load:
            # A kernel with no check for empty tensors divides by zero for one axis, and fails to launch for another.
            keys.append(f"{culprit} cannot run with zero size")
        if self.outline and symptom.kind is not Kind.WORKSPACE:
            keys.append(f"{culprit} {symptom.kind} in {self.outline}")
        return tuple(keys) or (f"{culprit} {symptom.kind}",)

    def extends(self, other: Finding) -> bool:
        """Whether this is `other`'s symptom, met with all of its twists and some more, or with two of its three."""
        kinds, mine, theirs = {self.symptom.kind, other.symptom.kind}, set(self.themes), set(other.themes)
        # Among other neighbours a fault fails in other ways: a kernel's in any pattern, an optimizer's in a stray one.
        elsewhere = (self.stray and other.stray) or not self.optimizers
        refused = self.symptom.is_refusal and other.symptom.is_refusal
        alike = len(kinds) == 1 or refused or (elsewhere and Kind.CRASH not in kinds)
        two_of_three = len(theirs) == 3 <= len(mine) and len(mine & theirs) == 2
        return self.code == other.code and alike and bool(theirs) and (mine >= theirs or two_of_three)

    @property
    def operators(self) -> str:
        """Those of the reduced graph, with its element type."""
        return self.outline.partition(" with ")[0]

    def strayed_onto(self, other: Finding) -> bool:
        """Whether this stray finding reduced to `other`'s operators, with the same effect."""
        mine, theirs = (
            (each.code, each.symptom.effect, re.sub(r"u?int\d+$", "int", each.operators)) for each in (self, other)
        )
        return self.stray and bool(self.operators) and mine == theirs

    def leads_to(self, other: Finding) -> bool:
        """Whether this is one more way to reach the kernel or pass that goes wrong in `other`."""
        mine, theirs = ((each.operator, each.symptom.target.provider, each.symptom.effect) for each in (self, other))
        return (self.operator == COPIER or bool(self.optimizers and self.operator)) and mine == theirs

    @property
    def id(self) -> str:
        return hashlib.sha256(self.keys[0].encode()).hexdigest()[:8]

    @property
    def title(self) -> str:
        symptom = self.symptom
        if symptom.kind is Kind.WORKSPACE:
            return f"{self.culprit} workspace: {symptom.message.partition(':')[0]}"
        effect = {
            Kind.CRASH: f"crashes ({symptom.message.partition(':')[0]})",
            Kind.HANG: "hangs",
            Kind.LOAD_FAILURE: "makes the model fail to load" if self.optimizers else "fails to load",
            Kind.RUN_FAILURE: "makes the model fail to run" if self.optimizers else "fails to run",
            Kind.MISMATCH: "gives a wrong shape" if " has shape " in symptom.message else "gives a wrong result",
        }[symptom.kind]
        subject = self.culprit if self.optimizers else f"{self.culprit} on {symptom.target.provider.upper()}"
        if self.optimizers and self.operator:
            subject = f"{self.operator}, brought in by {subject},"
        graph = f" on {self.operators or self.pattern or 'this model'}" if self.stray or not self.twists else ""
        condition = f" when {' and '.join(self.twists[:3])}" if self.twists else ""
        return f"{subject} {effect}{graph}{condition}"
