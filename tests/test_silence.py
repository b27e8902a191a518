"""Silence needs evidence: an excuse is about the node that failed, and "clean" says what was tested."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from packaging.version import Version
from support import HARMLESS, NEW, NEW_CPU, OLD_CPU, VERDICTS, case_of, model_of, ortfuzz, saved

from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.harness.processor import processor
from ortfuzz.fuzz.investigate.diagnosis import diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.generators.case import Case, Settings
from ortfuzz.oracles.declarations import is_unsupported
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import ON_HOST, Outcome, Status, Target
from ortfuzz.oracles.registry import symptoms

# Each of these shows in 1.32.0: a crash, a refusal, a wrong value and a wrong shape.
DIES = 'b = DFT(a, "", "")'
REFUSED = 'b = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [1], strides = [2]>(a)'
INEXACT = "p = Pow(seven, nineteen)"
MISSHAPEN = "n = NonZero(f)"
POWERS = {"seven": np.int64([7]), "nineteen": np.int64([19])}
OPEN_POOL = "MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>"


def chain(count, first, last):
    """So many nodes make a model large."""
    names = [first, *(f"t{at}" for at in range(count - 1)), last]
    return " ".join(f"{after} = Neg({before})" for before, after in pairwise(names))


@pytest.fixture
def diagnosed(examiner):
    def of(text, feeds=None, build=NEW_CPU, opset=20, **settings):
        case = case_of(text, opset)
        case = replace(case, feeds={**case.feeds, **(feeds or {})}, settings=Settings(**settings))
        return diagnose(Investigator([examiner(build)]), case)

    return of


def found(diagnosis):
    return sorted((each.culprit, each.symptom.kind, each.symptom.confidence) for each in diagnosis.findings)


def recorded_verdicts():
    index = json.loads((VERDICTS / "index.json").read_text()) if VERDICTS.is_dir() else {}
    absent = pytest.param("", "", {}, marks=pytest.mark.skip(f"the folder of verdicts, {VERDICTS}, is absent"))
    cases = [(name, build, record) for name, record in index.items() for build in record["status"]]
    return [pytest.param(*each, id=f"{each[0]} on {each[1]}") for each in cases] or [absent]


@pytest.mark.parametrize(("name", "build", "record"), recorded_verdicts())
def test_a_model_gets_its_recorded_verdict(tmp_path, name, build, record):
    if "unless_cpu_has" in record and record["unless_cpu_has"] in processor(resolve_build(NEW_CPU)):
        pytest.skip(f"a processor with {record['unless_cpu_has']} does not show it")
    command, inputs = record.get("command", "check"), VERDICTS / f"{name}.npz"
    options = [*record.get("args", ()), *(["--inputs", inputs] if inputs.exists() else [])]
    options += ["--out", tmp_path] if command == "triage" else []
    run = ortfuzz(command, VERDICTS / f"{name}.onnx", "--ort", build, *options)
    assert run.status in record["status"][build], run.text
    assert len(run.findings) >= record.get("findings", 0)
    if run.status == max(max(each) for each in record["status"].values()) or len(record["status"]) == 1:
        assert record.get("mentions", "") in json.dumps([run.data.get("verdict"), run.data.get("error"), run.findings])
    if record.get("no_level_ok"):
        assert "ok" not in run.data["grid"]["cpu"].values()


@pytest.mark.parametrize(
    "before",
    [
        "a = com.microsoft.Inverse(x)",
        f"w = Concat<axis = 2>(x, x)  o = {OPEN_POOL}(w)  a = ReduceMean(o)",
        "a = If<then_branch = t () => (float[1,1,1] i) { i = com.microsoft.Inverse(x) }, else_branch = e () => (float[1,1,1] j) { j = Neg(x) }>(c)",
    ],
    ids=["no reference", "an open result", "in a branch"],
)
def test_a_gap_before_a_crash_does_not_excuse_it(diagnosed, inverse_unknown, before):
    diagnosis = diagnosed(f"g (float[1,1,1] x) => (float[?,?,?] b) <bool c = {{1}}> {{ {before}  {DIES} }}")
    assert ("DFT", "crash", "high") in found(diagnosis)


def test_a_gap_beside_a_crash_in_one_branch_does_not_excuse_it(diagnosed):
    text = f"""g (float[1,1,1] a, float[1,1,2] w) => (float[?,?,?] y) <bool c = {{1}}> {{ y = If<
        then_branch = t () => (float[?,?,?] s) {{ o = {OPEN_POOL}(w)  {DIES}  s = Add(o, b) }},
        else_branch = e () => (float[?,?,?] j) {{ j = Neg(a) }}>(c) }}"""
    assert ("DFT", "crash", "high") in found(diagnosed(text))


@pytest.mark.parametrize("before", ["a = com.microsoft.Gelu(x)", "a = com.microsoft.Inverse(x)", "a = Neg(x)"])
def test_a_valid_node_that_is_refused_is_a_finding_whatever_comes_before(diagnosed, inverse_unknown, before):
    diagnosis = diagnosed(f"g (float[1,8,8] x) => (float[?,?,?] b) {{ {before}  {REFUSED} }}")
    assert found(diagnosis) == [("MaxPool", "run-failure", "high")]


def test_inputs_that_only_ort_can_compute_are_judged_at_the_node_that_gets_them(diagnosed, inverse_unknown):
    text = """g (float[1,1] x, float[3] data) => (float[?,?] y) {
        i = com.microsoft.Inverse(x)  at = Cast<to = 7>(i)  y = Gather(data, at) }"""
    diagnosis = diagnosed(text, {"x": np.float32([[0.125]])})
    assert (diagnosis.fault, "Gather" in diagnosis.verdict, "[3], [1, 1]" in diagnosis.verdict) == ("model", True, True)


@pytest.mark.parametrize(
    ("node", "rule"),
    [
        ("com.microsoft.MurmurHash3(h)", "cannot be a tensor(float16)"),
        ("com.microsoft.BiasGelu(x, h)", "one element type"),
    ],
)
def test_a_node_that_breaks_orts_own_schema_is_the_models_fault(diagnosed, node, rule):
    diagnosis = diagnosed(f"g (float[2] x, float16[2] h, int32[2] i) => (float[2] y) {{ y = {node} }}")
    assert (diagnosis.fault, rule in diagnosis.verdict) == ("model", True), diagnosis.verdict


@pytest.mark.parametrize(
    "message",
    [
        "Status Message: CUDNN failure 3000: CUDNN_STATUS_NOT_SUPPORTED ; GPU=0 ; expr=cudnnBatchNormalizationForward",
        "Status Message: CUBLAS failure 15: the requested functionality is not supported ; GPU=0",
        "Status Message: CUDA failure 801: operation not supported ; GPU=0",
        "Non-zero status code returned while running Add node. Name:'unsupported add' Status Message: bad_alloc",
        "Node (not supported) Op (Add) [ShapeInferenceError] Incompatible dimensions",
        "Status Message: Pad should be smaller than kernel. Got -1, which must be non-negative",
    ],
)
def test_a_librarys_status_a_name_or_a_demand_declares_no_limit(message):
    case, failed = case_of(HARMLESS), Outcome(ON_HOST, Status.ERROR, True, message)
    assert not is_unsupported(message)
    assert len(symptoms(Evidence(case, Version("1.32.0"), {ON_HOST: failed}))) == 1


def test_a_limit_excuses_only_the_node_that_meets_it(diagnosed):
    pad = 'w = Pad<mode = "reflect">(x, wide)'
    alone = diagnosed(f"g (float[1,1,8] x) => (float[?,?,?] w) <int64[6] wide = {{0,0,8,0,0,0}}> {{ {pad} }}")
    assert (alone.assessment.verdict, "pad.cc" in alone.verdict) == ("unsupported", True)
    text = (
        f"g (float[1,1,8] x) => (float[?,?,?] b) <int64[6] wide = {{0,0,8,0,0,0}}> {{ {pad}  a = Neg(w)  {REFUSED} }}"
    )
    assert found(diagnosed(text)) == [("MaxPool", "run-failure", "high")]


def test_an_overflow_in_another_branch_of_the_graph_hides_no_wrong_result(examiner):
    text = f"""g (int64[1] seven, int64[1] nineteen) => (int64[1] p, float16[1] z) {{
        {INEXACT}  h = Cast<to = 10>(nineteen)  e = Exp(h)  z = Tanh(e) }}"""
    assert [each.output for each in symptoms(examiner(NEW_CPU).examine(Case(model_of(text), POWERS)))] == ["p"]


@pytest.mark.parametrize(
    ("node", "status"), [("y = Relu(x)", 0), ("y = ai.onnx.ml.Binarizer(x)", 125), ("y = Unique(x)", 125)]
)
def test_a_provider_that_was_asked_for_has_to_be_tested(tmp_path, node, status):
    model = saved(tmp_path / "m.onnx", f"g (float[3] x) => (float[?] y) {{ {node} }}")
    assert ortfuzz("check", model, "--ort", NEW, "--cuda", "dry").status == status


def test_a_provider_that_gets_no_node_is_not_compared(tmp_path):
    model = saved(tmp_path / "m.onnx", "g (float[3] x) => (float[?] y) { y = ai.onnx.ml.Binarizer(x) }")
    run = ortfuzz("compare", model, "--ort", NEW, "--cuda", "dry", "--provider", "cuda")
    assert (run.status, "got no node" in run.data["error"]) == (2, True)


def test_a_provider_that_this_build_lacks_cannot_tell(tmp_path):
    run = ortfuzz("check", saved(tmp_path / "m.onnx", HARMLESS), "--ort", NEW_CPU, "--cuda", "gpu")
    assert (run.status, "no CUDA provider" in run.data["verdict"]) == (125, True)


@pytest.mark.parametrize("length", [2, 210], ids=["small", "large"])
def test_a_branch_that_is_not_taken_and_open_elements_are_named(diagnosed, length):
    text = f"""g (float[4] x, bool c) => (float[4] y, uint8[4] u) {{ {chain(length, "x", "n")}  u = Cast<to = 2>(n)
        y = If<then_branch = t () => (float[4] a) {{ a = Neg(n) }}, else_branch = e () => (float[4] b) {{ b = Abs(n) }}>(c) }}"""
    untested = diagnosed(text, {"c": np.array(True), "x": np.float32([1, 2, 3, 999])}).assessment.untested
    assert ("the else_branch of 'y'" in untested, "the then_branch of 'y'" in untested) == (True, False)
    assert "the spec leaves 1 of its 4 elements open" in untested.values()
    assert any("steps" in what for what in untested) == (length > 200)


@pytest.mark.parametrize("length", [2, 210], ids=["small", "large"])
def test_an_intended_loss_is_reported_with_its_size_and_remedy(diagnosed, length):
    text = f"g (float[64] x) => (float[64] y) {{ {chain(length, 'x', 'n')}  y = com.microsoft.Gelu(n) }}"
    config = {"optimization.enable_gelu_approximation": "1"}
    diagnosis = diagnosed(text, {"x": np.linspace(-3, 3, 64, dtype=np.float32)}, config=config)
    (loss,) = diagnosis.summary()["intended_losses"]
    assert (diagnosis.fault, 1e-5 < loss["error"] < 1e-3, "gelu_approximation" in loss["remedy"]) == (
        "none",
        True,
        True,
    )
    assert (diagnosis.grid["cpu"]["disable"], diagnosis.grid["cpu"]["all"]) == ("ok", "lossy")
    assert loss["remedy"].rstrip(".") in diagnosis.verdict
    assert "agrees" not in diagnosis.verdict


def test_a_large_model_that_is_wrong_at_every_level_has_no_cell_that_is_ok(diagnosed):
    text = f"g (int64[1] x, int64[1] nineteen) => (int64[1] p) {{ {chain(210, 'x', 'seven')}  {INEXACT} }}"
    diagnosis = diagnosed(text, {"x": POWERS["seven"], "nineteen": POWERS["nineteen"]})
    assert (found(diagnosis), set(diagnosis.grid["cpu"].values())) == ([("Pow", "mismatch", "high")], {"wrong"})


@pytest.mark.parametrize(("factor", "levels"), [(1.002, ["disable"]), (3, ["disable", "all"])])
def test_a_small_error_at_one_level_hides_no_large_one_at_another(factor, levels):
    x, highest = np.float32([1, 2]), Target("cpu", "all")
    outcomes = {
        target: Outcome(target, Status.OK, True, outputs={"y": -x * np.float32(by)})
        for target, by in ((ON_HOST, 1.001), (highest, factor))
    }
    case = Case(model_of("g (float[2] x) => (float[2] y) { y = Neg(x) }"), {"x": x})
    assert [each.target.level for each in symptoms(Evidence(case, Version("1.32.0"), outcomes))] == levels


def test_each_bug_along_one_path_is_listed_once(diagnosed):
    text = f"""g (int64[1] seven, int64[1] nineteen) => (float[?,?,?] b, int64[?,?] n) <int64[3] s = {{1,1,1}}> {{
        {INEXACT}  again = Pow(seven, nineteen)  sum = Add(p, again)  c = Cast<to = 1>(sum)  f = Squeeze(c)  {MISSHAPEN}
        a = Reshape(f, s)  {DIES} }}"""
    assert [each[:2] for each in found(diagnosed(text, POWERS))] == [
        ("DFT", "crash"),
        ("NonZero", "mismatch"),
        ("Pow", "mismatch"),
    ]


def test_a_workaround_is_not_verified_while_an_output_stays_wrong(tmp_path):
    text = """g (float[1,1,2,2] x, float f) => (float[1,1,3,3] y, int64[?,?] n) <int64[8] p = {0,0,1,1,0,0,1,1}> {
        a = Abs(x)  m = Neg(a)  t = Pad(m, p)  y = MaxPool<kernel_shape = [2, 2]>(t)  n = NonZero(f) }"""
    run = ortfuzz("triage", saved(tmp_path / "m.onnx", text), "--ort", OLD_CPU, "--out", tmp_path / "store")
    workaround = run.data["workaround"]
    assert sorted(each["operator"] or each["optimizers"][0] for each in run.findings) == ["NonZero", "Pad_Fusion"]
    assert (workaround["disabled_optimizers"], workaround["verified"]) == (["Pad_Fusion"], False)
    assert "NonZero" in workaround["outcome"]


def test_turning_off_memory_reuse_is_tried_as_a_workaround(tmp_path):
    if not VERDICTS.is_dir():
        pytest.skip(f"the folder of verdicts, {VERDICTS}, is absent")
    model = VERDICTS / "gqa_present_reuses_past_buffer.onnx"
    run = ortfuzz("triage", model, "--inputs", model.with_suffix(".npz"), "--ort", "cpu@1.29.0", "--out", tmp_path)
    workaround = run.data["workaround"]
    assert (workaround["session_options"], workaround["verified"]) == ({"enable_mem_reuse": "false"}, True)
    assert "session_options.enable_mem_reuse = False" in run.text


TWO_LENGTHS = "g (float[n] p, float[n] q) => ({outputs}) {{ {nodes} }}"


@pytest.mark.parametrize(
    ("outputs", "nodes", "fault"),
    [
        ("float[?] y", "a = Sin(p)  b = Cos(a)  m = ReduceMean(b)  c = Add(q, m)  d = Sin(c)  y = Cos(d)", "model"),
        ("float[?] y", "y = Concat<axis = 0>(p, q)", "none"),
        ("int64[?,?] y", "j = Concat<axis = 0>(p, q)  f = ReduceMax<keepdims = 0>(j)  y = NonZero(f)", "ort"),
    ],
    ids=["it fails by that", "it does no harm", "a bug that does not need it"],
)
def test_one_name_with_two_sizes_is_blamed_for_what_it_causes(examiner, outputs, nodes, fault):
    case = Case(
        model_of(TWO_LENGTHS.format(outputs=outputs, nodes=nodes)), {"p": np.ones(2, "f"), "q": np.ones(3, "f")}
    )
    diagnosis = diagnose(Investigator([examiner(NEW_CPU)]), case)
    assert (diagnosis.fault, "'n' is 2 in 'p'" in diagnosis.verdict) == (fault, fault != "ort"), diagnosis.verdict


@pytest.mark.parametrize(
    "holder",
    [
        "If<then_branch = t () => (float[?,?] a) {{ a = Neg(x) }}, else_branch = e () => (float[?,?] f) {{ {} }}>(yes)",
        'Loop<body = l (int64 i, bool c, float[2,3] v) => (bool d, float[?,?] f) {{ d = Identity(c)  {} }}>(never, "", x)',
    ],
    ids=["If", "Loop"],
)
def test_an_invalid_node_that_never_runs_is_named_with_its_shapes(diagnosed, holder):
    weights = "bool yes = {1}, int64 never = {0}, int64[2] starts = {0, 0}, int64[1] ends = {1}"
    diagnosis = diagnosed(
        f"g (float[2,3] x) => (float[?,?] y) <{weights}> {{ y = {holder.format('f = Slice(x, starts, ends)')} }}"
    )
    assert (diagnosis.fault, "at 'f', with inputs of shape [2, 3], [2], [1]" in diagnosis.verdict) == ("model", True)


def test_a_refusal_inside_the_body_of_an_operator_that_we_do_not_know_is_not_laid_on_ort(tmp_path):
    model = model_of("g (float[1,1,1,1] x) => (float[?,?,?,?] y) { y = DepthToSpace<blocksize = 2>(x) }")
    model.graph.node[0].domain = "com.ms.internal.nhwc"
    model.opset_import.add(domain="com.ms.internal.nhwc", version=28)
    run = ortfuzz("check", saved(tmp_path / "m.onnx", model), "--ort", "gpu@1.32.0", "--cuda", "off")
    assert (run.status, run.findings, "the model may be invalid" in run.data["discarded"]) == (125, [], True)
