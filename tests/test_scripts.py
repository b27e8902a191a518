"""Steps whose results must not change: the bugs that each one shows, and the scripts that take them again."""

import contextlib
import json
import os
import tempfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
from support import (
    ENDLESS,
    GPU_BUILD,
    HARMLESS,
    KNOWN_BUGS,
    NEW,
    NEW_CPU,
    case_of,
    explained,
    model_of,
    ortfuzz,
    run_repro,
    saved,
    stored,
)

from ortfuzz.fuzz.campaign.gpu_batch import can_share_a_session
from ortfuzz.fuzz.cause.blame import blame
from ortfuzz.fuzz.cause.bug import Bug, Record
from ortfuzz.fuzz.cause.finding import Finding, Piece, Role
from ortfuzz.fuzz.cause.likeness import same_cause
from ortfuzz.fuzz.errors import DamagedCrasher, OrtfuzzError
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.investigate.diagnosis import Fault, diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.investigate.recheck import recheck
from ortfuzz.fuzz.investigate.sanitizer import find_sanitizer, sanitize
from ortfuzz.fuzz.store.crasher import load_crasher
from ortfuzz.fuzz.triage.subject import Request, open_subject
from ortfuzz.generators import steps
from ortfuzz.generators.case import Carry, Case, Settings
from ortfuzz.generators.conditions import Condition
from ortfuzz.generators.dtypes import numpy_dtype
from ortfuzz.generators.script import STEP_NAMES
from ortfuzz.generators.steps import STEPS, other_feeds, steps_for, with_step
from ortfuzz.oracles.failure import symptom_of
from ortfuzz.oracles.outcome import ON_HOST, Status, Target, Verdict
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.symptom import Kind, Symptom

OLDEST, OLDER = "cpu@1.20.1", "cpu@1.23.2"
KERNEL_BUGS = KNOWN_BUGS.with_name("kernel-bugs")
POISON = np.frombuffer(b"\x7b" * 4, np.float32)[0]

# Up to 1.23, an output that is an input is a view of the caller's array.
PASSED_THROUGH = "g (int32[3] a, int32[3] b) => (int32[3] c, int32[3] b) { c = Sub(a, b) }"
# 1.23 cannot read these back from ORT format.
MANY_WORDS = f"""g (string[1] x) => (string[31] y) <string[30] w = {{{", ".join(f'"w{n}"' for n in range(30))}}}> {{
    y = Concat<axis = 0>(x, w) }}"""
# From 1.23 to 1.29, saving with external data writes a subgraph's initializers twice.
CONSTANT_IN_BRANCH = """g (bool c, float[2] x) => (float[2] y) { y = If(c) <
    then_branch = t () => (float[2] a) <float[2] k = {1, 2}> { a = Mul(x, k) },
    else_branch = e () => (float[2] b) { b = Neg(x) }> }"""
# In every release, the expansions inside and outside the branch are saved with the same names.
EXPANDED_TWICE = """g (bool c, float[2] x) => (float[2] y) { h = Mish(x)  y = If(c) <
    then_branch = t () => (float[2] a) { a = Mish(h) }, else_branch = e () => (float[2] b) { b = Neg(h) }> }"""
# 1.23 writes only the first element of a product over no terms.
EMPTY_PRODUCT = "g (float[5,0] a, float[0] b) => (float[5] y) { y = MatMul(a, b) }"
# 1.20 writes where a negative token says. In the arena that is the padding of `n`.
BLOCKED_TOKEN = """g (int64[1,1] i, float[1,2] x) => (float[1,2] y) {
    n = Neg(x)  y = com.microsoft.NGramRepeatBlock<ngram_size = 1>(i, n) }"""
SEEDED = "g (float[n] x) => (float[n] y) { y = RandomUniformLike<seed = 1.0>(x) }"
EDGES = """g (float x, float[0,2] e, float[2] d) => (float y, float[0,2] f, float x, float[2] k, float[2] d, bool b)
    <float[2] k = {1, 2}, float[2] d = {3, 4}> { y = Neg(x)  f = Abs(e)  b = Less(x, y) }"""


def script_of(folder, case, symptom, build=NEW_CPU, expected=None):
    return stored(folder, Bug(Finding(symptom, piece=Piece(Role.KERNEL)), case, Record(build), expected)).path


def test_check_takes_every_step_on_a_harmless_model(tmp_path):
    check = ortfuzz("check", saved(tmp_path / "m.onnx", HARMLESS), "--ort", NEW_CPU)
    assert (check.status, set(check.data["steps"]), set(STEPS)) == (
        0,
        STEP_NAMES - {"captured", "in_place", "stretched"},
        STEP_NAMES,
    )


@pytest.mark.parametrize("name", STEPS)
def test_every_step_is_read_back_as_it_was_stored(name):
    settings = Settings(steps=(name,))
    assert Settings.from_json(settings.to_json()) == settings


