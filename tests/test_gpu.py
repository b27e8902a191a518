"""Real CUDA kernels. ORTFUZZ_GPU_BUILD names the build; it needs release 1.27 or later."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    GPU_BUILD,
    HARMLESS,
    case_of,
    catalog_for,
    crasher_of,
    ortfuzz,
    recipe,
    run_repro,
    saved,
    source_for,
    stored,
)

from ortfuzz.fuzz.campaign.gpu_batch import can_share_a_session, run_together
from ortfuzz.fuzz.cause.bug import Bug, Record
from ortfuzz.fuzz.cause.finding import Finding, Piece, Role
from ortfuzz.fuzz.investigate.sanitizer import find_sanitizer
from ortfuzz.fuzz.store.crasher import load_crasher
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.generators.steps import with_step
from ortfuzz.oracles.arbiter import Arbiter
from ortfuzz.oracles.logs import attention_backends
from ortfuzz.oracles.outcome import Target, Verdict
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.symptom import Kind, Symptom
from ortfuzz.oracles.witnesses import verdict_of


@pytest.mark.parametrize("cuda", ["dry", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_batch_gives_each_case_its_own_outputs_and_ejects_one_that_fails(examiner, cuda):
    catalog, on = catalog_for(examiner(GPU_BUILD, "dry")), examiner(GPU_BUILD, cuda)
    cases = [catalog.case(Recipe(name, seed=seed)) for name in ("gqa", "rms_norm", "conv_add") for seed in range(3)]
    cases[1] = type(cases[1])(cases[1].model, {**cases[1].feeds, "total": cases[1].feeds["total"] * -1})
    outcomes = run_together(on.harness, cases, Target("cuda" if cuda == "gpu" else "cpu", "disable"))
    assert outcomes.pop(1) is None
    del cases[1]
    assert {Arbiter(case).judge_all(each.outputs).verdict for case, each in zip(cases, outcomes, strict=True)} == {
        Verdict.CLEAN
    }


def test_aligned_batches_need_few_sessions_and_together_cover_the_backends(examiner):
    on = examiner(GPU_BUILD, "dry")
    catalog, backends = catalog_for(on), set()
    drawn = [recipe("gqa").plus(Twist("opset", "opset", n)) for n in range(13, 23) if n != 17] + [recipe("rms_norm")]
    for batch in range(4):
        cases = [catalog.case(source_for(on).aligned(each, 0, batch)) for each in drawn]
        backends.add(cases[0].settings.cuda_options.get("sdpa_kernel"))
        before = on.harness.sessions
        assert all(map(can_share_a_session, cases))
        assert all(run_together(on.harness, cases, Target("cpu", "disable")))
        assert on.harness.sessions - before <= 2
    assert len(backends) == 4


def test_cases_with_different_backends_never_share_a_session(examiner):
    on = examiner(GPU_BUILD, "dry")
    drawn = [recipe("gqa"), *(recipe("gqa").plus(Twist("backend", "", name)) for name in ("math", "flash", "math"))]
    cases = list(map(catalog_for(on).case, drawn))
    before = on.harness.sessions
    assert all(run_together(on.harness, cases, Target("cpu", "disable")))
    assert on.harness.sessions - before == 3


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("backend", "logged"),
    [
        ("XQA", "XQA"),
        ("cuDNN", "CUDNN_FLASH_ATTENTION"),
        ("flash", "FLASH_ATTENTION"),
        ("fast decode", "FLASH_ATTENTION"),
        ("memory-efficient", "EFFICIENT_ATTENTION"),
        ("math", "MATH"),
    ],
)
def test_each_backend_decodes_correctly_with_a_shared_cache(examiner, backend, logged):
    on = examiner(GPU_BUILD, "gpu")
    evidence = on.examine(
        catalog_for(examiner(GPU_BUILD, "dry")).case(recipe("gqa_decode", the_backend=backend, the_number_of_runs=4))
    )
    assert logged in attention_backends(evidence.baselines["cuda"].log)
    assert verdict_of(evidence, evidence.outcomes[Target("cuda", "disable")]) is Verdict.CLEAN
    assert symptoms(evidence) == []


@pytest.mark.gpu
def test_check_on_a_gpu_confirms_a_dry_crasher_and_its_script_shows_it(examiner, tmp_path):
    dry = examiner(GPU_BUILD, "dry")
    crasher = stored(
        tmp_path, crasher_of(dry, catalog_for(dry).case(recipe("gqa_rotary_block", there_is_no_past=True)))
    )
    assert crasher.record.cuda == "dry"
    assert ortfuzz("check", crasher.path, "--ort", GPU_BUILD, "--cuda", "gpu").status == 1
    runtime = examiner(GPU_BUILD, "gpu").runtime
    record = load_crasher(crasher.path).record
    assert (record.cuda, record.device, record.shows_dry) == ("gpu", runtime.device, True)
    assert [run_repro(runtime, crasher.path, *flags).returncode for flags in ([], ["--disable"])] == [-11, 0]


@pytest.mark.gpu
@pytest.mark.parametrize("step", ["poison", "captured"])
def test_a_step_on_the_device_leaves_a_harmless_model_right_in_the_worker_and_in_a_script(examiner, tmp_path, step):
    on, case, target = examiner(GPU_BUILD, "gpu"), with_step(case_of(HARMLESS), step), Target("cuda", "disable")
    evidence = on.examine(case)
    assert verdict_of(evidence, evidence.outcomes[target]) is Verdict.CLEAN
    finding = Finding(Symptom(Kind.MISMATCH, target, "none", output="y"), piece=Piece(Role.KERNEL, "Relu"))
    shown = run_repro(on.runtime, stored(tmp_path, Bug(finding, case, Record(on.runtime.name, "gpu"))).path)
    assert (shown.returncode, shown.stdout.splitlines()[-1]) == (0, "The bug did not show."), shown.stderr


@pytest.mark.gpu
def test_a_model_that_cannot_be_captured_is_no_finding(examiner):
    on, case = examiner(GPU_BUILD, "gpu"), case_of("g (float[4] x) => (int64[1,n] y) { y = NonZero(x) }")
    evidence = on.examine(with_step(case, "captured"))
    assert "CUDA graph is not supported" in evidence.device.message
    assert symptoms(evidence) == []
    assert on.examine(case).device.outputs


@pytest.mark.gpu
@pytest.mark.skipif(not find_sanitizer(), reason="compute-sanitizer is not installed")
def test_a_harmless_model_is_clean_under_the_sanitizer(tmp_path):
    check = ortfuzz("check", saved(tmp_path / "m.onnx", HARMLESS), "--ort", GPU_BUILD, "--cuda", "gpu", "--sanitize")
    assert check.status == 0
    assert "compute-sanitizer found no error" in check.text


@pytest.mark.gpu
def test_coverage_sees_the_host_code_of_a_cuda_kernel(tmp_path):
    def reached(cuda):
        options = ("--operator", "Tile", "--source", "cuda/tensor/tile", "--cases", 32, "--seed", 0, "--jobs", 1)
        run = ortfuzz("run", "--ort", GPU_BUILD, "--cuda", cuda, *options, "--out", tmp_path / cuda)
        return run.data["source_files"]["onnxruntime/core/providers/cuda/tensor/tile.cc"]["blocks_reached"]

    # A dry run takes the same host code, up to the launch.
    assert reached("gpu") >= reached("dry") > 40


@pytest.mark.gpu
def test_the_stand_ins_refuse_what_the_real_libraries_do(examiner):
    def answers(cuda):
        environment = {**os.environ, **examiner(GPU_BUILD, cuda).runtime.environment}
        command = [sys.executable, Path(__file__).with_name("stand_in_probe.py")]
        printed = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
        return json.loads(printed[printed.rindex(b"{") :])

    real = answers("gpu")
    assert {key: (ours, real[key]) for key, ours in answers("dry").items() if ours != real[key]} == {}
    assert len(set(real.values())) == 4


@pytest.mark.gpu
def test_a_librarys_refusal_of_a_valid_model_is_a_finding(tmp_path):
    text = """g (float[70000,2] x) => (float[70000,2] y) <float[2] one = {1, 1}, float[2] zero = {0, 0}> {
        y = BatchNormalization(x, one, zero, zero, one) }"""
    run = ortfuzz("check", saved(tmp_path / "m.onnx", text), "--ort", GPU_BUILD, "--cuda", "gpu")
    assert (run.status, "CUDNN_STATUS_NOT_SUPPORTED" in run.findings[0]["message"]) == (1, True)
