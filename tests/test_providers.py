"""Providers other than the CPU and CUDA. WebGPU's real shaders run on a software driver."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from support import NEW, NEW_CPU, case_of, committed_on, folders_in, ortfuzz, saved

from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.errors import BadInput, ProviderUnavailable
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.investigate.recheck import shows
from ortfuzz.fuzz.providers.provider import Named
from ortfuzz.oracles import wgsl
from ortfuzz.oracles.arbiter import Arbiter
from ortfuzz.oracles.excuses import excuse_for
from ortfuzz.oracles.outcome import Target, Verdict
from ortfuzz.oracles.symptom import Kind, Symptom

EMPTY_POOL = "g (float[0,1,2,2] x) => (float[?,?,?,?] y) { y = MaxPool<kernel_shape = [2, 2]>(x) }"
RELU = "g (float[4] x) => (float[4] y) { y = Relu(x) }"


@pytest.fixture(scope="module")
def webgpu():
    try:
        return open_runtime(resolve_build(NEW_CPU), named=[Named("webgpu")])
    except ProviderUnavailable as error:
        pytest.skip(str(error))


def test_a_short_campaign_runs_its_cases_there_and_judges_them(webgpu, tmp_path):
    operators = ["--operator", "Add", "--operator", "Tan", "--operator", "Transpose"]
    options = ["--cases", 48, "--seed", 1, "--jobs", 1, "--no-coverage", "--out", tmp_path]
    run = ortfuzz("run", "--ort", NEW_CPU, "--provider", "webgpu", *operators, *options)
    own = run.data["providers"]["webgpu"]
    assert own["operators_tested"] == own["operators_known"] == ["Add", "Tan", "Transpose"]
    assert (own["cases"], own["device"], run.data["cuda_cases"]) == (48, webgpu.device, 0)


def test_the_committed_crashers_of_webgpu_show(webgpu):
    crashers = committed_on("webgpu")
    with Examiner(webgpu) as examiner:
        assert crashers and [each.id for each in crashers if not shows(examiner, each)] == []


def test_a_finding_names_its_adapter_and_its_script_and_crasher_bring_the_provider(webgpu, tmp_path):
    model, store = saved(tmp_path / "m.onnx", EMPTY_POOL), tmp_path / "store"
    run = ortfuzz("triage", model, "--ort", NEW_CPU, "--provider", "WebGpuExecutionProvider", "--out", store)
    (finding,) = run.data["findings"]
    assert (finding["provider"], finding["kind"], finding["cuda"]) == ("webgpu", "run-failure", None)
    (folder,) = folders_in(store)
    assert webgpu.device.split()[0] in (folder / "README.md").read_text()
    assert ortfuzz("check", folder, "--ort", NEW_CPU).status == 1
    (skipped,) = ortfuzz("replay", store, "--ort", NEW_CPU).data["skipped"]
    assert "--provider webgpu was not given" in skipped["detail"]

    plugin = webgpu.provider("webgpu").library.parent.parent
    environment = {**webgpu.environment, "PYTHONPATH": ":".join(map(str, (*webgpu.build.paths, plugin)))}
    command = [webgpu.build.python, "repro.py"]
    script = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert (script.returncode, "Invalid dispatch group size" in script.stderr + script.stdout) == (1, True)


def test_a_library_can_be_named_and_goes_with_dry_cuda(webgpu, tmp_path):
    provider = f"webgpu={webgpu.provider('webgpu').library}"
    run = ortfuzz("check", saved(tmp_path / "m.onnx", RELU), "--ort", NEW, "--cuda", "dry", "--provider", provider)
    assert (run.status, sorted(run.data["grid"])) == (0, ["cpu", "cuda", "webgpu"]), json.dumps(run.data)


def test_a_library_that_lacks_the_named_provider_says_what_it_has(webgpu, tmp_path):
    provider = f"other={webgpu.provider('webgpu').library}"
    model, driver = saved(tmp_path / "m.onnx", RELU), webgpu.environment
    run = ortfuzz("check", model, "--ort", NEW_CPU, "--provider", provider, env=driver)
    assert (run.status, "no device for other, only for cpu, webgpu" in run.data["verdict"]) == (125, True)


def test_doctor_says_how_to_get_a_driver(tmp_path):
    hidden = {"VK_ICD_FILENAMES": str(tmp_path / "none.json"), "ORTFUZZ_VULKAN": str(tmp_path)}
    checks = {each["name"]: each for each in ortfuzz("doctor", "--ort", NEW_CPU, env=hidden).data["checks"]}
    assert not checks["WebGPU"]["ok"]
    assert "mesa-lavapipe" in checks["WebGPU"]["detail"]


def test_a_provider_that_takes_no_node_or_is_absent_gives_no_clean_verdict(tmp_path):
    model = saved(tmp_path / "m.onnx", RELU)
    idle, absent = (ortfuzz("check", model, "--ort", NEW_CPU, "--provider", name) for name in ("azure", "tpu"))
    assert (idle.status, "placed on another provider" in idle.data["verdict"]) == (125, True)
    assert (absent.status, "Take one of azure, cpu, webgpu" in absent.data["error"]) == (125, True)


@pytest.mark.parametrize("text", ["", "=lib.so", "../x", "a b", "x=missing.so", "x="])
def test_a_name_or_a_library_that_cannot_be_one_is_refused(text):
    with pytest.raises(BadInput):
        Named.parse(text)


@pytest.mark.parametrize(
    ("error", "there", "elsewhere"), [(3e-4, Verdict.CLEAN, Verdict.FAILS), (5e-3, *[Verdict.FAILS] * 2)]
)
def test_wgsl_allows_a_sine_its_stated_error_and_no_more(error, there, elsewhere):
    case = case_of("g (float[64] x) => (float[64] y) { y = Sin(x) }")
    outputs, arbiter = {"y": np.sin(case.feeds["x"]) + np.float32(error)}, Arbiter(case)
    assert [arbiter.judge_all(outputs, actors).verdict for actors in (("webgpu",), ())] == [there, elsewhere]


@pytest.mark.parametrize(("larger", "is_wrong_there"), [(1e-40, False), (1e-37, True)])
def test_wgsl_may_rank_subnormal_values_as_zeros_and_no_others(larger, is_wrong_there):
    case = case_of("g (float[2] x) => (int64[1] y) { y = ArgMax(x) }")
    arbiter = Arbiter(replace(case, feeds={"x": np.float32([larger / 2, larger])}))
    verdicts = [arbiter.judge_all({"y": np.int64([0])}, actors).verdict for actors in (("webgpu",), ())]
    assert [each is Verdict.FAILS for each in verdicts] == [is_wrong_there, True]


@pytest.mark.parametrize(
    ("provider", "value", "text", "excuse"),
    [
        ("webgpu", np.inf, RELU, wgsl.INDETERMINATE),
        ("webgpu", 1e-40, RELU, wgsl.INDETERMINATE),
        ("webgpu", 1e30, RELU, None),
        ("cuda", np.inf, RELU, None),
        (
            "cuda",
            np.inf,
            "g (float[1,1,2,2] x) => (float[1,1,1,1] y) { y = Conv(x, x) }",
            "a convolution spreads an infinity",
        ),
        ("cpu", np.inf, "g (float[1,1,2,2] x) => (float[1,1,1,1] y) { y = Conv(x, x) }", None),
    ],
)
def test_an_infinity_excuses_a_wrong_value_only_where_a_source_says_so(examiner, provider, value, text, excuse):
    case = case_of(text)
    evidence = examiner(NEW_CPU).examine(replace(case, feeds={"x": np.full_like(case.feeds["x"], value)}))
    target = Target(provider, "disable")
    evidence.outcomes[target] = replace(evidence.baselines["cpu"], target=target)
    found = excuse_for(Symptom(Kind.MISMATCH, target, "output 'y' is 0 at [0], not 1", False, "the CPU", "y"), evidence)
    assert (found and found.name) == excuse


def test_cudas_workspace_contract_does_not_bind_another_provider(webgpu, tmp_path):
    options = ["--generator", "gqa_workspace", "--cases", 32, "--seed", 1, "--jobs", 1, "--no-coverage"]
    run = ortfuzz("run", "--ort", NEW_CPU, "--provider", "webgpu", *options, "--out", tmp_path)
    assert (run.data["providers"]["webgpu"]["cases"] > 0, run.data["workspace_rules"]) == (True, {})