@pytest.mark.parametrize(
    ("text", "suited"),
    [
        ("g (string[2] x) => (string[2] y) { y = Identity(x) }", {"again", "threads"}),
        ("g (float[2] x) => (seq(float) y) { y = SequenceConstruct(x) }", {"again", "threads", "overwrite"}),
        (SEEDED, set()),
    ],
)
def test_a_step_that_does_not_suit_a_case_is_not_given_to_it(text, suited):
    assert {name for name in steps_for(gpu=False) if with_step(case_of(text), name)} == {
        "poison",
        "onnx",
        "external",
        "ort",
        *suited,
    }


def test_a_case_on_disk_takes_only_the_steps_of_large_models_and_one_with_carries_is_not_repeated(tmp_path):
    case = case_of(HARMLESS)
    assert {name for name in STEPS if with_step(replace(case, path=tmp_path), name)} == {"again", "reshaped", "threads"}
    assert with_step(replace(case, settings=Settings(carries=(Carry("x", "y", False),))), "again") is None
    assert not any(can_share_a_session(replace(case, settings=Settings(steps=(name,)))) for name in STEPS)


def test_other_shapes_grow_only_the_dimensions_that_the_model_allows():
    model = model_of(
        "g (float[m,k] a, float[3,2] b, float[m,2] c) => (float[m,2] y) { p = MatMul(a, b)  y = Add(p, c) }"
    )
    feeds = {"a": np.ones((4, 3), "f"), "b": np.ones((3, 2), "f"), "c": np.ones((4, 2), "f")}
    assert [each.shape for each in other_feeds(Case(model, feeds)).values()] == [(8, 3), (3, 2), (8, 2)]


@pytest.mark.parametrize(("build", "text"), [(OLDEST, EDGES), (NEW_CPU, EDGES), (NEW, HARMLESS)])
def test_scalars_empty_tensors_and_outputs_that_no_node_makes_raise_no_alarm(examiner, build, text):
    on, case = examiner(build), case_of(text)
    assert "binding" in (diagnosis := diagnose(Investigator([on]), case)).steps
    assert [each.case.settings.steps for each in diagnosis.bugs] == [("overwrite",)] * (build == OLDEST)


@pytest.mark.parametrize(
    ("text", "step", "good"),
    [
        (PASSED_THROUGH, "overwrite", NEW_CPU),
        (MANY_WORDS, "ort", NEW_CPU),
        (CONSTANT_IN_BRANCH, "external", NEW_CPU),
        (EXPANDED_TWICE, "onnx", None),
    ],
    ids=lambda value: str(value)[:9],
)
def test_a_bug_that_takes_a_step_is_found_once_reduced_and_shown_by_its_script(examiner, tmp_path, text, step, good):
    investigator = Investigator([examiner(OLDER)])
    (bug,) = diagnose(investigator, case_of(text, 18)).bugs
    crasher = stored(tmp_path, investigator.shrink(bug))
    assert crasher.case.settings.steps == (step,)
    assert f"when {STEPS[step].words}" in crasher.finding.title
    assert STEPS[step].procedure in (crasher.path / "README.md").read_text()
    assert recheck(examiner(OLDER), load_crasher(crasher.path)).verdict is Verdict.FAILS
    shown = run_repro(examiner(OLDER).runtime, crasher.path)
    assert shown.returncode == 1
    assert ("AssertionError" if step == "overwrite" else "ONNXRuntimeError") in shown.stderr
    if good:
        assert recheck(examiner(good), crasher).verdict is Verdict.CLEAN
        assert run_repro(examiner(good).runtime, crasher.path).returncode == 0


@pytest.mark.parametrize("step", ["poison", "binding"])
def test_an_output_that_is_never_written_holds_poison(examiner, tmp_path, step):
    case = with_step(case_of(EMPTY_PRODUCT), step)
    assert (examiner(OLDER).harness.session(case, ON_HOST).outputs["y"][1:] == POISON).all()
    script = script_of(tmp_path, case, Symptom(Kind.MISMATCH, ON_HOST, "wrong", output="y"), expected=np.zeros(5))
    assert "AssertionError" in run_repro(examiner(OLDER).runtime, script).stderr
    assert run_repro(examiner(NEW_CPU).runtime, script).returncode == 0


def test_a_stray_write_that_the_arena_hides_touches_a_guard(examiner, tmp_path):
    on, plain = examiner(OLDEST), Case(model_of(BLOCKED_TOKEN), {"i": np.array([[-1]]), "x": np.ones((1, 2), "f")})
    assert on.harness.session(plain, ON_HOST).status is Status.OK
    outcome = on.harness.session(case := with_step(plain, "binding"), ON_HOST)
    assert (outcome.loaded, outcome.message) == (True, "ortfuzz: the run wrote before the start of output 'y'")
    assert "before the start of 'y'" in run_repro(on.runtime, script_of(tmp_path, case, symptom_of(outcome))).stderr


