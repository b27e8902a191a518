"""Facts about a node's attributes, and about which of its slots are filled."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.conditions.condition import Condition, Datum, Fact, Weight, frozen, kind, spelled
from ortfuzz.generators.conditions.specimen import Specimen, nodes_of
from ortfuzz.generators.dtypes import FLOAT, dtype_name
from ortfuzz.generators.editing import drop_dead_nodes, keep_only
from ortfuzz.generators.operators.checking import Given, static_operand
from ortfuzz.generators.operators.entries import recurrent, trees
from ortfuzz.generators.operators.node import Place
from ortfuzz.generators.protos import all_graphs, domain_of, opsets, subgraphs, to_array
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.value import Value

_NAMES_A_TYPE = ("to", "dtype", "output_dtype", "output_datatype")
_CODES = trees.CODES | recurrent.CODES
_SPELLED_ITEMS, _MOST_CHOICES, _MOST_TRIED = 8, 6, 2
# Stands for a value that is too long to compare or to read.
_SET = "set"


class _Choices(Given):
    """Reads an entry for the values that it would draw, and for the rank that each axis counts in."""

    def read(self) -> "_Choices":
        self.choices: dict[Place, tuple[Any, ...]] = {}
        self.ranks: dict[Place, int] = {}
        with contextlib.suppress(InvalidGraph):
            self.check()
        return self

    def argument(self, place: Place, *choices: Any, **details: Any) -> Any:
        self.choices[place] = choices
        return super().argument(place, *choices, **details)

    def axis(self, place: Place, rank: int, **details: Any) -> Any:
        self.ranks[place] = rank
        return super().axis(place, rank, **details)

    def axes(self, place: Place, rank: int, **details: Any) -> Any:
        self.ranks[place] = rank
        return super().axes(place, rank, **details)


def _entries(specimen: Specimen) -> Iterator[tuple[int, onnx.NodeProto, _Choices]]:
    for at, node in enumerate(specimen.nodes):
        inputs = [static_operand(specimen.types.get(name)) if name else None for name in node.input]
        opset = opsets(specimen.case.model).get(domain_of(node), 1)
        given = _Choices(
            node.op_type, domain_of(node), opset, attribute_values(node), inputs, [*map(bool, node.output)]
        )
        yield at, node, given.read()


def _set(name: str, value: Any, node: onnx.NodeProto) -> None:
    """None leaves it out."""
    keep_only(node.attribute, lambda each: each.name != name)
    node.attribute.extend([] if value is None else [helper.make_attribute(name, value)])


def _datum(name: str, value: Any) -> Datum:
    """With the spec's name for a code."""
    if name in _NAMES_A_TYPE and value in helper.get_all_tensor_dtypes():
        return dtype_name(value)
    if isinstance(value, int):
        return dict(enumerate(_CODES.get(name, ()))).get(value, value)
    short = isinstance(value, list) and len(value) <= _SPELLED_ITEMS and all(map(np.isscalar, value))
    return frozen(value) if short or isinstance(value, float | str) else _SET


@kind("counts from the back")
def negative_axis(specimen: Specimen) -> Iterator[Fact]:
    for at, node, entry in specimen.facts(_entries):
        attributes = attribute_values(node)
        data = specimen.types.get(next(iter(node.input), ""))
        ranks: dict[Place, int] = {name: len(data.shape) for name in ("axis", "axes") if data and data.shape}
        ranks = {name: rank for name, rank in ranks.items() if name in attributes} | entry.ranks
        for place, rank in ranks.items():
            slot = (
                None if place in attributes or not isinstance(place, str) or not entry.signature else entry.slot(place)
            )
            name = node.input[slot] if slot is not None and slot < len(node.input) else ""
            axes = np.asarray(
                attributes[place] if isinstance(place, str) and place in attributes else specimen.leaves.get(name, 0)
            )
            if (axes < 0).any():
                ahead = np.where(axes < 0, axes + rank, axes).astype(axes.dtype)
                edit = (
                    specimen.with_leaves({name: ahead})
                    if name
                    else specimen.edit_node(at, partial(_set, str(place), ahead.tolist()))
                )
                yield Fact(node.op_type, place, str(place), [(False, edit)])


def _value_in_words(condition: Condition) -> str:
    """Where only the default was tried, nothing says that the bug takes this very number or list."""
    value, values = condition.failing[0], spelled(condition.failing)
    if condition.passing != (None,) or isinstance(value, str) or (isinstance(value, int) and value in (0, 1)):
        return f"is {values}"
    return f"is set (here to {values})"


