"""Each output is judged by the best witness that it has, and a verdict says what it rests on."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from packaging.version import Version
from support import (
    HARMLESS,
    NEW,
    NEW_CPU,
    OLD_CPU,
    ROOT,
    case_of,
    catalog_for,
    model_of,
    ortfuzz,
    run_repro,
    runtime_for,
    saved,
)

from ortfuzz.fuzz.investigate.diagnosis import diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.store.npz import load_npz, npz_bytes
from ortfuzz.generators.case import Case
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.generators.value import fingerprint
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.excuses import EXCUSES
from ortfuzz.oracles.outcome import Outcome, Status, Target
from ortfuzz.oracles.registry import sightings, symptoms

POOLED = """g (float[1,1,2,2] x) => ({outputs}) <int64[8] p = {{0,0,1,1,0,0,1,1}}, int64 first = {{0}}> {{
    a = Abs(x)  n = Neg(a)  t = Pad(n, p)  y = MaxPool<kernel_shape = [2, 2]>(t)  {more} }}"""
RANDOM_PATTERN = """
from ortfuzz.generators.patterns import pattern

@pattern(dtypes=(1,), sealed=True)
def noisy(g):
    x, y = g.input("x", 2, span=(1, 2)), g.input("y", 2)
    copy = g.Identity(y)
    return [g.Mul(g.Div(g.scalar(1), x), copy), g.RandomUniformLike(y)]
"""


@pytest.fixture
def diagnosed(examiner):
    def of(made, build=NEW_CPU, **options):
        return diagnose(
            Investigator([examiner(build)]), case_of(made, 18) if isinstance(made, str) else made, **options
        )

    return of


@pytest.mark.parametrize(
    ("outputs", "more"),
    [
        ("seq(float[1,1,3,3]) s", "s = SequenceConstruct(y, y)"),
        ("optional(float[1,1,3,3]) o", "o = Optional(y)"),
        ("float[1,1,3,3] z", "s = SequenceConstruct(y)  z = SequenceAt(s, first)"),
        (
            "seq(map(int64, float)) m",
            "f = Flatten<axis = 3>(y)  m = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 8, 9]>(f)",
        ),
        ("float[1,1,3,3] y, float[1,1,2,2] r", "r = RandomNormalLike(x)"),
        ("seq(float) s, float[1,1,2,2] a", "r = RandomNormalLike(y)  s = SequenceConstruct(r, y)"),
        ("float[1,1,3,3] y, string[1,1,2,2] words", "words = Cast<to = 8>(x)"),
        ("float[1,1,3,3] y, float[1,1,2,2] i", "i = com.microsoft.Inverse(x)"),
    ],
    ids=[
        "sequence",
        "optional",
        "through a sequence",
        "map",
        "beside random",
        "in a sequence with random",
        "beside undefined",
        "beside no reference",
    ],
)
def test_a_wrong_result_is_found_whatever_holds_it_or_stands_beside_it(diagnosed, inverse_unknown, outputs, more):
    case = case_of(POOLED.format(outputs=outputs, more=more), 18)
    assert [each.optimizers for each in diagnosed(case, OLD_CPU).findings] == [("Pad_Fusion",)]
    assert diagnosed(case).fault == "none"


def test_clean_names_its_witnesses_and_what_is_untested(tmp_path):
    text = POOLED.format(outputs="float[1,1,3,3] y, float[1,1,2,2] r", more="r = RandomNormalLike(x)")
    run = ortfuzz("check", saved(tmp_path / "m.onnx", text), "--ort", NEW, "--cuda", "dry")
    assert (run.status, run.data["witnesses"]) == (0, {"the float64 reference": ["y"]})
    assert run.data["untested"] == {
        "output 'r'": "RandomNormalLike is random",
        "CUDA": "its kernels did not run",
        "the steps 'again', 'threads', 'binding', 'overwrite'": "it draws random numbers",
    }
    assert "Untested: output 'r'" in run.text


@pytest.mark.parametrize("with_inputs", [False, True])
def test_a_model_with_no_result_to_judge_cannot_tell(tmp_path, with_inputs):
    np.savez(tmp_path / "x.npz", x=np.float32([1, 2]))
    model = saved(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) { y = RandomUniformLike(x) }")
    run = ortfuzz("check", model, *["--inputs", tmp_path / "x.npz"] * with_inputs, "--ort", NEW_CPU)
    assert (run.status, run.data["fault"]) == (125, "unknown")


def test_a_random_node_does_not_hide_a_patterns_failures_and_discards_are_counted(tmp_path):
    (tmp_path / "mine.py").write_text(RANDOM_PATTERN)
    options = ("--patterns", tmp_path / "mine.py", "--generator", "mine", "--cases", 16, "--seed", 0)
    run = ortfuzz("run", "--ort", NEW_CPU, *options, "--no-catalogue", "--out", tmp_path / "store", "--verbose")
    assert (run.status, [(each["kind"], each["optimizers"][0]) for each in run.findings]) == (
        1,
        [("load-failure", "DivMulFusion")],
    )
    assert run.data["discarded"] == {"its cause is known": 15}
    assert "Sightings discarded: its cause is known (15)" in run.text


def test_an_allowance_for_a_norm_does_not_reach_another_subtraction(diagnosed):
    """The mask's 1 - 1 is exact. Loosened, and times 1e30, it would excuse anything."""
    text = """g (float[3,3] x, float[3,3] keep) => (float[3,3] y) <float two = {2}, float tiny = {0.01}, float one = {1}, float huge = {1e30}, float[3] w = {1, 2, 3}> {
        m = ReduceMean<axes = [-1], keepdims = 0>(x)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean<axes = [-1], keepdims = 0>(p)
        e = Add(v, tiny)  r = Sqrt(e)  n = Div(d, r)  s = Mul(n, w)  b = Add(s, w)
        ones = Ceil(keep)  off = Sub(ones, one)  mask = Mul(off, huge)  y = Add(b, mask) }"""
    case = case_of(text)
    case = replace(case, feeds={**case.feeds, "keep": np.full((3, 3), 0.5, np.float32)})
    assert [each.culprit for each in diagnosed(case).findings] == ["LayerNormFusionL1"]


