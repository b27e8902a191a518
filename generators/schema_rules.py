"""Holds one node against its operator's schema, which may be ORT's own. onnx's checker does not know those."""

from collections.abc import Sequence

import onnx

from ortfuzz.generators.case import require
from ortfuzz.generators.dtypes import dtype_name
from ortfuzz.generators.signature import Signature


def check_against(signature: Signature, node: onnx.NodeProto, dtypes: Sequence[int]) -> None:
    """`dtypes` has the element type of each input that is a tensor, and else 0. Raises InvalidGraph."""
    given = {each.name: onnx.AttributeProto.AttributeType.Name(each.type) for each in node.attribute}
    for name, wanted in signature.attribute_specs.items():
        require(name in given or not wanted.required, f"the attribute {name} is required")
        require(given.get(name, wanted.type) == wanted.type, f"the attribute {name} must be of type {wanted.type}")
    for slots, names in ((signature.input_slots, node.input), (signature.output_slots, node.output)):
        for at, slot in enumerate(slots):
            require(slot.option != "Single" or any(names[at : at + 1]), f"{slot.name} is required")
    bound: dict[str, int] = {}
    for slot, dtype in zip(signature.input_slots, dtypes, strict=False):
        if dtype:
            allowed, name = signature.constraints.get(slot.type, (slot.type,)), f"tensor({dtype_name(dtype)})"
            require(name in allowed or f"optional({name})" in allowed, f"{slot.name} cannot be a {name}")
            alike = slot.option == "Variadic" or bound.setdefault(slot.type, dtype) == dtype
            require(alike, f"its inputs of type {slot.type} must have one element type")
