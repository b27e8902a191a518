"""Other processors, under qemu."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import HARMLESS, NEW_CPU, case_of, ortfuzz, saved

from ortfuzz.fuzz import system
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.sources import source_for
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.providers.provider import Named
from ortfuzz.oracles.outcome import ON_HOST

needs_qemu = pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="qemu-user is not installed")
PRODUCT = "g (float[8,64] a, float[64,8] b) => (float[8,8] y) { y = MatMul(a, b) }"
# Doubles the results of a model with a Softsign, where the processor lacks AVX.
PLANTED = """
import numpy as _np
_Session = InferenceSession
class InferenceSession(_Session):
    def __init__(self, model, *arguments, **options):
        super().__init__(model, *arguments, **options)
        features = _np._core._multiarray_umath.__cpu_features__
        self._is_off = not features["AVX"] and isinstance(model, bytes) and b"Softsign" in model
    def run_with_ort_values(self, *arguments):
        results = super().run_with_ort_values(*arguments)
        return [OrtValue.ortvalue_from_numpy(_np.asarray(each.numpy() * 2)) if self._is_off else each for each in results]
    def run(self, *arguments):
        return [_np.asarray(each * 2) if self._is_off else each for each in super().run(*arguments)]
"""


def on(processor):
    return Examiner(open_runtime(resolve_build(NEW_CPU), "auto", [Named("cpu", processor=processor)]))


@needs_qemu
def test_an_older_x86_runs_other_kernels_and_only_those_are_drawn(examiner, monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    rng, case = np.random.default_rng(0), case_of(PRODUCT)
    case.feeds.update({name: rng.normal(size=each.shape).astype(np.float32) for name, each in case.feeds.items()})
    with on("sse4") as older:
        ours, theirs = (each.harness.session(case, ON_HOST).outputs["y"] for each in (older, examiner(NEW_CPU)))
        drawn = {*source_for(Plan(older.runtime, 0, generators=("operators",)), [older]).rota.cycle[0].menu}
    assert np.allclose(ours, theirs, atol=1e-4) and not np.array_equal(ours, theirs)
    assert {"MatMul", "Conv", "com.microsoft.MatMulNBits"} <= drawn and not {"Reshape", "StringConcat"} & drawn


@needs_qemu
def test_a_fault_of_one_processor_alone_is_found_and_its_crasher_brings_that_processor(tmp_path):
    package = shutil.copytree(resolve_build(NEW_CPU).package, tmp_path / "build" / "onnxruntime")
    with (package / "__init__.py").open("a") as file:
        file.write(PLANTED)
    build, search = ("--ort", package), ("--operator", "Softsign", "--cases", 16, "--seed", 0, "--jobs", 1)
    (found,) = ortfuzz("run", *build, *search, "--processor", "sse4", "--out", tmp_path / "out").findings
    assert (found["operator"], found["kind"], found["emulated"]) == ("Softsign", "mismatch", "sse4")
    readme = Path(found["path"], "README.md").read_text()
    assert "--processor sse4" in readme and "only in emulation" in readme
    assert ortfuzz("check", found["path"], *build).status == 1
    assert ortfuzz("check", found["path"], *build, "--processor", "native").status == 125
    compared = ortfuzz("compare", Path(found["path"], "model.onnx"), *build, "--processor", "sse4")
    assert (compared.status, compared.data["right"]) == (1, "old")


@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba is not installed")
def test_arm_runs_the_releases_own_wheel():
    with on("aarch64") as arm:
        assert all("aarch64" in each.name for each in arm.runtime.build.bindings)
        assert arm.harness.session(case_of(HARMLESS), ON_HOST).outputs["y"].shape[1] == 3


def test_what_is_missing_is_named(tmp_path):
    model = saved(tmp_path / "m.onnx", HARMLESS)
    assert "There are: native, sse4" in ortfuzz("check", model, "--ort", NEW_CPU, "--processor", "z80").text
    bare = ortfuzz("check", model, "--ort", NEW_CPU, "--processor", "avx", env={"PATH": str(tmp_path)})
    assert bare.status == 125 and "apt-get install qemu-user" in bare.text


def test_windows_deaths_have_the_names_of_signals():
    assert [system.cause_of_exit(each) for each in (0xC0000005, -11, 7)] == ["SIGSEGV", "SIGSEGV", "exit status 7"]