@kind(_value_in_words)
def attribute(specimen: Specimen) -> Iterator[Fact]:
    """Its other values are its default, and those that the operator's entry would draw."""
    for at, node, entry in specimen.facts(_entries):
        specs = getattr(specimen.signature(node), "attribute_specs", {})
        coded = {each.name for each in filter(_lists_codes, node.attribute)}
        values = attribute_values(node) if not (subgraphs(node) or node.op_type == "Constant") else {}
        for name, value in ((name, value) for name, value in values.items() if name not in coded):
            others = [each for each in entry.choices.get(name, ()) if type(each) is type(value) and each != value]
            others = [FLOAT] if name in _NAMES_A_TYPE and value != FLOAT else others
            optional = not (name in specs and specs[name].required)
            # Of a size or a list, it is enough to know that the default passes.
            others = (
                []
                if (optional and not isinstance(value, str)) or _datum(name, value) == _SET
                else [*dict.fromkeys(map(frozen, others))]
            )
            edits = [(None, specimen.edit_node(at, partial(_set, name, None)))] if optional else []
            edits += [
                (_datum(name, [*e] if isinstance(e, tuple) else e), specimen.edit_node(at, partial(_set, name, e)))
                for e in others[:_MOST_CHOICES]
                if e != ()
            ]
            yield Fact(
                node.op_type, name, "the target type" if name == "to" else name, list(edits), _datum(name, value)
            )


@kind("has {part}")
def rare_code(specimen: Specimen) -> Iterator[Fact]:
    """In a list or a tensor of codes, such as a tree's comparisons. The first code is the usual one."""
    for at, node in enumerate(specimen.nodes):
        for each in filter(_lists_codes, node.attribute):
            names, is_tensor = _CODES[each.name], each.HasField("t")
            codes = to_array(each.t) if is_tensor else np.array(attribute_values(node)[each.name], object)
            usual, *others = range(len(names)) if is_tensor else names
            for name, code in (pair for pair in zip(names[1:], others, strict=True) if pair[1] in codes):
                without = np.where(codes == code, usual, codes).astype(codes.dtype)
                value = numpy_helper.from_array(without) if is_tensor else without.tolist()
                yield Fact(
                    node.op_type, name, each.name, [(False, specimen.edit_node(at, partial(_set, each.name, value)))]
                )


@kind("has a key twice")
def repeated_key(specimen: Specimen) -> Iterator[Fact]:
    """In a table, whose values are listed alike. Only the last of each is kept."""

    def keep(rows: list[int], node: onnx.NodeProto) -> None:
        for name, value in attribute_values(node).items():
            if name.startswith(("keys_", "values_")):
                is_list = isinstance(value, list)
                _set(
                    name,
                    [value[at] for at in rows] if is_list else numpy_helper.from_array(to_array(value)[rows]),
                    node,
                )

    for at, node in enumerate(specimen.nodes):
        for keys in (value for name, value in attribute_values(node).items() if name.startswith("keys_")):
            items = keys if isinstance(keys, list) else to_array(keys).tolist()
            rows = sorted({str(key): row for row, key in enumerate(items)}.values())
            if len(rows) < len(items):
                yield Fact(node.op_type, "", "its table", [(False, specimen.edit_node(at, partial(keep, rows)))])


def _lists_codes(attribute: onnx.AttributeProto) -> bool:
    return attribute.name in _CODES and (attribute.HasField("t") or bool(attribute.strings))


@kind("is left out", Weight.VAGUE)
def no_attribute(specimen: Specimen) -> Iterator[Fact]:
    for at, node, entry in specimen.facts(_entries):
        for name, spec in getattr(specimen.signature(node), "attribute_specs", {}).items():
            choices = entry.choices.get(name, ())[:_MOST_TRIED]
            drawn = [each for each in choices if np.size(each) and not isinstance(each, np.ndarray)]
            values = [] if name in attribute_values(node) else [spec.default] if spec.default else drawn
            edits = [(False, specimen.edit_node(at, partial(_set, name, each))) for each in values]
            if edits:
                yield Fact(node.op_type, name, name, list(edits))


def _drop_slot(at: int, side: str, slot: int, model: onnx.ModelProto, _: dict[str, Value]) -> None:
    names = getattr(nodes_of(model)[at], side)
    if side == "output":
        keep_only(model.graph.output, lambda value: value.name != names[slot])
    names[slot] = ""
    while names and not names[-1]:
        del names[-1]
    for graph in all_graphs(model.graph):
        drop_dead_nodes(graph)


