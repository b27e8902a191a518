"""`repro.py` tells a bug from a test that could not be made."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support import INTEGER_RECIPROCAL, NEW, NEW_CPU, OLD_CPU, case_of, crasher_of, run_repro, runtime_for, stored

from ortfuzz.generators.protos import copy_of
from ortfuzz.oracles.outcome import ON_HOST, Target
from ortfuzz.oracles.symptom import Kind

THREE_AXES = "g (float[1,2,2] x) => (float[?,?,?] y) { y = LRN<size = 3>(x) }"


@pytest.fixture(scope="module", params=[INTEGER_RECIPROCAL, THREE_AXES], ids=["an optimizer's", "a kernel's"])
def bug(request, examiner):
    return crasher_of(examiner(NEW_CPU), case_of(request.param))


def test_a_release_that_is_too_old_cannot_test(bug, tmp_path):
    model = copy_of(bug.case.model)
    model.opset_import[0].version = runtime_for(NEW_CPU).capabilities.max_opset
    folder = stored(tmp_path, replace(bug, case=replace(bug.case, model=model))).path
    assert [run_repro(runtime_for(each), folder).returncode for each in (NEW_CPU, OLD_CPU)] == [1, 125]


@pytest.mark.parametrize("package", ["numpy", "onnxruntime"])
def test_it_cannot_test_without_a_package(bug, tmp_path, package):
    (tmp_path / f"{package}.py").write_text("raise ImportError")
    script = stored(tmp_path / "store", bug).path / "repro.py"
    run = subprocess.run([sys.executable, script], env={**os.environ, "PYTHONPATH": str(tmp_path)}, capture_output=True)
    assert run.returncode == 125


@pytest.mark.parametrize(("provider", "build"), [("cuda", NEW_CPU), ("webgpu", NEW), ("openvino", NEW_CPU)])
def test_it_cannot_test_without_its_provider(bug, tmp_path, provider, build):
    symptom = replace(bug.finding.symptom, target=Target(provider, bug.finding.symptom.target.level))
    folder = stored(tmp_path, replace(bug, finding=replace(bug.finding, symptom=symptom))).path
    assert run_repro(runtime_for(build), folder).returncode == 125


def test_many_strings_keep_their_last_nuls(bug, tmp_path):
    case = case_of("g (string[5000] x) => (string[5000] y) { y = Identity(x) }")
    texts = np.array(["a\0"] * 5000, object)
    symptom = replace(bug.finding.symptom, kind=Kind.MISMATCH, target=ON_HOST, output="y", at_load=False)
    exact = replace(
        bug, case=replace(case, feeds={"x": texts}), finding=replace(bug.finding, symptom=symptom), expected=texts
    )
    assert run_repro(runtime_for(NEW_CPU), stored(tmp_path, exact).path).returncode == 0
