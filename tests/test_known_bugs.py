"""Real bugs get their recorded verdict on each release."""

import json
import subprocess
import sys

import pytest
from kernel_bugs import kernel_verdicts
from support import KERNEL_BUGS, MISJUDGED, NEW, NEW_CPU, OLD, crasher_of, ortfuzz

from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.campaign.pool import cores
from ortfuzz.fuzz.harness.processor import processor
from ortfuzz.fuzz.investigate.diagnosis import diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.store.store import Store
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
            diagnosis = diagnose(Investigator([on]), subject.case, invented=subject.invented)
        fails = verdict == "fail" and record["group"] != "intended"
        # A model that comes without inputs cannot run. Where it loads, there is no result to judge.
        passing = "none" if inputs.exists() else "unknown"
        expected[name] = ("ort", [sorted(record["optimizers"])]) if fails else (passing, [])
        if name == "if_inline_large_initializer" and build == "cpu@1.23.2":
            # Another bug: this release saves a subgraph's initializers twice when it writes external data.
            expected[name] = "ort", [[]]
        actual[name] = diagnosis.fault.value, [sorted(finding.optimizers) for finding in diagnosis.findings]
    assert actual == expected


def test_two_far_parts_reduce_to_seven_nodes(known_bugs, tmp_path):
    subprocess.run([sys.executable, known_bugs / "far5000.py", tmp_path / "far.onnx"], check=True)
    (finding,) = ortfuzz("reduce", tmp_path / "far.onnx", "--ort", "cpu@1.23.2", "--out", tmp_path / "store").findings
    assert finding["nodes"] <= 7
    assert finding["bytes"] <= 400


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("wrong_value_in_sequence", 1, "DivMulFusion"),
        ("wrong_value_beside_random", 1, "DivMulFusion"),
        ("reduce_max_empty_bool", 125, "Unsupported"),
        ("label_encoder_nan_key", 0, "Clean"),
        ("lstm_clip_right", 0, "Clean"),
    ],
)
def test_a_model_that_was_misjudged_gets_its_verdict(name, status, words):
    if not MISJUDGED.is_dir():
        pytest.skip(f"the folder of misjudged models, {MISJUDGED}, is absent")
    run = ortfuzz("check", MISJUDGED / f"{name}.onnx", "--inputs", MISJUDGED / f"{name}.npz", "--ort", NEW_CPU)
    assert (run.status, words in run.text) == (status, True)


def test_no_group_holds_two_bugs_that_were_fixed_in_different_releases(examiner, known_bugs, tmp_path):
    on, fixes = examiner(OLD), {}
    for name, record in json.loads((known_bugs / "index.json").read_text()).items():
        if record["group"] in ("bug", "duplicate") and record["releases"]["1.27.0"] == "fail":
            inputs = known_bugs / f"{name}.npz"
            with open_subject(Request(known_bugs / f"{name}.onnx", inputs if inputs.exists() else None)) as subject:
                bug = crasher_of(on, subject.case)
            last_bad = [release for release, verdict in record["releases"].items() if verdict == "fail"][-1]
            fixes[name] = bug, last_bad
    leaders = Store(tmp_path).add([bug for bug, _ in fixes.values()])
    groups = {name: leader.id for name, (leader, _) in zip(fixes, leaders, strict=True)}
    assert len({(groups[name], last_bad) for name, (_, last_bad) in fixes.items()}) == len(set(groups.values())) > 15
    assert groups["divmul_dropout"] == groups["divmul_noop_cast"]


@pytest.mark.parametrize("build", ["cpu@1.23.2", NEW_CPU])
@pytest.mark.usefixtures("all_cores")
def test_each_kernel_bug_gets_its_verdict_and_operator(examiner, build):
    if not KERNEL_BUGS.is_dir():
        pytest.skip(f"the folder of kernel bugs, {KERNEL_BUGS}, is absent")
    expected, actual = kernel_verdicts(examiner(build))
    allowed = {name: {verdict} for name, verdict in expected.items()}
    # The threads of a race need not meet. On one core they may do so once, and never again.
    allowed["scatternd_add_threads"] = {"fails", "clean"} if cores() > 1 else {"fails", "clean", "unjudged"}
    if "amx_int8" not in processor(resolve_build(NEW_CPU)):
        allowed["matmulinteger_u8u8_many_rows"] = {"clean"}
    assert {name: verdict for name, verdict in actual.items() if verdict not in allowed[name]} == {}
