"""Random stand-ins for a user's arrays."""

import math
import random
import string
from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import integer_range
from ortfuzz.generators.value import Array

_LETTERS = 6
_FEWEST_INTEGERS = 8
_ALPHABETS = (string.ascii_lowercase, string.ascii_uppercase, string.digits)
_BEYOND_ASCII = "àéîõüßçñ"


def unrelated(array: Array, rng: np.random.Generator, *, roomy: bool) -> Array:
    """Only the range of the whole carries over. With `roomy`, small integers may grow."""
    if array.dtype == object:
        letters = rng.choice(list(string.ascii_lowercase), (array.size, _LETTERS))
        return np.array(["".join(each) for each in letters], object).reshape(array.shape)
    if array.dtype == bool:
        return np.asarray(rng.random(array.shape) < 0.5)
    if "int" in array.dtype.name:
        return _integers(array, rng, roomy)
    numbers = array.real.astype(np.float64)
    numbers = numbers[np.isfinite(numbers)]
    top = 2.0 ** min(math.ceil(math.log2(np.abs(numbers).max(initial=0) or 1)), 1023)
    units = rng.uniform(-1 if numbers.min(initial=0) < 0 else 0.25, 1, array.shape)
    with np.errstate(over="ignore"):
        return np.asarray(np.round(units, 3) * top).astype(array.dtype)


def _integers(array: Array, rng: np.random.Generator, roomy: bool) -> Array:
    """Keys and indices stay distinct, and in order."""
    numbers = array.ravel().astype(np.uint64 if array.dtype == np.uint64 else np.int64)
    (least, most), first, last = integer_range(array.dtype), int(numbers.min()), int(numbers.max())
    top = max(last, -first, 2 * array.size + _FEWEST_INTEGERS if roomy else 0)
    low, high = max(-top if first < 0 else min(first, 1), int(least)), min(top, int(most))
    if high - low < 2**62 and len(np.unique(numbers)) == array.size:
        drawn = rng.choice(high - low + 1, array.size, replace=False) + low
    else:
        drawn = rng.integers(low, high, array.size, numbers.dtype, endpoint=True)
    if (numbers[1:] > numbers[:-1]).all():
        drawn.sort()
    return np.asarray(drawn).astype(array.dtype).reshape(array.shape)


class Likenesses:
    """A number keeps its sign and power of two, and a string its length and kinds of character. Equals stay equal.

    Zeros, ones, a type's extremes and what is not finite stay as they are.
    """

    def __init__(self, seed: int) -> None:
        self._random, self._drawn = random.Random(seed), dict[Any, Any]()

    def of(self, array: Array) -> Array:
        if array.dtype == bool:
            return array
        if array.dtype == object:
            return np.array([*map(self._like, array.ravel())], object).reshape(array.shape)
        if "int" not in array.dtype.name:
            values = [*map(self._like, array.real.astype(np.float64).ravel().tolist())]
        else:
            extremes = integer_range(array.dtype)
            values = [each if each in extremes else self._like(each) for each in map(int, array.ravel())]
        with np.errstate(over="ignore"):
            return np.array(values, array.dtype).reshape(array.shape)

    def _like(self, value: Any) -> Any:
        key = type(value), value
        if key not in self._drawn:
            self._drawn[key] = "".join(map(self._character, value)) if isinstance(value, str) else self._number(value)
        return value if value == 0 else self._drawn[key]

    def _number(self, value: float) -> float:
        if not math.isfinite(value) or abs(value) in (0, 1):
            return value
        if isinstance(value, int):
            least = 1 << (value.bit_length() - 1)
            return self._random.randrange(least, 2 * least) * (1 if value > 0 else -1)
        return math.copysign(math.ldexp(self._random.randrange(500, 1000) / 1000, math.frexp(value)[1]), value)

    def _character(self, character: str) -> str:
        alike = next((each for each in _ALPHABETS if character in each), character)
        return self._random.choice(alike if character.isascii() else _BEYOND_ASCII)
