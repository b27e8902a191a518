"""What is rare about a reduced case, though no valid neighbour may lack it. The reducer brings none of it about."""

import re
from collections.abc import Iterator
from typing import Any

import onnx
from onnx import numpy_helper

from ortfuzz.fuzz.investigate.conditions.form import guilty_node
from ortfuzz.fuzz.investigate.conditions.wording import UNNAMED, Condition, Names, decoded
from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import dtype_name, onnx_dtype
from ortfuzz.generators.protos import all_nodes, reads, subgraphs
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.value import Array
from ortfuzz.oracles.finding import Finding

_MANY_AXES = 6
_BRANCHES = "nodes_modes"
_RARE_TYPE = re.compile(r"string|u?int[24]$|float[48]")


def of_the_case(case: Case, names: Names, leaves: dict[str, Array], finding: Finding) -> Iterator[Condition]:
    for node in all_nodes(case.model):
        yield from _in_the_message(names, node, finding.symptom.message)
        if node.input and not node.input[-1] and not subgraphs(node):
            yield names.slot(node, "input", len(node.input) - 1, UNNAMED)
        if "" in node.output and (subgraphs(node) or not node.output[-1]):
            yield names.slot(node, "output", [*node.output].index(""), UNNAMED)
    for name, array in leaves.items():
        if _RARE_TYPE.match(dtype := dtype_name(onnx_dtype(array.dtype))):
            yield names.leaf(name, f"is {dtype}")
    nodes = case.model.graph.node
    captured = {name for node in nodes for name in reads(node) if name not in node.input}
    for node in (each for each in nodes if not captured.isdisjoint(each.output)):
        yield Condition("a subgraph", f"reads the result of {node.op_type}")


def of_the_kernel(case: Case, names: Names, leaves: dict[str, Array], finding: Finding) -> Iterator[Condition]:
    """Of the node at fault. It has all that is left on it for a reason, or the reducer would have taken that."""
    if (node := guilty_node(case, finding)) is None:
        return
    first = leaves.get(next(iter(node.input), ""))
    others = [leaves[name] for name in node.input[1:] if name in leaves]
    if first is not None and first.ndim >= _MANY_AXES:
        yield names.slot(node, "input", 0, f"has {first.ndim} axes").vaguely()
    if first is not None and not first.ndim and not subgraphs(node) and any(each.ndim for each in others):
        yield names.slot(node, "input", 0, "is a scalar")
    specs = getattr(names.signature(node), "attribute_specs", {})
    for name, value in attribute_values(node).items():
        if (isinstance(value, str) or name.endswith("_mode")) and name in specs and not specs[name].required:
            yield names.attribute(node, name, value)
        elif name == _BRANCHES and len(modes := _rare_branches(value)) == 1:
            yield Condition(name, f"has {modes[0]}", node.op_type, modes[0])


def _rare_branches(modes: Any) -> list[str]:
    """The comparisons of a tree, but for the one that exporters write."""
    listed = numpy_helper.to_array(modes).tolist() if isinstance(modes, onnx.TensorProto) else modes
    return sorted({str(decoded(_BRANCHES, each)) for each in listed} - {"LEAF", "BRANCH_LEQ"})


def emptiness(names: Names, leaves: dict[str, Array]) -> Condition | None:
    """A list with an entry for each axis of a scalar is empty too, and that says nothing."""
    has_scalar = any(not array.ndim and array.dtype.kind == "f" for array in leaves.values())
    # An empty vector mostly goes with an empty axis of a larger tensor, as a bias does with its weight.
    for name, array in sorted(leaves.items(), key=lambda each: each[1].ndim < 2):
        if not array.size and not (has_scalar and array.shape == (0,) and array.dtype == "int64"):
            axes = [str(axis) for axis, size in enumerate(array.shape) if not size]
            along = f" along {'axis' if len(axes) == 1 else 'axes'} {' and '.join(axes)}"
            return names.leaf(name, f"is empty{along * (len(axes) < array.ndim)}")
    return None


def _in_the_message(names: Names, node: onnx.NodeProto, message: str) -> Iterator[Condition]:
    """The attributes that an assertion names: those that are left out, and those that cannot be."""
    values = attribute_values(node)
    for name, spec in getattr(names.signature(node), "attribute_specs", {}).items():
        if name not in values and re.search(f"['\"]{name}['\"]", message):
            yield Condition(name, "is left out", node.op_type, f"no {name}")
        elif spec.required and name in values and re.search(rf"(?<![\w.>]){name}_? [%=<>!].* was false", message):
            yield names.attribute(node, name, values[name])