@pytest.mark.parametrize(("step", "drawn_before"), [("again", 3), ("reshaped", 3 + 6), ("threads", None)])
def test_a_kernel_that_keeps_state_gives_a_later_result(examiner, tmp_path, monkeypatch, step, drawn_before):
    """A seeded generator stands in for such a kernel. Its numbers tell how many it has drawn before."""
    monkeypatch.setattr(steps, "is_random", lambda node: False)
    on, model = examiner(NEW_CPU), model_of(SEEDED)
    stream = on.harness.session(Case(model, {"x": np.zeros(60, "f")}), ON_HOST).outputs["y"].tolist()
    case = with_step(Case(model, {"x": np.zeros(3, "f")}), step)
    position = stream.index(on.harness.session(case, ON_HOST).outputs["y"][0])
    assert position == drawn_before if drawn_before else position > 0
    script = script_of(tmp_path, case, Symptom(Kind.MISMATCH, ON_HOST, "wrong", output="y"))
    assert "AssertionError" in run_repro(on.runtime, script).stderr
    assert ("ThreadPoolExecutor" in (script / "repro.py").read_text()) == (step == "threads")


@pytest.mark.skipif(os.cpu_count() < 2, reason="a race needs two cores")
@pytest.mark.usefixtures("all_cores")
def test_threads_lose_updates_that_one_thread_does_not(examiner):
    model = model_of("""g (float[1,8] x, int64[n,1] i, float[n,8] u) => (float[1,8] y) {
        y = ScatterND<reduction = "add">(x, i, u) }""")
    count, on = 1 << 16, examiner(NEW_CPU)
    case = Case(model, {"x": np.zeros((1, 8), "f"), "i": np.zeros((count, 1), np.int64), "u": np.ones((count, 8), "f")})
    assert (on.harness.session(case, ON_HOST).outputs["y"] == count).all()
    tries = (on.harness.session(with_step(case, "threads"), ON_HOST).outputs["y"] for _ in range(10))
    assert any((each < count).any() for each in tries)


def test_an_output_that_the_model_misdeclares_is_not_bound(examiner):
    model = model_of("g (float[n] x) => (float[2] y, float[n] z) { y = Neg(x)  z = Abs(x) }")
    case = with_step(Case(model, {"x": np.ones(3, "f")}), "binding")
    assert examiner(NEW_CPU).harness.session(case, ON_HOST).outputs["y"].tolist() == [-1] * 3


def test_two_steps_in_one_operator_are_two_bugs(examiner):
    symptom = Symptom(Kind.MISMATCH, ON_HOST, "wrong", output="y")
    found = [
        replace(
            blame(examiner(NEW_CPU), with_step(case_of(HARMLESS), name), symptom),
            conditions=(Condition("step", "", name),),
        )
        for name in ("again", "binding")
    ]
    assert found[0].culprit == found[1].culprit
    assert (same_cause(found[0], found[0]), same_cause(*found)) == (True, False)


def test_a_failure_to_load_again_needs_no_run_and_names_no_folder(examiner):
    outcome = examiner(OLDER).harness.session(with_step(Case(model_of(EXPANDED_TWICE, 18)), "onnx"), ON_HOST, run=False)
    assert outcome.refused
    assert "from model.onnx" in outcome.message


def test_a_declared_limit_of_saving_is_untested_and_no_finding(examiner):
    case = replace(case_of(HARMLESS), settings=Settings({"session.strict_workspace_verification": "1"}))
    diagnosis = diagnose(Investigator([examiner(NEW_CPU)]), case)
    assert diagnosis.fault is Fault.NONE
    assert "not supported" in diagnosis.assessment.untested["the step 'ort'"]


