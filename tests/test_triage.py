"""`check` and `triage`, on models as users send them."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from google.protobuf import text_format
from onnx import numpy_helper
from support import (
    HARMLESS,
    INTEGER_RECIPROCAL,
    NEW,
    NEW_CPU,
    OLD,
    OLD_CPU,
    PADDED_MAX_POOL,
    ROOT,
    WHERE_WITHOUT_ZERO_POINT,
    catalog_for,
    model_of,
    ortfuzz,
    recipe,
    saved,
)

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.investigate.diagnosis import diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.triage.parsing import parse_model
from ortfuzz.fuzz.triage.subject import Request, open_subject
from ortfuzz.generators.recipe import Twist
from ortfuzz.oracles.outcome import Target

TWO_BUGS = """g (bool[2] c, uint8[2] x, float[1,1,2,2] image) => (uint8[2] y, float[1,1,3,3] pooled)
    <float s = {0.5}, float k = {1}, uint8 z = {0}, int64[8] p = {0,0,1,1,0,0,1,1}, float[4] acme_weights = {-1.25,-2.75,-3.5,-4.125}, int64[4] square = {1,1,2,2}> {
    d = DequantizeLinear(x, s)  w = Where(c, d, k)  y = QuantizeLinear(w, s, z)
    r = Reshape(acme_weights, square)  a = Add(image, r)  t = Pad(a, p)  pooled = MaxPool<kernel_shape = [2, 2]>(t) }"""


def opened(path, **options):
    with open_subject(Request(path, **options)) as subject:
        return subject


def with_external(folder, location, dims=(3,), text=HARMLESS):
    model = model_of(text)
    tensor = model.graph.initializer[0]
    tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=1, dims=dims, data_location=1))
    tensor.external_data.add(key="location", value=location)
    folder.mkdir(exist_ok=True)
    return saved(folder / "model.onnx", model)


def test_two_bugs_are_found_in_turn_with_a_verified_workaround_and_nothing_private(tmp_path):
    model = model_of(TWO_BUGS)
    model.doc_string = model.producer_name = model.graph.node[0].name = "acme"
    path = saved(tmp_path / "мо дель; $(x).onnx", model)
    run = ortfuzz("triage", path, "--ort", OLD_CPU, "--out", tmp_path / "store")
    assert (run.status, run.data["fault"]) == (1, "ort")
    assert sorted(each["optimizers"][0] for each in run.findings) == ["Pad_Fusion", "WhereDummyDq"]
    assert run.data["workaround"]["verified"]
    assert path.read_bytes() == model.SerializeToString()
    for file in (tmp_path / "store").glob("[!.]*/*/*.*"):
        assert not any(
            secret in file.read_bytes() for secret in (b"acme", b"pooled", np.float32(-2.75).tobytes(), b"-2.75")
        )
    disabled = f"optimization.disable_specified_optimizers={';'.join(run.data['workaround']['disabled_optimizers'])}"
    assert ortfuzz("check", path, "--ort", OLD_CPU, "--session-option", disabled).status == 0
    again = ortfuzz("triage", path, "--ort", OLD_CPU, "--out", tmp_path / "store")
    assert [each["known"] for each in again.findings] == [True, True]


@pytest.mark.parametrize(
    ("text", "opset", "build", "status"),
    [
        (HARMLESS, 17, OLD_CPU, 0),
        (PADDED_MAX_POOL, 17, OLD_CPU, 1),
        ("g (float[2] x, int64[2] w) => (float[2] y) { y = Add(x, w) }", 17, OLD_CPU, 2),
        (HARMLESS, 28, OLD_CPU, 125),
    ],
    ids=["clean", "bug", "invalid", "too new"],
)
def test_exit_status_of_check(tmp_path, text, opset, build, status):
    assert ortfuzz("check", saved(tmp_path / "m.onnx", text, opset=opset), "--ort", build).status == status


def test_the_catalogue_is_consulted_without_a_store(tmp_path):
    listed = ROOT / "crashers/DivMulFusion/3b88e034"
    same, other = (
        ortfuzz("triage", model, "--ort", NEW_CPU, "--out", tmp_path / model.stem).findings[0]
        for model in (listed, saved(tmp_path / "m.onnx", INTEGER_RECIPROCAL))
    )
    assert (same["known_as"], same["similar"]) == (str(listed), [])
    assert str(listed) in [each["path"] for each in other["similar"]]


def test_a_shape_conflict_that_folding_reveals_is_not_blamed_on_ort(examiner, tmp_path):
    text = """g (float[1,1] a, float[1,1,1] b) => (float[?,?,?] y) <bool[1] c = {0}, int64[3] d = {1,1,1}, int64[3] e = {1,2,1}> {
        s = Where(c, d, e)  w = Expand(a, s)  y = Concat<axis = 2>(b, w) }"""
    case = opened(saved(tmp_path / "m.onnx", text)).case
    faults = [diagnose(Investigator([examiner(NEW_CPU)]), case, invented=each).fault for each in (False, True)]
    assert faults == ["model", "unknown"]


def test_a_cuda_crasher_is_beyond_a_cpu_build():
    crasher = ROOT / "corpus/GroupQueryAttentionFusion/3d836aeb"
    assert [ortfuzz("check", crasher, "--ort", build).status for build in (OLD, NEW, NEW_CPU)] == [1, 0, 125]


def test_absent_weights_past_protobufs_limit_are_made_up(tmp_path):
    text = WHERE_WITHOUT_ZERO_POINT.replace(
        ") => (uint8[2] y) <", ", int64[1] row) => (uint8[2] y, float[1,23200] e) <float[1] table = {0}, "
    )
    path = with_external(
        tmp_path / "model", "weights.bin", (23200, 23200), text.replace("d = ", "e = Gather(table, row) d = ")
    )
    run = ortfuzz("triage", path, "--ort", OLD_CPU, "--out", tmp_path / "store")
    assert (run.findings[0]["optimizers"], run.findings[0]["nodes"]) == (["WhereDummyDq"], 3)
    assert [each.name for each in path.parent.iterdir()] == ["model.onnx"]
    with open_subject(Request(path)) as subject:
        assert subject.limits(None, None).memory > psutil.virtual_memory().total / 2


def test_the_same_model_in_every_form(tmp_path):
    model, wanted = model_of(HARMLESS), ["Add", "Relu"]
    unsorted = model_of("g (float[n,3] x) => (float[n,3] y) <float[3] b = {1, 2, 3}> { y = Relu(t)  t = Add(x, b) }")
    (tmp_path / "text.onnxtxt").write_text(onnx.printer.to_text(model).replace("\n", "\r\n"), encoding="utf-16")
    onnx.save(model, tmp_path / "m.json")
    external = with_external(tmp_path / "folder", "b.bin")
    (external.parent / "b.bin").write_bytes(np.float32([1, 2, 3]).tobytes())
    with zipfile.ZipFile(tmp_path / "sent.zip", "w") as archive:
        for file in external.parent.iterdir():
            archive.write(file, f"inner folder/{file.name}")
    for path in (
        saved(tmp_path / "u.onnx", unsorted),
        tmp_path / "text.onnxtxt",
        tmp_path / "m.json",
        external,
        external.parent,
        tmp_path / "sent.zip",
    ):
        graph = opened(path).case.model.graph
        assert ([node.op_type for node in graph.node], numpy_helper.to_array(graph.initializer[0]).tolist()) == (
            wanted,
            [1, 2, 3],
        )


def test_inputs_come_from_a_data_set_or_are_invented_to_a_shape(tmp_path):
    path = saved(tmp_path / "model.onnx", HARMLESS)
    assert [opened(path, shapes=[text]).case.feeds["x"].shape for text in ("x=5x3", "n=7")] == [(5, 3), (7, 3)]
    (tmp_path / "test_data_set_0").mkdir()
    (tmp_path / "test_data_set_0/input_0.pb").write_bytes(
        numpy_helper.from_array(np.ones((4, 3), np.float32)).SerializeToString()
    )
    assert (
        opened(tmp_path).case.feeds["x"].shape
        == opened(path, inputs=tmp_path / "test_data_set_0").case.feeds["x"].shape
        == (4, 3)
    )


def test_invented_lengths_let_gqa_run_with_symbolic_shapes(examiner, tmp_path):
    on = examiner(NEW)
    symbolic = [Twist("dimensions", name, (None, "unknown")) for name in ("past_key", "past_value")]
    case = catalog_for(on).case(recipe("gqa_rotary_block", the_step="a later chunk").plus(*symbolic))
    subject = opened(saved(tmp_path / "m.onnx", case.model))
    assert diagnose(Investigator([on]), subject.case, invented=True).grid["cpu"]["disable"] == "ok"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\x14\0\0\0ORTM\0\0", "ORT format"),
        (pickle.dumps({}), "pickle"),
        (model_of(HARMLESS).SerializeToString()[:40], "truncated"),
        (b"just some words", "is text, but not an ONNX model"),
        (b"g () => () " + b"{" * 5000, "nests deeper"),
        (model_of("g (float[1] x) => (float[1] a) { a = Add(x, b)  b = Abs(a) }").SerializeToString(), "cycle"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, words):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(BadInput, match=words):
        opened(tmp_path / "m.onnx")


def test_a_file_past_2_gib_is_refused_unread(tmp_path):
    with (tmp_path / "m.onnx").open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(BadInput, match="2 GiB"):
        opened(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"z": np.ones((1, 3), np.float32)}, "lacks the input 'x' and has 'z'"),
        ({"x": np.ones((1, 3))}, "is float64, but the model wants float"),
        ({"x": np.ones((1, 4), np.float32)}, r"has shape \[1, 4\]"),
        ({"x": np.array([{}])}, "pickle"),
    ],
)
def test_wrong_inputs_are_named(tmp_path, arrays, words):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(BadInput, match=words):
        opened(saved(tmp_path / "m.onnx", HARMLESS), inputs=tmp_path / "x.npz")


@pytest.mark.parametrize(
    "location", ["../outside.bin", "{}/outside.bin", "link.bin", "..\\outside.bin", "C:\\outside.bin"]
)
def test_external_data_may_not_leave_the_folder(tmp_path, location):
    (tmp_path / "outside.bin").write_bytes(bytes(12))
    path = with_external(tmp_path / "model", location.format(tmp_path))
    (path.parent / "link.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(BadInput, match="leads outside"):
        opened(path)


@pytest.mark.parametrize(
    ("name", "mode", "words"), [("../model.onnx", 0o100644, "leads outside"), ("model.onnx", 0o120777, "symbolic link")]
)
def test_archive_members_may_not_leave_the_folder(tmp_path, name, mode, words):
    with zipfile.ZipFile(tmp_path / "sent.zip", "w") as archive:
        member = zipfile.ZipInfo(name)
        member.external_attr = mode << 16
        archive.writestr(member, "x")
    with pytest.raises(BadInput, match=words):
        opened(tmp_path / "sent.zip")


def test_a_log_alone_names_the_optimizer_and_the_known_crasher(examiner, tmp_path):
    on = examiner(OLD)
    for option in (("the rotary", "ai.onnx without position ids"), ("GQA has attention_bias", True)):
        case = catalog_for(on).case(recipe("gqa_rotary_block").plus(Twist("option", *option)))
        outcome = on.harness.session(case, Target("cuda", "all"), run=False)
        pasted = (
            outcome.log + "\nAborted (core dumped)"
            if outcome.status == "crash"
            else outcome.message.replace(" of ", "\nof ")
        )
        (tmp_path / "log.txt").write_text(pasted)
        run = ortfuzz("triage", "--log", tmp_path / "log.txt", "--ort", OLD, "--out", tmp_path)
        assert run.data["log"]["optimizers"] == ["GroupQueryAttentionFusion"]
        assert [Path(each["path"]).parents[1].name for each in run.findings] == ["corpus"]


def test_a_log_of_an_unknown_abort_names_the_successor_of_its_last_line(examiner, tmp_path):
    subject = opened(saved(tmp_path / "m.onnx", WHERE_WITHOUT_ZERO_POINT))
    (tmp_path / "log.txt").write_text(examiner(OLD_CPU).harness.session(subject.case, Target("cpu", "all")).log)
    run = ortfuzz("triage", "--log", tmp_path / "log.txt", "--ort", OLD_CPU, "--out", tmp_path)
    assert run.data["log"]["optimizers"][0] == "WhereDummyDq"


def test_an_arrow_in_a_string_does_not_make_a_textproto_onnxs_own_syntax(tmp_path):
    model = model_of(HARMLESS)
    model.doc_string = 'x => "y"'
    (path := tmp_path / "m.textproto").write_text("# a => b\n" + text_format.MessageToString(model))
    assert parse_model(path) == model


def test_a_crashers_model_alone_comes_with_a_pointer_to_its_folder():
    (folder,) = (ROOT / "tests/stores/format-1").glob("Pad-*")
    assert f"Give its folder, {folder}, for" in ortfuzz("check", folder / "model.onnx", "--ort", NEW_CPU).text