def test_a_bug_that_the_tolerance_of_the_whole_model_would_hide_is_found_in_its_region(diagnosed):
    """The second term is right, and so sensitive that it would cover the first one's error."""
    more = "k = Constant<value = float {200000}>()  big = Constant<value = float {40}>()  s = ReduceSum(a)  h = Mul(s, k)  f = Floor(h)  w = Sub(f, h)  c = Add(y, big)  z = Add(c, w)"
    diagnosis = diagnosed(POOLED.format(outputs="float[1,1,3,3] z", more=more), OLD_CPU)
    assert [each.culprit for each in diagnosis.findings] == ["Pad_Fusion"]


@pytest.mark.parametrize(
    ("text", "build", "fault", "words"),
    [
        (
            "g (float[0,3] a, float[3] b) => (float[0] y) { y = MatMul(a, b) }",
            OLD_CPU,
            "ort",
            "ONNX Runtime is at fault",
        ),
        ("g (bool[0] x) => (bool[1] y) { y = ReduceMin(x) }", NEW_CPU, "unknown", "Unsupported"),
        ("g (float[2] x) => (float[3] y) <int64[1] s = {3}> { y = Reshape(x, s) }", NEW_CPU, "model", "element count"),
        (
            "g (float[2,3] x) => (float[2,3] y) { y = com.microsoft.Inverse(x) }",
            NEW_CPU,
            "unknown",
            "nothing shows whether it is valid",
        ),
    ],
    ids=["valid", "declared limit", "broken rule", "no rule known"],
)
def test_a_refusal_at_every_level_is_the_models_fault_only_by_a_named_rule(
    diagnosed, inverse_unknown, text, build, fault, words
):
    diagnosis = diagnosed(case_of(text, 20), build)
    assert (diagnosis.fault, words in diagnosis.verdict) == (fault, True), diagnosis.verdict


