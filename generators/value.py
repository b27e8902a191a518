"""A value of any ONNX type: a tensor, a sequence, a map or an optional."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
# An optional is its content, or None. A map holds Python scalars, as ORT gives and takes them.
Value: TypeAlias = "Array | list[Value] | dict[Any, Any] | None"
Feeds = Mapping[str, Value]


def parts(value: Any) -> list[Any]:
    """The tensors in a value. Those of a sequence follow its length, so equal parts mean equal values."""
    if value is None:
        return [np.array(-1)]
    if isinstance(value, list):
        return [np.array(len(value)), *(part for item in value for part in parts(item))]
    if isinstance(value, dict):
        keys = sorted(value)
        return [_column(keys), _column([value[key] for key in keys])]
    return [value]


def _column(scalars: list[Any]) -> Array:
    # ORT's maps hold single precision floats.
    return np.array(scalars, {float: np.float32, int: np.int64}.get(type(scalars[0]) if scalars else int, object))


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """The same value, with `change` applied to each tensor outside a map."""
    if isinstance(value, list):
        return [mapped(item, change) for item in value]
    return value if value is None or isinstance(value, dict) else change(value)


def strings(texts: Iterable[str], shape: tuple[int, ...]) -> Array:
    """A tensor in which equal strings are one object. Python's heap keeps the gaps that many objects leave."""
    seen: dict[str, str] = {}
    return np.array([seen.setdefault(each, each) for each in texts], object).reshape(shape)


def fingerprint(value: Value) -> list[tuple[Any, ...]]:
    """Equal for two values only if they are the same bit for bit."""
    return [
        (each.dtype, each.shape, each.ravel().tolist() if each.dtype == object else each.tobytes())
        for each in parts(value)
    ]


def tensors_of(values: Feeds | None) -> dict[str, Array]:
    return {name: value for name, value in (values or {}).items() if isinstance(value, np.ndarray)}
