"""Feeds as an .npz file that needs no pickles, whatever their names and types."""

import io
import math
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from ortfuzz.fuzz.report.model_source import suits_numpy
from ortfuzz.generators.case import split_step
from ortfuzz.generators.dtypes import numpy_dtype
from ortfuzz.generators.protos import to_array
from ortfuzz.generators.value import Array, Feeds, Value

MAX_BYTES, _WORTH_PACKING = 2 << 30, 1 << 10
NPZ_ERRORS = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, DecodeError)
_KINDS = {f"{kind}_type": kind for kind in ("tensor", "sequence", "map", "optional")}


def npz_bytes(feeds: Feeds) -> bytes:
    """Strings are stored as Unicode arrays, the types that numpy lacks as raw bytes, and other values as protobuf."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, value in feeds.items():
            if not suits_numpy(value):
                archive.writestr(zipfile.ZipInfo(f"{name}.pb"), _message(value, onnx.TypeProto()).SerializeToString())
                continue
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.compress_type = zipfile.ZIP_DEFLATED if value.nbytes > _WORTH_PACKING else zipfile.ZIP_STORED
            with archive.open(entry, "w") as member:
                np.lib.format.write_array(member, _storable(value), allow_pickle=False)
    return buffer.getvalue()


def _storable(array: Array) -> Array:
    if array.dtype == object:
        return array.astype(str)
    foreign = array.dtype.isbuiltin == 2
    return array.view(f"V{array.itemsize}") if foreign else array


def value_bytes(value: Value, declared: onnx.ValueInfoProto) -> bytes:
    """The protobuf message in which ONNX keeps a value of that type, with its name."""
    message = _message(value, declared.type)
    message.name = declared.name
    return bytes(message.SerializeToString())


def _message(value: Value, declared: onnx.TypeProto) -> Any:
    """Without a declared type an optional is stored as its content, and an empty one as an empty message."""
    if declared.HasField("optional_type"):
        content = declared.optional_type.elem_type
        kind = _KINDS[content.WhichOneof("value") or "tensor_type"]
        held = {} if value is None else {f"{kind}_value": _message(value, content)}
        return onnx.OptionalProto(elem_type=getattr(onnx.OptionalProto, kind.upper()), **held)
    if isinstance(value, list):
        content = declared.sequence_type.elem_type
        by_item = {"list": "sequence", "dict": "map"}.get(type(value[0]).__name__ if value else "", "tensor")
        kind = _KINDS.get(content.WhichOneof("value") or "", by_item)
        items: dict[str, Any] = {f"{kind}_values": [_message(item, content) for item in value]}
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


def load_npz(path: Path | io.BytesIO, model: onnx.ModelProto) -> dict[str, Value]:
    """Inputs or outputs of the model. Raises OSError, or one of NPZ_ERRORS."""
    types = {value.name: content_type(value.type) for value in (*model.graph.output, *model.graph.input)}
    feeds: dict[str, Value] = {}
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_BYTES >> 30} GiB")
        for member in archive.infolist():
            key, _, form = member.filename.rpartition(".")
            declared = types.get(key) or types.get(split_step(key)[0]) or onnx.TypeProto()
            if form == "pb":
                feeds[key] = parse_value(archive.read(member), declared) if member.file_size else None
            else:
                with archive.open(member) as file:
                    feeds[key] = read_npy(file, member.filename, member.file_size, declared)
    return feeds


def read_npy(file: IO[bytes], name: str, size: int, declared: onnx.TypeProto) -> Array:
    """From a `file` of `size` bytes."""
    header = {(1, 0): np.lib.format.read_array_header_1_0}
    shape, _, dtype = header.get(np.lib.format.read_magic(file), np.lib.format.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ValueError(f"{name!r} is a pickle, which could run code. Save strings with dtype=str")
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"{name!r} is truncated")
    file.seek(0)
    return _restored(np.lib.format.read_array(file, allow_pickle=False), declared.tensor_type.elem_type)


def _restored(array: Array, declared: int) -> Array:
    if array.dtype.kind in "US":
        return (np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array).astype(object)
    if array.dtype.kind == "V" and declared and numpy_dtype(declared).itemsize == array.itemsize:
        return array.view(numpy_dtype(declared))
    return array.astype(array.dtype.newbyteorder("="), copy=False)
