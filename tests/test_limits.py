"""A limit in an operator's entry excuses the refusal that it describes, and nothing else."""

import ast
import re
from dataclasses import replace

import numpy as np
import pytest
from packaging.version import Version
from support import NEW, NEW_CPU, ROOT, case_of

from ortfuzz.generators.case import Carry, Settings
from ortfuzz.generators.operators.node import Limit
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.excuses import KNOWN_LIMIT
from ortfuzz.oracles.outcome import ON_HOST, Outcome, Status, Target
from ortfuzz.oracles.registry import screened, symptoms

ON_CUDA = Target("cuda", "disable")
SOURCE = re.compile(r"(core|contrib_ops|onnx)/[\w/]+\.(cc|cpp|cu|h)")
# Each is a graph with a gap, what fills it beyond the limit and within it, and the providers that have the limit.
SAMPLES = {
    "Pad": (
        '(float[3] x) => (float[?] y) <int64[2] p = {%s, 0}> { y = Pad<mode = "reflect">(x, p) }',
        3,
        2,
        "cpu cuda",
    ),
    "Cast": ("(float[1] x) => (int32[1] y) { y = Cast<to = 6, saturate = %s>(x) }", 0, 1, "cpu cuda"),
    "a pool's pads": (
        "(float[1,1,9] x) => (float[?,?,?] y) { y = MaxPool<kernel_shape = [2], dilations = [3], pads = [%s, 0]>(x) }",
        *(2, 1, "cpu cuda"),
    ),
    "an empty pool": ("(float[%s,9] x) => (float[?,?,?] y) { y = GlobalMaxPool(x) }", "1,0", "1,1", "cpu cuda"),
    "Attention": (
        "(float[1,1,2,4] q) => (float[?,?,?,?] y) { y = Attention<softmax_precision = %s>(q, q, q) }",
        11,
        1,
        "cuda",
    ),
    "MatMulInteger": ('(int8[2,2] a, int8[%s] z) => (int32[?,?] y) { y = MatMulInteger(a, a, "", z) }', 2, 1, "cuda"),
    "Transpose": ("(float[2,2,2,2,2,2,2,2%s] x) => (float[?] y) { t = Transpose(x)  y = Unique(t) }", ",2", "", "cuda"),
    "DequantizeLinear": (
        """(float[2] x) => (float[2] y) <float s = {1}, float p = {%s}> {
            q = Cast<to = 17>(x)  z = Cast<to = 17>(p)  y = DequantizeLinear(q, s, z) }""",
        *(1, 0, "cpu"),
    ),
    "EmbedLayerNormalization": (
        """(float[2,%s] w, float[2,1] p, float[1] g) => (float[?,?,?] y, int32[?] m) <int32[1,1] i = {0}> {
            y, m = com.microsoft.EmbedLayerNormalization(i, "", w, p, "", g, g) }""",
        *("n", 1, "cpu cuda"),
    ),
}
WIDE = case_of("g " + SAMPLES["Pad"][0] % 3)
PER_COLUMN = case_of("g " + SAMPLES["MatMulInteger"][0] % 2)


def refusal(operator, words="no"):
    return f"Non-zero status code returned while running {operator} node. Name:'' Status Message: {words}"


def excuses(case, *outcomes, version="1.32.0"):
    evidence = Evidence(case, Version(version), {each.target: each for each in outcomes})
    return [excuse for _, excuse in screened(evidence)]


def limits(evidence):
    return [each.reason for each in evidence.caveats if isinstance(each.reason, Limit)]


@pytest.mark.parametrize("name", SAMPLES)
def test_ort_refuses_a_node_beyond_a_limit_and_runs_one_within_it(examiner, name):
    text, beyond, within, providers = SAMPLES[name]
    refused, taken = (examiner(NEW).examine(case_of("g " + text % each, 23)) for each in (beyond, within))
    assert {(each.target.provider, why) for each, why in screened(refused)} == {
        (e, KNOWN_LIMIT) for e in providers.split()
    }
    assert (limits(taken), screened(taken)) == ([], [])


def test_each_limit_names_a_source_file():
    """A source is given in the call, or by a name that the module sets."""
    calls = 0
    for path in (ROOT / "generators/operators/entries").glob("*.py"):
        tree = ast.parse(path.read_text())
        for call in (e for e in ast.walk(tree) if isinstance(e, ast.Call) and ast.unparse(e.func) == "n.limit"):
            calls += 1
            assert isinstance(call.args[2], ast.Name) or SOURCE.fullmatch(call.args[2].value), ast.unparse(call)
        for text in (e.value for e in ast.walk(tree) if isinstance(e, ast.Constant) and isinstance(e.value, str)):
            assert not text.endswith((".cc", ".cpp", ".cu", ".h")) or SOURCE.fullmatch(text), text
    assert calls > len(SAMPLES)


