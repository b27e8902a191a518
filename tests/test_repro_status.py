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


SPOILING = """
import onnxruntime as ort

def fail(*arguments, **options):
    ort.InferenceSession.__init__ = fail
    raise RuntimeError("CUDA failure 700: an illegal memory access was encountered")

ort.InferenceSession.run = fail
"""


def test_a_fault_that_spoils_the_device_is_the_bug_though_nothing_loads_after_it(bug, tmp_path):
    symptom = replace(bug.finding.symptom, kind=Kind.RUN_FAILURE, at_load=False, message="CUDA failure 700")
    script = stored(tmp_path, replace(bug, finding=replace(bug.finding, symptom=symptom))).path / "repro.py"
    build = runtime_for(NEW_CPU).build
    paths = os.pathsep.join(map(str, build.paths))
    command = [build.python, "-c", f"{SPOILING}\nimport runpy; runpy.run_path({str(script)!r}, run_name='__main__')"]
    run = subprocess.run(command, env={**os.environ, "PYTHONPATH": paths}, capture_output=True, text=True)
    assert (run.returncode, "CUDA failure 700" in run.stderr) == (1, True)
