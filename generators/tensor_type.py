"""What is known of a tensor without running anything."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from ortfuzz.generators.dtypes import numpy_dtype, onnx_dtype
from ortfuzz.generators.value import Array

# Shapes, axes and pads are this small, and later shapes depend on their values.
MAX_TRACKED_ELEMENTS = 16

Shape = tuple[int, ...]


class TensorType(NamedTuple):
    """`shape` is None if the rank is unknown, and holds -1 for an unknown size. `values` are flat."""

    dtype: int
    shape: Shape | None
    values: tuple[Any, ...] | None = None

    @property
    def static(self) -> bool:
        return self.shape is not None and all(size >= 0 for size in self.shape)

    @property
    def dims(self) -> Shape:
        return self.shape or ()

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    def fits(self, other: TensorType) -> bool:
        """Whether one tensor could have both shapes."""
        if self.shape is None or other.shape is None:
            return True
        sizes = zip(self.shape, other.shape, strict=False)
        return len(self.shape) == len(other.shape) and all(a == b or min(a, b) < 0 for a, b in sizes)

    def array(self) -> Array:
        return np.array(self.values, numpy_dtype(self.dtype)).reshape(self.dims)

    def proto(self) -> onnx.TypeProto:
        dims = None if self.shape is None else [size if size >= 0 else None for size in self.shape]
        return helper.make_tensor_type_proto(self.dtype, dims)

    def declare(self, name: str, *, sizes: bool = True) -> onnx.ValueInfoProto:
        """Without `sizes`, only the element type and the rank are declared."""
        declared = self if sizes or self.shape is None else TensorType(self.dtype, (-1,) * len(self.shape))
        return onnx.ValueInfoProto(name=name, type=declared.proto())

    @classmethod
    def from_proto(cls, proto: onnx.TypeProto) -> TensorType:
        tensor = proto.tensor_type
        if not tensor.HasField("shape"):
            return cls(tensor.elem_type, None)
        return cls(tensor.elem_type, tuple(d.dim_value if d.HasField("dim_value") else -1 for d in tensor.shape.dim))

    @classmethod
    def of(cls, array: Array) -> TensorType:
        values = tuple(array.ravel().tolist()) if array.size <= MAX_TRACKED_ELEMENTS else None
        return cls(onnx_dtype(array.dtype), array.shape, values)
