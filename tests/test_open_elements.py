"""What the reference leaves open or allows is no more than the spec leaves open, or than ORT intends."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import numpy_helper
from support import NEW_CPU, model_of

from ortfuzz.generators.case import Case, Settings
from ortfuzz.oracles.arbiter import Arbiter
from ortfuzz.oracles.intended import SATURATION
from ortfuzz.oracles.outcome import ON_HOST, Verdict
from ortfuzz.oracles.peers import compared
from ortfuzz.oracles.reference.tensor import rounded

CLEAN, FAILS, UNJUDGED = Verdict.CLEAN, Verdict.FAILS, Verdict.UNJUDGED
LOWEST = float(np.finfo(np.float32).min)


def arbiter_of(nodes, opset=21, **feeds):
    """The output is `y`. The reference reads no declared types."""
    model = model_of(f"g ({', '.join(f'float {name}' for name in feeds)}) => (float y) {{ {nodes} }}", opset)
    return Arbiter(Case(model, feeds))


def right(arbiter):
    return rounded(arbiter.evaluation.outputs)["y"]


def two_bit_product(attributes="", **config):
    rng = np.random.default_rng(0)
    model = model_of(f"""g (float[4,128] a) => (float[4,128] y) {{
        y = com.microsoft.MatMulNBits<K = 128, N = 128, bits = 2, block_size = 32{attributes}>(a, b, s) }}""")
    weights = {"b": rng.integers(256, size=(128, 4, 8), dtype=np.uint8), "s": rng.random((128, 4), np.float32)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return Case(model, {"a": rng.standard_normal((4, 128), np.float32)}, Settings(config))


def test_lookup_tables_are_allowed_their_own_error_and_only_where_they_are_asked_for(examiner):
    case = two_bit_product(**{"mlas.use_lut_gemm": "1"})
    arbiter, unasked = Arbiter(case), Arbiter(replace(case, settings=Settings()))
    assert arbiter.judge_all(examiner(NEW_CPU).harness.session(case, ON_HOST).outputs).verdict is CLEAN
    y = right(arbiter)
    near, far = (y + np.float32(share) * np.abs(y).max() for share in (0.002, 0.03))
    judgement = arbiter.judge("y", near)
    assert (judgement.verdict, judgement.error) == (CLEAN, pytest.approx(0.002, rel=0.01))
    assert [loss.remedy for loss in judgement.losses] == ["Set mlas.use_lut_gemm=0."]
    assert [arbiter.judge("y", far).verdict, unasked.judge("y", near).verdict] == [FAILS, FAILS]


def test_a_loss_that_holds_at_every_level_is_named_only_if_it_is_needed():
    arbiter = Arbiter(two_bit_product(", accuracy_level = 4"))
    exact, off = (arbiter.judge("y", right(arbiter) * np.float32(factor)) for factor in (1, 1.001))
    assert (exact.verdict, exact.intended, exact.losses) == (CLEAN, False, ())
    assert (off.verdict, off.intended, ["accuracy_level" in loss.remedy for loss in off.losses]) == (
        CLEAN,
        True,
        [True],
    )


def test_of_the_optimizers_that_fired_only_those_whose_loss_is_needed_are_named():
    arbiter = arbiter_of("p = MatMul(x, w)  y = Gelu(p)", x=np.zeros((1, 2), np.float32), w=np.float32([[1], [0.3]]))
    judgement = arbiter.judge("y", np.float32([[3e-4]]), ("GeluApproximation", "WeightBiasQuantization"))
    assert [loss.remedy for loss in judgement.losses] == ["Set optimization.enable_gelu_approximation=0."]


def test_products_that_can_saturate_are_judged_and_excuse_only_what_depends_on_them():
    feeds = {"a": np.uint8([[255, 255]]), "b": np.int8([[127], [127]])}
    arbiter, saturated = arbiter_of("y = MatMulInteger(a, b)", **feeds), np.int32([[32767]])
    assert arbiter.judge("y", np.int32([[64770]])).verdict is CLEAN
    judgement = arbiter.judge("y", saturated)
    assert (judgement.verdict, judgement.losses, round(judgement.error, 2)) == (UNJUDGED, (SATURATION,), 0.49)
    assert arbiter.judge("y", saturated, baseline=right(arbiter)).verdict is FAILS
    assert arbiter_of("p = MatMulInteger(a, b)  y = Identity(a)", **feeds).judge("y", feeds["a"] // 2).verdict is FAILS


def with_element(array, at, value):
    changed = np.array(array)
    changed[at] = value
    return changed


def verdicts(arbiter, *results):
    return [arbiter.judge("y", np.asarray(each, right(arbiter).dtype)).verdict for each in results]


@pytest.mark.parametrize(
    ("node", "feeds"),
    [
        *((f"{op}(x)", {"x": [3e38, 1]}) for op in ("Softplus", "Softmax", "LogSoftmax", "Mish", "Gelu", "Sigmoid")),
        ("ReduceLogSumExp(x)", {"x": [3e38, 1]}),
        ("com.microsoft.BiasGelu(x, b)", {"x": [3e38, 1], "b": [1, 1]}),
        ("com.microsoft.FastGelu(x)", {"x": [1e20, 1]}),
        ("ReduceSum(x)", {"x": [1e30, 1]}),
        ("MatMul(x, b)", {"x": [[1e20, 1]], "b": [[1], [1]]}),
        ("com.microsoft.BiasSoftmax<is_inner_broadcast = 0>(x, b)", {"x": [[1, 2]], "b": [[0, -np.inf]]}),
        ("com.microsoft.BiasSoftmax<is_inner_broadcast = 0>(x, b)", {"x": [[1, 2]], "b": [[0, LOWEST]]}),
        ('com.microsoft.FusedGemm<activation = "Sigmoid">(x, b)', {"x": [[np.inf]], "b": [[1]]}),
        ("MeanVarianceNormalization<axes = [0]>(x)", {"x": [1000, 1000.1, 1000.2]}),
        ("LayerNormalization(x, b)", {"x": [1000, 1000.1], "b": [1, 1]}),
        ("Attention(x, x, x)", {"x": [[[[40], [40]]]]}),
        ("Attention(x, x, x, b)", {"x": [[[[1], [2]]]], "b": [[LOWEST, LOWEST], [0, 0]]}),
        (
            "com.microsoft.MultiHeadAttention<num_heads = 1>(x, x, x, , b)",
            {"x": [[[1], [2]]], "b": np.int32([[0, 0]])},
        ),
    ],
)
def test_nan_and_infinity_are_wrong_where_the_formula_gives_a_number(node, feeds):
    arrays = {name: each if isinstance(each, np.ndarray) else np.float32(each) for name, each in feeds.items()}
    arbiter = arbiter_of(f"y = {node}", 23, **arrays)
    y = right(arbiter)
    wrong = (with_element(y, (0,) * y.ndim, each) for each in (np.nan, np.inf))
    assert verdicts(arbiter, y, *wrong) == [CLEAN, FAILS, FAILS]


def test_a_row_that_a_finite_mask_hides_may_be_any_number_and_hides_no_other():
    x, mask = np.float32([[[[1], [2]]]]), np.float32([[LOWEST, LOWEST], [0, 0]])
    arbiter = arbiter_of("y = Attention(x, x, x, mask)", 23, x=x, mask=mask)
    hidden = with_element(right(arbiter), (0, 0, 0), 0)
    assert verdicts(arbiter, hidden, with_element(hidden, (0, 0, 1), 1.8)) == [CLEAN, FAILS]


def test_a_sum_that_overflows_in_some_order_is_open():
    arbiter = arbiter_of("y = ReduceSum(x)", x=np.float32([3e38, 3e38, -3e38]))
    assert verdicts(arbiter, [np.inf]) == [UNJUDGED]


@pytest.mark.parametrize(
    ("nodes", "dtype", "length", "value"),
    [
        ("y = ReduceSum(x)", np.float32, 1 << 20, 0.1),
        ("y = ReduceMean(x)", np.float32, 1 << 20, 0.1),
        ("y = ReduceL2(x)", np.float32, 1 << 20, 0.1),
        ("a = Constant<value_int = 0>()  y = CumSum(x, a)", np.float32, 1 << 18, 0.1),
        ("y = ReduceSum(x)", np.float16, 1 << 12, 0.1),
        ("y = ReduceProd(x)", np.float32, 1 << 16, 1.00001),
        ("y = ReduceProd(x)", np.float16, 1 << 9, 1.001),
        ("y = Softmax(x)", np.float32, 1 << 16, 1),
    ],
)
def test_a_long_reduction_may_drift_but_not_grossly(nodes, dtype, length, value):
    arbiter = arbiter_of(nodes, x=np.full(length, value, dtype))
    y, gross = right(arbiter), 1.02 if dtype == np.float16 or "Softmax" in nodes else 1.005
    assert verdicts(arbiter, y * 1.0005, y * gross) == [CLEAN, FAILS]


def test_a_variance_that_cancels_grossly_is_wrong():
    x, ones = np.float32([[[999, 1001, 999, 1001]]]), np.ones(4, np.float32)
    for arbiter in (
        arbiter_of("y = LayerNormalization(x, s)", x=x, s=ones),
        arbiter_of("y = InstanceNormalization(x, s, b)", x=x, s=ones[:1], b=0 * ones[:1]),
    ):
        assert verdicts(arbiter, right(arbiter) * 1.002, right(arbiter) * 1.1) == [CLEAN, FAILS]


@pytest.mark.parametrize(("dtype", "mask"), [(np.float32, LOWEST), (np.float32, -1e4), (np.float16, -65504)])
def test_a_mask_among_the_results_widens_no_other_tolerance(dtype, mask):
    arbiter = arbiter_of("y = Add(x, m)", x=dtype([0.5, 1.5, 1]), m=dtype([0, 0, mask]))
    assert verdicts(arbiter, right(arbiter), with_element(right(arbiter), 0, 0.55)) == [CLEAN, FAILS]


def test_an_input_widens_the_tolerance_only_of_what_depends_on_it():
    arbiter = arbiter_of("y = Neg(x)  z = Neg(other)", x=np.float32([0.01]), other=np.float32([2]))
    assert verdicts(arbiter, [-0.01001]) == [FAILS]


@pytest.mark.parametrize(
    "then",
    [
        "y = Sigmoid(r)",
        "t = Transpose(r)  y = Transpose(t)",
        "y = Softmax(r)",
        "y = MatMul(r, r2)",
        "g = Greater(r, r2)  y = Cast<to = 1>(g)",
    ],
)
def test_an_open_element_leaves_open_only_what_depends_on_it(then):
    feeds = {"x": np.float32([[np.nan, 1], [2, 3]]), "r2": np.float32([[1, 2], [3, 4]])}
    arbiter = arbiter_of(f"r = Relu(x)  {then}", **feeds)
    y = right(arbiter)
    assert verdicts(arbiter, with_element(y, (0, 0), 1), with_element(y, (1, 0), 0.5)) == [CLEAN, FAILS]


def test_an_open_index_leaves_open_all_that_it_selects():
    arbiter = arbiter_of("i = ArgMax(x)  y = Gather(w, i)", x=np.float32([np.nan, 1]), w=np.float32([5, 6]))
    assert verdicts(arbiter, [5], [6]) == [UNJUDGED, UNJUDGED]


def test_a_negative_scale_is_judged_by_the_formula():
    arbiter = arbiter_of("y = DequantizeLinear(x, s)", x=np.int8([1, 2]), s=np.array(-0.5, np.float32))
    assert verdicts(arbiter, [-0.5, -1], [0.5, 1]) == [CLEAN, FAILS]


def stump(weights, transform):
    return f"""ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s = [5, 7], post_transform = "{transform}",
        nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0],
        nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.0, 0.0, 0.0], nodes_truenodeids = [1, 0, 0],
        nodes_falsenodeids = [2, 0, 0], class_treeids = [0, 0], class_nodeids = [1, 2], class_ids = [0, 0],
        class_weights = {weights}>"""


LINEAR = """ai.onnx.ml.LinearClassifier<classlabels_ints = [5, 7], coefficients = [1.0], intercepts = [0.0],
    post_transform = "LOGISTIC">"""
MACHINE = """ai.onnx.ml.SVMClassifier<classlabels_ints = [5, 7], coefficients = [-0.5, 0.5], rho = [0.0],
    support_vectors = [1.0, -1.0], vectors_per_class = [1, 1], kernel_params = [1.0, 0.0, 1.0]>"""


@pytest.mark.parametrize(
    ("node", "labels", "scores"),
    [
        (stump([0.25, 0.75], "NONE"), [5, 7], [[0.75, 0.25], [0.25, 0.75]]),
        (stump([-1.0, 0.25], "NONE"), [5, 7], [[1, -1], [-0.25, 0.25]]),
        (stump([-1.0, 1.0], "LOGISTIC"), [5, 7], [[0.7310586, 0.2689414], [0.2689414, 0.7310586]]),
        (stump([0.25, 1.0], "LOGISTIC"), [7, 7], [[0.4378235, 0.5621765], [0.2689414, 0.7310586]]),
        (LINEAR, [5, 7], [[0.7310586, 0.2689414], [0.2689414, 0.7310586]]),
        (MACHINE, [5, 7], [[-1, 1], [1, -1]]),
    ],
    ids=["forest", "margins", "boosted", "boosted with no negative leaf", "linear", "support vectors"],
)
def test_one_score_makes_two_classes_as_converters_mean_it(node, labels, scores):
    x = np.float32([[-1], [1]])
    by_label, by_score = (arbiter_of(f"{outputs} = {node}(x)", x=x) for outputs in ("y, p", "l, y"))
    assert verdicts(by_label, labels, [12 - labels[0], labels[1]]) == [CLEAN, FAILS]
    assert verdicts(by_score, scores, np.flip(scores, 1)) == [CLEAN, FAILS]


def test_a_tied_vote_leaves_open_the_label_of_its_own_row():
    arbiter = arbiter_of(f"l, p = {stump([0.5, 1.0], 'NONE')}(x)  y = Cast<to = 7>(l)", x=np.float32([[-1], [1]]))
    assert verdicts(arbiter, [5, 7], [7, 7], [5, 5]) == [CLEAN, CLEAN, FAILS]


def test_a_root_of_minus_infinity_is_open_and_hides_no_other_element():
    arbiter = arbiter_of("y = Pow(x, e)", x=np.float32([-np.inf, 4]), e=np.float32(0.5))
    assert verdicts(arbiter, [np.inf, 2], [np.nan, 2], [np.inf, 3]) == [CLEAN, CLEAN, FAILS]


def test_products_that_overflow_are_open_though_they_cancel_and_hide_no_other_column():
    a, b = np.array([[1.5, -1.5]], np.float32), np.array([[-LOWEST, 1], [-LOWEST, 3]], np.float32)
    arbiter = arbiter_of("y = MatMul(a, b)", a=a, b=b)
    verdicts = [arbiter.judge("y", np.array([[np.inf, y]], np.float32)).verdict for y in (-3, 3)]
    assert verdicts == [CLEAN, FAILS]


@pytest.mark.parametrize(("value", "verdict"), [(1e-44, UNJUDGED), (np.inf, UNJUDGED), (1e-3, FAILS)])
def test_an_inverse_that_overflows_or_meets_an_infinity_is_open(value, verdict):
    arbiter = arbiter_of("y = com.microsoft.Inverse(x)", x=np.diag(np.float32([value, value])))
    assert arbiter.judge("y", np.full((2, 2), np.nan, np.float32)).verdict is verdict


def test_an_infinity_hides_no_overflow():
    feeds = {"x": np.float32([[3e38]]), "w": np.float32([[2]]), "c": np.float32([-np.inf])}
    arbiter = arbiter_of('y = com.microsoft.FusedGemm<activation = "Relu">(x, w, c)', **feeds)
    assert verdicts(arbiter, [[np.nan]]) == [UNJUDGED]


def test_without_a_reference_a_mask_vouches_for_no_other_element():
    expected = np.float32([0.5, LOWEST])
    judgements = (compared("y", np.float32([x, LOWEST]), expected, [expected * np.float32(0.999999)]) for x in (0.5, 1))
    assert [each.verdict for each in judgements] == [CLEAN, UNJUDGED]
