"""Feeds as an .npz file that needs no pickles, whatever their names and types."""

import io
import math
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from ortfuzz.generators.case import split_step
from ortfuzz.generators.dtypes import numpy_dtype
from ortfuzz.generators.value import Array, Feeds, Value

MAX_BYTES = 2 << 30
NPZ_ERRORS = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, DecodeError)


def npz_bytes(feeds: Feeds) -> bytes:
    """Strings are stored as Unicode arrays, the types that numpy lacks as raw bytes, and other values as protobuf."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, value in feeds.items():
            if not isinstance(value, np.ndarray):
                archive.writestr(zipfile.ZipInfo(f"{name}.pb"), _message(value).SerializeToString())
                continue
            foreign = value.dtype.isbuiltin == 2
            plain = (
                value.astype(str) if value.dtype == object else value.view(f"V{value.itemsize}") if foreign else value
            )
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.lib.format.write_array(member, plain, allow_pickle=False)
    return buffer.getvalue()


def _message(value: Value) -> onnx.SequenceProto | onnx.MapProto:
    """An optional is stored as its content. An empty one leaves an empty member."""
    if isinstance(value, dict):
        return numpy_helper.from_dict({key: np.array(item) for key, item in value.items()})
    return numpy_helper.from_list(list(value)) if value is not None else onnx.SequenceProto()


def parse_value(content: bytes, declared: onnx.TypeProto) -> Value:
    """From the protobuf message in which ONNX keeps a value of that type."""
    if declared.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(content))
    if declared.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(content))
    if declared.HasField("map_type"):
        entries = numpy_helper.to_dict(onnx.MapProto.FromString(content)).items()
        return {key.decode() if isinstance(key, bytes) else key: item.item() for key, item in entries}
    tensor = onnx.TensorProto.FromString(content)
    if tensor.external_data:
        raise ValueError("its data is in another file")
    return numpy_helper.to_array(tensor)


def content_type(declared: onnx.TypeProto) -> onnx.TypeProto:
    return declared.optional_type.elem_type if declared.HasField("optional_type") else declared


def load_npz(path: Path, model: onnx.ModelProto) -> dict[str, Value]:
    """Raises OSError, or one of NPZ_ERRORS."""
    types, feeds = {value.name: content_type(value.type) for value in model.graph.input}, dict[str, Value]()
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_BYTES >> 30} GiB")
        for member in archive.infolist():
            key, _, form = member.filename.rpartition(".")
            declared = types.get(key) or types.get(split_step(key)[0]) or onnx.TypeProto()
            if form == "pb":
                feeds[key] = parse_value(archive.read(member), declared) if member.file_size else None
            else:
                feeds[key] = _restored(_read(archive, member), declared.tensor_type.elem_type)
    return feeds


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    header = {(1, 0): np.lib.format.read_array_header_1_0}
    with archive.open(member) as file:
        shape, _, dtype = header.get(np.lib.format.read_magic(file), np.lib.format.read_array_header_2_0)(file)
        if dtype.hasobject:
            raise ValueError(f"{member.filename!r} is a pickle, which could run code. Save strings with dtype=str")
        if math.prod(shape) * dtype.itemsize > member.file_size:
            raise ValueError(f"{member.filename!r} is truncated")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _restored(array: Array, declared: int | None) -> Array:
    if array.dtype.kind in "US":
        return array.astype(str).astype(object)
    if array.dtype.kind == "V" and declared and numpy_dtype(declared).itemsize == array.itemsize:
        return array.view(numpy_dtype(declared))
    return array.astype(array.dtype.newbyteorder("="), copy=False)
