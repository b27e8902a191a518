"""A model's inputs and weights: the forms that users have them in, and those that are invented."""

import base64
import io
import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import HARMLESS, NEW_CPU, OLD_CPU, model_of, ortfuzz, saved

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.store.npz import load_npz, npz_bytes
from ortfuzz.fuzz.triage.subject import Request, open_subject
from ortfuzz.oracles.outcome import ON_HOST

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


def passing(tmp_path, declared):
    """A model that takes one input of a type."""
    return saved(tmp_path / "m.onnx", f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}", opset=21, ir=10)


@pytest.mark.parametrize(
    ("declared", "text"),
    [
        ("int64[1]", "[1.7]"),
        ("int64[1]", "[9223372036854775808]"),
        ("int64[1]", "[NaN]"),
        ("int64[1]", "[1e999999999]"),
        ("uint8[1]", "[-1.0]"),
        ("int4[1]", "[8]"),
        ("bool[1]", "[2]"),
        ("bool[1]", '["false"]'),
        ("float16[1]", "[70000]"),
        ("double[1]", "[1e999]"),
        ("float8e4m3fn[1]", "[Infinity]"),
        ("float[1]", "[null]"),
        ("float[1]", "null"),
        ("float[?,?]", "[[1], [1, 2]]"),
        ("string[1]", "[3]"),
        ("string[1]", r'["\ud800"]'),
        ("seq(int32[1])", "[[1], [0.5]]"),
        ("map(int64, int64)", '{"1": 0.5}'),
        ("map(int64, float)", '{"1.5": 1}'),
    ],
)
def test_a_value_that_its_type_cannot_hold_is_refused(tmp_path, declared, text):
    (tmp_path / "in.json").write_text(f'{{"x": {text}}}')
    with pytest.raises(BadInput, match="'x'"):
        feeds_of(passing(tmp_path, declared), tmp_path / "in.json")


@pytest.mark.parametrize(
    ("declared", "text", "values"),
    [
        ("int64[3]", '[2.0, 9007199254740993.0, "-9223372036854775808"]', [2, 2**53 + 1, -(2**63)]),
        ("float[3]", "[0.5, 3.4028235e38, -Infinity]", [0.5, float(np.finfo("f").max), -np.inf]),
        ("bool[2]", "[true, 0]", [True, False]),
        ("string[1]", r'["é\u0000"]', ["é\0"]),
        ("float[0]", "[]", []),
    ],
)
def test_a_value_that_its_type_holds_is_taken_as_it_is(tmp_path, declared, text, values):
    (tmp_path / "in.json").write_text(f'{{"x": {text}}}', encoding="utf-8")
    assert feeds_of(passing(tmp_path, declared), tmp_path / "in.json")[0]["x"].tolist() == values


def test_a_single_tensor_file_is_taken_unless_its_values_do_not_fit(tmp_path):
    model, file = passing(tmp_path, "uint8[1]"), tmp_path / "any.pb"
    file.write_bytes(numpy_helper.from_array(np.uint8([7])).SerializeToString())
    assert feeds_of(model, file)[0]["x"].tolist() == [7]
    file.write_bytes(onnx.TensorProto(data_type=onnx.TensorProto.UINT8, dims=[1], int32_data=[300]).SerializeToString())
    with pytest.raises(BadInput, match="cannot hold"):
        feeds_of(model, file)


def test_bytes_are_read_as_utf_8(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.array(["grün".encode()]))
    assert feeds_of(passing(tmp_path, "string[1]"), tmp_path / "in.npz")[0]["x"].tolist() == ["grün"]


def test_a_string_keeps_its_last_nuls(examiner, tmp_path):
    texts = np.array(["a\0", "\0\0"], object)
    (tmp_path / "in.npz").write_bytes(npz_bytes({"x": texts}))
    with open_subject(Request(passing(tmp_path, "string[2]"), tmp_path / "in.npz")) as subject:
        assert examiner(NEW_CPU).harness.session(subject.case, ON_HOST).outputs["y"].tolist() == texts.tolist()
    nested = model_of("g (seq(string[2]) s, map(string, string) m) => (string[2] y) { y = Identity(s) }")
    loaded = load_npz(io.BytesIO(npz_bytes({"s": [texts], "m": {"k\0": "v\0"}})), nested)
    assert (loaded["s"][0].tolist(), loaded["m"]) == (texts.tolist(), {"k\0": "v\0"})


