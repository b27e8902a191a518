"""Compares values with those of ONNX's node tests, at the tolerance of onnx's own runner."""

import ml_dtypes
import numpy as np

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.value import parts
from ortfuzz.oracles.reference.interpreter import Interpreter
from ortfuzz.oracles.reference.kernel import Unevaluable
from ortfuzz.oracles.reference.tensor import rounded


def agrees(actual, expected, *, own_rounding=False):
    """With `own_rounding`, the expected values may be off by what computing them in their own type loses."""

    def close(a, b):
        if not is_float(b.dtype):
            return np.array_equal(a, b) or np.array_equal(a.astype(float), b.astype(float), equal_nan=True)
        a, b, last_bit = a.astype(float), b.astype(float), float(ml_dtypes.finfo(b.dtype).eps)
        lost = own_rounding * 4 * max(last_bit, 1e-7) * np.abs(b).max(initial=0, where=np.isfinite(b))
        return np.allclose(a, b, 1e-3, 1e-7 + lost, equal_nan=True)

    ours, theirs = parts(actual), parts(expected)
    return len(ours) == len(theirs) and all(
        (a.dtype, a.shape) == (b.dtype, b.shape) and (np.array_equal(a, b) if b.dtype == object else close(a, b))
        for a, b in zip(ours, theirs, strict=True)
    )


def reference_fault(case):
    """How the entries or the reference fall short of a node test, or ""."""
    try:
        broken, evaluation = case_types(case).broken_rule, Interpreter(case).evaluate()
    except InvalidGraph as error:
        return f"refused: {error}"
    except Unevaluable as error:
        return f"no result: {error}"
    if broken or evaluation.gaps:
        return f"refused: {broken}" if broken else f"no result: {evaluation.gaps[0]}"
    results = rounded(evaluation.outputs)
    for name, expected in case.expected.items():
        if not agrees(results[name], expected, own_rounding=True):
            why = getattr(evaluation.outputs[name], "arbitrary", "")
            return f"arbitrary: {why}" if why else f"differs: {name} is {results[name]!r}, not {expected!r}"
    return ""
