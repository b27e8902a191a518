"""A case, read for its facts and edited to lose them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import onnx_dtype
from ortfuzz.generators.editing import Change, edited
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import all_graphs, copy_of, domain_of, opsets, subgraphs, to_array
from ortfuzz.generators.signature import Signature, Slot, standard_signature
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, Value, tensors_of

T = TypeVar("T")


class Operand(NamedTuple):
    """One input of a node. `part` is its slot, which all the inputs of a variadic one share."""

    at: int
    node: onnx.NodeProto
    slot: int
    name: str
    part: int
    formal: Slot


def nodes_of(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """To edit in place, with those of subgraphs and functions."""
    outer = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    graphs = (graph for node in outer for body in subgraphs(node) for graph in all_graphs(body))
    return [*outer, *(node for graph in graphs for node in graph.node)]


class Specimen:
    """`signatures` are a build's own schemas, and `evaluate` gives a case's values. A node goes by its position."""

    def __init__(
        self,
        case: Case,
        signatures: Mapping[tuple[str, str], Signature] | None = None,
        evaluate: Callable[[Case], Mapping[str, Array]] = lambda case: {},
    ) -> None:
        self.case, self.graph, self._signatures, self._evaluate = case, case.model.graph, signatures or {}, evaluate
        self.nodes = nodes_of(case.model)
        self._facts: dict[object, list[Any]] = {}

    def of(self, case: Case) -> Specimen:
        return Specimen(case, self._signatures, self._evaluate)

    def facts(self, finder: Callable[[Specimen], Iterator[T]]) -> list[T]:
        if finder not in self._facts:
            self._facts[finder] = list(finder(self))
        return self._facts[finder]

    @cached_property
    def leaves(self) -> dict[str, Array]:
        """The tensors that the case holds or is fed."""
        weights = {each.name: to_array(each) for graph in all_graphs(self.graph) for each in graph.initializer}
        literals = {node.output[0]: to_array(node.attribute[0].t) for node in self.nodes if is_literal(node)}
        inputs = {each.name for each in self.graph.input}
        return weights | literals | {name: a for name, a in tensors_of(self.case.feeds).items() if name in inputs}

    @cached_property
    def values(self) -> Mapping[str, Array]:
        """Those that it computes too."""
        return {**self._evaluate(self.case), **self.leaves}

    @cached_property
    def types(self) -> dict[str, TensorType]:
        return case_types(self.case).types | {name: TensorType.of(array) for name, array in self.leaves.items()}

    @cached_property
    def producers(self) -> dict[str, onnx.NodeProto]:
        return {name: node for node in self.nodes for name in node.output if name}

    @cached_property
    def operands(self) -> list[Operand]:
        slots = ((at, node, slot, name) for at, node in enumerate(self.nodes) for slot, name in enumerate(node.input))
        return [Operand(*each, *self.formal(each[1], "input", each[2])) for each in slots]

    def signature(self, node: onnx.NodeProto) -> Signature | None:
        domain = domain_of(node)
        own = standard_signature(node.op_type, domain, opsets(self.case.model).get(domain, 1))
        return own or self._signatures.get((domain, node.op_type))

    def formal(self, node: onnx.NodeProto, side: str, slot: int) -> tuple[int, Slot]:
        formals = getattr(self.signature(node), f"{side}_slots", ())
        part = min(slot, len(formals) - 1) if formals else slot
        return part, formals[part] if formals else Slot(f"{side} {slot}", "", "Optional")

    def sources(self, name: str) -> list[str]:
        """The leaves that a value is computed from, the nearest first."""
        names, seen = [name], {name}
        for each in names:
            for other in self._inputs_of.get(each, ()):
                if other not in seen:
                    names.append(other)
                    seen.add(other)
        return [each for each in names if each in self.leaves]

    @cached_property
    def _inputs_of(self) -> dict[str, list[str]]:
        return {name: list(node.input) for name, node in self.producers.items() if name not in self.leaves}

    def edit(self, change: Change) -> Callable[[], Case]:
        return lambda: _refitted(edited(self.case, change))

    def edit_node(self, at: int, change: Callable[[onnx.NodeProto], object]) -> Callable[[], Case]:
        return self.edit(lambda model, _: change(nodes_of(model)[at]))

    def with_leaves(self, arrays: Mapping[str, Array]) -> Callable[[], Case]:
        return self.edit(partial(set_leaves, arrays))


def is_literal(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and len(node.attribute) == 1 and node.attribute[0].HasField("t")


def set_leaves(arrays: Mapping[str, Array], model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
    for tensor in (each for graph in all_graphs(model.graph) for each in graph.initializer if each.name in arrays):
        tensor.CopyFrom(numpy_helper.from_array(arrays[tensor.name], tensor.name))
    for node in (each for each in nodes_of(model) if is_literal(each) and each.output[0] in arrays):
        node.attribute[0].t.CopyFrom(numpy_helper.from_array(arrays[node.output[0]]))
    for value in (each for each in model.graph.input if each.name in arrays):
        array, before = arrays[value.name], feeds.get(value.name)
        if isinstance(before, np.ndarray) and before.shape == array.shape:
            # Its free sizes stay free, since fixing them is a second change.
            value.type.tensor_type.elem_type = onnx_dtype(array.dtype)
        else:
            value.CopyFrom(TensorType.of(array).declare(value.name))
        if before is not None:
            feeds[value.name] = array


def _refitted(case: Case) -> Case:
    """With outputs of the type and rank that they now have. Inner values stay declared, since a bug may need that."""
    model = copy_of(case.model)
    del model.graph.value_info[:]
    undeclared = copy_of(model)
    for value in (each for each in undeclared.graph.output if each.type.HasField("tensor_type")):
        value.ClearField("type")
    types = case_types(Case(undeclared, case.feeds)).types
    inner = (each.name for each in case.model.graph.value_info if each.type.HasField("tensor_type"))
    model.graph.value_info.extend(types[name].declare(name) for name in inner if name in types and types[name].static)
    for value in (each for each in model.graph.output if each.type.HasField("tensor_type")):
        if (known := types.get(value.name)) and known.dtype and known.shape is not None:
            value.CopyFrom(known.declare(value.name, sizes=False))
        elif known and known.dtype:
            value.type.tensor_type.elem_type = known.dtype
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return Case(model, case.feeds, case.settings)
