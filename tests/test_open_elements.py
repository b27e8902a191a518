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
from ortfuzz.oracles.reference.tensor import rounded

CLEAN, FAILS, UNJUDGED = Verdict.CLEAN, Verdict.FAILS, Verdict.UNJUDGED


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
