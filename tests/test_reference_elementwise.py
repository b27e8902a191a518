"""The reference's elementwise operators, casts and reductions, where onnx's node tests do not reach."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from ortfuzz.oracles.reference.kernels.casts import to_narrow_float
from ortfuzz.oracles.reference.nodes import Disturbance, evaluate_node
from ortfuzz.oracles.reference.tensor import Tensor

INF, NAN, LOWEST = np.inf, np.nan, float(np.finfo(np.float32).min)
MOST = 2**63 - 1


def result(op, *inputs, dtype=np.int64, opset=21, **attributes):
    """The first output as a flat list, with None for each element that is open."""
    node = helper.make_node(op, [f"x{slot}" for slot in range(len(inputs))], ["y"], **attributes)
    held = [Tensor.of(each if isinstance(each, np.ndarray) else np.array(each, dtype)) for each in inputs]
    with np.errstate(all="ignore"):
        tensor = evaluate_node(node, opset, held, Disturbance(), 0)[0]
    assert not tensor.arbitrary
    return np.ma.array(tensor.values, mask=False if tensor.undefined is None else tensor.undefined).ravel().tolist()


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        ("Add", ([MOST, MOST - 1], [1, 1]), [None, MOST]),
        ("Mul", ([2**32, 3037000499], [2**32, 3037000499]), [None, 3037000499**2]),
        ("Abs", ([-MOST - 1, -MOST],), [None, MOST]),
        ("Div", ([-MOST - 1, -MOST, -7], [-1, 2, 2]), [None, -(MOST // 2), -3]),
        ("Mod", ([-MOST - 1, -MOST], [-1, 10]), [0, -MOST % 10]),
        ("Pow", ([3, 3, -1, 2], [39, 40, MOST, -1]), [3**39, None, -1, 0]),
        ("ReduceSum", ([[2**53, 1], [MOST, 1]], [1]), [2**53 + 1, None]),
        ("ReduceMean", ([[2**60, 2**60 + 2], [-3, 0]], [1]), [2**60 + 1, -1]),
        ("CumSum", ([MOST - 1, 1, 1], 0), [MOST - 1, MOST, None]),
    ],
)
def test_integers_are_exact_and_only_an_overflow_is_open(op, inputs, expected):
    assert result(op, *inputs) == expected


def test_masked_scores_stay_judged():
    assert result("Add", [1, 1], [-INF, LOWEST], dtype=np.float32) == [-INF, LOWEST]
    assert result("Softmax", [[2, -INF, 2], [LOWEST, 0, LOWEST]], dtype=np.float32) == [0.5, 0, 0.5, 0, 1, 0]


def test_a_nan_leaves_only_its_own_row_open():
    assert result("ArgMax", [[NAN, NAN], [1, 2]], dtype=np.float32, axis=1) == [None, 1]
    assert result("ReduceMax", [[NAN, 5], [1, 2]], dtype=np.float32, axes=[1], opset=13) == [None, 2]


def test_casts_reach_the_ends_of_64_bits():
    floats = [2.0**63, -(2.0**63), -0.9]
    assert result("Cast", floats, dtype=np.float64, to=TensorProto.INT64) == [None, -(2**63), 0]
    assert result("Cast", floats, dtype=np.float64, to=TensorProto.UINT64) == [2**63, None, 0]
    assert result("Cast", [str(MOST)], dtype=object, to=TensorProto.INT64) == [MOST]


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"])
def test_every_half_rounds_to_a_narrow_float_as_in_ml_dtypes(name):
    dtype, halves = np.dtype(getattr(ml_dtypes, name)), np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ours, theirs = to_narrow_float(halves.astype(np.float64), dtype, saturate=False), halves.astype(dtype)
        np.testing.assert_array_equal(ours.astype(np.float32), theirs.astype(np.float32))
