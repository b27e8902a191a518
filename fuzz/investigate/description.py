"""Says what a reduced graph is, for a finding's keys and title."""

import hashlib
import re
from collections.abc import Sequence

import onnx

from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import dtype_name
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import all_nodes, subgraphs
from ortfuzz.generators.signature import attribute_values

_OUTLINED_OPERATORS = 6
_SPELLED_INPUTS = 5
_SPELLED_CHARACTERS = 90


def outline(model: onnx.ModelProto) -> str:
    """The operators of a reduced graph, and a digest of its wiring, attribute names and element types."""
    nodes, graph = list(all_nodes(model)), model.graph
    edges = [(node.op_type, [*node.input], [*node.output], sorted(a.name for a in node.attribute)) for node in nodes]
    leaves = (
        [value.type.tensor_type.elem_type for value in graph.input],
        [tensor.data_type for tensor in graph.initializer],
    )
    digest = hashlib.sha256(repr((edges, leaves, [value.name for value in graph.output])).encode()).hexdigest()[:8]
    operators = list(dict.fromkeys(node.op_type for node in nodes))
    dtype = next(filter(None, [*leaves[0], *leaves[1]]), 0)
    return f"{', '.join(operators[:_OUTLINED_OPERATORS])} in {dtype_name(dtype)} with wiring {digest}"


def wiring(model: onnx.ModelProto | None) -> list[list[object]] | None:
    if model is None or len(model.graph.node) > 100:
        return None
    return [[node.op_type, [*node.input], [*node.output]] for node in model.graph.node]


def kernel_conditions(case: Case, operator: str, twists: Sequence[str]) -> tuple[str, ...]:
    """What the only node of an operator is given, with the twists that tell of its values.

    Empty if there is no such node, or if that takes too many words.
    """
    nodes = [node for node in case.model.graph.node if node.op_type == operator]
    if len(nodes) != 1 or len(nodes[0].input) > _SPELLED_INPUTS or any(subgraphs(nodes[0])) or case.settings.to_json():
        return ()
    types = case_types(case).types
    given = [types[name] for name in nodes[0].input if name in types]
    if not given or not all(tensor.static for tensor in given):
        return ()
    inputs = ", ".join(f"{dtype_name(tensor.dtype)}{list(tensor.dims)}".replace(" ", "") for tensor in given)
    attributes = ", ".join(
        f"{name}={value}".replace(" ", "")
        for name, value in attribute_values(nodes[0]).items()
        if isinstance(value, int | str | list) and len(str(value)) <= 30
    )
    if len(attributes) > _SPELLED_CHARACTERS:
        return ()
    about_values = rf"{re.escape(operator)}'s \w+ is \[.*|\w+ has (?!rank|shape|\w+=).*|.*named \"\""
    values = [says for says in twists if re.fullmatch(about_values, says) and not says.startswith("it ")]
    return f"it is given {inputs}", *([f"it has {attributes}"] if attributes else []), *values
