"""Feeds as an .npz file that needs no pickles, whatever their names and element types."""

import io
import math
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.generators.case import Array, Feeds, split_step
from ortfuzz.generators.dtypes import numpy_dtype

MAX_BYTES = 2 << 30


def npz_bytes(feeds: Feeds) -> bytes:
    """Strings are stored as Unicode arrays, and the types that numpy lacks as raw bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in feeds.items():
            foreign = array.dtype.isbuiltin == 2
            plain = (
                array.astype(str) if array.dtype == object else array.view(f"V{array.itemsize}") if foreign else array
            )
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.lib.format.write_array(member, plain, allow_pickle=False)
    return buffer.getvalue()


def read_npz(path: Path, model: onnx.ModelProto) -> dict[str, Array]:
    declared = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise BadInput(f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GiB")
            arrays = {member.filename.removesuffix(".npy"): _read(archive, member) for member in archive.infolist()}
    except (OSError, zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise BadInput(f"cannot read the inputs in {path} as an .npz file: {error}") from error
    return {
        key: _restored(array, declared.get(key) or declared.get(split_step(key)[0])) for key, array in arrays.items()
    }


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
