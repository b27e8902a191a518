"""Passes that keep the nodes, and simplify their slots, attributes, weights and settings."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import onnx

from ortfuzz.fuzz.reduce.problem import Edit, Problem
from ortfuzz.generators.case import Case
from ortfuzz.generators.conditions import Specimen, attributes
from ortfuzz.generators.conditions.condition import Finder
from ortfuzz.generators.editing import edited, feed_weight, keep_only
from ortfuzz.generators.protos import all_nodes, domain_of, opsets
from ortfuzz.generators.signature import attribute_values, standard_signature
from ortfuzz.generators.value import Value


def _undo(problem: Problem, *finders: Finder) -> None:
    """Take away each fact of these kinds that the bug does not need. The test refuses an edit that is not valid."""

    def edits(case: Case) -> Iterator[Edit]:
        facts = (fact for finder in finders for fact in finder(Specimen(case)))
        return (edit for fact in facts for value, edit in fact.edits[:1] if value is None or value is False)

    problem.exhaust(edits)


def drop_slots(problem: Problem) -> None:
    _undo(problem, attributes.input_given, attributes.output_given, attributes.unnamed_input)


def reset_attributes(problem: Problem) -> None:
    _undo(problem, attributes.attribute)


def drop_settings(problem: Problem) -> None:
    def edits(case: Case) -> Iterator[Edit]:
        for group, entries in vars(case.settings).items():
            for gone in entries:
                rest: Any = tuple(each for each in entries if each != gone)
                rest = rest if isinstance(entries, tuple) else {key: entries[key] for key in rest}
                yield partial(edited, replace(case, settings=replace(case.settings, **{group: rest})), lambda *_: None)

    problem.exhaust(edits)


def feed_weights(problem: Problem) -> None:
    """Turn an initializer into an input, or take away the default of one that is both."""

    def edits(case: Case) -> Iterator[Edit]:
        # A few bytes are not worth a graph whose constants the reader has to look up elsewhere.
        inputs = {value.name for value in case.model.graph.input}
        for index, tensor in enumerate(case.model.graph.initializer):
            if tensor.ByteSize() > 48 or tensor.name in inputs:
                yield partial(edited, case, partial(feed_weight, index))

    problem.exhaust(edits)


def drop_what_is_implied(problem: Problem) -> None:
    """Attributes that have their default value, and imports of domains that no node is from."""

    def drop_imports(model: onnx.ModelProto, _: dict[str, Value]) -> None:
        used = {"", *map(domain_of, all_nodes(model))}
        keep_only(model.opset_import, lambda each: each.domain in used or each.domain == "ai.onnx")

    def drop_attribute(index: int, position: int, model: onnx.ModelProto, _: dict[str, Value]) -> None:
        del model.graph.node[index].attribute[position]

    def edits(case: Case) -> Iterator[Edit]:
        yield partial(edited, case, drop_imports)
        for index, node in enumerate(case.model.graph.node):
            signature = standard_signature(node.op_type, domain_of(node), opsets(case.model).get(domain_of(node), 1))
            specs = signature.attribute_specs if signature else {}
            for position, (name, value) in enumerate(attribute_values(node).items()):
                if name in specs and isinstance(value, int | float | str) and specs[name].default == value:
                    yield partial(edited, case, partial(drop_attribute, index, position))

    problem.exhaust(edits)