def test_a_killed_worker_leaves_no_saved_model(examiner, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with examiner(NEW_CPU).runtime.harness(Limits(0.05)) as harness:
        assert harness.session(with_step(case_of(ENDLESS), "external"), ON_HOST).status is Status.HANG
    assert not any(tmp_path.iterdir())


def test_a_crasher_with_an_unknown_step_is_damaged(tmp_path):
    folder = script_of(tmp_path, with_step(case_of(HARMLESS), "again"), Symptom(Kind.CRASH, ON_HOST, "SIGSEGV"))
    (folder / "finding.json").write_text((folder / "finding.json").read_text().replace('"again"', '"twice"'))
    with pytest.raises(DamagedCrasher):
        load_crasher(folder)


@pytest.mark.parametrize("build", [OLDER, NEW_CPU])
def test_the_known_bugs_of_sessions_get_their_verdicts(examiner, build):
    if not KERNEL_BUGS.is_dir():
        pytest.skip(f"the folder of kernel bugs, {KERNEL_BUGS}, is absent")
    on = examiner(build)
    for name, record in json.loads((KERNEL_BUGS / "index.json").read_text()).items():
        # Whether a race shows depends on what else the machine does.
        if record["group"] == "state" and "race" not in record["steps"]:
            with open_subject(Request(KERNEL_BUGS / f"{name}.onnx", KERNEL_BUGS / f"{name}.npz")) as subject:
                diagnosis = diagnose(Investigator([on]), subject.case)
            fails = record["releases"][on.runtime.version] == "fail"
            assert [each.symptom.kind for each in diagnosis.findings] == [record["kind"]] * fails, name
            assert fails or diagnosis.fault is Fault.NONE


def test_exact_allocations_are_those_of_the_provider(examiner):
    """Its arena would obey the limit, and refuse the weights."""
    case = replace(case_of(HARMLESS), settings=Settings(cuda_options={"gpu_mem_limit": "1"}))
    harness, target = examiner(NEW).harness, Target("cuda", "disable")
    assert [harness.session(case, target, run=False, exact=each).loaded for each in (False, True)] == [False, True]


@pytest.mark.gpu
def test_every_step_is_clean_on_a_gpu(examiner):
    # ORT does not promise to capture a model that hands an input straight on.
    for text, declined in ((HARMLESS, []), (EDGES, ["the step 'captured'", "the step 'in_place'"])):
        diagnosis = diagnose(Investigator([examiner(GPU_BUILD, "gpu")]), case_of(text))
        assert (diagnosis.fault, diagnosis.findings) == (Fault.NONE, [])
        assert [what for what in diagnosis.assessment.untested if "step" in what] == declined


@pytest.mark.gpu
@pytest.mark.skipif(not find_sanitizer(), reason="compute-sanitizer is not installed")
def test_the_sanitizer_sees_an_access_just_past_a_small_tensor(examiner):
    """Each index is one too large. Which of these kernels checks its indices depends on the release."""
    past_the_end = [
        "g (float[3] x) => (float[1] y) <int64[1] i = {3}> { y = GatherElements(x, i) }",
        """g (float[2,4] w, float[2,4] p, float[4] s) => (float[1,1,4] y, int32[1] m) <int32[1,1] i = {2}> {
            y, m = com.microsoft.EmbedLayerNormalization(i, "", w, p, "", s, s) }""",
        "g (float[3] x, float[1] u) => (float[3] y) <int64[1] i = {3}> { y = ScatterElements(x, i, u) }",
    ]
    runtime = examiner(GPU_BUILD, "gpu").runtime

    def is_seen(text):
        with contextlib.suppress(OrtfuzzError):
            finding = sanitize(runtime, case_of(text), Limits())
            return finding and "Invalid __global__" in finding.symptom.message

    assert any(map(is_seen, past_the_end))


def test_an_output_that_a_kernel_never_makes_is_called_so(examiner, tmp_path):
    text = "g (float[1,1,2] x, float[2] s) => (float[?,?,?] m) { y, m = com.microsoft.SkipLayerNormalization(x, x, s) }"
    on = examiner("cpu@1.26.0")
    crasher = stored(tmp_path, explained(on, case_of(text)))
    assert crasher.finding.symptom.message == "output 'm' has no value"
    assert "AssertionError: the output was never made" in run_repro(on.runtime, crasher.path).stderr


@pytest.mark.parametrize(("values", "status"), [([1, 7, -3], 0), ([1, 2, -4], 1)])
def test_a_script_compares_only_the_defined_elements_of_a_packed_output(examiner, tmp_path, values, status):
    int4 = numpy_dtype(onnx.TensorProto.INT4)
    case = case_of("g (int4[3] x) => (int4[3] y) { y = Transpose(x) }", 21)
    case = replace(case, feeds={"x": np.array([1, 2, -3], int4)})
    expected = np.ma.array(np.array(values, int4), mask=[False, True, False])
    script = script_of(tmp_path, case, Symptom(Kind.MISMATCH, ON_HOST, "wrong", output="y"), expected=expected)
    assert run_repro(examiner(NEW_CPU).runtime, script).returncode == status


def test_a_long_list_of_sizes_that_was_saved_as_external_data_is_a_declared_limit(examiner):
    outputs = ", ".join(f"y{at}" for at in range(20))
    text = f"g (float[20] x) => (float[?] y0) <int64[20] s = {{{', '.join('1' * 20)}}}> {{ {outputs} = Split(x, s) }}"
    evidence = examiner(NEW_CPU).examine(with_step(case_of(text), "external"))
    assert "external tensors" in evidence.baselines["cpu"].message
    assert symptoms(evidence) == []
