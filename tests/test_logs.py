"""`triage --log`, on logs as each system prints them."""

import re

import pytest
from support import NEW_CPU, OLD_CPU, WHERE_WITHOUT_ZERO_POINT, case_of, ortfuzz, runtime_for

from ortfuzz.fuzz.examine.dry_results import saved_graph
from ortfuzz.fuzz.store.store import shipped_records
from ortfuzz.fuzz.triage.log_reading import read_log
from ortfuzz.oracles.frames import frames_in_message
from ortfuzz.oracles.outcome import Target
from ortfuzz.oracles.signatures import signature

IN_KERNEL = "[ONNXRuntimeError] : 6 : RUNTIME_EXCEPTION : Non-zero status code returned while running {} node. Name:'{}' Status Message: {}"
GCC_PLACE = re.compile(
    r"/onnxruntime_src(\S+:\d+) [^\n(]*?(onnxruntime::[\w:]+)\([^\n]*?\)(?: const)?(?: \[with .*?\])? "
)


def read(text, build=OLD_CPU):
    return read_log(text, runtime_for(build).transformer_order, shipped_records())


def by_msvc(message, form="{}"):
    def place(found):
        return "D:\\a\\_work\\1\\s" + found[1].replace("/", "\\") + f" {form.format(found[2])} "

    return GCC_PLACE.sub(place, message)


@pytest.fixture(scope="module")
def log_of_an_abort(examiner):
    """Without the last words."""
    log = examiner(OLD_CPU).harness.session(case_of(WHERE_WITHOUT_ZERO_POINT), Target("cpu", "all")).log
    return "\n".join(line for line in log.splitlines() if "GraphTransformer" in line)


@pytest.mark.parametrize(
    "text",
    [
        *(IN_KERNEL.format(op, "n", "std::bad_alloc") for op in ("Conv", "Reshape", "Cast", "Loop", "Resize")),
        IN_KERNEL.format("Gather", "n", "bad allocation"),
        IN_KERNEL.format("Abs", "n", "CUDA error cudaErrorInvalidValue:invalid argument"),
        IN_KERNEL.format("Abs", "n", "narrowing_error"),
        "[ONNXRuntimeError] : 1 : FAIL : Exception during initialization: std::bad_alloc",
        "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc\nAborted",
        "terminate called without an active exception\nAborted (core dumped)",
        "Assertion '__n < this->size()' failed.\nAborted (core dumped)",
        "Segmentation fault, also with disabled_optimizers=['MatMulAddFusion'] and after ConstantFolding.",
    ],
    ids=range(13),
)
def test_a_generic_message_matches_nothing(text):
    reading = read(text)
    assert (reading.matches, reading.optimizers) == ([], [])


def test_each_known_error_matches_its_crasher_as_either_compiler_words_it():
    def is_told(symptom):
        return symptom.kind.endswith("failure") and "was false." in symptom.message

    crashers, order = [each for each in shipped_records() if is_told(each.finding.symptom)], ["ConstantFolding"]
    assert len(crashers) > 20
    for crasher in crashers:
        message = crasher.finding.symptom.message
        for text in (message, by_msvc(message).replace(" was ", " wa\r\ns ")):
            assert read_log(text, order, [crasher]).matches == [crasher], text


def test_a_fused_nodes_name_gives_its_optimizer(examiner):
    text = "g (float[2,3] a, float[3,k] w, float[k] b) => (float[2,?] y) { m = MatMul(a, w)  s = Sigmoid(m)  y = Mul(m, s) }"
    case = case_of(text)
    for node in case.model.graph.node:
        node.name = f"/block.0/{node.op_type}"
    saved = examiner(NEW_CPU).harness.session(case, Target("cpu", "extended"), run=False, save=True)
    fused = saved_graph(saved).graph.node[-1]
    assert read(IN_KERNEL.format(fused.op_type, fused.name, "no"), NEW_CPU).optimizers == ["QuickGeluFusion"]
    longest = read("Node (/norm/Mul/SimplifiedLayerNormFusion/) Op (X) failed").optimizers
    assert longest == ["SimplifiedLayerNormFusion"]


@pytest.mark.parametrize(
    "last_words",
    [
        "zsh: segmentation fault (core dumped)  python load.py",
        "zsh: IOT instruction (core dumped)  python load.py",
        "[1]    4242 abort      python load.py",
        "run.sh: line 3:  4242 Bus error               (core dumped) python load.py",
        "Process completed with exit code 139.",
        "Fatal Python error: Aborted\n\nCurrent thread 0x00007f (most recent call first):",
        "==7==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x6020",
        "Windows fatal exception: access violation",
        "Process finished with exit code -1073741819 (0xC0000005)",
        "returned non-zero exit status 3221226505.",
        "Debug Assertion Failed!\r\nExpression: vector subscript out of range",
    ],
    ids=range(11),
)
def test_a_death_is_one_however_it_is_printed(log_of_an_abort, last_words):
    assert "WhereDummyDq" not in read(log_of_an_abort).optimizers
    assert read(f"{log_of_an_abort}\n{last_words}").optimizers[0] == "WhereDummyDq"


def test_a_sanitizers_stack_finds_the_crasher_in_a_windows_log(tmp_path):
    report = """==7==ERROR: AddressSanitizer: access-violation on unknown address 0x0
    #0 0x7ffa in onnxruntime::SkipLayerNormFusion::ApplyImpl D:\\ort\\onnxruntime\\core\\optimizer\\skip_layer_norm_fusion.cc:9"""
    (tmp_path / "log.txt").write_text(report, encoding="utf-16")
    run = ortfuzz("triage", "--log", tmp_path / "log.txt", "--ort", NEW_CPU, "--out", tmp_path)
    assert {each["optimizers"][0] for each in run.findings} == {"SkipLayerNormFusion"}


@pytest.mark.parametrize(
    "form", ["{}", "{}<struct onnxruntime::MLFloat16>::operator ()", "void __cdecl {}(int,bool) const"]
)
def test_an_error_has_one_signature_and_source_under_either_compiler(examiner, form):
    case = case_of("g (float[n] x) => (float[?,?] y) <int64[2] s = {7, 11}> { y = Reshape(x, s) }")
    message = examiner(NEW_CPU).harness.session(case, Target("cpu", "disable")).message
    assert by_msvc(message, form) != message
    assert signature(by_msvc(message, form)) == signature(message)
    assert frames_in_message(by_msvc(message, form)) == frames_in_message(message) != ()