@kind('is named ""', rare=True)
def unnamed_input(specimen: Specimen) -> Iterator[Fact]:
    """A last one, which could just as well be left off."""
    for each in specimen.operands:
        if not any(each.node.input[each.slot :]) and not subgraphs(each.node) and each.slot == len(each.node.input) - 1:
            edit = specimen.edit(partial(_drop_slot, each.at, "input", each.slot))
            yield Fact(each.node.op_type, "", each.formal.name, [(False, edit)])


def _name_outputs(at: int, slots: list[int], node: onnx.NodeProto) -> None:
    node.output.extend([""] * (slots[-1] + 1 - len(node.output)))
    for slot in slots:
        node.output[slot] = f"unused_{at}_{slot}"


@kind('is named ""', rare=True)
def unnamed_output(specimen: Specimen) -> Iterator[Fact]:
    """A bug that stays when a last one is left off needs only that it is not asked for."""
    for at, node in enumerate(specimen.nodes):
        for slot in (slot for slot, name in enumerate(node.output) if not name):
            subject = f"output {specimen.formal(node, 'output', slot)[1].name}"
            edits = [specimen.edit_node(at, partial(_name_outputs, at, [slot]))]
            if not (any(node.output[slot:]) or subgraphs(node)):
                edits.append(specimen.edit(partial(_drop_slot, at, "output", slot)))
            yield Fact(node.op_type, "", subject, [(None, edit) for edit in edits])


@kind("is not asked for")
def no_output(specimen: Specimen) -> Iterator[Fact]:
    for at, node in enumerate(specimen.nodes):
        formals = getattr(specimen.signature(node), "output_slots", ())
        slots = [
            slot
            for slot, each in enumerate(formals)
            if each.option == "Optional" and not any(node.output[slot : slot + 1])
        ]
        edits = [
            specimen.edit_node(at, partial(_name_outputs, at, slots[:count])) for count in range(1, len(slots) + 1)
        ]
        if slots:
            yield Fact(node.op_type, slots[0], f"output {formals[slots[0]].name}", [(False, each) for each in edits])


@kind("is asked for", Weight.BROAD)
def output_given(specimen: Specimen) -> Iterator[Fact]:
    for at, node in enumerate(specimen.nodes):
        for slot, name in reversed(list(enumerate(node.output))):
            part, formal = specimen.formal(node, "output", slot)
            if name and formal.option != "Single" and sum(map(bool, node.output)) > 1:
                edit = specimen.edit(partial(_drop_slot, at, "output", slot))
                yield Fact(node.op_type, part, f"output {formal.name}", [(False, edit)])


@kind("is given", Weight.BROAD)
def input_given(specimen: Specimen) -> Iterator[Fact]:
    """A bug that stays when the last input is named "" needs only the slot."""

    def unname(node: onnx.NodeProto) -> None:
        node.input[-1] = ""

    for each in reversed(specimen.operands):
        if each.name and each.slot and each.formal.option != "Single" and not subgraphs(each.node):
            edits = [specimen.edit(partial(_drop_slot, each.at, "input", each.slot))]
            if each.formal.option == "Optional" and each.slot == len(each.node.input) - 1:
                edits.append(specimen.edit_node(each.at, unname))
            more = "a second input" if each.formal.option == "Variadic" else each.formal.name
            yield Fact(each.node.op_type, each.part, more, [(None, edit) for edit in edits])


@kind(lambda condition: f"has more than {max(condition.passing)} inputs", Weight.BROAD)
def input_count(specimen: Specimen) -> Iterator[Fact]:
    """Those named "" count too."""

    def cut(count: int, node: onnx.NodeProto) -> None:
        del node.input[count:]

    for at, node in enumerate(specimen.nodes):
        slots = range(len(node.input) - 1, 0, -1) if not subgraphs(node) else ()
        optional = (slot for slot in slots if specimen.formal(node, "input", slot)[1].option == "Optional")
        edits = [(count, specimen.edit_node(at, partial(cut, count))) for count in optional]
        if edits:
            yield Fact(node.op_type, "", "{operator}", list(edits), len(node.input))


@kind("is left off", Weight.VAGUE)
def no_input(specimen: Specimen) -> Iterator[Fact]:
    for at, node in enumerate(specimen.nodes):
        part, formal = specimen.formal(node, "input", len(node.input))
        if part == len(node.input) and formal.option == "Optional":
            yield Fact(node.op_type, part, formal.name, [(False, specimen.edit_node(at, lambda n: n.input.append("")))])
