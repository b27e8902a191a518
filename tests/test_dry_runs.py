"""Under dry CUDA the host half of each kernel runs. Its failures count, and its values never do."""

import ctypes
import signal
import subprocess
import sys

import pytest
from support import NEW, case_of, ortfuzz, saved

from ortfuzz.fuzz.campaign.gpu_batch import merged, run_together
from ortfuzz.fuzz.providers.dry_cuda import stand_in_libraries
from ortfuzz.generators.protos import opsets
from ortfuzz.oracles.outcome import ON_HOST, Status, Target

ON_CUDA = Target("cuda", "disable")
UNSUPPORTED_LAYOUT = """g (float[1,2,1,1] x, float[2] g) => (float[1,2,1,1] y) {
    y = com.microsoft.GroupNorm<groups = 1, activation = 0, channels_last = 0>(x, g, g) }"""
EMPTY_LAUNCH = "g (float[2,3,0] x) => (float[?,?,?,?] y) { y = com.microsoft.UnfoldTensor<dim = 1, size = 2>(x) }"


@pytest.mark.parametrize(
    ("text", "end"),
    [
        ("g (float[2,2] x) => (float[2,2] y) { a = MatMul(x, x)  y = Relu(a) }", "the end"),
        ("g (float[4] x) => (int64[1,?] y) { y = NonZero(x) }", "a read of the device"),
        ("g (float[1,1,3,3] x) => (float[1,1,1,1] y) { y = Conv(x, x) }", "cudnnBackendCreateDescriptor"),
        (UNSUPPORTED_LAYOUT, "a declared limit"),
        ("g (float[4] x) => (float[?] y) { y = Unique(x) }", ""),
    ],
)
def test_a_dry_run_says_how_far_it_got_and_has_no_values(examiner, text, end):
    dry = examiner(NEW)
    outcome = dry.observe(dry.evidence(case_of(text)), ON_CUDA)
    assert (outcome.status, outcome.dry_run, outcome.outputs) == (Status.OK, end, None)


def test_a_failure_of_an_optimized_dry_run_shows_without_its_baseline(examiner):
    dry = examiner(NEW)
    outcome = dry.observe(dry.evidence(case_of(EMPTY_LAUNCH)), Target("cuda", "all"))
    assert (outcome.status, outcome.dry_run) == (Status.ERROR, "a failure")


def test_an_empty_launch_is_a_finding_of_its_kernel(tmp_path):
    run = ortfuzz("check", saved(tmp_path / "m.onnx", EMPTY_LAUNCH), "--ort", NEW, "--cuda", "dry")
    (finding,) = (each for each in run.data["findings"] if each["provider"] == "cuda")
    assert (finding["kind"], finding["optimizers"], "invalid argument" in finding["message"]) == (
        "run-failure",
        [],
        True,
    )
    assert "UnfoldTensor" in finding["operator"]


def test_an_error_that_a_kernel_leaves_behind_is_not_laid_on_the_next_case(examiner):
    dry = examiner(NEW)
    peeks = "g (float[0,1,320] x, float[320] b) => (float[?,?,?] y) { y = com.microsoft.BiasAdd(x, b, x) }"
    cases = case_of(peeks), case_of("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    assert [dry.observe(dry.evidence(case), ON_CUDA).status for case in cases] == [Status.ERROR, Status.OK]


def test_device_memory_keeps_what_is_copied_there_within_its_bounds_and_faults_on_the_host(examiner):
    library = stand_in_libraries(examiner(NEW).runtime.build) / "libcudart.so"
    runtime, device, back = ctypes.CDLL(str(library)), ctypes.c_void_p(), ctypes.create_string_buffer(8)
    runtime.cudaMalloc(ctypes.byref(device), ctypes.c_size_t(4))
    errors = [runtime.cudaMemcpy(device, b"abcde", ctypes.c_size_t(size), 1) for size in (4, 5)]
    runtime.cudaMemcpy(back, device, ctypes.c_size_t(4), 2)
    assert (errors, back.value) == ([0, 1], b"abcd")
    touch = (
        "import sys, ctypes as c; p = c.c_void_p(); c.CDLL(sys.argv[1]).cudaMalloc(c.byref(p), 4); c.string_at(p, 1)"
    )
    assert subprocess.run([sys.executable, "-c", touch, library], check=False).returncode == -signal.SIGSEGV


def test_cases_share_a_session_at_any_opset_that_leaves_their_meaning(examiner):
    on, square = examiner(NEW), "g (float[2,2,2] x) => (float[2,2,2] y) {{ y = {}(x) }}".format
    # Softmax changed its default axis at opset 13.
    cases = [case_of(square(op), opset) for op, opset in (("Softmax", 11), ("Softmax", 13), ("Relu", 14), ("Abs", 19))]
    before, outcomes = on.harness.sessions, run_together(on.harness, cases, ON_HOST)
    assert on.harness.sessions - before == 2
    assert opsets(merged(cases[1:]).model)[""] == 19
    for case, outcome in zip(cases, outcomes, strict=True):
        assert (outcome.outputs["y"] == on.harness.session(case, ON_HOST).outputs["y"]).all()
