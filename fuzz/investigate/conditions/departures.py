"""Which of the twists that a case was drawn with still hold, once it is reduced."""

import itertools
import re
from collections.abc import Sequence

import onnx

from ortfuzz.fuzz.investigate.conditions.wording import TYPES
from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import dtype_name
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import all_nodes, opsets
from ortfuzz.generators.signature import attribute_values


def operators_in(twist: str) -> set[str]:
    return {word for word in re.findall(r"\w+", twist) if len(word) > 2 and onnx.defs.has(word)}


def about_attributes(twists: Sequence[str], case: Case) -> list[str]:
    """Those that name an attribute which the reduced case has, with the value that it has now."""
    attributes = [each for node in all_nodes(case.model) for each in attribute_values(node).items()]

    def holds(twist: str) -> bool:
        said = twist.partition(" is ")[2]
        return any(name in twist.split() and said in ("", "set", str(value)) for name, value in attributes)

    return list(filter(holds, twists))


def still_there(twists: Sequence[str], case: Case) -> tuple[str, ...]:
    """Without those that name an operator, type, shape, list, opset or construct that the case no longer has."""
    nodes = list(all_nodes(case.model))
    operators = {node.op_type for node in nodes}
    tensors = case_types(case).types.values()
    types, shapes = {dtype_name(each.dtype) for each in tensors if each.dtype}, {str([*e.dims]) for e in tensors}
    lists = [*(each.values for each in tensors), *(v for node in nodes for v in attribute_values(node).values())]
    spelled = {str([*each]).replace(" ", "") for each in lists if isinstance(each, list | tuple)}
    has = {
        "subgraph": len(nodes) > len(case.model.graph.node),
        "function": bool(case.model.functions),
        **dict.fromkeys(
            ("also a graph output", "graph output too"),
            any(value.name in node.input for value in case.model.graph.output for node in nodes),
        ),
    }

    def holds(twist: str) -> bool:
        words = set(re.findall(r"\w+", twist))
        opset = re.search(r"opset is (\d+)", twist)
        return (
            operators_in(twist) <= operators
            and words & TYPES <= types
            and {*re.findall(r"has shape (\[.*?\])", twist)} <= shapes
            and {*re.findall(r"(?:=| is )(\[[-\d,]+\])", twist)} <= spelled
            and (not opset or int(opset[1]) == opsets(case.model).get(""))
            and _is_wired_so(twist, nodes)
            and all(there for thing, there in has.items() if thing in twist)
        )

    return tuple(filter(holds, twists))


def _is_wired_so(twist: str, nodes: Sequence[onnx.NodeProto]) -> bool:
    """For the twists that put a second node of an operator beside one, or a node before it."""

    def of(operator: str) -> list[onnx.NodeProto]:
        return [node for node in nodes if node.op_type == operator]

    if twice := re.fullmatch(r"(\w+) is computed twice", twist):
        return any(first.input == second.input for first, second in itertools.combinations(of(twice[1]), 2))
    if apart := re.match(r"one (\w+) does not share its", twist):
        return len({tuple(node.input) for node in of(apart[1])}) > 1
    if through := re.fullmatch(r"(\w+)'s \w+ comes through (?:an? )?([A-Z]\w+)", twist):
        return any(before.output[0] in node.input for node in of(through[1]) for before in of(through[2]))
    if pair := re.search(r"comes through two (\w+)s$", twist):
        return len(of(pair[1])) > 1
    return True
