"""None of a user's names, numbers or strings reach a repro, unless a note names them."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import NEW_CPU, case_of, explained, model_of, ortfuzz, saved, stored

from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.reduce.problem import Problem
from ortfuzz.fuzz.reduce.reducer import concealed
from ortfuzz.fuzz.reduce.values import observe
from ortfuzz.fuzz.store.npz import npz_bytes
from ortfuzz.generators.case import Case
from ortfuzz.generators.flattening import inlined
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.validator import checker_error
from ortfuzz.oracles.given import GivenOutputs

FLOAT, INTEGER = 1234.5625, 987654321
# ReduceSum adds 64-bit integers as doubles, in every release so far.
WIDE = 2**60 + 1234567
FUNCTION = """<domain: "acme.domain", opset_import: ["": 18, "ai.onnx.ml": 3]>"""
EVERYWHERE = f"""acme (float[1,2] acme_x, int64 acme_n, bool acme_c, string[2] acme_s, seq(float[acme_size]) acme_list,
    map(string, float) acme_map) => (float[?,?] r, int64[2] l, float[?,?] f, int64 k, float[2] t, int64[?] d, string v,
    float[?,?] m, float[?] e, float[?] p) <int64[1] acme_shape = {{2}}, int64[2] acme_small = {{201, 107}}> {{
    r = ai.onnx.ml.LinearRegressor<coefficients = [{FLOAT}, 2.5], intercepts = [{FLOAT}], post_transform = "NONE">(acme_x)
    l = ai.onnx.ml.LabelEncoder<keys_strings = ["acme1", "acme2"], values_int64s = [{INTEGER}, 3]>(acme_s)
    f = acme.domain.AcmeBlock<acme_axis = 0>(acme_x, acme_c)
    c = Constant<value_int = {INTEGER}>()  k = Add(acme_n, c)  t = Reshape(acme_x, acme_shape)  d = Abs(acme_small)
    v = Constant<value_string = "acme">()  m = ai.onnx.ml.DictVectorizer<string_vocabulary = ["acme"]>(acme_map)
    e = ConcatFromSequence<axis = 0>(acme_list) }}
{FUNCTION} AcmeBlock <acme_axis, acme_slope: float = {FLOAT}> (acme_in, acme_if) => (acme_out) {{
    acme_leaky = LeakyRelu<alpha: float = @acme_slope>(acme_in)  acme_soft = Softmax<axis: int = @acme_axis>(acme_leaky)
    acme_out = If<then_branch = acme_then () => (float[?,?] acme_a) <float acme_w = {{{FLOAT}}}> {{
        acme_a = Add(acme_soft, acme_w) }}, else_branch = acme_else () => (float[?,?] acme_b) {{
        acme_b = Constant<value = float[1,1] acme_tensor {{{FLOAT}}}>() }}>(acme_if) }}"""


def with_functions(text):
    model = model_of(text, opset=18)
    model.opset_import.add(domain="acme.domain", version=1)
    return model


def leaks(content, *secrets):
    """Those that it holds as text, as raw numbers or as protobuf's."""

    def forms(secret):
        if isinstance(secret, str):
            return [secret.encode()]
        if isinstance(secret, float):
            return [str(secret)[:6].encode(), np.float32(secret).tobytes()]
        return [str(secret).encode(), np.int64(secret).tobytes(), onnx.AttributeProto(i=secret).SerializeToString()[1:]]

    return [secret for secret in secrets if any(form in content for form in forms(secret))]