def choice(condition, then="r = Constant<value_int = 1>()", otherwise="q = Constant<value_int = 0>()", names="rq"):
    first, second = names
    return f"If({condition})<then_branch = t () => (int64 {first}) {{ {then} }}, else_branch = e () => (int64 {second}) {{ {otherwise} }}>"


INNER = "r = " + choice("d", "u = Constant<value_int = 2>()", "v = Constant<value_int = 1>()", "uv")
FIRST_SIZE = "s = Shape(x)  z = Constant<value_int = 0>()  n = Gather(s, z)"
BRANCHING = {
    "a flag": ("bool[1] c", "", {0, 1}),
    "three flags": ("bool a, bool b, bool d", "n = Not(b)  m = And(a, n)  c = And(m, d)", {0, 1}),
    "an integer": ("int64 x", "k = Constant<value_int = 42>()  c = Equal(x, k)", {0, 1}),
    "a band": ("float x", "k = Constant<value_float = 7.0>()  l = Constant<value_float = 7.1>()  a = Greater(x, k)  b = Less(x, l)  c = And(a, b)", {0, 1}),
    "a sum": ("float[n,3] x", "k = Constant<value_float = 100.0>()  s = ReduceSum<keepdims = 0>(x)  c = Greater(s, k)", {0, 1}),
    "a word": ("string x", 'k = Constant<value_string = "fast">()  c = Equal(x, k)', {0, 1}),
    "no past": ("float[past_length,2] x", f"{FIRST_SIZE}  c = Equal(n, z)", {0, 1}),
    "a long axis": ("float[?,2] x", f"{FIRST_SIZE}  k = Constant<value_int = 64>()  c = Greater(n, k)", {0, 1}),
    "an optional": ("optional(float[1]) x", "c = OptionalHasElement(x)", {0, 1}),
    "a sequence": ("seq(float[1]) x", "n = SequenceLength(x)  k = Constant<value_int = 4>()  c = Greater(n, k)", {0, 1}),
    "nested": ("bool c, float[n] x", f"{FIRST_SIZE}  k = Constant<value_int = 9>()  d = Equal(n, k)", {0, 1, 2}),
}  # fmt: skip


@pytest.mark.parametrize("name", BRANCHING)
def test_invented_inputs_take_every_branch(examiner, tmp_path, name):
    inputs, nodes, branches = BRANCHING[name]
    text = f"g ({inputs}) => (int64 y) {{ {nodes}  y = {choice('c', INNER) if 2 in branches else choice('c')} }}"
    with open_subject(Request(saved(tmp_path / "m.onnx", text, opset=19))) as subject:
        outcomes = [examiner(NEW_CPU).harness.session(case, ON_HOST) for case in subject.cases().values()]
    assert {each.outputs["y"].item() for each in outcomes} == branches


def test_a_bug_in_either_branch_is_found(tmp_path):
    wrong = "o = Constant<value = int32 {1}>()  a = Constant<value = int32 {7}>()  b = Add(x, a)  w = Div(o, b)  m = Mul(w, b)  NAME = Cast<to = 7>(m)"
    for branches in ({"then": wrong.replace("NAME", "r")}, {"otherwise": wrong.replace("NAME", "q")}):
        text = f"g (bool c, int32 x) => (int64 y) {{ y = {choice('c', **branches)} }}"
        run = ortfuzz("check", saved(tmp_path / "m.onnx", text), "--ort", NEW_CPU)
        assert (run.status, run.findings[0]["optimizers"]) == (1, ["DivMulFusion"])


def test_invented_inputs_give_one_name_one_size(tmp_path):
    model = saved(tmp_path / "m.onnx", "g (float[n,3] x, float[n] n) => (float[n] y) { y = Neg(n) }")
    for options in ({"shapes": ["x=5,3"]}, {"free_dimensions": ["n=5"]}):
        with open_subject(Request(model, **options)) as subject:
            assert {(each.feeds["x"].shape, each.feeds["n"].shape) for each in subject.cases().values()} == {
                ((5, 3), (5,))
            }
    with pytest.raises(BadInput, match="'n' two sizes"), open_subject(Request(model, shapes=["x=5,3", "n=4"])):
        pass
    text = """g (float[b,s,32] q, float[b,heads,past,size] k, float[b,heads,past,size] v, int32[b] lengths, int32 total, float[heads,size] other)
        => (float[b,s,?] y) { y, pk, pv = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(q, "", "", k, v, lengths, total) }"""
    for feeds in feeds_of(saved(model, text), None):
        assert feeds["other"].shape == feeds["k"].shape[1::2] == (1, 8)
