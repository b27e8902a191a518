"""Draws a tensor's values where kernels break."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.drafting.choices import Choices
from ortfuzz.generators.dtypes import BOOL, STRING, dtype_name, integer_range, numpy_dtype
from ortfuzz.generators.operators.node import Wanted
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

Rng = np.random.Generator
# Takes plain values to others, given the limits of their type.
Flavour = Callable[[Rng, Array, np.finfo], Array]

PLAIN = "plain"
_WORDS = ("a", "b", "ab", "", "A", " a b ", "0", "-1.5", "é", "Straße", "猫", "x" * 40)


def _sprinkled(rng: Rng, plain: Array, *specials: object) -> Array:
    """In at least one place. Often in few, so that most results still depend on plain values alone."""
    places = rng.random(plain.shape) < rng.choice([0.02, 0.3, 0.3, 1.0])
    places = places | (np.arange(plain.size).reshape(plain.shape) == rng.integers(max(plain.size, 1)))
    return np.where(places, np.array(specials, plain.dtype)[rng.integers(len(specials), size=plain.shape)], plain)


def _constant_rows(plain: Array) -> Array:
    return np.broadcast_to(plain[..., :1], plain.shape) if plain.ndim else plain


_FLOATS: dict[str, Flavour] = {
    "NaN": lambda rng, x, _: _sprinkled(rng, x, np.nan),
    "infinities": lambda rng, x, _: _sprinkled(rng, x, *[(np.inf, -np.inf), (np.inf,), (-np.inf,)][rng.integers(3)]),
    "signed zeros": lambda rng, x, _: _sprinkled(rng, x, 0.0, -0.0),
    "denormals": lambda rng, x, info: _sprinkled(rng, x, *(float(info.smallest_subnormal) * n for n in (1, -1, 5))),
    "the largest floats": lambda rng, x, info: _sprinkled(rng, x, *(float(info.max) * n for n in (1, -1, 0.3, -0.3))),
    "large values": lambda rng, x, _: x * rng.choice([10, 50, 400, 1e4]),
    "small values": lambda rng, x, _: x * rng.choice([1e-2, 1e-4]),
    "constant rows": lambda rng, x, _: _constant_rows(x),
    "a large mean": lambda rng, x, info: x * rng.choice([1, 0.1, 0.01]) + rng.choice([100, 1e3, -1e3, 1e4, 4e4]),
    "ties": lambda rng, x, _: np.round(x * 2) / 2,
    "negative values": lambda rng, x, _: -np.abs(x) - 0.125,
}
_FLOAT_MENU = (*[PLAIN] * 12, *_FLOATS, "NaN", "infinities", "infinities", "ties")
_INTEGER_MENU = (*[PLAIN] * 5, *["extremes"] * 2, "the whole range", "values past 2^31", "constant rows", "ties")
_BOOL_MENU = (PLAIN, PLAIN, PLAIN, PLAIN, "no true value", "no false value")
_BOUNDED_MENU = (PLAIN, PLAIN, PLAIN, PLAIN, "extremes", "ties")


def drawn_data(choices: Choices, name: str, dtype: int, shape: Shape, wanted: Wanted, plainer: int = 0) -> Array:
    """The `plainer`, the more often its values are plain."""
    rng, kind, bounds = choices.rng(name), numpy_dtype(dtype), wanted.span or wanted.within

    def flavour(menu: tuple[str, ...]) -> str:
        return choices.flavour(name, (*[PLAIN] * plainer * len(menu), *menu))

    if wanted.data:
        values = np.broadcast_to(np.asarray(wanted.data(rng, shape), object if dtype == STRING else None), shape)
    elif dtype == STRING:
        values = np.array(_WORDS, object)[rng.integers(len(_WORDS), size=shape)]
    elif dtype == BOOL:
        values = rng.random(shape) < {PLAIN: 0.5, "no true value": 0, "no false value": 1}[flavour(_BOOL_MENU)]
    elif "float" not in dtype_name(dtype) and kind.kind != "f":
        values = _integers(rng, flavour(_BOUNDED_MENU if bounds else _INTEGER_MENU), kind, shape, bounds)
    elif bounds:
        values = _bounded_floats(rng, flavour(_BOUNDED_MENU), shape, bounds)
    else:
        plain, chosen = np.asarray(np.round(rng.uniform(-2, 2, shape), 3)), flavour(_FLOAT_MENU)
        values = plain if chosen == PLAIN else _FLOATS[chosen](rng, plain, ml_dtypes.finfo(kind))
    with np.errstate(all="ignore"):
        return np.array(values).astype(kind)


def _bounded_floats(rng: Rng, flavour: str, shape: Shape, bounds: tuple[float, float]) -> Array:
    low, high = bounds
    # An open end stands for a moderate one.
    low, high = low if np.isfinite(low) else min(high, 2) - 4, high if np.isfinite(high) else max(low, -2) + 4
    plain = np.asarray(rng.uniform(low, high, shape))
    if flavour == "ties":
        return np.asarray(low + (high - low) * rng.integers(5, size=shape) / 4)
    return _sprinkled(rng, plain, low, high) if flavour == "extremes" else plain


def _integers(rng: Rng, flavour: str, kind: np.dtype, shape: Shape, bounds: tuple[float, float] | None) -> Array:
    least, most = integer_range(kind)
    low, high = (int(max(bounds[0], least)), int(min(bounds[1], most))) if bounds else (max(least, -9), min(most, 9))
    wide = np.uint64 if most >= 2**63 and low >= 0 else np.int64
    if low > high:
        if 0 not in shape:
            raise InvalidGraph("no value is within the bounds")
        return np.zeros(shape, wide)
    plain = np.asarray(rng.integers(low, high, shape, wide, endpoint=True))
    if flavour == "extremes":
        edges = (low, high) if bounds else (least, least, most, least + 1, most - 1, max(least, -1), max(least, -1), 1)
        return _sprinkled(rng, plain, *edges)
    if flavour == "values past 2^31" and most > 2**32:
        bits = rng.choice([32, 33, 54])
        return np.asarray(rng.integers(max(least, -(2**bits)), 2**bits, shape, wide))
    if flavour in ("the whole range", "values past 2^31"):
        return np.asarray(rng.integers(least, most, shape, wide, endpoint=True))
    if flavour == "ties":
        return np.asarray(rng.choice(rng.integers(low, high, 2, wide, endpoint=True), shape))
    return _constant_rows(plain) if flavour == "constant rows" else plain
