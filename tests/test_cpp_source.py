"""A crasher as a C++ test."""

import ast
import re
import shutil
import subprocess
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import HOSTILE, INTEGER_RECIPROCAL, NEW_CPU, case_of, crasher_of, hostile, ortfuzz, stored

from ortfuzz.fuzz.campaign.exporting import with_right_value
from ortfuzz.fuzz.cause.known import with_inputs
from ortfuzz.fuzz.report.cpp_literals import quoted
from ortfuzz.fuzz.report.cpp_source import cpp_test
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.generators.case import Carry, Settings
from ortfuzz.generators.steps import STEPS
from ortfuzz.oracles.outcome import Target, Witness
from ortfuzz.oracles.symptom import Kind, Symptom

THREE_AXES = "g (float[1,2,2] x) => (float[?,?,?] y) { y = LRN<size = 3>(x) }"
NO_STATE = """g (float[1] x) => (float[?,?] y) <int64 n = {1}> { "", y = Loop<body = b (int64 i, bool c, float[1] a) =>
    (bool d, float[1] e, float[1] f) { d = Identity(c)  e = Sin(a)  f = Cos(a) }>(n, "", x) }"""
NEGATED = "g (float[2] x) => (float[?] y) { y = Neg(x) }"
FREE = "g (float[n] x) => (float[?] y) { y = Neg(x) }"
X = np.array([1, 2], np.float32)
RIGHT = np.array([-1.0, -2.0])


@pytest.fixture(scope="module")
def written(examiner):
    """The test for a made-up bug, by default a wrong value of `y` by the reference."""
    base = Crasher.of(crasher_of(examiner(NEW_CPU), case_of(THREE_AXES)))

    def write(
        text=NEGATED,
        *,
        feeds=None,
        settings=None,
        expected=None,
        record=None,
        provider="cpu",
        level="disable",
        **symptom,
    ):
        if symptom.setdefault("kind", Kind.MISMATCH) is Kind.MISMATCH:
            symptom = {"output": "y", "witnesses": (Witness.REFERENCE,), "tolerance": 0.25, **symptom}
        finding = replace(base.finding, symptom=Symptom(target=Target(provider, level), message="", **symptom))
        case = replace(
            case_of(text, 21),
            feeds=None if symptom.get("at_load") else feeds or {"x": X},
            settings=settings or Settings(),
        )
        bug = replace(base, finding=finding, case=case, expected=expected, record=replace(base.record, **record or {}))
        return cpp_test(with_right_value(bug), "id", with_inputs(case))

    return write


def body(test):
    return test.text.partition("TEST(Ortfuzz")[2]


@pytest.mark.parametrize(
    ("text", "style", "line"),
    [
        (THREE_AXES, "OpTester", 'test.AddAttribute("size", int64_t{3});'),
        (INTEGER_RECIPROCAL, "TransformerTester", "TransformerLevel::Default, TransformerLevel::Level1"),
        (NO_STATE, "session", "Ort::Session(env, model.data()"),
    ],
    ids=["kernel", "optimizer", "subgraph"],
)
def test_each_crasher_gets_the_style_that_can_express_it(examiner, tmp_path, text, style, line):
    stored(tmp_path / "store", crasher_of(examiner(NEW_CPU), case_of(text)))
    (test,) = ortfuzz("export", tmp_path / "store", "--cpp", "--out", tmp_path, "--ort", "none").data["exported"]
    assert (test["style"], test["notes"], test["shows"]) == (style, [], True)
    assert line in (tmp_path / test["name"] / "ortfuzz_test.cc").read_text()


def test_a_right_value_that_the_store_lacks_is_worked_out_again(written):
    test = written(FREE)
    assert (test.style, test.outputs) == ("session", {"y": Witness.REFERENCE})
    assert "right = Tensor<double>({2}, {-1.0, -2.0});" in body(test)
    assert "check(run(session));" in body(test)


