"""A crasher as a C++ test."""

import ast
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import HOSTILE, INTEGER_RECIPROCAL, NEW_CPU, case_of, crasher_of, hostile, ortfuzz, stored

from ortfuzz.fuzz.report.cpp_source import cpp_test, quoted
from ortfuzz.generators.steps import STEPS, with_step

THREE_AXES = "g (float[1,2,2] x) => (float[?,?,?] y) { y = LRN<size = 3>(x) }"
NO_STATE = """g (float[1] x) => (float[?,?] y) <int64 n = {1}> { "", y = Loop<body = b (int64 i, bool c, float[1] a) =>
    (bool d, float[1] e, float[1] f) { d = Identity(c)  e = Sin(a)  f = Cos(a) }>(n, "", x) }"""


@pytest.mark.parametrize(
    ("text", "style", "line"),
    [
        (THREE_AXES, "OpTester", 'test.AddAttribute("size", int64_t{3});'),
        (INTEGER_RECIPROCAL, "TransformerTester", "TransformerLevel::Default, TransformerLevel::Level1"),
        (NO_STATE, "session", "session.Load(model.data()"),
    ],
    ids=["kernel", "optimizer", "subgraph"],
)
def test_each_crasher_gets_the_style_that_can_express_it(examiner, tmp_path, text, style, line):
    stored(tmp_path / "store", crasher_of(examiner(NEW_CPU), case_of(text)))
    (test,) = ortfuzz("export", tmp_path / "store", "--cpp", "--out", tmp_path, "--ort", NEW_CPU).data["exported"]
    assert (test["style"], test["notes"]) == (style, [])
    assert line in (tmp_path / test["name"] / "ortfuzz_test.cc").read_text()


def test_a_test_says_which_step_it_lacks(examiner, tmp_path):
    crasher = stored(tmp_path, crasher_of(examiner(NEW_CPU), case_of(THREE_AXES)))
    text, _, (note,) = cpp_test(crasher, crasher.id, with_step(crasher.case, "again"))
    assert STEPS["again"].procedure in note
    assert f"// {note}" in text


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
