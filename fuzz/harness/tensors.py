"""Arrays as built-in types, which cross the pipe whatever numpy the worker has."""

from typing import Any

import numpy as np

from ortfuzz.generators.case import Array
from ortfuzz.generators.dtypes import STRING, numpy_dtype, onnx_dtype

Tensor = tuple[int, tuple[int, ...], Any]


def encode(values: Array) -> Tensor:
    dtype = onnx_dtype(values.dtype)
    return dtype, values.shape, values.ravel().tolist() if dtype == STRING else values.tobytes()


def decode(tensor: Tensor) -> Array:
    dtype, shape, content = tensor
    flat = np.array(content, dtype=object) if dtype == STRING else np.frombuffer(content, numpy_dtype(dtype))
    return flat.reshape(shape)
