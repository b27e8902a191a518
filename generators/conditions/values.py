"""The kinds of value that kernels get wrong, and how to take each out of a tensor."""

from collections.abc import Iterator

import numpy as np

from ortfuzz.generators.dtypes import dtype_name, integer_range, onnx_dtype
from ortfuzz.generators.value import Array

_LARGE_FLOAT, _TINY_FLOAT = 100, 1e-6
_TIE_BREAK = 1e-3
NAN, INFINITY = "a NaN", "an infinity"
# A kind of value, the elements that have it, and what to put in their place.
Replacement = tuple[str, Array, Array]


def tamed(array: Array, special: bool) -> Iterator[tuple[str, Array]]:
    """Each `special` kind that the array has, or each common one, with the array that lacks it. Rarest first."""
    if array.dtype == object:
        kinds = _of_text(array) if special else iter(())
    elif "float" in dtype_name(onnx_dtype(array.dtype)) or array.dtype == np.float64:
        kinds = (_special_floats if special else _common_floats)(array.astype(np.float64))
    elif array.dtype == bool:
        kinds = iter(() if special else [("true", array, ~array), ("false", ~array, ~array)])
    else:
        kinds = (_special_integers if special else _common_integers)(array)
    for what, marked, plain in kinds:
        with np.errstate(all="ignore"):
            changed = np.where(marked, plain.astype(array.dtype), array) if np.any(marked) else array
        if changed.tobytes() != array.tobytes():
            yield what, changed


def _of_text(array: Array) -> Iterator[Replacement]:
    tests = {
        "an empty string": lambda text: not text,
        "whitespace": lambda text: any(map(str.isspace, text)),
        "text that is not ASCII": lambda text: not text.isascii(),
    }
    return ((what, np.vectorize(test, [bool])(array), np.array("a")) for what, test in tests.items())


def _ramp(values: Array) -> Array:
    return np.arange(values.size).reshape(values.shape) / max(values.size, 1)


def _special_floats(values: Array) -> Iterator[Replacement]:
    sizes, plain = np.abs(values), 1 + _ramp(values)
    yield NAN, np.isnan(values), plain
    yield INFINITY, np.isinf(values), plain
    yield "a large value", np.isfinite(values) & (sizes >= _LARGE_FLOAT), np.copysign(plain, values)
    yield "a tiny value", (sizes > 0) & (sizes < _TINY_FLOAT), np.copysign(plain, values)


def _common_floats(values: Array) -> Iterator[Replacement]:
    tied = np.ones(values.size, bool)
    tied[np.unique(values, return_index=True)[1]] = False
    yield "a zero", values == 0, 1 + _ramp(values)
    # Only the ties are broken, and by little, since other values altogether would pass by other ways.
    yield "equal values", tied.reshape(values.shape), values * (1 - _TIE_BREAK * _ramp(values))
    yield "a negative value", values < 0, -values
    yield "certain values", np.isfinite(values), 0.25 + _ramp(values) / 2


def _special_integers(array: Array) -> Iterator[Replacement]:
    if least := integer_range(array.dtype)[0]:
        yield "the least value of its type", array == least, np.array(least + 1)


def within(array: Array, bits: int) -> Array:
    """Integers beyond the bound are brought just within it. They keep their signs and low bits, and so stay apart."""
    if bits >= 8 * array.itemsize - (array.dtype.kind == "i"):
        return array
    half, sizes = 1 << bits - 1, np.abs(array).view(f"u{array.itemsize}")
    tamed = (half + sizes % half).astype(array.dtype)
    return np.where(sizes < 2 * half, array, np.where(array < 0, np.negative(tamed), tamed))


def _common_integers(array: Array) -> Iterator[Replacement]:
    values = array.astype(np.float64)
    yield "a negative value", values < 0, np.abs(values)
    yield "a zero", values == 0, np.array(1)
    yield "a value over 1", values > 1, np.array(1)
    yield "a value that is not 0", values != 0, np.array(0)
