"""Feeds as an .npz file that needs no pickles, whatever their names and types."""

import io
import math
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ortfuzz.fuzz.report.model_source import suits_numpy
from ortfuzz.fuzz.store.value_protos import content_type, parse_value, to_message
from ortfuzz.generators.case import split_step
from ortfuzz.generators.dtypes import numpy_dtype
from ortfuzz.generators.value import Array, Feeds, Value

MAX_BYTES, _WORTH_PACKING = 2 << 30, 1 << 10
NPZ_ERRORS = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, DecodeError)


def npz_bytes(feeds: Feeds) -> bytes:
    """Strings are stored as Unicode arrays, the types that numpy lacks as raw bytes, and other values as protobuf."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, value in feeds.items():
            if not suits_numpy(value):
                archive.writestr(zipfile.ZipInfo(f"{name}.pb"), to_message(value, onnx.TypeProto()).SerializeToString())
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
