"""Facts about where a node stands, and what it is connected to."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.generators.case import Case
from ortfuzz.generators.conditions.condition import Fact, Weight, fact_of, kind
from ortfuzz.generators.conditions.specimen import Operand, Specimen, is_literal, nodes_of
from ortfuzz.generators.dtypes import FLOAT, INT32, INT64, UINT8, dtype_name, numpy_dtype
from ortfuzz.generators.editing import drop_dead_nodes, edited, keep_only
from ortfuzz.generators.feeds import made_up
from ortfuzz.generators.flattening import hoist, inlined
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import reads, subgraphs
from ortfuzz.generators.signature import Slot
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, Value

_PLAIN_TYPES = (FLOAT, INT64, INT32, UINT8)


@kind("inside {part}", rare=True)
def nested(specimen: Specimen) -> Iterator[Fact]:
    def leaves(name: str) -> Array:
        known = specimen.leaves.get(name)
        return made_up(name, specimen.types.get(name, TensorType(0, None))) if known is None else known

    for at, node in enumerate(specimen.graph.node):
        if bodies := subgraphs(node):
            which = max(range(len(bodies)), key=lambda each: bodies[each].ByteSize())
            hoisted = partial(edited, specimen.case, partial(hoist, at, which, leaves, []))
            yield Fact("", node.op_type, "a node is", [(False, hoisted)])
    if specimen.case.model.functions:
        yield Fact("", "a function", "a node is", [(False, partial(inlined, specimen.case))])


@kind("is also a graph output", rare=True)
def exposed(specimen: Specimen) -> Iterator[Fact]:
    def hide(name: str, model: onnx.ModelProto, _: dict[str, Value]) -> None:
        keep_only(model.graph.output, lambda value: value.name != name)

    read = {name for node in specimen.graph.node for name in reads(node)}
    for name in (each.name for each in specimen.graph.output if each.name in read and each.name in specimen.producers):
        edits = [(False, specimen.edit(partial(hide, name)))]
        yield Fact(specimen.producers[name].op_type, "", "the result of {operator}", list(edits))


@kind("has another reader")
def second_reader(specimen: Specimen) -> Iterator[Fact]:
    """One whose own results are graph outputs, and so can go."""

    def drop(at: int, name: str, model: onnx.ModelProto, _: dict[str, Value]) -> None:
        gone = set(model.graph.node[at].output)
        for node in model.graph.node[at + 1 :]:
            gone.update(() if gone.isdisjoint(reads(node)) else node.output)
        keep_only(model.graph.output, lambda value: value.name not in gone)
        drop_dead_nodes(model.graph)

    read_by: dict[str, list[int]] = {}
    for at, node in enumerate(specimen.graph.node):
        for name in dict.fromkeys(reads(node)):
            read_by.setdefault(name, []).append(at)
    for name, readers in (each for each in read_by.items() if len(each[1]) > 1 and each[0] in specimen.producers):
        edits = [(False, specimen.edit(partial(drop, at, name))) for at in reversed(readers)]
        yield Fact(specimen.producers[name].op_type, len(readers), "the result of {operator}", list(edits))


def _feed(name: str, array: Array, model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
    keep_only(model.graph.initializer, lambda tensor: tensor.name != name)
    if all(each.name != name for each in model.graph.input):
        model.graph.input.append(TensorType.of(array).declare(name))
    feeds[name] = array


def _hold(name: str, array: Array, model: onnx.ModelProto, _: dict[str, Value]) -> None:
    keep_only(model.graph.node, lambda node: name not in node.output)
    keep_only(model.graph.input, lambda value: value.name != name)
    keep_only(model.graph.initializer, lambda tensor: tensor.name != name)
    model.graph.initializer.append(numpy_helper.from_array(array, name))


def _forms(specimen: Specimen) -> Iterator[tuple[Operand, str]]:
    weights, inputs = ({each.name for each in listed} for listed in (specimen.graph.initializer, specimen.graph.input))
    literals = {node.output[0] for node in specimen.graph.node if is_literal(node)}
    forms = dict.fromkeys(weights, "constant") | dict.fromkeys(inputs, "fed")
    forms |= dict.fromkeys(weights & inputs, "an overridable initializer") | dict.fromkeys(literals, "a Constant node")
    return (
        (each, forms[each.name]) for each in specimen.operands if each.name in forms and each.name in specimen.leaves
    )


@kind("is {}", rare=True)
def odd_constant(specimen: Specimen) -> Iterator[Fact]:
    for each, form in _forms(specimen):
        if form not in ("constant", "fed"):
            yield fact_of(
                each, [("constant", specimen.edit(partial(_hold, each.name, specimen.leaves[each.name])))], form
            )


@kind("is used elsewhere too")
def shared(specimen: Specimen) -> Iterator[Fact]:
    def copy(operand: Operand, form: str, model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
        name = nodes_of(model)[operand.at].input[operand.slot] = f"copy_{operand.at}_{operand.slot}"
        (_feed if form == "fed" else _hold)(name, specimen.leaves[operand.name], model, feeds)

    counts = Counter([*(each.name for each in specimen.operands), *(each.name for each in specimen.graph.output)])
    for each, form in _forms(specimen):
        if counts[each.name] > 1:
            yield fact_of(each, [(False, specimen.edit(partial(copy, each, form)))])


@kind("comes from {}", ordered=True)
def producer(specimen: Specimen) -> Iterator[Fact]:
    """It is undone by passing over that node, or by swapping two operands."""

    def read(slot: int, name: str, node: onnx.NodeProto) -> None:
        node.input[slot] = name

    def passing_over(operand: Operand, name: str, model: onnx.ModelProto, _: dict[str, Value]) -> None:
        read(operand.slot, name, nodes_of(model)[operand.at])
        drop_dead_nodes(model.graph)

    for each in (
        each for each in specimen.operands if each.name in specimen.producers and each.name not in specimen.leaves
    ):
        before, node = specimen.producers[each.name], each.node
        edits = [(None, specimen.edit(partial(passing_over, each, name))) for name in before.input[:1] if name]
        if len(set(node.input)) == len(node.input) == 2:
            edits.append((None, specimen.edit_node(each.at, lambda node: node.input.reverse())))
        yield fact_of(each, list(edits), before.op_type)


def _types_for(specimen: Specimen, node: onnx.NodeProto, formal: Slot) -> list[int]:
    """That of another operand of its type variable, or else the first few that the variable allows."""
    alike = (each.name for each in specimen.operands if each.node is node and each.formal.type == formal.type)
    bound = [specimen.types[name].dtype for name in alike if name in specimen.types]
    allowed = getattr(specimen.signature(node), "constraints", {}).get(formal.type, [formal.type])
    return bound[:1] or [each for each in _PLAIN_TYPES if f"tensor({dtype_name(each)})" in allowed][:2]


@kind("is not given", Weight.VAGUE)
def missing_input(specimen: Specimen) -> Iterator[Fact]:
    """An optional one that is a single number, as zero points and limits are."""

    def given(at: int, slot: int) -> Case | None:
        node, name = specimen.nodes[at], f"given_{at}_{slot}"

        def give(array: Array, model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
            inputs = nodes_of(model)[at].input
            inputs.extend([""] * (slot + 1 - len(inputs)))
            inputs[slot] = name
            _hold(name, array, model, feeds)

        types = _types_for(specimen, node, specimen.formal(node, "input", slot)[1])
        arrays = (np.ones(shape, numpy_dtype(dtype)) for dtype in types for shape in ((), (1,)))
        cases = (specimen.edit(partial(give, array))() for array in arrays)
        return next((case for case in cases if not case_types(case).broken_rule), None)

    for at, node in enumerate(specimen.graph.node):
        for slot, formal in enumerate(getattr(specimen.signature(node), "input_slots", ())):
            if formal.option == "Optional" and not any(node.input[slot : slot + 1]):
                yield Fact(node.op_type, slot, formal.name, [(False, partial(given, at, slot))])


@kind("is {}", Weight.VAGUE)
def constness(specimen: Specimen) -> Iterator[Fact]:
    for each, form in _forms(specimen):
        if form in ("constant", "fed"):
            other, change = ("fed", _feed) if form == "constant" else ("constant", _hold)
            yield fact_of(each, [(other, specimen.edit(partial(change, each.name, specimen.leaves[each.name])))], form)