@pytest.mark.parametrize(
    ("text", "opset", "rule"),
    [
        (
            'g (float[2,0] x) => (float[4,0] y) <int64[4] p = {1, 0, 1, 0}> { y = Pad<mode = "wrap">(x, p) }',
            17,
            "mode must be one of",
        ),
        ("g (float[1,1,1,2] q, float[2,1] m) => (float[1,1,1,2] y) { y = Attention(q, q, q, m) }", 23, "the mask"),
        ("g (float[1,1,1,2] q, float[1,2,1,2] k) => (float[1,1,1,2] y) { y = Attention(q, k, q) }", 23, "V has shape"),
        ("g (float x) => (float y) <int64 a = {0}> { y = CumSum(x, a) }", 17, "1 or more axes"),
        ("g (float[1,1] x) => (float[1,1] y) { y = GlobalAveragePool(x) }", 17, "X has shape"),
    ],
)
def test_a_rule_that_onnxs_checker_misses_is_named(diagnosed, text, opset, rule):
    diagnosis = diagnosed(case_of(text, opset))
    assert (diagnosis.fault, rule in diagnosis.verdict) == ("model", True), diagnosis.verdict


def test_a_refused_option_is_not_orts_fault(tmp_path):
    option = ("--session-option", "session.resource_cuda_partitioning_settings=no comma")
    run = ortfuzz("check", saved(tmp_path / "m.onnx", HARMLESS), "--ort", NEW_CPU, *option)
    assert (run.status, run.data["discarded"]) == (2, {"an option is refused": 1})


@pytest.mark.parametrize("attributes", ["clip = 0.1", 'activations = ["Relu", "Relu"]'])
def test_an_attribute_that_onnxs_evaluator_ignores_is_judged(diagnosed, attributes):
    text = f"g (float[2,1,1] x, float[1,3,1] w, float[1,3,1] r) => (float[2,1,1,1] y) {{ y = GRU<hidden_size = 1, {attributes}>(x, w, r) }}"
    diagnosis = diagnosed(text)
    assert (diagnosis.fault, diagnosis.assessment.witnesses) == ("none", {"the float64 reference": ["y"]})


def test_a_pad_may_crop_more_than_its_input_holds(diagnosed):
    diagnosis = diagnosed("g (float[2] x) => (float[1] y) <int64[2] p = {-3, 2}> { y = Pad(x, p) }")
    assert diagnosis.assessment.witnesses == {"the float64 reference": ["y"]}


def test_an_empty_tensor_is_generated_though_kernels_fail_on_it(examiner):
    assert catalog_for(examiner(NEW_CPU)).case(Recipe("conv_add", (Twist("size", "axis -3", 0),)))


def test_every_excuse_has_a_source_and_is_in_the_manual():
    manual = (ROOT / "docs/how-it-works.md").read_text()
    assert [each.name for each in EXCUSES if not each.source or each.name not in manual] == []


@pytest.mark.parametrize("dtype", ["float8e4m3fn", "float8e5m2fnuz", "uint4", "int2", "uint2"])
def test_narrow_element_types_are_fed_and_judged(diagnosed, dtype):
    text = f"g ({dtype}[5] x) => (float[5] f, {dtype}[5] y) {{ f = Cast<to = 1>(x)  y = CastLike(f, x) }}"
    model = model_of(text, 25, 13)
    array = np.array([0, 1, 1, 0, 1]).astype(helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, dtype.upper())))
    diagnosis = diagnosed(Case(model, {"x": array}))
    assert (diagnosis.fault, diagnosis.assessment.untested) == ("none", {}), diagnosis.verdict


def test_any_value_is_stored_and_read_back(tmp_path):
    model = model_of(
        "g (seq(float) s, optional(int64) o, optional(seq(float)) n, map(string, float) m, seq(float) e) => () {}"
    )
    feeds = {
        "s": [np.float32([1, 2]), np.array(3, np.float32)],
        "o": np.int64([4]),
        "n": None,
        "m": {"a": 0.5},
        "e": [],
    }
    (tmp_path / "x.npz").write_bytes(npz_bytes(feeds))
    read = load_npz(tmp_path / "x.npz", model)
    assert {name: fingerprint(read[name]) for name in read} == {name: fingerprint(feeds[name]) for name in feeds}


