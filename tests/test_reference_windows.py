"""The reference for windows, resizing and norms, where ONNX's node tests say nothing."""

import numpy as np
import pytest

from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined
from ortfuzz.oracles.reference.nodes import own_kernels


def computed(name, *operands, outputs=1, tie=0.0, **attributes):
    """The last output, flat. A masked element comes back as None."""
    domain, _, op = name.rpartition(":")
    arrays = [None if each is None else np.array(each) for each in operands]
    result = own_kernels()[domain, op](Invocation(op, 22, attributes, outputs, tie=tie), *arrays)
    return (result[outputs - 1] if isinstance(result, list) else result).ravel().tolist()


@pytest.mark.parametrize("tie", [-1.0, 0.0, 1.0])
def test_a_tie_between_given_sizes_has_one_outcome(tie):
    # The points are 7/6, 9/2, 47/6, 67/6, 29/2 and 107/6.
    for mode, pixels in (("round_prefer_ceil", [1, 5, 8, 11, 15, 18]), ("round_prefer_floor", [1, 4, 8, 11, 14, 18])):
        assert computed("Resize", np.arange(20), None, None, [6], nearest_mode=mode, tie=tie) == pixels


def test_a_tie_of_a_rounded_scale_falls_either_way():
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    operands = np.arange(12), None, [float(np.float32(1.1))]
    assert [computed("Resize", *operands, tie=tie, **how)[11] for tie in (-1.0, 1.0)] == [9, 10]


def test_the_index_of_a_maximum_is_open_only_where_it_is_tied():
    assert computed("MaxPool", [[[1.0, 3.0, 3.0, 2.0]]], outputs=2, kernel_shape=[2]) == [1, None, 2]


def test_what_ceil_mode_adds_is_not_counted_as_padding():
    how = {"kernel_shape": [2], "strides": [2], "pads": [1, 0], "ceil_mode": 1, "count_include_pad": 1}
    assert computed("AveragePool", [[[2.0, 4.0, 6.0, 8.0]]], **how) == [1, 5, 8]


def test_same_leaves_one_spare_element_at_the_end_and_more_open():
    how = {"auto_pad": "SAME_LOWER", "strides": [3]}
    assert computed("Conv", [[[1.0, 2.0, 3.0, 4.0, 5.0]]], [[[2.0]]], **how) == [2, 8]
    with pytest.raises(Undefined):
        computed("Conv", [[[1.0, 2.0, 3.0]]], [[[2.0]]], **how)


def test_regions_are_pooled_in_bins_that_overlap():
    image = np.arange(9.0).reshape(1, 1, 3, 3)
    assert computed("MaxRoiPool", image, [[0.0, 0.0, 0.0, 2.0, 2.0]], pooled_shape=[2, 2]) == [4, 5, 7, 8]


def test_a_blocked_result_is_open_where_the_block_decides_it():
    image = np.arange(32.0).reshape(1, 16, 1, 2)
    reordered = computed("com.microsoft.nchwc:ReorderInput", image)
    assert reordered == [*range(0, 16, 2), *[None] * 16, *range(17, 32, 2)]


def test_upsample_is_open_at_a_fractional_scale_and_fixed_at_a_whole_one():
    assert computed("Upsample", [1.0, 2.0], [2.0]) == [1, 1, 2, 2]
    with pytest.raises(Arbitrary):
        computed("Upsample", [1.0, 2.0, 3.0], [1.25])
