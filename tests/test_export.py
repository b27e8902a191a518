"""`export` writes ONNX's test layout, and `check` reads it back."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import (
    NEW_CPU,
    OLD_CPU,
    PADDED_MAX_POOL,
    ROOT,
    case_of,
    crasher_of,
    hostile,
    model_of,
    ortfuzz,
)

from ortfuzz.fuzz.campaign import exporting
from ortfuzz.fuzz.campaign.checkpoint import save_feedback
from ortfuzz.fuzz.campaign.feedback import Feedback
from ortfuzz.fuzz.investigate.diagnosis import diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.store import Store
from ortfuzz.fuzz.triage.subject import Request, open_subject
from ortfuzz.generators.case import Carry, Case, Settings
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.value import fingerprint
from ortfuzz.oracles.outcome import ON_HOST
from ortfuzz.oracles.reference.interpreter import Interpreter
from ortfuzz.oracles.reference.kernel import Unevaluable


def read_back(folder):
    with open_subject(Request(Path(folder))) as subject:
        return subject.case


def prints(values):
    return {name: fingerprint(value) for name, value in values.items()}


@pytest.fixture(scope="module")
def crasher(examiner):
    return Crasher.of(crasher_of(examiner(OLD_CPU), case_of(PADDED_MAX_POOL)))


def test_an_exported_crasher_has_the_same_verdict(examiner, tmp_path):
    store = shutil.copytree(ROOT / "tests/stores/format-1", tmp_path / "store")
    run = ortfuzz("export", store, "--out", tmp_path / "out", "--ort", "no-build-is-needed")
    cases = [read_back(each["path"]) for each in run.data["exported"]]
    assert (run.status, [bool(case.expected) for case in cases]) == (0, [True, True])
    old, new = ([diagnose(Investigator([examiner(build)]), case) for case in cases] for build in (OLD_CPU, NEW_CPU))
    assert [[finding.culprit for finding in each.findings] for each in old] == [["Pad_Fusion"], ["WhereDummyDq"]]
    assert [(each.fault, "the given outputs" in each.verdict) for each in new] == [("none", True)] * 2


def test_a_users_files_are_never_touched_and_names_are_safe(crasher, tmp_path):
    test = exporting.of_crasher(replace(hostile(crasher), id="../../x"), None)
    folder, _ = exporting.write(test, tmp_path)
    assert (folder.parent, exporting.write(test, tmp_path)) == (tmp_path, (folder, False))
    (folder / "model.onnx").write_text("mine")
    assert exporting.write(test, tmp_path) == (folder.with_name(f"{folder.name}-2"), True)
    assert (folder / "model.onnx").read_text() == "mine"


def test_without_a_reference_the_unoptimized_session_gives_outputs_unless_it_is_wrong(examiner, crasher, monkeypatch):
    def decline(*_):
        raise Unevaluable("no such operator")

    right = exporting.of_crasher(crasher, None).case.expected
    monkeypatch.setattr(Interpreter, "evaluate", decline)
    test = exporting.of_crasher(crasher, lambda: examiner(OLD_CPU))
    assert (prints(test.case.expected), [*test.witnesses.values()]) == (prints(right), ["the unoptimized session"])
    in_kernel = replace(crasher.finding, symptom=replace(crasher.finding.symptom, target=ON_HOST))
    test = exporting.of_crasher(replace(crasher, finding=in_kernel), lambda: examiner(OLD_CPU))
    assert (test.case.expected, "no right value is known" in test.notes[0]) == ({}, True)


def test_a_small_error_is_not_hidden_by_a_runners_tolerance(crasher, tmp_path):
    folder, _ = exporting.write(exporting.of_crasher(crasher, None), tmp_path)
    assert read_back(folder).expected.tolerance == (0, crasher.finding.symptom.tolerance)


def test_settings_and_later_runs_are_noted_and_come_back(crasher, tmp_path):
    settings = Settings({"session.disable_prepacking": "1"}, carries=(Carry("s", "y", False),))
    feeds = {"s": np.float32([1]), "x": np.float32([2]), "x@step1": np.float32([3])}
    case = Case(model_of("g (float[1] s, float[1] x) => (float[1] y) { y = Add(s, x) }"), feeds, settings)
    test = exporting.of_crasher(replace(crasher, case=case), None)
    again = read_back(exporting.write(test, tmp_path)[0])
    assert "cannot express its config, carries" in test.notes[0]
    assert (again.settings, prints(again.feeds), again.expected["y"]) == (settings, prints(feeds), [3])


def test_any_value_is_written_as_onnx_reads_it_and_is_a_witness(examiner, crasher, tmp_path):
    text = """g (seq(float[2]) s, float[1,2] x) => (seq(float[2]) t, seq(map(string, float)) m, optional(float[1,2]) o) {
        t = Identity(s)  m = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(x)  o = Optional(x) }"""
    case = Case(model_of(text), {"s": [np.float32([1, 2])] * 2, "x": np.float32([[0.1, 4]])})
    test = exporting.of_crasher(replace(crasher, case=case), lambda: examiner(NEW_CPU))
    folder, _ = exporting.write(test, tmp_path)
    maps = onnx.SequenceProto.FromString((folder / "test_data_set_0/output_1.pb").read_bytes())
    assert numpy_helper.to_list(maps) == [{b"a": np.float32(0.1), b"b": 4}]
    diagnosis = diagnose(Investigator([examiner(NEW_CPU)]), read_back(folder))
    assert diagnosis.assessment.witnesses["the given outputs"] == ["t", "m", "o"]


def test_the_corpus_is_exported(tmp_path):
    recipes = [Recipe("conv_add", seed=1), Recipe("conv_add", seed=2), Recipe("a pattern of the user's")]
    corpus = Feedback()
    for recipe in recipes:
        corpus.keep(recipe)
    save_feedback(Store(tmp_path / "store"), corpus)
    run = ortfuzz("export", tmp_path / "store", "--corpus", "--out", tmp_path / "out", "--ort", NEW_CPU)
    assert (run.status, len(run.data["skipped"])) == (0, 1)
    assert [bool(read_back(each["path"]).expected) for each in run.data["exported"]] == [True, True]