def test_a_sequence_is_read_from_a_data_set(tmp_path):
    saved(tmp_path / "model.onnx", "g (seq(float[2]) s) => (float[?] y) { y = ConcatFromSequence<axis = 0>(s) }")
    (tmp_path / "test_data_set_0").mkdir()
    (tmp_path / "test_data_set_0/input_0.pb").write_bytes(
        numpy_helper.from_list([np.float32([1, 2])] * 3).SerializeToString()
    )
    assert ortfuzz("check", tmp_path, "--ort", NEW_CPU).data["witnesses"] == {"the float64 reference": ["y"]}


def test_the_script_of_a_bug_in_and_out_of_sequences_shows_it(tmp_path):
    text = POOLED.format(outputs="seq(float[1,1,3,3]) s", more="s = SequenceConstruct(y)").replace(
        "float[1,1,2,2] x", "seq(float[1,1,2,2]) items"
    )
    model = saved(tmp_path / "m.onnx", text.replace("a = Abs(x)", "x = SequenceAt(items, first)  a = Abs(x)"))
    (finding,) = ortfuzz("reduce", model, "--ort", OLD_CPU, "--time", 0, "--out", tmp_path / "store").findings
    scripts = [run_repro(runtime_for(OLD_CPU), Path(finding["path"]), *flags) for flags in ([], ["--disable"])]
    assert (finding["nodes"], "Not equal" in scripts[0].stderr, scripts[1].returncode) == (6, True, 0)
    assert ortfuzz("check", finding["path"], "--ort", OLD_CPU).status == 1


@pytest.mark.parametrize(
    ("node", "shape"),
    [("Softmax<axis = 0>(x)", "?,?,?"), ("Tanh(x)", "?,?,?"), ("RNN<hidden_size = 1>(x, w, r)", "?,?,?,?")],
    ids=["flushed to zero", "saturated", "saturated within a layer"],
)
def test_a_step_after_a_function_that_levels_off_may_go_either_way(examiner, node, shape):
    weights = "float[1,1,1] w = {1}, float[1,1,1] r = {0}"
    nodes = f"a = {node}  b = Ceil(a)  y = Equal(a, b)"
    model = model_of(f"g (float[?,1,1] x) => (bool[{shape}] y) <{weights}> {{ {nodes} }}")
    values = np.array([50, -50, *np.linspace(-19, 19, 200)], np.float32).reshape(-1, 1, 1)
    assert symptoms(examiner(NEW_CPU).examine(Case(model, {"x": values}))) == []


def test_an_undefined_result_does_not_excuse_an_optimizers_crash(examiner):
    on = examiner(NEW_CPU)
    evidence = on.examine(case_of("g (float[0,16,3,0] x) => (float[?,?,?,?] y) { y = GlobalAveragePool(x) }"))
    if evidence.outcomes[Target("cpu", "all")].status is not Status.CRASH:
        pytest.skip("this processor has no blocked layout")
    assert evidence.meaningless
    assert [(each.kind, each.optimized) for each in symptoms(evidence)] == [("crash", True)]


@pytest.mark.parametrize(("opset", "fault"), [(18, "model"), (21, "unknown")])
def test_a_type_that_a_loop_forbids_is_the_models_fault_though_ort_made_it(examiner, opset, fault):
    text = """g (float[2] x, float s) => (int4[?] y) <int4 z = {0}, int64 n = {1}> {
        q = com.microsoft.QuantizeLinear(x, s, z)  y = Loop<body = b (int64 i, bool c, int4[2] a) =>
            (bool d, int4[?] e) { d = Identity(c)  e = Identity(a) }>(n, "", q) }"""
    assert diagnose(Investigator([examiner(NEW_CPU)]), case_of(text, opset)).fault == fault


def test_a_division_by_zero_may_give_either_nan_or_infinity_once_it_is_moved(examiner):
    text = "g (float[1,2] a, float[2,1] b) => (float[1,1] y) <float z = {0}> { d = Div(a, z)  y = MatMul(d, b) }"
    case, excused = Case(model_of(text), {"a": np.float32([[1, -3]]), "b": np.float32([[1], [1]])}), Counter()
    assert sightings(examiner(NEW_CPU).examine(case), excused) == []
    assert "a division by zero is reordered" in excused


