"""Conversions between element types."""

from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import BOOL, FLOATS, STRING, integer_range, is_float, numpy_dtype
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, Unevaluable, kernel


def to_integer(x: Array, dtype: np.dtype[Any]) -> Array:
    low, high = integer_range(dtype)
    whole = np.trunc(x)
    if not ((whole >= low) & (whole <= high)).all():
        raise Undefined("a float is out of the integer type's range")
    return np.asarray(whole.astype(np.int64).astype(dtype))


@kernel("Cast")
def _cast(call: Invocation, x: Array) -> Array:
    to = call.get("to")
    if to == STRING and x.dtype == object:
        return x
    if to == STRING or x.dtype == object:
        raise Undefined("the spec does not fix how numbers are spelled")
    if to in FLOATS:
        return x.astype(np.float64)
    dtype = numpy_dtype(to)
    if "float" in dtype.name:
        raise Unevaluable("8-bit and 4-bit floats are not modelled")
    return to_integer(x, dtype) if is_float(x.dtype) and to != BOOL else x.astype(dtype)
