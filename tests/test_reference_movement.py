"""The reference for operators that move, index and multiply, where ONNX's node tests say nothing."""

import numpy as np
import pytest

from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation
from ortfuzz.oracles.reference.nodes import own_kernels


def computed(name, *operands, opset=21, **attributes):
    """A masked element comes back as None."""
    domain, _, op = name.rpartition(":")
    arrays = [np.array(each, object if isinstance(np.ravel(each)[0], str) else None) for each in operands]
    call = Invocation(op, opset, attributes, 4, dtypes=[each.dtype for each in arrays])
    result = own_kernels()[domain, op](call, *arrays)
    return [each.tolist() for each in result] if isinstance(result, list) else result.tolist()


def test_a_border_is_open_only_where_it_would_repeat_a_cropped_element():
    assert computed("Pad", [1, 2, 3, 4], [-1, 2], mode="reflect") == [2, 3, 4, 3, 2]
    assert computed("Pad", [1, 2, 3, 4], [-1, 1], mode="wrap") == [2, 3, 4, None]
    assert computed("Pad", [1, 2], [-3, 3], 7) == [7, 7]


def test_a_backward_slice_that_starts_before_the_axis_takes_its_first_element():
    assert computed("Slice", [5, 6, 7], [-9], [-9], [0], [-1]) == [5]


def test_a_scatter_is_open_only_where_updates_disagree_or_overflow():
    assert computed("ScatterElements", [0, 0, 0], [0, -3, 1, 1], [5, 6, 7, 7]) == [None, 7, 0]
    assert computed("ScatterND", [2**62, 1], [[0], [1], [-1]], [2**62, 2, 3], reduction="add") == [None, 6]


def test_an_integer_product_is_open_only_where_it_overflows():
    assert computed("MatMul", [[2**62, 1], [3, 1]], [4, 5]) == [None, 17]


def test_unique_orders_slices_of_strings():
    rows = [["b", "a"], ["a", "c"], ["b", "a"]]
    assert computed("Unique", rows, axis=0) == [[["a", "c"], ["b", "a"]], [1, 0], [1, 0, 1], [1, 2]]


def test_murmur_hash_gives_the_published_values():
    assert computed("com.microsoft:MurmurHash3", ["", "foo", "test"]) == [0, 4138058784, 0xBA6BD213]
    assert computed("com.microsoft:MurmurHash3", [""], seed=1) == [0x514E28B7]


def test_time_warping_takes_the_cheapest_path_and_leaves_a_tie_open():
    assert computed("com.microsoft:DynamicTimeWarping", [[1.0, 1, 9], [9, 9, 1]]) == [[0, 0, 1], [0, 1, 2]]
    with pytest.raises(Arbitrary):
        computed("com.microsoft:DynamicTimeWarping", [[1.0, 0], [9, 1]])
