"""An operator's schema in one form, whether it comes from onnx or from a build of ORT."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import onnx

from ortfuzz.generators.protos import domain_of


class Slot(NamedTuple):
    """`type` is a type variable or a type. `option` is `Single`, `Optional` or `Variadic`."""

    name: str
    type: str
    option: str


class Attribute(NamedTuple):
    """`type` is spelled as in AttributeProto. A build does not tell its defaults."""

    type: str
    required: bool
    default: Any = None


@dataclass(frozen=True, eq=False)
class Signature:
    """`constraints` has the types that each variable may take."""

    since: int
    input_slots: tuple[Slot, ...]
    output_slots: tuple[Slot, ...]
    min_outputs: int
    attribute_specs: Mapping[str, Attribute]
    constraints: Mapping[str, tuple[str, ...]]
    deprecated: bool = False

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(slot.name for slot in self.input_slots)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return tuple(slot.name for slot in self.output_slots)

    @cached_property
    def input_types(self) -> tuple[str, ...]:
        return tuple(slot.type for slot in self.input_slots)

    @cached_property
    def attributes(self) -> frozenset[str]:
        return frozenset(self.attribute_specs)

    @classmethod
    def from_description(cls, data: Mapping[str, Any]) -> Signature:
        """From a worker's account of a schema."""
        inputs, outputs = (tuple(Slot(*each) for each in data[side]) for side in ("inputs", "outputs"))
        attributes = {name: Attribute(*each) for name, each in data["attributes"].items()}
        constraints = {name: tuple(types) for name, types in data["constraints"].items()}
        return cls(data["since"], inputs, outputs, data["min_outputs"], attributes, constraints, data["deprecated"])


@cache
def schema(op: str, domain: str, opset: int) -> onnx.defs.OpSchema | None:
    """onnx makes a copy for each call. The opsets that have one version of an operator share it."""
    try:
        found = onnx.defs.get_schema(op, opset, domain)
    except onnx.defs.SchemaError:
        return None
    return found if found.since_version == opset else schema(op, domain, found.since_version)


def is_orts_own(node: onnx.NodeProto) -> bool:
    """ORT has domains of its own, and adds a few operators to the default one."""
    return node.domain.startswith("com.microsoft") or not (domain_of(node) or onnx.defs.has(node.op_type))


def has_body(op: str, domain: str, opset: int) -> bool:
    """Whether ONNX defines it as a function of other operators."""
    found: Any = schema(op, domain, opset)
    return bool(found and (found.has_function or found.has_context_dependent_function))


def standard_signature(op: str, domain: str, opset: int) -> Signature | None:
    found = schema(op, domain, opset)
    return _signature_of(found) if found else None


@cache
def _signature_of(found: Any) -> Signature:
    inputs, outputs = (
        tuple(Slot(each.name, each.type_str, each.option.name) for each in side)
        for side in (found.inputs, found.outputs)
    )
    attributes = {
        name: Attribute(each.type.name, each.required, _value(each.default_value) if each.default_value.type else None)
        for name, each in found.attributes.items()
    }
    constraints = {each.type_param_str: tuple(each.allowed_type_strs) for each in found.type_constraints}
    return Signature(found.since_version, inputs, outputs, found.min_output, attributes, constraints, found.deprecated)


def attribute_values(node: onnx.NodeProto) -> dict[str, Any]:
    """With text as `str`, in lists too. A reference to a function's attribute has no value."""
    return {each.name: _value(each) for each in node.attribute if not each.ref_attr_name}


def _value(attribute: onnx.AttributeProto) -> Any:
    if attribute.type == attribute.STRINGS:
        return [each.decode(errors="replace") for each in attribute.strings]
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
