"""The kinds of value that kernels get wrong, and how to take each out of a tensor."""

from collections.abc import Iterator

import numpy as np

from ortfuzz.generators.dtypes import dtype_name, integer_range, onnx_dtype
from ortfuzz.generators.value import Array

_LARGE_FLOAT, _TINY_FLOAT = 500, 1e-6
# Past these, an integer is lost in a double, an int32, a float and an int16.
_INTEGER_BITS = (53, 31, 24, 15)
_LARGE_INTEGER = 2 ** _INTEGER_BITS[-1]
_TIE_BREAK = 1e-3


def tamed(array: Array) -> Iterator[tuple[str, Array]]:
    """Each kind that the array has, the rarest first, with the array that lacks it."""
    if array.dtype == object:
        yield from _of_text(array)
    elif "float" in dtype_name(onnx_dtype(array.dtype)) or array.dtype == np.float64:
        yield from _of_floats(array)
    elif array.dtype != bool:
        yield from _of_integers(array)


def _replaced(array: Array, kinds: dict[str, Array], plain: Array) -> Iterator[tuple[str, Array]]:
    for what, marked in kinds.items():
        if (
            marked.any()
            and (changed := np.where(marked, plain.astype(array.dtype), array)).tobytes() != array.tobytes()
        ):
            yield what, changed


def _of_text(array: Array) -> Iterator[tuple[str, Array]]:
    tests = {
        "an empty string": lambda text: not text,
        "whitespace": lambda text: any(map(str.isspace, text)),
        "text that is not ASCII": lambda text: not text.isascii(),
    }
    kinds = {what: np.vectorize(test, [bool])(array) for what, test in tests.items()}
    return _replaced(array, kinds, np.array("a"))


def _of_floats(array: Array) -> Iterator[tuple[str, Array]]:
    values, ramp = array.astype(np.float64), np.arange(array.size).reshape(array.shape) / max(array.size, 1)
    kinds = {"a NaN": np.isnan(values), "-inf": values == -np.inf, "an infinity": np.isinf(values)}
    kinds |= {"a large value": np.abs(values) >= _LARGE_FLOAT, "a zero": values == 0}
    yield from _replaced(array, {**kinds, "a tiny value": np.abs(values) < _TINY_FLOAT}, 1 + ramp)
    tied = np.ones(array.size, bool)
    tied[np.unique(values, return_index=True)[1]] = False
    # Only the ties are broken, and by little, since other values altogether would pass by other ways.
    with np.errstate(over="ignore"):
        yield from _replaced(array, {"equal values": tied.reshape(array.shape)}, values * (1 + _TIE_BREAK * ramp))


def _of_integers(array: Array) -> Iterator[tuple[str, Array]]:
    values, least = array.astype(np.float64), integer_range(array.dtype)[0]
    if least:
        yield from _replaced(array, {"the least value of its type": array == least}, np.array(least + 1))
        yield from _replaced(array, {"the value -1": values == -1}, np.array(-2))
    for bits in _INTEGER_BITS:
        # Each is brought only just within the bound, so that the first bound to pass is the one that matters.
        if (beyond := np.abs(values) >= 2.0**bits).any():
            yield from _replaced(array, {f"a value beyond 2^{bits}": beyond}, np.sign(values) * (2**bits - 1))
    kinds = {"a large value": np.abs(values) >= _LARGE_INTEGER, "a negative value": values < 0}
    yield from _replaced(array, {**kinds, "a zero": (values == 0) & (array.dtype == np.int64)}, np.array(1))
