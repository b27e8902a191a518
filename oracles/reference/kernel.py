"""What a reference kernel is given, how it is registered, and how it declines or leaves elements open."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import ml_dtypes
import numpy as np

from ortfuzz.generators.value import Array

E = TypeVar("E", bound=Exception)

_LAST_BITS = 2.0**-20
# The share of a result that the rounding of many steps may add up to. It is the tolerance of ONNX's own tests.
_MOST_DRIFT = 1e-3


class Unevaluable(Exception):
    """The reference has no answer."""


class Undefined(Unevaluable):
    """The spec leaves the result open, so sessions may differ, or fail."""


class Arbitrary(Exception):
    """The node has to run, and any values will do. `results` are possible ones, for the nodes that follow."""

    def __init__(self, reason: str, *results: Array) -> None:
        self.reason, self.results = reason, results


def kept(error: E) -> E:
    """Without its frames and causes, which would hold on to a whole batch of cases."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


@dataclass(frozen=True)
class Invocation:
    """One node about to be evaluated. Every float array is float64; `dtypes` has each input's type in the model.

    `undefined` is the value to put where the spec defines none. `window_extra` is the number of keys beyond
    `local_window_size` that a windowed query sees. `tie` is the direction in which to break near ties, or 0.
    With `scatter`, each element takes a direction of its own. `any_number` is to be added where any finite value
    will do, and NaN or infinity will not.
    """

    op: str
    opset: int
    attributes: Mapping[str, Any]
    output_count: int
    undefined: float = 0.0
    window_extra: int = 0
    dtypes: Sequence[np.dtype[Any] | None] = ()
    tie: float = 0.0
    scatter: np.random.Generator | None = None
    any_number: float = 0.0

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def near(self, values: Array, slack: Array | float = 0.0) -> Array:
        """An inexact intermediate that is about to be rounded or compared. A correct kernel may be off in its last
        bits in single precision, and by `slack`. The arbiter tries both ways, so only a near tie can go either way.
        """
        direction = self.tie if self.scatter is None else self.scatter.uniform(-1, 1, np.shape(values))
        moved = values + direction * (np.abs(values) * _LAST_BITS + slack)
        return np.where(np.isfinite(moved), moved, values)


def drift(share: Any) -> Array:
    """The relative error of a long sum or product, which may grow with its length, but not until it is gross."""
    return np.asarray(np.minimum(share, _MOST_DRIFT))


def padded(inputs: Sequence[Array | None], count: int) -> list[Array | None]:
    """The first `count` optional inputs, with None for those that the node leaves off."""
    return [*inputs, *[None] * count][:count]


@cache
def largest_float(dtype: Any) -> float:
    return float(ml_dtypes.finfo(dtype).max)


def open_where(where: Any, values: Any) -> Array:
    """`values`, of which some more are left open by the spec."""
    result: Array = np.asanyarray(values)
    if np.any(where):
        result = np.ma.array(np.asarray(result), mask=np.ma.getmaskarray(result) | where)
    return result


# A kernel returns a tensor, or a list with a value for each output. A masked element is one that the spec leaves
# open. A float64 result gets the type of the first float input, and one of any other type keeps it.
Kernel = Callable[..., Any]
KERNELS: dict[tuple[str, str], Kernel] = {}


def kernel(*names: str) -> Callable[[Kernel], Kernel]:
    """Register a function of an Invocation and the node's inputs, for `Op` or `com.microsoft:Op`."""

    def register(function: Kernel) -> Kernel:
        for name in names:
            domain, _, op = name.rpartition(":")
            KERNELS[domain, op] = function
        return function

    return register
