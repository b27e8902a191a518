"""The witnesses beside the reference: given outputs and an older build. And how sure a finding is."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from onnx import numpy_helper
from packaging.version import Version
from support import (
    HARMLESS,
    KNOWN_BUGS,
    NEW_CPU,
    ROOT,
    case_of,
    crasher_of,
    model_of,
    ortfuzz,
    run_repro,
    runtime_for,
    saved,
    stored,
)

from ortfuzz.fuzz.cause.finding import Finding, Piece, Role
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.diagnosis import diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.investigate.recheck import recheck
from ortfuzz.fuzz.reduce.privacy_passes import anonymous
from ortfuzz.fuzz.report.summary import summary
from ortfuzz.fuzz.store.crasher import load_crasher
from ortfuzz.fuzz.triage.subject import Request, open_subject
from ortfuzz.generators.case import Case, Settings
from ortfuzz.oracles.assessment import assess, independently_judged
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.given import GivenOutputs, Tolerance
from ortfuzz.oracles.outcome import ON_HOST, Outcome, Status, Target, Witness
from ortfuzz.oracles.reference.interpreter import Interpreter
from ortfuzz.oracles.reference.kernel import Unevaluable
from ortfuzz.oracles.registry import sightings, symptoms
from ortfuzz.oracles.symptom import Kind, Symptom
from ortfuzz.oracles.witnesses import expected_value

KERNEL_BUGS = KNOWN_BUGS.with_name("kernel-bugs")
NEGATION = "g (float[2] x) => (float[2] y) { y = Neg(x) }"
X = np.float32([1, 2])


@pytest.fixture
def no_reference(monkeypatch):
    """As for an operator that is newer than ortfuzz."""

    def decline(*_):
        raise Unevaluable("no such operator")

    monkeypatch.setattr(Interpreter, "evaluate", decline)


def kernel_bug(name):
    if not KERNEL_BUGS.is_dir():
        pytest.skip(f"the folder of kernel bugs, {KERNEL_BUGS}, is absent")
    with open_subject(Request(KERNEL_BUGS / f"{name}.onnx", KERNEL_BUGS / f"{name}.npz")) as subject:
        return subject.case


def negation(expected=None, **settings):
    return Case(model_of(NEGATION), {"x": X}, Settings(**settings), expected=expected)


def data_set(folder, number, **files):
    (path := folder / f"test_data_set_{number}").mkdir()
    for name, content in files.items():
        message = numpy_helper.from_array(content) if isinstance(content, np.ndarray) else content
        (path / f"{name}.pb").write_bytes(message if isinstance(message, bytes) else message.SerializeToString())
    return path


def gave(values, target=ON_HOST):
    return Outcome(target, Status.OK, True, outputs={"y": np.float32(values)})


def refused(message, target=ON_HOST):
    return Outcome(target, Status.ERROR, True, message)


def evidence_of(case, *outcomes, **more):
    return Evidence(case, Version("1.32.0"), {each.target: each for each in outcomes}, **more)


def test_every_data_set_is_a_witness_and_a_wrong_one_is_not_orts_fault(tmp_path):
    saved(tmp_path / "model.onnx", NEGATION)
    right = data_set(tmp_path, 2, input_0=X, output_0=-X)
    data_set(tmp_path, 10, input_0=X, output_0=X)
    run = ortfuzz("check", tmp_path, "--ort", NEW_CPU)
    assert (run.status, run.findings) == (125, [])
    assert "in test_data_set_10, the given outputs seem wrong" in run.data["verdict"]
    assert [each["fault"] for each in run.data["data_sets"].values()] == ["none", "unknown"]
    run = ortfuzz("check", tmp_path / "model.onnx", "--inputs", right, "--ort", NEW_CPU)
    assert (run.status, run.data["witnesses"]) == (0, {"the float64 reference": ["y"], "the given outputs": ["y"]})


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"output_0": b"\xff\xff"}, "cannot read the output in"),
        ({"output_0": b""}, "cannot read the output in"),
        ({"output_0": np.int64([1, 2])}, "is int64, but the model wants float"),
        ({"output_0": np.float32([1])}, r"has shape \[1\]"),
        ({"output_0": X, "output_1": X}, "one too many"),
        ({"output_0": numpy_helper.from_array(X, "z")}, "'z', which is no output"),
    ],
)
def test_a_bad_output_file_is_refused_by_name(tmp_path, files, words):
    saved(tmp_path / "model.onnx", NEGATION)
    data_set(tmp_path, 0, input_0=X, **files)
    with pytest.raises(BadInput, match=words), open_subject(Request(tmp_path)):
        pass


@pytest.mark.parametrize(("factor", "fault"), [(1.0005, "none"), (1.05, "ort")])
def test_without_a_reference_the_given_outputs_decide(examiner, no_reference, factor, fault):
    diagnosis = diagnose(Investigator([examiner(NEW_CPU)]), negation({"y": -X * np.float32(factor)}))
    assert diagnosis.fault == fault
    assert [each.symptom.rests_on for each in diagnosis.findings] == ["the given outputs"] * (fault == "ort")


def test_a_crasher_keeps_the_given_outputs_that_it_rests_on_and_an_edit_drops_them(examiner, no_reference, tmp_path):
    on, case = examiner(NEW_CPU), negation(GivenOutputs({"y": X}, Tolerance(0.01, 0)))
    assert anonymous(case).expected is None
    crasher = load_crasher(stored(tmp_path, crasher_of(on, case)).path)
    assert (recheck(on, crasher).result, crasher.case.expected.tolerance) == ("same bug", (0.01, 0))
    assert recheck(on, replace(crasher, case=replace(crasher.case, expected=None))).result == "unsupported"


@pytest.mark.parametrize(("tolerance", "findings"), [(None, 0), (Tolerance(1e-5, 0), 1)])
def test_the_reference_alone_does_not_convict_what_agrees_with_the_given_outputs(tolerance, findings):
    discarded = Counter()
    evidence = evidence_of(negation(GivenOutputs({"y": -X}, tolerance)), gave(-X * 1.0005))
    assert len(sightings(evidence, discarded)) == findings
    assert discarded["only the reference differs"] == 1 - findings


@pytest.mark.parametrize("text", ["g (float16[3] x) => (float16[3] y) { y = Sin(x) }", HARMLESS])
def test_a_kernel_that_only_agrees_with_itself_is_not_clean(examiner, no_reference, text):
    diagnosis = diagnose(Investigator([examiner(NEW_CPU)]), case_of(text))
    assert (diagnosis.fault, "no output has a witness but ORT itself" in diagnosis.verdict) == ("unknown", True)


def test_no_given_output_convicts_a_random_operator(examiner, no_reference):
    case = replace(case_of(NEGATION.replace("Neg", "RandomUniformLike")), expected={"y": X})
    evidence = examiner(NEW_CPU).examine(case)
    assert (symptoms(evidence), independently_judged(evidence)) == ([], False)


def test_the_unoptimized_session_is_no_independent_witness(no_reference):
    evidence = evidence_of(negation(), gave(-X), gave(-X, Target("cpu", "all")))
    assert (assess(evidence).verdict, independently_judged(evidence)) == ("unjudged", False)


@pytest.mark.parametrize(("movement", "findings"), [(1e-6, 1), (0.1, 0)])
def test_an_older_build_that_differs_convicts_unless_nudging_moves_the_output_as_far(no_reference, movement, findings):
    previous, nudged = {"cpu": gave(0.5 - X)}, {"cpu": [{"y": movement - X}]}
    found = symptoms(evidence_of(negation(), gave(-X), previous=previous, nudged=nudged))
    assert [(each.rests_on, each.confidence) for each in found] == [(Witness.OLDER_BUILD, "low")] * findings


def test_an_older_build_shows_a_regression(examiner, no_reference, tmp_path):
    case = kernel_bug("clip_int64_bit31")
    with Examiner(runtime_for("cpu@1.26.0"), older=examiner("cpu@1.20.1")) as newer:
        (symptom,) = symptoms(newer.examine(case))
        answer, bug = newer.ask(case, symptom), crasher_of(newer, case)
        bug.expected = expected_value(newer.ask(bug.case, bug.finding.symptom).evidence, bug.finding.symptom)
    folder = stored(tmp_path, bug).path
    assert [run_repro(runtime_for(each), folder).returncode for each in ("cpu@1.26.0", NEW_CPU)] == [1, 0]
    assert recheck(examiner("cpu@1.26.0"), bug).result == "unsupported"
    (right,) = np.load(KERNEL_BUGS / "clip_int64_bit31.expected.npz").values()
    assert (symptom.rests_on, bool(answer)) == ("the older build", True)
    np.testing.assert_array_equal(expected_value(answer.evidence, symptom), right)


@pytest.mark.parametrize(
    ("stepped", "plain", "seen", "excuse"),
    [
        (refused("Graph must be in single static assignment form"), gave(-X), ["run-failure"], None),
        (refused("NOT_IMPLEMENTED : Could not find an implementation for Neg"), gave(-X), ["run-failure"], None),
        (Outcome(ON_HOST, Status.CRASH, True, "SIGSEGV"), gave(-X), ["crash"], None),
        (gave(X), gave(-X), ["mismatch"], None),
        (refused("Binding a sequence is not supported"), gave(-X), [], "a step is declined"),
        (refused("Something is amiss"), refused("Something is amiss"), [], "the model may be invalid"),
    ],
)
def test_steps_must_change_nothing_whatever_the_reference_lacks(no_reference, stepped, plain, seen, excuse):
    discarded, more = Counter(), {"without_steps": {ON_HOST: plain}, "nudged": {"cpu": [{"y": -X}]}}
    found = sightings(evidence_of(negation(steps=("any",)), stepped, **more), discarded)
    assert [(each.kind, each.confidence) for each in found] == [(kind, "high") for kind in seen]
    assert list(discarded) == [excuse] * bool(excuse)


@pytest.mark.parametrize(
    ("words", "kinds", "excuses"),
    [
        ("Dilation is not supported", [], {}),
        ("Missing Input: t", ["run-failure"], {}),
        ("The fused kernel only supports rank 4", [], {"it fails unoptimized too": 1}),
    ],
)
def test_an_optimized_run_that_fails_in_other_words_is_sighted_or_counted(words, kinds, excuses):
    discarded = Counter()
    evidence = evidence_of(negation(), refused("Dilation is not supported"), refused(words, Target("cpu", "all")))
    assert [each.kind for each in sightings(evidence, discarded)] == kinds
    assert discarded == {"a declared limit": 1, **excuses}


@pytest.mark.parametrize(("factor", "doubt"), [(1.00005, "the error is within 8 times the tolerance"), (1.01, "")])
def test_only_a_marginal_error_in_a_standard_operator_is_in_doubt(factor, doubt):
    (symptom,) = symptoms(evidence_of(negation(), gave(-X * factor)))
    assert symptom.doubt == doubt


@pytest.mark.parametrize(("entries", "confidence"), [({"Neg": object()}, "high"), ({}, "low")])
def test_a_refusal_is_in_doubt_only_for_an_operator_without_rules(monkeypatch, entries, confidence):
    monkeypatch.setattr("ortfuzz.oracles.doubt.entry_for", lambda domain, op: entries.get(op))
    assert [each.confidence for each in symptoms(evidence_of(negation(), refused("No")))] == [confidence]


def test_a_store_from_before_doubts_keeps_its_confidence():
    folders = [path.parent for path in (ROOT / "tests/stores").glob("*/*/finding.json")]
    before = [json.loads((each / "finding.json").read_text())["confidence"] for each in folders]
    assert ([load_crasher(each).summary()["confidence"] for each in folders], "low" in before) == (before, True)


@pytest.mark.parametrize(
    ("kind", "message", "piece", "described"),
    [
        (Kind.CRASH, "SIGSEGV", Piece(Role.KERNEL, "Einsum"), ("Einsum", "critical")),
        (Kind.CRASH, "SIGABRT: Assertion '__n < this->size()' failed", Piece(), (None, "critical")),
        (Kind.MISMATCH, "", Piece(Role.PASS, "MemcpyTransformer"), (None, "high")),
        (Kind.CRASH, "SIGFPE", Piece(Role.KERNEL, "Mod"), ("Mod", "high")),
        (Kind.RUN_FAILURE, "no", Piece(Role.FUSION, "causal_conv_with_state"), (None, "medium")),
    ],
)
def test_a_finding_has_its_kernel_and_severity(kind, message, piece, described):
    data = summary(Finding(Symptom(kind, ON_HOST, message), piece=piece), None)
    assert (data["operator"], data["severity"], data["frames"]) == (*described, [])


def test_a_demand_from_shape_inference_is_no_declared_limit(examiner):
    (symptom,) = symptoms(examiner("cpu@1.26.0").examine(kernel_bug("shape_gather_topk_rank")))
    assert (symptom.kind, " must be " in symptom.message) == ("load-failure", True)


@pytest.mark.parametrize("build", ["cpu@1.26.0", NEW_CPU])
@pytest.mark.parametrize("name", ["pad_reflect_as_wide_as_axis", "conv_same_dilated", "matmulinteger_per_row_zero"])
def test_a_limit_that_ort_declares_is_unsupported_in_its_words(examiner, name, build):
    diagnosis = diagnose(Investigator([examiner(build)]), kernel_bug(name))
    assert (diagnosis.assessment.verdict, "ONNXRuntimeError" in diagnosis.verdict) == ("unsupported", True)
