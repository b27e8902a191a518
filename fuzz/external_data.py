"""Tensors whose data is in another file: where it lies, and reading it."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.generators.dtypes import dtype_name, numpy_dtype
from ortfuzz.generators.protos import all_tensors, to_array
from ortfuzz.generators.value import Array


class Extent(NamedTuple):
    location: str
    offset: int
    length: int


def external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    return (tensor for tensor in all_tensors(model) if tensor.external_data)


def byte_size(tensor: onnx.TensorProto) -> int:
    try:
        dtype = numpy_dtype(tensor.data_type)
    except KeyError:
        raise BadInput(f"the model is invalid: tensor {tensor.name!r} has no known element type") from None
    packed = re.match(r"(?:u?int|float)([246])(?!\d)", dtype_name(tensor.data_type))
    return -(-math.prod(tensor.dims) * (int(packed[1]) if packed else 8 * dtype.itemsize) // 8)


def extent(tensor: onnx.TensorProto) -> Extent:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset = entries.get("offset") or "0"
    if not (offset.isascii() and offset.isdigit()) or min(tensor.dims, default=0) < 0:
        raise BadInput(f"the model is invalid: tensor {tensor.name!r} has a bad offset or shape")
    return Extent(entries.get("location", ""), int(offset), byte_size(tensor))


def content(tensor: onnx.TensorProto, path: Path) -> bytes:
    _, offset, length = extent(tensor)
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def embed(tensor: onnx.TensorProto, data: bytes) -> None:
    tensor.raw_data = data
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def file_of(tensor: onnx.TensorProto, folder: Path) -> Path:
    """The location has to have been checked."""
    return folder / extent(tensor).location.replace("\\", "/")


def array_of(tensor: onnx.TensorProto, folder: Path) -> Array:
    """External data is mapped, and not read, wherever numpy lays the type out as ONNX does."""
    if not tensor.external_data:
        return to_array(tensor)
    path, dtype, (_, offset, length) = file_of(tensor, folder), numpy_dtype(tensor.data_type), extent(tensor)
    if length and dtype.isbuiltin == 1:
        return np.asarray(np.memmap(path, dtype, "r", offset, (math.prod(tensor.dims),))).reshape(tuple(tensor.dims))
    inline = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=content(tensor, path))
    return to_array(inline)
