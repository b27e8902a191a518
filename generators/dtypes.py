"""ONNX element types, and their numpy counterparts."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

FLOAT: int = TensorProto.FLOAT
FLOAT16: int = TensorProto.FLOAT16
BFLOAT16: int = TensorProto.BFLOAT16
DOUBLE: int = TensorProto.DOUBLE
INT4: int = TensorProto.INT4
UINT4: int = TensorProto.UINT4
INT8: int = TensorProto.INT8
UINT8: int = TensorProto.UINT8
INT16: int = TensorProto.INT16
UINT16: int = TensorProto.UINT16
INT32: int = TensorProto.INT32
UINT32: int = TensorProto.UINT32
INT64: int = TensorProto.INT64
UINT64: int = TensorProto.UINT64
BOOL: int = TensorProto.BOOL
STRING: int = TensorProto.STRING

FLOATS = (FLOAT, FLOAT16, DOUBLE, BFLOAT16)


@cache
def numpy_dtype(dtype: int) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(dtype))


@cache
def onnx_dtype(dtype: np.dtype[Any]) -> int:
    return STRING if dtype.kind in "OUS" else int(helper.np_dtype_to_tensor_dtype(dtype))


@cache
def dtype_name(dtype: int) -> str:
    """The name that operator schemas use: `float`, `float16`, `int64`."""
    return TensorProto.DataType.Name(dtype).lower()


def dtype_named(name: str) -> int:
    return int(TensorProto.DataType.Value(name.upper()))


@cache
def is_float(dtype: np.dtype[Any]) -> bool:
    return onnx_dtype(dtype) in FLOATS


@cache
def epsilon(dtype: np.dtype[Any]) -> float:
    """The relative size of the last bit of a float type."""
    return float(ml_dtypes.finfo(dtype).eps)


@cache
def integer_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)
