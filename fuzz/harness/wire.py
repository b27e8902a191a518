"""Values and steps as built-in types, which cross the pipe whatever numpy the worker has."""

from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.generators.attributes import AttributeValue, Member
from ortfuzz.generators.dtypes import STRING, numpy_dtype, onnx_dtype
from ortfuzz.generators.script import Run, Step
from ortfuzz.generators.value import Array, Feeds, Value, mapped

Tensor = tuple[int, tuple[int, ...], Any]


def encoded(step: Step) -> tuple[Any, ...]:
    arguments = [encoded_feeds(step.feeds)] if isinstance(step, Run) else step
    return type(step).__name__.lower(), *arguments


def encoded_feeds(feeds: Feeds) -> dict[str, Any]:
    return {name: mapped(value, _encoded) for name, value in feeds.items()}


def attribute(value: AttributeValue) -> int | tuple[str, ...]:
    return tuple(value) if isinstance(value, Member) else value


def decoded(value: Any, file: Array | None = None) -> Value:
    """`file` has the bytes of the request's `values`."""
    return mapped(value, partial(_decoded, file))  # type: ignore[no-any-return]


def _encoded(values: Array) -> Tensor:
    dtype = onnx_dtype(values.dtype)
    if dtype == STRING:
        return dtype, values.shape, values.ravel().tolist()
    # ORT packs the types of under 8 bits as ONNX does.
    foreign = values.dtype.isbuiltin == 2
    return dtype, values.shape, numpy_helper.from_array(values).raw_data if foreign else values.tobytes()


def _decoded(file: Array | None, tensor: Tensor) -> Array:
    dtype, shape, content = tensor
    if file is not None and isinstance(content, int):
        return np.ndarray(shape, numpy_dtype(dtype), file, content)
    if numpy_dtype(dtype).isbuiltin == 2:
        return numpy_helper.to_array(onnx.TensorProto(data_type=dtype, dims=shape, raw_data=content))
    flat = np.array(content, dtype=object) if dtype == STRING else np.frombuffer(content, numpy_dtype(dtype))
    return flat.reshape(shape)
