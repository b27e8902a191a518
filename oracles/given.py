"""The outputs that a user gives with a model, and whether a session agrees with them."""

from typing import NamedTuple

import numpy as np

from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.value import Array, Feeds, Value, parts
from ortfuzz.oracles.judgement import Judgement, magnitude, misfit, of_parts, precision, rule

# A tolerance of a thousandth is less than the last bit of a half precision number.
_LAST_BITS = 2


class Tolerance(NamedTuple):
    """As numpy's `allclose` takes it. The defaults are those of ONNX's backend tests."""

    rtol: float = 1e-3
    atol: float = 1e-7


# That of ORT's onnx_test_runner, for outputs of size 1 or more.
_RUNNER_ATOL = 1e-3


class GivenOutputs(dict[str, Value]):
    """A case's `expected`, with the tolerance that its test case states."""

    def __init__(self, outputs: Feeds, tolerance: Tolerance | None = None) -> None:
        super().__init__(outputs)
        self.tolerance = tolerance


def judge(given: Feeds, name: str, actual: Value, *, strict: bool = False) -> Judgement:
    """It takes `strict` agreement to overrule the reference, and a clearer difference than that to be wrong."""
    expected, stated = parts(given[name]), given.tolerance if isinstance(given, GivenOutputs) else None

    def compared(at: int, array: Array) -> Judgement:
        wanted = expected[at]
        misfitting = misfit(array, wanted.shape, wanted.dtype)
        return misfitting or rule(array, wanted, _allowed(wanted, stated, strict), np.zeros(()))

    return of_parts(name, actual, len(expected), compared)


def _allowed(expected: Array, stated: Tolerance | None, strict: bool) -> Array | float:
    if not is_float(expected.dtype):
        return 0.0
    rtol, atol = stated or Tolerance()
    if stated is None:
        rtol = max(rtol, _LAST_BITS * precision(expected.dtype))
        atol = atol if strict else max(atol, _RUNNER_ATOL * min(magnitude(expected), 1.0))
    sizes = np.abs(expected.astype(np.float64))
    return atol + rtol * np.where(np.isfinite(sizes), sizes, 0.0)
