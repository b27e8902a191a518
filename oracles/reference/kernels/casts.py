"""Conversions between element types."""

import re
from typing import Any

import ml_dtypes
import numpy as np

from ortfuzz.generators.dtypes import integer_range, is_float, numpy_dtype
from ortfuzz.generators.value import Array, strings
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, kernel, open_where

DType = np.dtype[Any]

_WHOLE = re.compile(r"[+-]?[0-9]{1,20}")
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,2})?|inf)|nan", re.IGNORECASE)


def is_narrow_float(dtype: DType) -> bool:
    """Whether it is a float of 8 bits or fewer. The reference holds those as they are, and not in float64."""
    return "float" in dtype.name and dtype.itemsize == 1


def truncated(x: Array, dtype: DType) -> Array:
    """Floats as integers. Those out of the type's range are open."""
    low, high = integer_range(dtype)
    whole = np.trunc(x)
    fits = (whole >= low) & (whole < float(high + 1))
    wide = np.where(fits | (np.abs(whole) < 2**31), whole, 0).astype(np.uint64 if high >= 2**63 else np.int64)
    return open_where(~fits, _wrapped(wide, dtype))


def to_integer(x: Array, dtype: DType) -> Array:
    whole = truncated(x, dtype)
    if np.ma.is_masked(whole):
        raise Undefined("a float is out of the integer type's range")
    return whole


def to_narrow_float(x: Array, dtype: DType, saturate: bool = True, round_mode: str = "up") -> Array:
    """Rounds float64 once, by the tables in Cast's spec. Elements that those leave open are masked."""
    if "e8m0" in dtype.name:
        return _to_power_of_two(x, dtype, saturate, round_mode)
    info = ml_dtypes.finfo(dtype)
    limit, exponent = float(info.max), np.maximum(np.frexp(x)[1] - 1, info.minexp)
    step = np.ldexp(1.0, exponent - info.nmant)
    rounded = np.rint(x / step) * step
    if not dtype.name.startswith("float8"):
        # These have neither infinity nor NaN.
        return open_where(np.isnan(x), np.clip(np.nan_to_num(rounded), -limit, limit).astype(dtype))
    beyond = limit if saturate else np.inf if dtype.name == "float8_e5m2" else np.nan
    return np.where(np.abs(rounded) > limit, np.copysign(beyond, x), rounded).astype(dtype)


def _to_power_of_two(x: Array, dtype: DType, saturate: bool, round_mode: str) -> Array:
    fraction, exponent = np.frexp(x)
    goes_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    least, most = 2.0**-127, 2.0**127
    rounded = np.where(np.isfinite(x) & (x > 0), np.ldexp(0.5, exponent + goes_up), x)
    clipped = np.clip(rounded, least, most)
    # The table does not say whether the range is tested before rounding or after it.
    borderline = ((x < least) | (x > most)) & (rounded == clipped)
    result = np.asarray(clipped if saturate else np.where(rounded == clipped, rounded, np.nan)).astype(dtype)
    return open_where((np.signbit(x) & ~np.isnan(x)) | (borderline & (not saturate)), result)


def _is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


def _parsed(texts: Array, dtype: DType) -> Array:
    if _is_integer(dtype) or dtype == np.bool_:
        low, high = (0, 1) if dtype == np.bool_ else integer_range(dtype)
        if not all(_WHOLE.fullmatch(text) and low <= int(text) <= high for text in texts.flat):
            raise Undefined("a string is no integer of the type")
        return np.array([int(text) for text in texts.flat], np.int64 if low else np.uint64).reshape(texts.shape)
    if not all(_NUMBER.fullmatch(text) for text in texts.flat):
        raise Undefined("a string is no number")
    return np.array([float(text) for text in texts.flat]).reshape(texts.shape)


def _spelled(x: Array) -> Array:
    if x.dtype == object:
        return x
    texts = strings(map(str, x.ravel().tolist()), x.shape)
    if x.size and not _is_integer(x.dtype):
        raise Arbitrary("the spec does not fix how floats and booleans are spelled", texts)
    return texts


def _wrapped(x: Array, dtype: DType) -> Array:
    """The low bits of integers."""
    if dtype.kind in "iu":
        return (x if x.dtype.kind in "iub" else x.astype(np.int64)).astype(dtype)
    low, high = integer_range(dtype)
    return np.asarray(((x.astype(np.int64) - low) & (high - low)) + low).astype(dtype)


@kernel("Cast", "CastLike")
def _cast(call: Invocation, x: Array, like: Array | None = None) -> Array:
    dtype = numpy_dtype(call.get("to")) if like is None else like.dtype
    if dtype.hasobject:
        return _spelled(x)
    x = _parsed(x, dtype) if x.dtype == object else x.astype(np.float64) if is_narrow_float(x.dtype) else x
    if is_float(dtype):
        return x.astype(np.float64)
    if is_narrow_float(dtype):
        return _narrowed(call, x.astype(np.float64), dtype)
    if dtype == np.bool_:
        return np.asarray(x.astype(np.float64) != 0)
    if not is_float(x.dtype):
        return _wrapped(x, dtype)
    # onnx's notes on integers of under 8 bits round to the nearest, where its tests truncate.
    return open_where(dtype.kind not in "iu" and x != np.trunc(x), truncated(x, dtype))


def saturates_either_way(call: Invocation, x: Array, dtype: DType) -> Array:
    """Opset 24 changed what saturation makes of an infinity in the fnuz types, from NaN to the limit."""
    changed = bool(call.get("saturate", 1)) and dtype.name.endswith("fnuz") and call.opset < 24
    return np.asarray(np.isinf(x.astype(np.float32)) & changed)


def _narrowed(call: Invocation, x: Array, dtype: DType) -> Array:
    # A kernel may go through single precision, and so round twice.
    single = x.astype(np.float32).astype(np.float64)
    saturate, mode = bool(call.get("saturate", 1)), call.get("round_mode", "up")
    once, twice = (to_narrow_float(each, dtype, saturate, mode) for each in (x, single))
    differs = np.asarray(once).view(np.uint8) != np.asarray(twice).view(np.uint8)
    return open_where(differs | saturates_either_way(call, x, dtype), once)


@kernel("BitCast")
def _bit_cast(call: Invocation, x: Array) -> Array:
    stored, dtype = x.astype(call.dtypes[0]), numpy_dtype(call.get("to"))
    # The reference does not keep the bits of a NaN.
    unknown = is_float(x.dtype) and np.isnan(x)
    return open_where(unknown | (dtype == np.bool_ and stored.view(np.uint8) > 1), stored.view(dtype))