@pytest.mark.parametrize("level", ["disable", "basic"])
def test_elements_that_the_spec_leaves_open_are_not_compared(written, level):
    test = written(expected=np.ma.array(RIGHT, mask=[False, True]), level=level)
    assert "/*tolerance=*/0.25, /*open=*/{1}" in body(test)


def test_a_wrong_shape_is_checked_though_no_value_is_known(written):
    test = written(expected=np.ma.array(RIGHT, mask=True), misshapen=True, tolerance=0.0)
    assert "right = Tensor<double>({2}, " in body(test)
    assert "/*tolerance=*/std::numeric_limits<double>::infinity()" in body(test)


def test_the_wrong_item_of_a_sequence_is_checked(written):
    text = "g (seq(float[]) x) => (seq(float[]) y) { y = Identity(x) }"
    test = written(text, feeds={"x": [X, -X]}, part=2)
    assert "Sequence(Tensor<float>({2}, {1.0f, 2.0f}), Tensor<float>({2}, {-1.0f, -2.0f}))" in body(test)
    assert "right = Tensor<double>({2}, {-1.0, -2.0});" in body(test)
    assert 'Check(Part(results.at("y"), 2)' in body(test)


@pytest.mark.parametrize(
    ("name", "dtype", "bits"), [("float8e5m2", ml_dtypes.float8_e5m2, 8), ("int4", ml_dtypes.int4, 4)]
)
def test_a_type_that_cpp_lacks_is_compared_by_value(written, name, dtype, bits):
    x = np.array([3, -2], dtype)
    test = written(f"g ({name}[2] x) => ({name}[?] y) {{ y = Identity(x) }}", feeds={"x": x}, tolerance=0.0)
    codes = re.search(r"codes=\*/\{(.*?)\}", body(test), re.DOTALL)[1].split(",")
    assert len(codes) == 1 << bits
    assert [float(codes[code % len(codes)]) for code in x.view(np.uint8).tolist()] == [3, -2]
    assert "right = Tensor<double>({2}, {3.0, -2.0});" in body(test)


def test_strings_keep_their_zero_bytes(written):
    x = np.array(["a\0b", ""], object)
    test = written("g (string[n] x) => (string[?] y) { y = Identity(x) }", feeds={"x": x}, tolerance=0.0)
    assert body(test).count(r'Strings({2}, {std::string("a\000b", 3), ""})') == 2


def test_a_session_is_the_witness_where_no_value_is_known(written):
    test = written(FREE, level="all", witnesses=(Witness.UNOPTIMIZED,))
    assert "witness = load(configured(ORT_DISABLE_ALL));" in body(test)
    assert "session = load(configured(ORT_ENABLE_ALL));" in body(test)


def test_op_tester_holds_no_inferred_shape_to_the_right_one(written):
    lines = r'AddInput.*AddShapeToTensorData\(false\).*AddOutput.*strict_shape_type_inference", "0".*Run\(options'
    assert re.search(lines, body(written(kind=Kind.CRASH)), re.DOTALL)


def test_op_tester_has_the_tolerance_for_the_wrong_output_alone(written):
    assert 'SetOutputAbsErr("y", 0.25f);' in body(written())


def test_a_bug_at_load_is_not_run_on_invented_inputs(written):
    test = written(kind=Kind.LOAD_FAILURE, at_load=True, level="all")
    assert (test.style, "run(" in body(test)) == ("session", False)
    assert "session.GetMemoryInfoForOutputs();" in body(test)


