"""A condition, and the spec's names for the parts of a graph that it can be about."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import onnx

from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.dtypes import dtype_name
from ortfuzz.generators.protos import all_nodes, domain_of, opsets
from ortfuzz.generators.signature import Signature, Slot
from ortfuzz.oracles.reference.kernels.trees import CODES

GIVEN, ASKED_FOR, UNNAMED = "is given", "is asked for", 'is named ""'
TYPES = {dtype_name(each) for each in onnx.helper.get_all_tensor_dtypes()}
NAMES_A_TYPE = ("to", "dtype", "output_dtype", "output_datatype")
_SPELLED_CHARACTERS = 24
_PASSING_ON = ("Identity", "SequenceConstruct")


class Condition(NamedTuple):
    """`need` is the same for every case that has this condition on `operator`. A vague condition has none."""

    subject: str
    predicate: str
    operator: str = ""
    need: str = ""

    def __str__(self) -> str:
        return f"{self.subject} {self.predicate}".strip()

    def vaguely(self) -> "Condition":
        return self._replace(need="")

    @property
    def is_a_type(self) -> bool:
        return self.predicate.removeprefix("is ") in TYPES


def decoded(attribute: str, value: Any) -> Any:
    """The spec's name for a code."""
    return dict(enumerate(CODES.get(attribute, ()))).get(value, value) if isinstance(value, int) else value


def worded(conditions: Iterable[Condition]) -> list[str]:
    """One clause for each subject. That an input is given goes without saying, where more is said of it."""
    by_subject: dict[str, list[Condition]] = {}
    for condition in dict.fromkeys(conditions):
        by_subject.setdefault(condition.subject, []).append(condition)
    clauses = []
    for subject, own in by_subject.items():
        said = [each.predicate for each in sorted(own, key=lambda each: not each.is_a_type)]
        clauses.append(str(Condition(subject, " and ".join([each for each in said if each != GIVEN] or said))))
    return clauses


def without_implied(clauses: Sequence[str]) -> tuple[str, ...]:
    """Without those that say an input is given, where another says more of it."""

    def is_implied(clause: str) -> bool:
        subject = clause.removesuffix(GIVEN)
        return subject != clause and any(each.startswith(subject) for each in clauses if each != clause)

    return tuple(each for each in clauses if not is_implied(each))


def needs(conditions: Iterable[Condition]) -> tuple[str, ...]:
    """As a finding keeps them. A type counts only where nothing else does, since one cause may serve several."""
    telling = [each for each in conditions if each.need]
    telling = [each for each in telling if not each.is_a_type] or telling
    operators = {each.operator for each in telling}
    return (*operators, *sorted({each.need for each in telling})) if len(operators) == 1 else ()


class Names:
    def __init__(self, model: onnx.ModelProto, build: Capabilities) -> None:
        self._model, self._build, self._nodes = model, build, list(all_nodes(model))

    def signature(self, node: onnx.NodeProto) -> Signature | None:
        domain = domain_of(node)
        return self._build.signature(node.op_type, domain, opsets(self._model).get(domain, 1))

    def formals(self, node: onnx.NodeProto, side: str) -> Sequence[Slot]:
        return getattr(self.signature(node), f"{side}_slots", ())

    def formal(self, node: onnx.NodeProto, side: str, slot: int) -> Slot:
        formals = self.formals(node, side)
        return formals[min(slot, len(formals) - 1)] if formals else Slot(f"{side} {slot}", "", "Single")

    def slot(self, node: onnx.NodeProto, side: str, slot: int, predicate: str) -> Condition:
        formal = self.formal(node, side, slot)
        subject = self._of(node, f"an {side}" if formal.option == "Variadic" else formal.name)
        return Condition(subject, predicate, node.op_type, f"{formal.name} {predicate}" * (predicate != GIVEN))

    def leaf(self, name: str, predicate: str) -> Condition:
        """An input or a weight is named for the first slot that reads it."""
        passing_on = {*_PASSING_ON, *(function.name for function in self._model.functions)}
        for node in (each for each in self._nodes if name in each.input and each.op_type not in passing_on):
            return self.slot(node, "input", [*node.input].index(name), predicate)._replace(need=predicate)
        return Condition("the data", predicate, self._nodes[0].op_type if self._nodes else "", predicate)

    def attribute(self, node: onnx.NodeProto, name: str, value: Any) -> Condition:
        value = decoded(name, value)
        text = f"{value:g}" if isinstance(value, float) else str(value)
        if name in NAMES_A_TYPE and value in onnx.helper.get_all_tensor_dtypes():
            text = dtype_name(value)
        spelled = isinstance(value, int | float | str | list) and len(text) <= _SPELLED_CHARACTERS
        subject = self._of(node, "target type" if name == "to" else name)
        # Sizes vary within one cause, and so does the side in a mode such as SAME_UPPER.
        modes = (
            re.findall(r"\b[A-Za-z]\w+", re.sub("_UPPER|_LOWER", "", text))
            if spelled or isinstance(value, list)
            else ()
        )
        need = " ".join([name, *sorted({*modes})])
        return Condition(subject, f"is {text if spelled else 'set'}", node.op_type, need)

    def _of(self, node: onnx.NodeProto, part: str) -> str:
        if [*self._model.graph.node] == [node] or self._nodes == [node]:
            return f"the {part}" if part == "target type" else part
        return f"{part} of {node.op_type}" if part.startswith("an ") else f"{node.op_type}'s {part}"