def test_a_forbidden_type_in_a_branch_that_is_not_taken_is_no_finding(examiner):
    text = """g (float[2] x, float s) => (float[?] y) <int4 z = {0}, bool c = {1}> {
        y = If<then_branch = t () => (float[?] a) { a = Identity(x) }, else_branch = e () => (float[?] b) {
            q = com.microsoft.QuantizeLinear(x, s, z)  r = Abs(q)  b = Identity(x) }>(c) }"""
    evidence = examiner(NEW_CPU).examine(case_of(text, 21))
    assert "tensor(int4)" in evidence.baselines["cpu"].message
    assert symptoms(evidence) == []


def test_a_sparse_constant_of_a_type_that_numpy_lacks_is_no_finding(examiner):
    values = onnx.helper.make_tensor("v", onnx.TensorProto.BFLOAT16, [1], [1.0])
    sparse = onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(np.int64([1])), [1, 2])
    model = model_of("g () => (bfloat16[1,2] y) { y = Constant() }", 21)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("sparse_value", sparse))
    evidence = examiner(NEW_CPU).examine(Case(model, {}))
    assert (evidence.baselines["cpu"].status, symptoms(evidence)) == (Status.OK, [])


def test_a_constant_divisor_of_zero_in_a_branch_that_is_not_taken_may_be_refused(examiner):
    text = """g (int32[2] x) => (int32[?] y) <int32 z = {0}, bool c = {1}> {
        y = If<then_branch = t () => (int32[?] a) { a = Identity(x) },
            else_branch = e () => (int32[?] b) { b = Div(x, z) }>(c) }"""
    evidence = examiner(NEW_CPU).examine(case_of(text))
    assert ("division by zero" in evidence.baselines["cpu"].message, symptoms(evidence)) == (True, [])


def test_a_quantized_embedding_may_lose_the_digits_of_a_small_variance(examiner):
    weights = """int32[1,1] ids = {0}, uint8[1,2] w = {200, 201}, uint8[1,2] p = {250, 250}, uint8[2] g = {9, 9},
        float s = {0.037}, uint8 z = {0}"""
    node = """y, m = com.microsoft.QEmbedLayerNormalization(
        ids, "", w, p, "", g, g, "", s, s, "", s, s, z, z, "", z, z)"""
    evidence = examiner(NEW_CPU).examine(case_of(f"g () => (float[?,?,?] y) <{weights}> {{ {node} }}"))
    assert evidence.baselines["cpu"].outputs
    assert symptoms(evidence) == []


@pytest.mark.parametrize(
    "text",
    [
        """g () => (float[1] y) <float[1] a = {2}, float[1] b = {3e38}, float[1] c = {0}> {
            y = Einsum<equation = "i,i,i->i">(a, b, c) }""",
        "g () => (float[2] y) <float[2] x = {0, -18}> { p = LogSoftmax(x)  y = Reciprocal(p) }",
    ],
    ids=["a product that overflows on the way", "a log-probability that rounds to zero"],
)
def test_what_the_order_or_rounding_of_a_kernel_decides_is_no_finding(examiner, text):
    evidence = examiner(NEW_CPU).examine(case_of(text))
    assert not np.isfinite(evidence.baselines["cpu"].outputs["y"]).all()
    assert symptoms(evidence) == []


@pytest.mark.parametrize(
    ("name", "got", "seen"), [("y", np.inf, []), ("y", 0, ["mismatch"]), ("y is nan", 0, ["mismatch"])]
)
def test_a_shaders_overflow_is_told_by_its_value_and_not_by_a_name(name, got, seen):
    model = model_of(f'g (float[1] x) => (float[1] "{name}") {{ "{name}" = Relu(x) }}')
    target = Target("webgpu", "disable")
    outcome = Outcome(target, Status.OK, True, outputs={name: np.float32([got])})
    evidence = Evidence(Case(model, {"x": np.float32([1e30])}), Version("1.32.0"), {target: outcome})
    assert [each.kind for each in symptoms(evidence)] == seen
