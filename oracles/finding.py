"""A symptom is what an oracle saw; a finding is a symptom with its culprit."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from ortfuzz.oracles.frames import Frame, frames_in_message, telling_frame
from ortfuzz.oracles.optimizers import code_of, is_enabler
from ortfuzz.oracles.outcome import HOST, Target
from ortfuzz.oracles.signatures import belies_inference, is_from_kernel, is_shape_conflict, signature
from ortfuzz.oracles.themes import CONTROL_FLOW, families, family

WITHOUT_STEPS = "the same case without its steps"
# A bad address, a heap or stack that was found damaged, or an index that only a library's assertion stopped.
_MEMORY_ERROR = re.compile(
    r"SIGSEGV|SIGBUS|compute-sanitizer|AddressSanitizer|stack smashing|corrupted|double free"
    r"|(free|alloc|munmap_chunk)\(\): |< .*size\(\)|the run wrote (past|before)"
)
# The end of the message, which the output's name cannot stand in for.
_WRONG_SHAPE = re.compile(r" has shape \[[\d, ]*\], not \[[\d, ]*\]$")
# Operators that ORT implements with another's kernel.
_SAME_KERNEL = {
    **dict.fromkeys(["RMSNormalization", "SimplifiedLayerNormalization"], "LayerNormalization"),
    "TransposeMatMul": "FusedMatMul",
}
# Operators that surround those which a bug is about.
_GLUE = ("Abs", "Constant", "DequantizeLinear", "Identity", "QuantizeLinear", "SequenceConstruct")
_NAMED_OPERATORS = 3


class Kind(StrEnum):
    CRASH = "crash"
    HANG = "hang"
    LOAD_FAILURE = "load-failure"
    RUN_FAILURE = "run-failure"
    MISMATCH = "mismatch"
    WORKSPACE = "workspace"


REFUSALS = (Kind.LOAD_FAILURE, Kind.RUN_FAILURE)


class Severity(StrEnum):
    """How much a bug harms those who meet it, the gravest first. docs/oracles.md describes the scale."""

    CRITICAL = "critical"
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


@dataclass(frozen=True)
class Symptom:
    """`witness` says what it rests on, and `part` which of an output's tensors is wrong.

    `doubt` is the reason, if there is one, why it may be no bug. `stack` and `report` are its outcome's.
    Where the case has lost a user's names, `named` is the message that had them.
    """

    kind: Kind
    target: Target
    message: str
    at_load: bool = False
    witness: str = ""
    output: str = ""
    tolerance: float = 0.0
    part: int = 0
    doubt: str = ""
    stack: tuple[Frame, ...] = field(default=(), compare=False)
    report: str = field(default="", compare=False)
    named: str = field(default="", compare=False)

    @property
    def frames(self) -> tuple[Frame, ...]:
        """Innermost first."""
        return self.stack or frames_in_message(self.message)

    @property
    def source(self) -> Frame | None:
        return telling_frame(self.frames)

    @cached_property
    def signature(self) -> str:
        """Empty for wrong results, which have no words of their own."""
        if self.kind is Kind.WORKSPACE:
            return self.message.partition(":")[0]
        return "" if self.kind in (Kind.MISMATCH, Kind.HANG) else signature(self.message)

    @property
    def words(self) -> str:
        """What ORT itself says of the cause. A bare signal, an exit status or a memory cap says nothing."""
        if self.kind is Kind.CRASH and ":" not in self.message:
            return ""
        # A kernel can make one complaint when it is created, or when it runs.
        return re.sub(r"^Non-zero status code returned while running \w+ node\. Name _ ", "", self.signature)

    @property
    def effect(self) -> str:
        """A wrong shape is a wrong result in one graph, and an error downstream in the next. Both are one effect."""
        met_early = self.kind is Kind.LOAD_FAILURE and (is_shape_conflict(self.message) or is_from_kernel(self.message))
        return "miscomputes" if met_early or self.kind in (Kind.MISMATCH, Kind.RUN_FAILURE) else self.kind.value

    @property
    def confidence(self) -> str:
        return "low" if self.doubt else "high"

    @property
    def severity(self) -> Severity:
        if self.kind in (Kind.CRASH, Kind.RUN_FAILURE) and _MEMORY_ERROR.search(self.message):
            return Severity.CRITICAL
        if self.kind in (Kind.MISMATCH, Kind.CRASH, Kind.HANG):
            return Severity.HIGH
        return Severity.LOW if self.kind is Kind.WORKSPACE else Severity.MEDIUM

    @property
    def is_wrong_shape(self) -> bool:
        return self.kind is Kind.MISMATCH and bool(_WRONG_SHAPE.search(self.message))

    @property
    def is_wrong_value(self) -> bool:
        """A wrong result that says nothing of a shape."""
        return self.kind is Kind.MISMATCH and not self.is_wrong_shape

    @property
    def optimized(self) -> bool:
        return self.target.optimized

    @property
    def needs_inputs(self) -> bool:
        """A refusal to load unoptimized is a bug only if inputs show the model to be valid. Steps need them too."""
        plain_refusal = self.kind is Kind.LOAD_FAILURE and not self.optimized
        return not self.at_load or plain_refusal or self.witness == WITHOUT_STEPS


@dataclass(frozen=True)
class Finding:
    """Disabling any one of `optimizers` avoids the symptom; with `jointly`, it takes them all.

    The likeliest culprit comes first. `operator` stands in for it when the bug shows with optimization off. Beside
    `optimizers`, it names what goes wrong after they have done their own work correctly.
    `themes` and `twists` say how the case departs from its pattern, if it has one; `stray`, that the pattern aims
    at another optimizer. `trigger` has the places in the reduced case where one change makes it pass. It is None in
    a crasher that was saved before triggers were sought. `form` is what the kernel's name alone leaves unsaid, and
    `quote` has ORT's own words where the twists do not explain a refusal. Where the conditions that the
    reduced case needs are all about one operator, `needs` has its name and then those, without sizes or names.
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
    trigger: tuple[str, ...] | None = ()
    form: str = ""
    quote: str = ""
    needs: tuple[str, ...] = ()

    @property
    def culprit(self) -> str:
        return self.optimizers[0] if self.optimizers else self.operator or "ORT"

    @property
    def kernel(self) -> str | None:
        """`operator`, unless that names a pass which cannot be disabled, or a provider's own fusion."""
        is_pass = self.operator.endswith("Transformer") or is_enabler(self.operator)
        return self.operator if self.operator.isidentifier() and not is_pass else None

    @property
    def is_incidental(self) -> bool:
        """Whether the culprit is only the setting, as a subgraph is, or tidying that the case did not aim at."""
        if self.optimizers:
            return self.stray and all(map(is_enabler, self.optimizers))
        return CONTROL_FLOW in families(self.operator) or " " in self.operator

    @property
    def is_misinferred(self) -> bool:
        """Whether a kernel's output has another shape than ORT inferred, with no optimizer to blame."""
        return belies_inference(self.symptom.message) and not self.optimizers

    @property
    def places(self) -> list[str]:
        """The pieces of ORT at fault: an optimizer, a kernel, or both. Each provider has its own kernels."""
        provider, operator = self.symptom.target.provider, self.operator or "ORT"
        # On a device, one library routine serves every reduction.
        kernel = "Reduce" if provider != HOST and operator.startswith("Reduce") else operator
        kernels = [f"{_SAME_KERNEL.get(kernel, kernel)} on {provider}"] if self.operator or not self.optimizers else []
        return [*map(code_of, self.optimizers[:1]), *kernels]

    @property
    def code(self) -> str:
        return self.places[0]

    @property
    def to_disable(self) -> tuple[str, ...]:
        """The smallest set of optimizers whose disabling avoids the symptom."""
        return self.optimizers if self.jointly else self.optimizers[:1]

    @property
    def keys(self) -> list[str]:
        """The evidence of its cause, strongest first. Stores hold keys, so their spelling is fixed.

        Each names a place in ORT and one of three things: what ORT says there, the change that makes the case pass,
        or the reduced graph.
        """
        symptom = self.symptom
        keys = [f"{self.code} says {symptom.words}"] if symptom.words else []
        if symptom.kind is Kind.WORKSPACE:
            return keys
        if self.pattern:
            keys += self.twist_keys(self.themes)
        if self.trigger:
            keys.append(f"{self.places[-1]} {symptom.effect} by {', '.join(self.trigger)} in {self.operators}")
        if self.outline:
            keys.append(f"{self.places[-1]} {symptom.kind} in {self.outline}")
        return keys

    @property
    def operators(self) -> str:
        """Those of the reduced graph, with its element type."""
        return self.outline.partition(" with ")[0]

    @property
    def operator_names(self) -> list[str]:
        """Without those that only surround the others, if there are others."""
        names = self.operators.rpartition(" in ")[0].split(", ")
        return [name for name in names if name not in _GLUE] or names

    def twist_keys(self, themes: Sequence[str]) -> list[str]:
        untwisted = f"no twist in {self.pattern}" if self.optimizers else "any input"
        siblings = None if self.optimizers else family(self.operator, themes)
        places = [*self.places, *([f"{siblings} on {self.symptom.target.provider}"] if siblings else [])]
        return [f"{place} {self.symptom.effect} with {', '.join(themes) or untwisted}" for place in places]

    @property
    def id(self) -> str:
        return id_of(next(iter(self.keys), f"{self.code} {self.symptom.kind}"))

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
            Kind.MISMATCH: "gives a wrong shape" if symptom.is_wrong_shape else "gives a wrong result",
        }[symptom.kind]
        if self.is_misinferred:
            effect = "gives another shape than was inferred"
        subject = self.culprit if self.optimizers else f"{self.culprit} on {symptom.target.provider.upper()}"
        subject += f", {self.form}," * bool(self.form)
        if self.optimizers and self.operator:
            subject = f"{self.operator}, brought in by {subject},"
        clauses = self.twists[:3]
        joint = ", and " if len(clauses) > 2 or " and " in "".join(clauses) else " and "
        listed = joint.join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))
        condition = f" when {listed}" * bool(listed) + f": {self.quote}" * bool(self.quote)
        setting = self._setting(subject + condition, typed=not (condition or self.is_misinferred))
        return f"{subject} {effect}{setting}{condition}"

    def _setting(self, said: str, *, typed: bool) -> str:
        """The operators and the type of the reduced graph, as far as the rest of a title needs them."""
        if not self.outline:
            return "" if self.twists else f" on {self.pattern or 'this model'}"
        main, dtype = self.operator_names, self.operators.rpartition(" in ")[2]
        # The reducer names a model's own functions in lower case.
        unsaid = [name for name in main if name not in said and not name.islower()][:_NAMED_OPERATORS]
        # A pattern with many operators is well known by its optimizer, and any body serves a bug in control flow.
        is_few = len(main) < _NAMED_OPERATORS or (self.stray and len(unsaid) == 1)
        is_telling = typed or (is_few and CONTROL_FLOW not in families(self.operator))
        return f" on {', '.join(unsaid)}" * bool(unsaid and is_telling) + f" in {dtype}" * typed


def id_of(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:8]