@pytest.mark.parametrize(("target", "excuse"), [(ON_CUDA, KNOWN_LIMIT), (ON_HOST, None)])
def test_a_limit_excuses_only_its_provider(target, excuse):
    assert excuses(PER_COLUMN, Outcome(target, Status.ERROR, True, refusal("MatMulInteger"))) == [excuse]


@pytest.mark.parametrize(
    ("outcome", "excuse"),
    [
        (Outcome(ON_HOST, Status.ERROR, True, refusal("Pad")), KNOWN_LIMIT),
        (Outcome(ON_HOST, Status.CRASH, True, "SIGSEGV"), None),
        (Outcome(ON_HOST, Status.HANG, True, "no answer"), None),
        (Outcome(ON_HOST, Status.OK, True, outputs={"y": np.full(6, 99, np.float32)}), None),
        (Outcome(ON_CUDA, Status.ERROR, True, refusal("Pad", "CUDA failure 1: invalid argument")), None),
        (Outcome(ON_HOST, Status.ERROR, True, refusal("Pad", "Missing Input: p")), None),
        (Outcome(ON_HOST, Status.ERROR, True, refusal("Reshape")), None),
        (Outcome(ON_HOST, Status.ERROR, False, "Node () Op (Pad) [ShapeInferenceError] no"), None),
        (Outcome(ON_HOST, Status.ERROR, False, "/src/onnxruntime/core/framework/utils.cc:295 no"), None),
    ],
    ids=[
        "a refusal",
        "a crash",
        "a hang",
        "a wrong value",
        "a library",
        "a lost value",
        "a body",
        "inference",
        "a load",
    ],
)
def test_a_limit_excuses_only_a_refusal_by_its_kernel(outcome, excuse):
    assert excuses(WIDE, outcome) == [excuse]


def test_a_limit_that_was_lifted_excuses_nothing_in_later_releases(examiner):
    case = case_of("g (float[2,3,4] x, float[4] s) => (float[?,?,?] y) { y = LayerNormalization<axis = 1>(x, s) }")
    refused = examiner("cpu@1.23.2").examine(case).outcomes[ON_HOST]
    assert [excuses(case, refused, version=each) for each in ("1.23.2", "1.24.0.dev1")] == [[KNOWN_LIMIT], [None]]
    assert examiner(NEW_CPU).examine(case).outcomes[ON_HOST].status is Status.OK


def test_a_limit_on_buffers_is_met_only_where_they_are_apart():
    case = case_of("""g (float16[1,1,24] q, float16[1,1,2,8] k, float16[1,1,2,8] v)
        => (float16[?,?,?] y, float16[?,?,?,?] a, float16[?,?,?,?] b) <int32[1] last = {0}, int32 total = {1}> {
        y, a, b = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1, local_window_size = 2,
            sliding_window_cache = 1>(q, "", "", k, v, last, total) }""")
    bound = replace(case, settings=Settings(carries=(Carry("k", "a", True), Carry("v", "b", True))))
    assert [len(limits(Evidence(each, Version("1.32.0")))) for each in (case, bound)] == [1, 0]


def test_a_node_without_rules_does_not_excuse_a_copy_that_ort_adds():
    case = case_of("g (float[2] x) => (float[2] y) { y = com.microsoft.Unheard(x) }")
    outcomes = [Outcome(ON_HOST, Status.ERROR, True, refusal(each)) for each in ("Unheard", "MemcpyFromHost")]
    assert [len(symptoms(Evidence(case, Version("1.32.0"), {ON_HOST: each}))) for each in outcomes] == [0, 1]


@pytest.mark.parametrize(("operands", "findings"), [("b, s, most, r", 0), ("b, r3, most", 1)])
def test_a_random_value_excuses_a_failure_only_if_a_rule_is_about_it(examiner, operands, findings):
    text = """g (float[1,1,4] b, float[1,1,1] s) => (int64[?,3] y) <int64[1] most = {1}> {
        r = RandomUniform<shape = [1], low = 0.25, high = 0.75>()  r3 = RandomUniformLike(s)
        y = NonMaxSuppression(%s) }"""
    evidence = examiner(NEW_CPU).evidence(case_of(text % operands))
    planted = "Non-zero status code returned while running NonMaxSuppression node. Name:'' Status Message: planted"
    evidence.outcomes[ON_HOST] = Outcome(ON_HOST, Status.ERROR, True, planted)
    assert len(symptoms(evidence)) == findings
