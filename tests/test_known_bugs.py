"""Real bugs get their recorded verdict on each release."""

import json
import subprocess
import sys

import pytest
from support import NEW, OLD, ortfuzz

from ortfuzz.fuzz.triage.diagnosis import diagnose
from ortfuzz.fuzz.triage.subject import Request, open_subject


@pytest.mark.parametrize("build", [OLD, NEW, "cpu@1.23.2"])
def test_each_model_gets_its_verdict_and_culprit(examiner, known_bugs, build):
    on, expected, actual = examiner(build), {}, {}
    for name, record in json.loads((known_bugs / "index.json").read_text()).items():
        verdict = record["releases"].get(on.runtime.version)
        if verdict is None or (record["build"] == "gpu" and on.runtime.cuda == "off"):
            continue
        inputs = known_bugs / f"{name}.npz"
        with open_subject(Request(known_bugs / f"{name}.onnx", inputs if inputs.exists() else None)) as subject:
            diagnosis = diagnose(on, subject.case, invented=subject.invented)
        fails = verdict == "fail" and record["group"] != "intended"
        expected[name] = ("ort", [sorted(record["optimizers"])]) if fails else ("none", [])
        actual[name] = diagnosis.fault.value, [sorted(finding.optimizers) for finding in diagnosis.findings]
    assert actual == expected


def test_two_far_parts_reduce_to_seven_nodes(known_bugs, tmp_path):
    subprocess.run([sys.executable, known_bugs / "far5000.py", tmp_path / "far.onnx"], check=True)
    (finding,) = ortfuzz("reduce", tmp_path / "far.onnx", "--ort", "cpu@1.23.2", "--out", tmp_path / "store").findings
    assert finding["nodes"] <= 7
    assert finding["bytes"] <= 400
