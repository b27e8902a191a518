"""A condition is one aspect of a case, such as an attribute, with the values for which a bug shows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple

from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.conditions.specimen import Operand, Specimen

# A number, a string, None, or a tuple of these. An aspect that is only there or not is True, and False once undone.
Datum = Any
Edit = Callable[[], Case | None]
# A graph repeats its blocks, and each has its own instance of a fact.
_MOST_INSTANCES = 24


class Weight(IntEnum):
    """How much a kind of fact says of a bug that needs it, the most first."""

    TELLING = 0
    # It chooses a path, and the fault on that path may take something more.
    BROAD = 1
    # To undo it often only leads round a bug, by another kernel or by leaving less to go wrong.
    VAGUE = 2
    # It says when a bug shows, for the title. Another case of the same bug may well lack it.
    INCIDENTAL = 3


class Fact(NamedTuple):
    """The `value` that a case has for one `part` of an operator's nodes, and the edits that give it others.

    Several edits may lead to one value. `subject` is the part's name for a reader.
    """

    operator: str
    part: Datum
    subject: str
    edits: list[tuple[Datum, Edit]]
    value: Datum = True


def fact_of(operand: Operand, edits: list[tuple[Datum, Edit]], value: Datum = True, part: Datum = None) -> Fact:
    return Fact(operand.node.op_type, operand.part if part is None else part, operand.formal.name, edits, value)


@dataclass(frozen=True)
class Kind:
    """`says` words the values. Where they are `ordered`, as sizes are, one that was not tried may go either way.

    A `rare` kind is one that an optimizer's own pattern seldom has.
    """

    name: str
    facts: Callable[[Specimen], Iterator[Fact]]
    says: Callable[[Condition], str]
    weight: Weight
    ordered: bool
    rare: bool


KINDS: dict[str, Kind] = {}
Finder = Callable[[Specimen], Iterator[Fact]]


def kind(
    says: str | Callable[[Condition], str],
    weight: Weight = Weight.TELLING,
    *,
    ordered: bool = False,
    rare: bool = False,
) -> Callable[[Finder], Finder]:
    """Register a function as a kind of fact. Stores hold its name. `says` may be a template for the values and part."""

    def register(facts: Finder) -> Finder:
        def templated(condition: Condition) -> str:
            return str(says).format(spelled(condition.failing), part=condition.part)

        KINDS[facts.__name__] = Kind(
            facts.__name__, facts, templated if isinstance(says, str) else says, weight, ordered, rare
        )
        return facts

    return register


def spelled(values: tuple[Datum, ...]) -> str:
    def word(value: Datum) -> str:
        if isinstance(value, float):
            return f"{value:g}"
        if isinstance(value, tuple):
            return f"[{', '.join(map(word, value))}]"
        return "left out" if value is None else str(value)

    words = list(map(word, values))
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


@dataclass(frozen=True)
class Condition:
    """A bug showed with each value in `failing`, and with none in `passing`."""

    kind: str
    operator: str
    part: Datum
    failing: tuple[Datum, ...] = field(default=(True,), compare=False)
    passing: tuple[Datum, ...] = field(default=(False,), compare=False)
    subject: str = field(default="", compare=False)

    @classmethod
    def of(cls, kind: Kind, fact: Fact) -> Condition:
        """Before anything is tried, any other value may do."""
        others = tuple(dict.fromkeys(value for value, _ in fact.edits))
        return cls(kind.name, fact.operator, fact.part, (fact.value,), others, fact.subject)

    @property
    def weight(self) -> Weight:
        return KINDS[self.kind].weight

    def admits(self, value: Datum) -> bool:
        """A mode that was only tried against the default says nothing of the other modes."""
        is_a_lone_mode = isinstance(value, str) and self.passing == (None,)
        return value in self.failing if KINDS[self.kind].ordered or is_a_lone_mode else value not in self.passing

    def holds(self, specimen: Specimen) -> bool:
        return self._first_in(specimen) is not None

    def undo(self, specimen: Specimen) -> Iterator[tuple[Datum, Case]]:
        """Cases without it, each with the value that it has instead. They need not be valid."""
        fact = self._first_in(specimen)
        for way, (value, _) in enumerate(fact.edits if fact else ()):
            if value in self.passing and (case := self._undone(specimen, way, value)):
                yield value, case

    def words(self, *, with_operator: bool = False) -> str:
        return " ".join(self.clause(with_operator=with_operator)).strip()

    def clause(self, *, with_operator: bool = False) -> tuple[str, str]:
        """Its subject, and what it says of that."""
        subject = self.subject.replace("{operator}", self.operator)
        if with_operator and self.operator and subject == self.subject:
            subject = f"{self.operator}'s {subject.removeprefix('the ').removeprefix('a ').removeprefix('an ')}"
        return subject, KINDS[self.kind].says(self)

    def about(self, operator: str, instead_of: str) -> Condition:
        return replace(self, operator=operator) if self.operator == instead_of else self

    def _first_in(self, specimen: Specimen) -> Fact | None:
        own = KINDS[self.kind]
        facts = (each for each in specimen.facts(own.facts) if (each.operator, each.part) == (self.operator, self.part))
        return next((each for each in facts if self.admits(each.value)), None)

    def _undone(self, specimen: Specimen, way: int, value: Datum) -> Case | None:
        exact = replace(self, passing=(*self.passing, value))
        for _ in range(_MOST_INSTANCES):
            if (fact := exact._first_in(specimen)) is None:
                return specimen.case
            edits = [edit for each, edit in fact.edits[way : way + 1] + fact.edits if each == value]
            try:
                case = edits[0]() if edits else None
            except InvalidGraph:
                return None
            if case is None or case.digest == specimen.case.digest:
                return None
            specimen = specimen.of(case)
        return None

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Condition:
        return cls(KINDS[data["kind"]].name, *(frozen(data[key]) for key in list(cls.__dataclass_fields__)[1:]))


def frozen(value: Any) -> Datum:
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value
