"""A bug that real models can meet comes first, and its README shows the change with which it passes."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import NEW_CPU, ROOT, case_of, crasher_of, ortfuzz

from ortfuzz.fuzz.cause.bug import Bug, Record
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.severity import rated
from ortfuzz.fuzz.report.readme import readme
from ortfuzz.fuzz.store.reading import read_folder
from ortfuzz.generators.conditions import KINDS, Condition, Specimen
from ortfuzz.oracles.outcome import ON_HOST
from ortfuzz.oracles.symptom import Kind, Symptom

SOFTMAX = "g (float[2,2] x) => (float[2,2] y) { y = Softmax<axis = -1>(x) }"
HALF, DOUBLE = (SOFTMAX.replace("float", each) for each in ("float16", "double"))
EMPTY = SOFTMAX.replace("2,2", "0,2")
WIRED_ODDLY = "g (float[2,2] x) => (float[2,2] y) { a = Softmax<axis = -1>(x)  y = Softmax<axis = -1>(a) }"


def bug_of(kind, text, needs="", message="SIGSEGV", **record):
    case = case_of(text)
    conditions = tuple(Condition.of(KINDS[needs], each) for each in KINDS[needs].facts(Specimen(case))) if needs else ()
    finding = Finding(Symptom(kind, ON_HOST, message), conditions=conditions)
    return Bug(finding, case, Record("cpu@1.32.0", **record))


def since(release, good="1.20.1", fixed=None):
    return {"ranges": [{"first_bad": release, "last_good": good, "fixed_in": fixed}]}


@pytest.mark.parametrize(
    ("bug", "severity"),
    [
        (bug_of(Kind.CRASH, SOFTMAX), "critical"),
        (bug_of(Kind.MISMATCH, SOFTMAX), "high"),
        (bug_of(Kind.LOAD_FAILURE, SOFTMAX), "medium"),
        (bug_of(Kind.LOAD_FAILURE, HALF, "element_type"), "high"),
        (bug_of(Kind.CRASH, EMPTY), "medium"),
        (bug_of(Kind.MISMATCH, DOUBLE, "element_type"), "medium"),
        (bug_of(Kind.MISMATCH, WIRED_ODDLY, "attribute"), "medium"),
        (bug_of(Kind.RUN_FAILURE, EMPTY, "empty", "no"), "low"),
        (bug_of(Kind.RUN_FAILURE, EMPTY, message="no", minimized=False), "medium"),
        (bug_of(Kind.MISMATCH, SOFTMAX, **since("1.30.0")), "critical"),
        (bug_of(Kind.MISMATCH, SOFTMAX, **since("1.29.0")), "high"),
        (bug_of(Kind.MISMATCH, SOFTMAX, **since("1.32.0", good=None)), "high"),
        (bug_of(Kind.MISMATCH, SOFTMAX, **since("1.31.0", fixed="1.32.0")), "high"),
    ],
)
def test_severity_follows_the_effect_what_real_models_have_and_the_age(bug, severity):
    assert rated(bug).severity == severity


def test_the_readme_names_a_real_model_or_what_they_all_lack():
    assert "float16" in rated(met := bug_of(Kind.MISMATCH, HALF, "element_type")).exposure.model
    assert "its known conditions all occur in" in readme(met)
    assert "has the case where Softmax's input is double" in readme(bug_of(Kind.MISMATCH, DOUBLE, "element_type"))


def test_what_real_models_meet_comes_first_and_then_a_regression():
    bugs = [
        bug_of(Kind.LOAD_FAILURE, HALF, "element_type", **since("1.22.0")),
        bug_of(Kind.CRASH, HALF, "element_type"),
        bug_of(Kind.LOAD_FAILURE, SOFTMAX),
        bug_of(Kind.LOAD_FAILURE, EMPTY, "empty", **since("1.22.0")),
        bug_of(Kind.CRASH, EMPTY, "empty"),
    ]
    assert sorted([*bugs[2:], *bugs[:2]], key=lambda each: rated(each).rank) == bugs


def test_a_resize_by_an_odd_scale_is_titled_so_and_no_real_model_has_it(examiner):
    text = """g (float[1,1,2,3] x) => (float[?,?,?,?] y) <float[4] s = {1, 1, 1.2, 1.2}> {
        y = Resize<mode = "linear">(x, "", s) }"""
    crasher = crasher_of(examiner(NEW_CPU), case_of(text))
    assert "scales gives a size that is not whole" in crasher.finding.title
    assert rated(crasher).exposure.lack


@pytest.mark.parametrize(("scales", "undone"), [("1, 2, 2, 2", [[1, 1, 2, 2]]), ("1, 1, 2, 2", [])])
def test_a_scale_of_the_channels_is_a_condition_of_its_own(scales, undone):
    text = 'g (float[1,1,2,3] x) => (float[?,?,?,?] y) <float[4] s = {%s}> { y = Resize(x, "", s) }'
    cases = Condition("outer_axes", "Resize", 2).undo(Specimen(case_of(text % scales)))
    assert [Specimen(case).leaves["s"].tolist() for _, case in cases] == undone


def test_the_passing_neighbour_shows_the_input_that_differs(examiner):
    case = case_of("g (int64[2] x) => (int64[1] y) { y = ReduceSum(x) }")
    crasher = crasher_of(examiner(NEW_CPU), replace(case, feeds={"x": np.int64([2**53 + 1, 2])}))
    before, after = crasher.record.neighbour["difference"].splitlines()
    assert before.startswith("-a = int64") and "9007199254740993" in before
    assert after.startswith("+a = int64") and "9007199254740993" not in after
    assert f"{before}\n{after}" in readme(crasher)


def test_a_long_index_opens_with_the_25_that_matter_most(tmp_path):
    crashers = read_folder(ROOT / "crashers").crashers[::12]
    for each in crashers:
        shutil.copytree(each.path, tmp_path / each.path.parent.name / each.id)
    ortfuzz("report", tmp_path, "--markdown", tmp_path / "index.md")
    opening = (tmp_path / "index.md").read_text().partition("## All")[0]
    listed = sorted((each for each in crashers if each.id in opening), key=lambda each: opening.index(each.id))
    assert [rated(each).rank for each in listed] == sorted(rated(each).rank for each in crashers)[:25]
