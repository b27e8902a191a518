"""Values as the protobuf messages in which ONNX keeps them: tensors, sequences, maps and optionals."""

from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.generators.dtypes import numpy_dtype
from ortfuzz.generators.protos import to_array
from ortfuzz.generators.value import Array, Value

_KINDS = {f"{kind}_type": kind for kind in ("tensor", "sequence", "map", "optional")}


def value_bytes(value: Value, declared: onnx.ValueInfoProto) -> bytes:
    """The protobuf message in which ONNX keeps a value of that type, with its name."""
    message = to_message(value, declared.type)
    message.name = declared.name
    return bytes(message.SerializeToString())


def to_message(value: Value, declared: onnx.TypeProto) -> Any:
    """Without a declared type an optional is stored as its content, and an empty one as an empty message."""
    if declared.HasField("optional_type"):
        content = declared.optional_type.elem_type
        kind = _KINDS[content.WhichOneof("value") or "tensor_type"]
        held = {} if value is None else {f"{kind}_value": to_message(value, content)}
        return onnx.OptionalProto(elem_type=getattr(onnx.OptionalProto, kind.upper()), **held)
    if isinstance(value, list):
        content = declared.sequence_type.elem_type
        by_item = {"list": "sequence", "dict": "map"}.get(type(value[0]).__name__ if value else "", "tensor")
        kind = _KINDS.get(content.WhichOneof("value") or "", by_item)
        items: dict[str, Any] = {f"{kind}_values": [to_message(item, content) for item in value]}
        return onnx.SequenceProto(elem_type=getattr(onnx.SequenceProto, kind.upper()), **items)
    if isinstance(value, dict):
        stated = declared.map_type.value_type.tensor_type.elem_type
        dtype = numpy_dtype(stated) if stated else object if str in map(type, value.values()) else None
        entries = {key: np.array(item, dtype) for key, item in value.items()}
        empty = onnx.MapProto(key_type=declared.map_type.key_type, values=numpy_helper.from_list([]))
        return numpy_helper.from_dict(entries) if entries else empty
    return onnx.SequenceProto() if value is None else numpy_helper.from_array(value)


def parse_value(content: bytes, declared: onnx.TypeProto) -> Value:
    """From the protobuf message in which ONNX keeps a value of that type."""
    if declared.HasField("sequence_type"):
        return _value(onnx.SequenceProto.FromString(content))
    if declared.HasField("optional_type"):
        return _value(onnx.OptionalProto.FromString(content))
    return _value((onnx.MapProto if declared.HasField("map_type") else onnx.TensorProto).FromString(content))


def _value(message: Any) -> Value:
    if isinstance(message, onnx.TensorProto):
        if message.external_data:
            raise ValueError("its data is in another file")
        return _tensor(message)
    if isinstance(message, onnx.MapProto):
        keys = [key.decode() for key in message.string_keys] or message.keys
        items = (np.asarray(_value(each)).item() for each in message.values.tensor_values)
        return dict(zip(keys, items, strict=True))
    if isinstance(message, onnx.OptionalProto):
        held = (getattr(message, f"{kind}_value") for kind in _KINDS.values() if message.HasField(f"{kind}_value"))
        return next(map(_value, held), None)
    if not message.elem_type:
        raise ValueError("it holds no sequence")
    return [_value(item) for kind in _KINDS.values() for item in getattr(message, f"{kind}_values")]


def _tensor(message: onnx.TensorProto) -> Array:
    array, wider = to_array(message), message.int32_data or message.uint64_data
    # A narrow integer is kept in a wider field, which onnx casts without a look.
    if wider and array.dtype.kind in "iub" and array.ravel().tolist() != list(wider):
        raise ValueError(f"it holds a value that {array.dtype} cannot hold")
    return array


def content_type(declared: onnx.TypeProto) -> onnx.TypeProto:
    return declared.optional_type.elem_type if declared.HasField("optional_type") else declared
