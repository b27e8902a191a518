"""A model's inputs and weights: the forms that users have them in, and those that are invented."""

import base64
import io
import json

import numpy as np
import onnx
import pytest
from support import HARMLESS, NEW_CPU, OLD_CPU, model_of, ortfuzz, saved

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.triage.subject import Request, open_subject

X = np.float32([[1, -2, 3], [4, 5, -6]])
SEQUENCE = "g (seq(float[3]) x) => (float[?] y) { y = ConcatFromSequence<axis = 0>(x) }"
# As skl2onnx writes a ColumnTransformer that refuses unknown categories.
COLUMNS = """g (string[n,2] words, float[n,1] code) => (float[n,1,2] a, float[n,1,3] b, float[n,1,2] c) <int64[1] first = {0}, int64[1] second = {1}> {
    u = Gather<axis = 1>(words, first)  a = ai.onnx.ml.OneHotEncoder<cats_strings = ["red", "grün"], zeros = 0>(u)
    v = ai.onnx.ml.ArrayFeatureExtractor(words, second)  b = ai.onnx.ml.OneHotEncoder<cats_strings = ["S", "M", "L"], zeros = 0>(v)
    w = Cast<to = 7>(code)  c = ai.onnx.ml.OneHotEncoder<cats_int64s = [404, 500], zeros = 0>(w) }"""
# With one row, the padding that the fusion loses never meets the second half of the image.
WRONG_FROM_TWO_ROWS = """g (float[batch,1,2,2] x) => (float[?,1,3,3] y) <int64[8] p = {0,0,1,1,0,0,1,1}, int64[1] one = {1}, int64[1] end = {99}> {
    s = Slice(x, one, end)  a = Abs(s)  n = Neg(a)  t = Pad(n, p)  y = MaxPool<kernel_shape = [2, 2]>(t) }"""


def feeds_of(model, inputs):
    with open_subject(Request(model, inputs=inputs)) as subject:
        return [case.feeds for case in subject.cases().values()]


def as_polygraphy_saves(array):
    np.save(content := io.BytesIO(), array)
    return {"array": base64.b64encode(content.getvalue()).decode(), "polygraphy_class": "ndarray"}


def external(tensor, location):
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)


def test_every_form_of_inputs_gives_the_same_feeds(tmp_path):
    model = saved(tmp_path / "m.onnx", HARMLESS)
    (tmp_path / "folder").mkdir()
    np.save(tmp_path / "folder/x.npy", X)
    np.save(tmp_path / "any name.npy", np.asfortranarray(X))
    (tmp_path / "plain.json").write_text(json.dumps({"x": X.tolist()}), encoding="utf-16")
    (tmp_path / "polygraphy.json").write_text(json.dumps([{"x": as_polygraphy_saves(X)}] * 2))
    for name, count in {"folder": 1, "any name.npy": 1, "plain.json": 1, "polygraphy.json": 2}.items():
        assert [(each["x"].dtype, each["x"].tolist()) for each in feeds_of(model, tmp_path / name)] == [
            (X.dtype, X.tolist())
        ] * count


def test_inputs_that_cannot_be_placed_are_refused_by_their_cause(tmp_path):
    model = saved(tmp_path / "m.onnx", "g (float[2,3] x, float[2,3] w) => (float[2,3] y) { y = Add(x, w) }")
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "outputs.json").write_text(json.dumps({"lst": [], "polygraphy_class": "RunResults"}))
    for name, words in {"x.npy": "holds one array", "outputs.json": "--save-inputs"}.items():
        with pytest.raises(BadInput, match=words):
            feeds_of(model, tmp_path / name)


def test_a_sequence_is_read_or_invented(tmp_path):
    model = saved(tmp_path / "m.onnx", SEQUENCE)
    np.savez(tmp_path / "x.npz", x=list(X))
    assert [each.tolist() for each in feeds_of(model, tmp_path / "x.npz")[0]["x"]] == X.tolist()
    assert ortfuzz("check", model, "--ort", NEW_CPU).status == 0


def test_an_encoder_is_fed_the_categories_of_its_own_column(tmp_path):
    run = ortfuzz("check", saved(tmp_path / "m.onnx", COLUMNS), "--ort", NEW_CPU)
    assert (run.status, {each["fault"] for each in run.data["data_sets"].values()}) == (0, {"none"})


def test_several_shapes_are_invented_and_each_is_printed(tmp_path):
    run = ortfuzz("check", saved(tmp_path / "m.onnx", WRONG_FROM_TWO_ROWS), "--ort", OLD_CPU)
    faults = {name: each["fault"] for name, each in run.data["data_sets"].items()}
    assert faults["invented x [1, 1, 2, 2]"] != "ort" == faults["invented x [2, 1, 2, 2]"]
    assert all(name in run.text for name in faults)
    assert [each["optimizers"] for each in run.findings] == [["Pad_Fusion"]]


def test_links_are_followed_as_in_hugging_faces_cache_and_no_further(tmp_path):
    model, blobs, snapshot = model_of(HARMLESS), tmp_path / "blobs", tmp_path / "snapshots/main"
    external(model.graph.initializer[0], "model.onnx_data")
    for folder in (blobs, snapshot):
        folder.mkdir(parents=True)
    for file in (blobs / "b2", tmp_path / "secret"):
        file.write_bytes(X[0].tobytes())
    (snapshot / "model.onnx").symlink_to(saved(blobs / "a1", model))
    (snapshot / "model.onnx_data").symlink_to("../../blobs/b2")
    assert ortfuzz("check", snapshot / "model.onnx", "--ort", NEW_CPU).status == 0
    (snapshot / "model.onnx_data").unlink()
    (snapshot / "model.onnx_data").symlink_to("../../secret")
    with pytest.raises(BadInput, match="leads outside"):
        feeds_of(snapshot / "model.onnx", None)


def test_two_bit_weights_take_a_quarter_of_a_byte_each(tmp_path):
    model = model_of("g (float s) => (float[8] y) <float[1] w = {0}> { y = DequantizeLinear(w, s) }", opset=25, ir=13)
    weight = model.graph.initializer[0]
    weight.data_type, weight.dims[0] = onnx.TensorProto.INT2, 8
    external(weight, "w.bin")
    (tmp_path / "w.bin").write_bytes(b"\x1b\xe4")
    assert ortfuzz("check", saved(tmp_path / "m.onnx", model), "--ort", NEW_CPU).status == 0


def test_an_empty_shape_with_a_vast_size_gets_a_verdict(tmp_path):
    model = saved(tmp_path / "m.onnx", f"g (float[0,{2**62}] x) => (float[0,?] y) {{ y = Relu(x) }}")
    assert ortfuzz("check", model, "--ort", NEW_CPU).status == 125
