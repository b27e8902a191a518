"""Signals, hangs and memory blow-ups each cost one worker; dry CUDA is what it claims to be."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import (
    ENDLESS,
    HARMLESS,
    NEW,
    NEW_CPU,
    OLD,
    OLD_CPU,
    WHERE_WITHOUT_ZERO_POINT,
    case_of,
    catalog_for,
    ortfuzz,
    recipe,
    runtime_for,
)

from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.errors import UnusableBuild
from ortfuzz.fuzz.harness.harness import Harness
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.fuzz.providers.gpus import gpus
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.oracles.outcome import ON_HOST, Status, Target

CPU = Target("cpu", "all")
GREEDY = """g (float[1] x) => (float y) <int64[1] n = {400000000}> { e = Expand(x, n)  s = Sin(e)  y = ReduceSum<keepdims = 0>(s) }"""


@pytest.mark.parametrize("wrapper", [(), ("env",)], ids=["forked", "spawned"])
@pytest.mark.parametrize(
    ("text", "limits", "status", "words"),
    [
        (WHERE_WITHOUT_ZERO_POINT, Limits(), Status.CRASH, "SIGABRT: Assertion '__n < this->size()' failed"),
        (ENDLESS, Limits(seconds=1), Status.HANG, "no answer"),
        (GREEDY, Limits(60, 200 << 20), Status.CRASH, "memory"),
    ],
    ids=["signal", "hang", "memory"],
)
def test_a_death_costs_one_worker(wrapper, text, limits, status, words):
    with runtime_for(OLD_CPU).harness(limits, wrapper=wrapper) as harness:
        outcome = harness.session(case_of(text), CPU)
        assert outcome.status is status
        assert words in outcome.message
        assert harness.session(case_of(HARMLESS), CPU).outputs["y"].shape == (2, 3)


@pytest.mark.parametrize("dtype", ["bfloat16", "int4", "string", "bool"])
def test_unusual_element_types_cross_the_pipe_both_ways(examiner, dtype):
    case = case_of(f"g ({dtype}[1,3] x) => ({dtype}[3,1] y) {{ y = Transpose(x) }}", opset=21)
    output = examiner(NEW_CPU).harness.session(case, CPU).outputs["y"]
    assert output.dtype == case.feeds["x"].dtype
    assert np.array_equal(output, case.feeds["x"].T)


def test_a_fallback_to_the_cpu_is_no_cuda_test(examiner):
    on = examiner(NEW)
    half, single = (catalog_for(on).case(recipe("gqa", the_data=name)) for name in ("float16", "float"))
    assert [on.examine(case).device.placed for case in (half, single)] == [True, False]


def test_a_dry_session_has_only_the_values_of_its_saved_graph(examiner):
    on = examiner(OLD)
    evidence = on.examine(catalog_for(on).case(Recipe("gqa_rotary_block")))
    assert evidence.baselines["cuda"].outputs is None
    fused = evidence.outcomes[Target("cuda", "all")]
    assert (fused.fired, fused.evaluated_by) == (("GroupQueryAttentionFusion",), "the CPU provider")


def test_a_level_is_skipped_only_if_it_adds_nothing(examiner):
    on = examiner(NEW_CPU)
    case = catalog_for(on).case(Recipe("matmul_add", (Twist("chain", "then", ("quick_gelu", "follows")),)))
    assert {target.level for target in on.examine(case).outcomes} == {"disable", "basic", "all"}
    assert {target.level for target in on.examine(case, every_level=True).outcomes} == set(on.runtime.levels)


def test_cuda_without_its_libraries_fails_and_does_not_pass_as_cuda():
    bare = replace(CUDA, environment={"CUDA_VISIBLE_DEVICES": ""})
    with replace(runtime_for(NEW), loaded=(bare,)).harness() as harness:
        assert harness.session(case_of(HARMLESS), Target("cuda", "all")).status is not Status.OK


def test_a_build_that_cannot_be_imported_is_unusable(tmp_path):
    shutil.copytree(runtime_for(NEW_CPU).build.package, tmp_path / "onnxruntime", ignore=shutil.ignore_patterns("*.so"))
    with pytest.raises(UnusableBuild, match="cannot be imported"):
        open_runtime(Build("broken", tmp_path / "onnxruntime", paths=(tmp_path,)))


@pytest.mark.skipif(bool(gpus()), reason="there is a GPU")
def test_without_a_compiler_a_run_says_that_cuda_is_untested(tmp_path):
    environment = {"CC": "no-such-compiler", "ORTFUZZ_CACHE": str(tmp_path / "cache")}
    folder = runtime_for(NEW).build.package.parent
    run = ortfuzz(
        "run", "--ort", folder, "--cases", 8, "--generator", "identity", "--seed", 0, "--out", tmp_path, env=environment
    )
    assert (run.status, run.data["cuda"], run.data["cuda_cases"]) == (0, "off", 0)
    assert "CUDA is untested: dry CUDA needs a C compiler" in run.text
    doctor = {each["name"]: each["ok"] for each in ortfuzz("doctor", "--ort", folder, env=environment).data["checks"]}
    assert (doctor["build"], doctor["compiler"], doctor["dry CUDA"]) == (True, False, False)


@pytest.mark.skipif(bool(gpus()), reason="there is a GPU")
def test_cuda_gpu_fails_rather_than_fall_back(tmp_path):
    run = ortfuzz("run", "--ort", NEW, "--cuda", "gpu", "--out", tmp_path)
    assert run.status == 2
    assert "no NVIDIA GPU" in run.text


def test_a_spare_worker_takes_over_warm_and_the_hosts_deaths_spend_none():
    runtime, target = runtime_for(NEW), Target("cuda", "disable")
    harmless = case_of(HARMLESS), target
    with Harness(runtime.build, runtime.loaded, runtime.environment, Limits(0.3), warm_up=harmless) as harness:
        pids = []
        for step in (lambda: None, lambda: harness.session(case_of(ENDLESS), ON_HOST), *[harness.refresh] * 2):
            step()
            assert harness.session(*harmless, run=False).status is Status.OK
            pids.append(harness._on_device._serving._pid)
            harness._on_device._wait()
            pids.append(harness._on_device._spare._pid)
    first, _, kept, _, second, spare, third, _ = pids
    assert (harness.workers_lost, kept, third) == (1, first, spare)
    assert len({first, second, third}) == 3