@pytest.mark.parametrize("level", ["disable", "basic"])
@pytest.mark.parametrize(
    ("text", "is_built"),
    [
        (NEGATED, True),
        ("g (float[2] x) => (float[2] y) { y = Neg(x) }", False),
        ("g (float[2] x) => (float[?] y) <float[2] y> { y = Neg(x) }", False),
    ],
)
def test_no_tester_gets_a_model_that_declares_more_than_it_would(written, text, is_built, level):
    assert (written(text, level=level).style != "session") == is_built


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        (Settings(steps=("again",)), "++count) check(run(session));"),
        (Settings(steps=("poison",)), "const Poison poison;"),
        (Settings(steps=("reshaped",)), "Tensor<float>({4}, {1.0f, 2.0f, 1.0f, 2.0f})"),
        (Settings(steps=("stretched",), stretched={"n": "70000"}), 'Stretch(large.at("x"), /*axis=*/0, 70000);'),
        (Settings(steps=("threads",)), "check(each.get());"),
        (Settings(steps=("binding",)), "check(RunGuarded("),
        (Settings(steps=("overwrite",)), "Overwrite(each.second);"),
        (Settings(steps=("external",)), "initializers_file_name"),
        (Settings(steps=("ort",)), '"model.ort"'),
        (Settings(carries=(Carry("x", "y", True),)), 'shared{{"y", "x"}};'),
        (Settings(config={"mlas.use_lut_gemm": "1"}), 'AddConfigEntry("mlas.use_lut_gemm", "1");'),
        (Settings(disabled=("A", "B")), 'disable_specified_optimizers", "A;B");'),
    ],
)
def test_a_session_takes_the_steps_and_settings_of_its_bug(written, settings, line):
    test = written(FREE, settings=settings)
    assert (test.shows, line in body(test), "cannot show" in test.text) == (True, True, False)


@pytest.mark.parametrize(
    ("bug", "reason"),
    [
        ({"provider": "cuda", "settings": Settings(steps=("captured",))}, STEPS["captured"].procedure),
        ({"provider": "cuda", "settings": Settings(carries=(Carry("x", "y", True),))}, "one buffer"),
        ({"kind": Kind.SLOW}, "measured"),
        ({"kind": Kind.WORKSPACE}, "workspace"),
        ({"text": FREE, "settings": Settings(attributes={"enable_mem_reuse": "0"})}, "enable_mem_reuse"),
        ({"settings": Settings(config={"session.some_path": "x"}).screened()}, "session.some_path"),
        (
            {"text": "g (float[2] x) => (float[?] y) { y = own.Op(x) }", "witnesses": (Witness.OLDER_BUILD,)},
            "not known",
        ),
        ({"text": "g (seq(float[]) x) => (int64 y) { y = SequenceLength(x) }", "feeds": {"x": []}}, "empty sequence"),
    ],
)
def test_a_test_that_cannot_show_its_bug_skips_itself_and_says_why(written, bug, reason):
    test = written(**bug)
    first = body(test).splitlines()[1]
    assert (test.shows, first.startswith("  GTEST_SKIP()"), reason in first) == (False, True, True)
    assert any(reason in note for note in test.notes)


def test_a_hang_ends_at_a_deadline(written):
    assert "const Deadline deadline(10);" in body(written(kind=Kind.HANG))


@pytest.mark.parametrize(("record", "words"), [({"emulated": "aarch64"}, "aarch64"), ({"wheels": "gpu"}, "GPU wheels")])
def test_a_test_says_where_alone_it_is_known_to_fail(written, record, words):
    test = written(record=record)
    (note,) = test.notes
    assert (words in note, f"// {note}" in test.text) == (True, True)


@pytest.mark.skipif(not shutil.which("cpp"), reason="there is no C preprocessor")
def test_text_from_a_model_stays_in_strings_and_comments(examiner, tmp_path):
    crasher = hostile(stored(tmp_path, crasher_of(examiner(NEW_CPU), case_of(INTEGER_RECIPROCAL))))
    for case in (crasher.case, replace(crasher.case, settings=replace(crasher.case.settings, disabled=(HOSTILE,)))):
        text = re.sub(r"(?m)^#.*", "", cpp_test(crasher, crasher.id, case).text)
        code = subprocess.run(["cpp", "-trigraphs"], input=text, capture_output=True, text=True, check=True).stdout
        outside = re.sub(r'"[^"\n]*"', "", code)
        assert ("TEST(Ortfuzz" in outside, "touch" in outside, "alert" in outside) == (True, False, False)


@given(st.text())
def test_a_quoted_string_has_the_bytes_of_its_text(text):
    assert ast.literal_eval("b" + quoted(text)) == text.encode()
