"""Signatures, on messages recorded from ORT, and telling causes apart."""

from dataclasses import replace

import pytest

from ortfuzz.oracles.causes import Causes
from ortfuzz.oracles.finding import Finding, Kind, Symptom
from ortfuzz.oracles.logs import interrupted_transformers
from ortfuzz.oracles.outcome import Target
from ortfuzz.oracles.signatures import is_unsupported, signature, similar

COUNT = "[ONNXRuntimeError] : 1 : FAIL : This is an invalid model. The sum of input arg count is not equal to size of input defs in node ({})"
DANGLING = "[ONNXRuntimeError] : 2 : INVALID_ARGUMENT : Invalid model. Node input '{}' is not a graph input, initializer, or output of a previous node."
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


def finding(kind, themes, message="", optimizer="Fusion"):
    return Finding(Symptom(kind, Target("cpu", "basic"), message), (optimizer,), pattern="p", themes=themes)


@pytest.mark.parametrize(
    ("other", "same"),
    [
        (finding(Kind.MISMATCH, ("perm",), optimizer="FusionL2"), True),
        (finding(Kind.RUN_FAILURE, ("perm",), "Dimension mismatch"), True),
        (finding(Kind.MISMATCH, ("perm", "rank")), True),
        (finding(Kind.LOAD_FAILURE, ("any",), COUNT.format("n")), True),
        (
            finding(
                Kind.LOAD_FAILURE, ("perm",), "/src/onnxruntime/contrib_ops/cpu/table.cc:9 Build scale is no scalar"
            ),
            True,
        ),
        (finding(Kind.RUN_FAILURE, ("bias", "rank"), "Dimension mismatch"), False),
        (finding(Kind.MISMATCH, ("alpha",)), False),
        (finding(Kind.CRASH, ("perm",), "SIGSEGV"), False),
        (finding(Kind.MISMATCH, ("perm",), optimizer="Other"), False),
    ],
)
def test_one_cause_has_several_faces(other, same):
    causes = Causes()
    causes.add("first", finding(Kind.MISMATCH, ("perm",)))
    causes.add("second", finding(Kind.LOAD_FAILURE, ("bias",), COUNT.format("")))
    assert (causes.match(other) is not None) == same


@pytest.mark.parametrize(
    ("stray", "outline", "same"),
    [
        (True, "Div, Mul in int64 with wiring 2", True),
        (False, "Div, Mul in int64 with wiring 2", False),
        (True, "Div, Mul in float16 with wiring 2", False),
        (True, "Div, Cast, Mul in int32 with wiring 2", False),
    ],
)
def test_a_stray_finding_is_known_by_its_reduced_graph(stray, outline, same):
    causes = Causes()
    causes.add("first", replace(finding(Kind.MISMATCH, ("dtype",)), outline="Div, Mul in int32 with wiring 1"))
    other = replace(finding(Kind.MISMATCH, ("Cast pair",)), stray=stray, outline=outline)
    assert (causes.match(other) is not None) == same


def test_two_optimizers_that_lead_to_one_wrong_kernel_are_one_cause():
    causes = Causes()
    causes.add("first", replace(finding(Kind.MISMATCH, ("dtype",)), operator="MatMulNBits"))
    other = finding(Kind.MISMATCH, ("rank",), optimizer="Other")
    assert [causes.match(replace(other, operator=name)) for name in ("MatMulNBits", "QGemm", "")] == [
        "first",
        None,
        None,
    ]


def test_a_kernel_that_cannot_take_empty_tensors_is_one_cause_however_it_fails():
    causes = Causes()
    causes.add("known", finding(Kind.CRASH, ("zero size",), "SIGFPE"))
    assert causes.match(finding(Kind.RUN_FAILURE, ("zero size",), "CUDA error: invalid argument")) == "known"
    assert causes.match(finding(Kind.MISMATCH, ("zero size",))) is None


def test_operators_that_share_a_kernel_share_its_causes():
    def wrong(operator):
        return Finding(Symptom(Kind.MISMATCH, Target("cuda", "disable"), ""), operator=operator, pattern="p")

    causes = Causes()
    causes.add("known", wrong("LayerNormalization"))
    assert [causes.match(wrong(op)) for op in ("SimplifiedLayerNormalization", "BatchNormalization")] == ["known", None]


def test_a_lost_value_is_one_cause_whether_it_shows_at_load_or_in_a_subgraph():
    causes = Causes()
    causes.add("known", finding(Kind.LOAD_FAILURE, ("no-op",), DANGLING.format("d")))
    assert causes.match(finding(Kind.RUN_FAILURE, ("subgraph",), "Missing Input: g")) == "known"
    assert causes.match(finding(Kind.RUN_FAILURE, ("subgraph",), "Unsupported OrtValue type.")) is None


@pytest.mark.parametrize(("themes", "same"), [(("a", "b", "d"), True), (("a", "d", "e"), False), (("a", "d"), False)])
def test_two_of_three_twists_in_common_make_one_cause(themes, same):
    causes = Causes()
    causes.add("known", finding(Kind.MISMATCH, ("a", "b", "c")))
    assert (causes.match(finding(Kind.MISMATCH, themes)) == "known") is same


def test_a_kernels_refusal_is_one_cause_at_load_and_at_run_time():
    causes = Causes()
    causes.add("known", finding(Kind.LOAD_FAILURE, ("per-channel",), "/src/contrib_ops/cpu/table.cc:9 no scalar"))
    assert causes.match(finding(Kind.RUN_FAILURE, ("absent input", "per-channel"), "scale must be 1D")) == "known"
    assert causes.match(finding(Kind.MISMATCH, ("attribute axis", "per-channel"))) is None
