"""Facts about how a model is declared and run."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import onnx

from ortfuzz.generators import stretching
from ortfuzz.generators.case import Case
from ortfuzz.generators.conditions.condition import Condition, Edit, Fact, Weight, kind, spelled
from ortfuzz.generators.conditions.specimen import Specimen
from ortfuzz.generators.protos import domain_of, opset_lists, opsets
from ortfuzz.generators.signature import standard_signature
from ortfuzz.generators.steps import STEPS, steps_taken
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Value, tensors_of

_TABLES = ("config", "attributes", "cuda_options", "environment")
_OLDEST_OPSET, _NEWEST_OPSET = 7, 28


def _with_settings(case: Case, **changes: Any) -> Edit:
    return partial(replace, case, settings=replace(case.settings, **changes))


@kind(lambda condition: STEPS[condition.part].words)
def step(specimen: Specimen) -> Iterator[Fact]:
    steps = specimen.case.settings.steps
    for name in (each for each in steps if each != stretching.STEP):
        without = _with_settings(specimen.case, steps=tuple(each for each in steps if each != name))
        yield Fact("", name, "", [(False, without)])


@kind(lambda condition: f"has a size of {condition.failing[0]:,} or more")
def large_size(specimen: Specimen) -> Iterator[Fact]:
    """Its value is the size to which reduction has brought it."""
    case = specimen.case
    axes = stretching.stretched_axes(case) if stretching.STEP in steps_taken(case) else {}
    found = ((each, axis) for each in specimen.operands for name, axis in axes if name == each.name)
    for operand, axis in itertools.islice(found, 1):
        subject = operand.formal.name + ("" if axis == stretching.LENGTH else f"'s axis {axis}")
        small = _with_settings(case, steps=(), stretched={})
        yield Fact(operand.node.op_type, "", subject, [(False, small)], stretching.size_of(case))


@kind("is {}")
def setting(specimen: Specimen) -> Iterator[Fact]:
    for table in _TABLES:
        entries = getattr(specimen.case.settings, table)
        for key, value in entries.items():
            rest = {other: entries[other] for other in entries if other != key}
            yield Fact("", key, key, [(None, _with_settings(specimen.case, **{table: rest}))], value)


def _versions_in_words(condition: Condition) -> str:
    failing, passing = sorted(condition.failing), condition.passing
    if len(failing) > 1 and max(passing) < failing[0]:
        return f"is of version {failing[0]} or later"
    if len(failing) > 1 and min(passing) > failing[-1]:
        return f"is of version {failing[-1]} or earlier"
    return f"is of version {spelled(tuple(failing))}"


@kind(_versions_in_words, Weight.VAGUE)
def version(specimen: Specimen) -> Iterator[Fact]:
    """ORT has a kernel for each version of an operator, and its optimizers list the versions that they take."""

    def import_opset(opset: int, model: onnx.ModelProto, _: dict[str, Value]) -> None:
        for each in (each for imports in opset_lists(model) for each in imports if not domain_of(each)):
            each.version = opset

    own = opsets(specimen.case.model).get("", 1)
    for operator in dict.fromkeys(node.op_type for node in specimen.nodes if not domain_of(node)):
        signatures = {each: standard_signature(operator, "", each) for each in range(_OLDEST_OPSET, _NEWEST_OPSET + 1)}
        # Of the opsets that have one version, the nearest changes the other operators least.
        nearest = sorted(filter(signatures.get, signatures), key=lambda each: -abs(each - own))
        by_version = {getattr(signatures[each], "since", 0): each for each in nearest}
        if now := standard_signature(operator, "", own):
            others = sorted(by_version.keys() - {now.since})
            edits = [(since, specimen.edit(partial(import_opset, by_version[since]))) for since in others]
            yield Fact(operator, "", "{operator}", list(edits), now.since)


@kind("has a size that is not declared", Weight.VAGUE)
def free_size(specimen: Specimen) -> Iterator[Fact]:
    def declare(model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
        arrays = tensors_of(feeds)
        for value in (each for each in model.graph.input if each.name in arrays and each.type.HasField("tensor_type")):
            value.CopyFrom(TensorType.of(arrays[value.name]).declare(value.name))

    fed = (each for each in specimen.graph.input if each.name in specimen.leaves and each.type.HasField("tensor_type"))
    if any(not TensorType.from_proto(each.type).static for each in fed):
        yield Fact("", "", "an input", [(False, specimen.edit(declare))])


@kind("are declared", Weight.VAGUE)
def declared_shapes(specimen: Specimen) -> Iterator[Fact]:
    if specimen.graph.value_info:
        edit = specimen.edit(lambda model, _: model.graph.ClearField("value_info"))
        yield Fact("", "", "the shapes of inner values", [(False, edit)])