def written(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    arrays = [each.tobytes() for path in files if path.suffix == ".npz" for each in np.load(path).values()]
    return b"".join([*(path.read_bytes() for path in files), *arrays])


def hidden(case, test):
    return concealed(Problem(case, [test], observe), private=True)


def test_data_are_redrawn_wherever_they_are_and_structure_stays():
    model = with_functions(EVERYWHERE)
    values, indices = (
        numpy_helper.from_array(np.float32([FLOAT]), "acme"),
        numpy_helper.from_array(np.int64([3]), "acme"),
    )
    sparse = helper.make_sparse_tensor(values, indices, [4])
    model.graph.node.append(helper.make_node("Constant", [], ["p"], "acme", "acme", sparse_value=sparse))
    feeds = {
        "acme_x": np.float32([[FLOAT, 1]]),
        "acme_n": np.array(INTEGER),
        "acme_c": np.array(True),
        "acme_s": np.array(["acme1", "acme2"], object),
        "acme_list": [np.float32([FLOAT])],
        "acme_map": {"acme": FLOAT},
    }
    assert checker_error(model) is None
    left = hidden(Case(model, feeds), lambda case: checker_error(case.model) is None)
    content = left.case.serialized + repr(left.case.feeds).encode()
    assert (leaks(content, "acme", "Acme", FLOAT, INTEGER), left.notes) == ([], ())
    graph = left.case.model.graph
    shape, small = (numpy_helper.to_array(each).tolist() for each in graph.initializer)
    assert (shape, small == [201, 107]) == ([2], False)
    assert attribute_values(graph.node[0])["post_transform"] == "NONE"
    assert attribute_values(graph.node[2]) == {"p0": 0}
    assert feeds["acme_map"] == {"acme": FLOAT}


def test_what_the_bug_needs_is_named_and_no_more_of_it_stays():
    text = f"g (float[1,4] x) => (float[?,?] y) {{ y = ai.onnx.ml.LinearRegressor<coefficients = [7.25, 2.0, {FLOAT}, 3.0]>(x) }}"
    left = hidden(case_of(text), lambda case: case.model.graph.node[0].attribute[0].floats[0] == 7.25)
    assert leaks(left.case.serialized, 7.25, FLOAT) == [7.25]
    assert ["LinearRegressor's coefficients come from the original" in each for each in left.notes] == [True]


def test_an_input_and_the_table_that_it_has_to_be_in_are_redrawn_together():
    model = model_of("""g (string[1] x) => (int64[1] y) {
        y = ai.onnx.ml.LabelEncoder<keys_strings = ["acme1", "acme2"], values_int64s = [5, 6]>(x) }""")

    def is_found(case):
        return next(iter(case.feeds.values()))[0] in attribute_values(case.model.graph.node[0])["keys_strings"]

    left = hidden(Case(model, {"x": np.array(["acme2"], object)}), is_found)
    assert leaks(left.case.serialized + npz_bytes(left.case.feeds), "acme") == []
    assert ["a, LabelEncoder's keys_strings are redrawn" in each for each in left.notes] == [True]


def test_no_draw_makes_a_tensor_huge():
    text = "g () => (int64[?] y) <int64 a = {1700000000}, int64 b = {1700000009}, int64 c = {1}> { y = Range(a, b, c) }"
    lengths = []

    def never(case):
        start, limit, delta = (numpy_helper.to_array(each) for each in case.model.graph.initializer)
        lengths.append((limit - start) // delta)

    hidden(case_of(text), never)
    assert 0 < max(lengths) < 2**21


def test_given_outputs_stay_only_as_the_one_witness_and_are_named():
    case = case_of("g (float[1] acme_x) => (float[1] acme_y) { acme_y = Abs(acme_x) }")
    case = replace(case, expected=GivenOutputs({"acme_y": np.float32([FLOAT])}))
    assert hidden(case, lambda _: True).case.expected is None
    left = hidden(case, lambda each: bool(each.expected))
    assert (list(left.case.expected), "given outputs are kept" in left.notes[-1]) == (["b"], True)


def test_triage_saves_no_secret_from_a_function_with_a_default_attribute(tmp_path):
    text = f"""acme (int64[2] acme_x) => (int64 acme_y) {{ acme_y = acme.domain.AcmeSum(acme_x) }}
        {FUNCTION} AcmeSum <acme_keep: int = 0> (a) => (b) {{ b = ReduceSum<keepdims: int = @acme_keep>(a) }}"""
    assert attribute_values(inlined(Case(with_functions(text))).model.graph.node[0]) == {"keepdims": 0}
    np.savez(tmp_path / "x.npz", acme_x=np.int64([WIDE, INTEGER + 1]))
    model, options = saved(tmp_path / "m.onnx", with_functions(text)), ("--ort", NEW_CPU, "--jobs", 1)
    run = ortfuzz("triage", model, "--inputs", tmp_path / "x.npz", *options, "--out", tmp_path / "store")
    assert (run.status, run.findings[0]["operator"]) == (1, "ReduceSum")
    assert leaks(written(tmp_path / "store"), "acme", "Acme", WIDE, INTEGER + 1, WIDE + INTEGER + 1) == []


@pytest.mark.parametrize("how", ["stopped", "flaky"])
def test_a_reduction_that_does_not_end_well_saves_no_secret_either(examiner, monkeypatch, tmp_path, how):
    case = replace(case_of("g (int64[2] x) => (int64[1] y) { y = ReduceSum(x) }"), feeds={"x": np.int64([WIDE, 0])})
    investigator = Investigator([examiner(NEW_CPU)], should_stop=lambda: how == "stopped")
    if how == "flaky":
        monkeypatch.setattr("ortfuzz.fuzz.investigate.investigator.described", lambda *_: None)
    bug = explained(examiner(NEW_CPU), case)
    assert leaks(bug.finding.symptom.message.encode(), WIDE) == [WIDE]
    stored(tmp_path, investigator.shrink(bug, private=True))
    assert leaks(written(tmp_path), WIDE) == []
