"""Makes values of a type from plain numbers and text, and refuses those that the type cannot hold."""

from decimal import Decimal, InvalidOperation
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from ortfuzz.generators.dtypes import BOOL, STRING, dtype_name, integer_range, numpy_dtype
from ortfuzz.generators.value import Array, Value


def tensor_of(data: Any, dtype: int) -> Array:
    """From nested lists. A float is rounded to its type, and nothing else is changed. Raises ValueError."""
    given = np.array(data, object)
    items = given.ravel().tolist()
    if any(isinstance(each, list) for each in items):
        raise ValueError("the rows differ in length")
    convert = _texts if dtype == STRING else _integers if dtype == BOOL or "int" in dtype_name(dtype) else _floats
    values, held = convert(items, dtype)
    if not all(held):
        item = items[held.index(False)]
        raise ValueError(
            f"{dtype_name(dtype)} cannot hold {str(item) if isinstance(item, Decimal) else ascii(item):.60}"
        )
    return np.array(values, numpy_dtype(dtype)).reshape(given.shape)


def map_of(entries: dict[Any, Any], declared: onnx.TypeProto.Map) -> dict[Any, Any]:
    keys = tensor_of(list(entries), declared.key_type).tolist()
    values = tensor_of(list(entries.values()), declared.value_type.tensor_type.elem_type)
    if values.ndim != 1 or len(set(keys)) < len(keys):
        raise ValueError("a map has one scalar for each key")
    return dict(zip(keys, values.tolist(), strict=True))


def check_held(value: Value, declared: onnx.TypeProto) -> None:
    """Raises ValueError for what fits its container's type, and not ONNX's."""
    if isinstance(value, list):
        for item in value:
            check_held(item, declared.sequence_type.elem_type)
    elif isinstance(value, dict):
        map_of(value, declared.map_type)
    elif value is not None and value.dtype == object:
        tensor_of(value, STRING)
    elif value is not None and value.dtype == bool:
        tensor_of(int(value.view(np.uint8).max(initial=0)), BOOL)


def _number(item: Any) -> Decimal | None:
    """Text counts, since JSON has no infinity, and protobuf writes 64-bit integers as text."""
    try:
        number = Decimal(item) if isinstance(item, int | float | str | Decimal) else None
    except InvalidOperation:
        return None
    return None if number is None or number.is_snan() else number


def _texts(items: list[Any], _: int) -> tuple[Any, list[bool]]:
    return items, [isinstance(each, str) and each.encode(errors="replace").decode() == each for each in items]


def _integers(items: list[Any], dtype: int) -> tuple[Any, list[bool]]:
    low, high = (0, 1) if dtype == BOOL else integer_range(numpy_dtype(dtype))
    numbers = list(map(_number, items))
    values = [int(each) if each is not None and each.is_finite() and low <= each <= high else 0 for each in numbers]
    return values, [value == number for value, number in zip(values, numbers, strict=True)]


def _floats(items: list[Any], dtype: int) -> tuple[Any, list[bool]]:
    numbers, limits = list(map(_number, items)), ml_dtypes.finfo(numpy_dtype(dtype))
    exact = np.array([0.0 if each is None else float(each) for each in numbers])
    finite = np.array([each is not None and each.is_finite() for each in numbers], bool)
    with np.errstate(all="ignore"):
        values = exact.astype(numpy_dtype(dtype))
        back = values.real.astype(float)
        # Some narrow types saturate, and some have no infinity or no NaN.
        in_range = np.isfinite(back) & (np.abs(exact) <= float(limits.max) * (1 + float(limits.eps) / 2))
    held = np.where(finite, in_range, (back == exact) | (np.isnan(back) & np.isnan(exact)))
    return values, [bool(fits) and each is not None for fits, each in zip(held, numbers, strict=True)]
