"""Signatures, on messages recorded from ORT."""

import pytest

from ortfuzz.oracles.declarations import is_unsupported
from ortfuzz.oracles.logs import interrupted_transformers
from ortfuzz.oracles.signatures import signature, similar

COUNT = "[ONNXRuntimeError] : 1 : FAIL : This is an invalid model. The sum of input arg count is not equal to size of input defs in node ({})"
DANGLING = "[ONNXRuntimeError] : 2 : INVALID_ARGUMENT : Invalid model. Node input '{}' is not a graph input, initializer, or output of a previous node."
UNSORTED = "Nodes in a graph must be topologically sorted, however input 'n' of node: \nname:  OpType: {}\n is not output of any previous nodes."
RESHAPE = (
    "[ONNXRuntimeError] : 1 : FAIL : Non-zero status code returned while running Reshape node. Name:'{}' Status Message: "
    "/onnxruntime_src/onnxruntime/core/providers/cpu/tensor/reshape_helper.h:{} onnxruntime::ReshapeHelper::ReshapeHelper("
    "const onnxruntime::TensorShape&, onnxruntime::TensorShapeVector&, bool) input_shape_size == size was false. "
    "The input tensor cannot be reshaped to the requested shape. Input shape:{}, requested shape:{{4,3,4}}"
)


@pytest.mark.parametrize(
    "pair",
    [
        (COUNT.format(""), COUNT.format("/model/layers.0/attn/GroupQueryAttention")),
        (DANGLING.format("d"), DANGLING.format("/layer.3/Cast_output_0")),
        (DANGLING.format("d"), DANGLING.format("my tensor\nof two lines")),
        (UNSORTED.format("Tile"), UNSORTED.format("Mul")),
        (RESHAPE.format("", 45, "{0,3,4}"), RESHAPE.format("r_7", 47, "{0,9}")),
    ],
)
def test_names_shapes_and_line_numbers_leave_a_signature_alone(pair):
    assert signature(pair[0]) == signature(pair[1])


def test_different_failures_have_unlike_signatures():
    assert not similar(signature(COUNT.format("")), signature(DANGLING.format("d")))
    assert "'__n < this->size()'" in signature("SIGABRT: Assertion '__n < this->size()' failed")


def test_a_declared_limit_is_unsupported_and_a_broken_graph_is_not():
    assert is_unsupported("Status Message: attention_bias is not supported in GroupQueryAttention cuda kernel.")
    assert is_unsupported("Unsupported model IR version: 10, max supported IR version: 9")
    assert not is_unsupported(COUNT.format(""))


def test_the_interrupted_transformer_is_the_successor_at_the_matching_position():
    log = "GraphTransformer C modified: 0 with status: OK\nGraphTransformer Twice modified: 0 with status: OK\n"
    assert interrupted_transformers(log, ["A", "Twice", "B", "C", "Twice", "D"]) == ["D", "B"]
    assert interrupted_transformers(log + "Applying graph transformer E on step 1.", []) == ["E"]


@pytest.mark.parametrize(
    ("linux", "windows"),
    [
        (
            "Mismatch. T !=N11onnxruntime17PrimitiveDataTypeIhEE",
            "Mismatch. T !=class onnxruntime::PrimitiveDataType<unsigned char>",
        ),
        (
            "graph.cc:41 AddValue It is there already",
            "graph.cc:41 onnxruntime::QDQ::`anonymous-namespace'::AddValue It is there already",
        ),
    ],
)
def test_types_and_short_places_read_alike_from_both_compilers(linux, windows):
    assert signature(linux) == signature(windows)
