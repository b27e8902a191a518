"""The precision that ORT gives up on purpose, each loss bounded as narrowly as it can be."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from packaging.version import Version

from ortfuzz.generators.dtypes import BFLOAT16, FLOAT16
from ortfuzz.generators.value import Array
from ortfuzz.oracles import wgsl
from ortfuzz.oracles.allowance import Allowance, Loss, Slack, values_of
from ortfuzz.oracles.reference.kernel import KERNELS, Invocation
from ortfuzz.oracles.reference.kernels.normalization import MOST_CANCELLED
from ortfuzz.oracles.reference.kernels.quantized import FOLDING_ERROR, spread
from ortfuzz.oracles.reference.tensor import Operands


def _half_a_step(call: Invocation, operands: Operands) -> Array:
    return spread(call, np.abs(values_of(operands, 1)), values_of(operands, 0)) / 2


def _folding(call: Invocation, operands: Operands) -> Array:
    return FOLDING_ERROR * spread(call, np.abs(values_of(operands, 1)), values_of(operands, 0))


def _int8_error(values: Array) -> float:
    return float(np.abs(values).max(initial=0)) / 254


def _asks_for_int8(call: Invocation, operands: Operands) -> Array | float:
    return _int8_error(values_of(operands, 0)) if call.get("accuracy_level", 0) > 1 else 0.0


def _narrow_softmax(call: Invocation, operands: Operands) -> Array | float:
    last_bit = {FLOAT16: 2**-10, BFLOAT16: 2**-7}.get(call.get("softmax_precision", 0), 0.0)
    return 4 * last_bit * float(np.abs(values_of(operands, 2)).max(initial=0))


def _looked_up(call: Invocation, operands: Operands) -> Array | float:
    by_table = call.get("expert_weight_bits") == 2 and call.get("block_size", 0) > 0
    return 4 * _int8_error(values_of(operands, 0)) if by_table else 0.0


def _table_steps(call: Invocation, operands: Operands) -> Array | float:
    """Three deviations. For each four activations, two entries are rounded, which count for 1 and ½ of the scale."""
    if call.get("bits", 4) != 2:
        return 0.0
    a, scales = np.abs(values_of(operands, 0)), values_of(operands, 2).reshape(call.get("N"), -1)
    half_step = np.add.reduceat(a, range(0, a.shape[-1], 4), -1).max(-1, keepdims=True, initial=0) / 254
    variance = 1.25 / 3 * call.get("block_size") / 4 * np.square(scales).sum(1)
    return np.asarray(np.nan_to_num(3 * half_step * np.sqrt(variance), posinf=0))


def _product(call: Invocation, a: Array, b: Array) -> Array:
    if call.op in ("Conv", "ConvTranspose"):
        return np.asarray(KERNELS["", call.op](call, a, b))
    return np.asarray((a.T if call.get("transA") else a) @ (b.T if call.get("transB") else b))


def _rounded_factor(slot: int) -> Slack:
    """How far a product moves when one factor is rounded to int8: at worst, or by five deviations if that is less."""

    def slack(call: Invocation, operands: Operands) -> Array | float:
        factors = [np.abs(values_of(operands, at)) for at in (0, 1)]
        error, factors[slot] = _int8_error(factors[slot]), np.ones(factors[slot].shape)
        sums, squares = _product(call, *factors), _product(call, *map(np.square, factors))
        return np.asarray(
            np.nan_to_num(abs(call.get("alpha", 1.0)) * error * np.minimum(sums, np.sqrt(25 / 3 * squares)))
        )

    return slack


def _bias_step(call: Invocation, operands: Operands) -> Array | float:
    """Half of the input's scale times the weights'. No input but zero is smaller than its scale."""
    x, weights, bias = (np.abs(values_of(operands, slot)) for slot in range(3))
    weight_scale = float(weights.max(initial=0)) / 127 or 1.0
    return float(min(x.min(initial=np.inf, where=x > 0) * weight_scale / 2, bias.max(initial=0)))


def _as_bfloat16(slot: int, call: Invocation, operands: Operands) -> Array | float:
    """Attention's third operand is a factor too."""
    return 2**-8 * np.abs(values_of(operands, slot)) if slot < 2 or call.op == "Attention" else 0.0


def _cache_step(slot: int) -> Slack:
    return lambda call, operands: float(values_of(operands, slot).max(initial=0)) / 2


def _packed_cache_step(call: Invocation, operands: Operands) -> Array | float:
    return 0.0 if len(operands) < 2 or operands[1] is not None else _cache_step(13)(call, operands)


def _cancellation(call: Invocation, operands: Operands) -> Array | float:
    """The change in the input that moves a norm as far as rounding the mean of squares does."""
    x = np.atleast_1d(values_of(operands, 0) + (values_of(operands, 1) if call.op.startswith("Skip") else 0))
    rounding = 2 * np.finfo(np.float32).eps * np.square(x).mean(-1, keepdims=True)
    deviation = np.maximum(x.std(-1, keepdims=True), 1e-3)
    return np.asarray(np.minimum(rounding / deviation, MOST_CANCELLED / 2 * deviation))


def _centring(call: Invocation, operands: Operands) -> Array | float:
    """The same, at a Sub that takes its mean from a row. Any other Sub is no part of a norm."""
    x, mean = np.atleast_1d(values_of(operands, 0)), values_of(operands, 1)
    if not x.size or mean.shape != (*x.shape[:-1], 1):
        return 0.0
    centres = np.allclose(mean, x.mean(-1, keepdims=True), 1e-2, 1e-6)
    return _cancellation(call, operands) if centres else 0.0


_ONE_PASS = "Kernels may take the variance as E[x²] - E[x]², which loses digits when the mean dwarfs the deviation."
_FLOAT_WEIGHTS = "Quantize the weights and the bias in the model, or disable WeightBiasQuantization."
_FLOAT_CACHE = "Keep the cache in a float type."

ALLOWANCES = (
    Allowance(
        (),
        ("Sigmoid", "Tanh", "Erf", "RNN", "GRU", "LSTM", "LogSoftmax", "SoftmaxCrossEntropyLoss"),
        None,
        lambda call, operands: 2e-7,
        "Their approximations are good to the last bit of 1, and not to that of a result near 0.",
    ),
    Allowance(
        (),
        ("Gelu", "BiasGelu", "FastGelu", "QuickGelu", "Swish"),
        None,
        lambda call, operands: 2e-7 * np.abs(values_of(operands, 0)),
        "The same, where such a function is multiplied by its argument.",
    ),
    Allowance(
        (),
        ("Softmax",),
        None,
        lambda call, operands: float(np.finfo(np.float32).tiny),
        "Its approximation of the exponential gives zero below the least normal float.",
    ),
    Allowance((), ("LayerNormalization", "SkipLayerNormalization"), 0, _cancellation, _ONE_PASS),
    Allowance(
        (),
        ("Attention",),
        2,
        _narrow_softmax,
        "The model's own softmax_precision permits a narrower type.",
        "Set the node's softmax_precision to float.",
    ),
    Allowance(
        ("LayerNormFusionL1", "LayerNormFusionL2"),
        ("Sub",),
        0,
        _centring,
        _ONE_PASS,
        "Disable LayerNormFusionL1 and LayerNormFusionL2.",
        lossy=False,
    ),
    Allowance(
        ("DoubleQDQPairsRemover",),
        ("DequantizeLinear",),
        None,
        _half_a_step,
        "Merging two Q/DQ pairs into one removes a rounding, which is the point of the pass.",
        "Set session.disable_double_qdq_remover=1.",
    ),
    Allowance(
        ("QDQSelectorActionTransformer", "WeightBiasQuantization", "WhereDummyDq"),
        ("QuantizeLinear",),
        0,
        _folding,
        "An integer kernel multiplies by a ratio of scales and may add the zero point first, which can turn a tie.",
    ),
    Allowance(
        ("QDQSelectorActionTransformer",),
        ("DequantizeLinear",),
        None,
        _folding,
        "It may also scale a value and its zero point apart, and subtract them afterwards.",
    ),
    Allowance(
        ("QDQSelectorActionTransformer", "DQMatMulNBitsFusion"),
        ("MatMul", "Gemm"),
        None,
        _rounded_factor(0),
        "DequantizeLinear and MatMul become MatMulNBits at accuracy level 4, which rounds activations to int8.",
        "Set session.qdq_matmulnbits_accuracy_level=1.",
    ),
    Allowance(
        (),
        ("MatMulNBits",),
        0,
        _asks_for_int8,
        "The model's own accuracy_level permits activations in a narrower type.",
        "Set the node's accuracy_level to 1.",
    ),
    Allowance(
        (),
        ("MatMulNBits",),
        None,
        _table_steps,
        "With mlas.use_lut_gemm, 2-bit weights look up sums of four activations in 8-bit tables.",
        "Set mlas.use_lut_gemm=0.",
        setting="mlas.use_lut_gemm",
    ),
    Allowance(
        (),
        ("QMoE",),
        0,
        _looked_up,
        "With 2-bit weights in blocks, both products go through 8-bit tables of sums of four activations.",
        "Quantize the experts' weights to 4 bits or more, or by row.",
    ),
    Allowance(
        ("WeightBiasQuantization",),
        ("Conv", "ConvTranspose", "Gemm"),
        None,
        _rounded_factor(1),
        "Float weights between DQ and Q are rounded to int8, so that an integer kernel can run.",
        _FLOAT_WEIGHTS,
    ),
    Allowance(
        ("WeightBiasQuantization",),
        ("Conv", "ConvTranspose", "Gemm"),
        2,
        _bias_step,
        "A float bias is rounded to int32 in steps of the two scales' product. Weights that are all zero get scale 1.",
        _FLOAT_WEIGHTS,
    ),
    Allowance(
        ("GeluApproximation",),
        ("Gelu", "BiasGelu"),
        None,
        lambda call, operands: 5e-4,
        "The opt-in tanh form differs from the exact Gelu by up to 4.7e-4.",
        "Set optimization.enable_gelu_approximation=0.",
    ),
    Allowance(
        (),
        ("GroupQueryAttention",),
        1,
        _cache_step(12),
        "With a quantized cache, a kernel may attend to the new keys before they are rounded.",
        _FLOAT_CACHE,
    ),
    Allowance(
        (),
        ("GroupQueryAttention",),
        2,
        _cache_step(13),
        "With a quantized cache, a kernel may attend to the new values before they are rounded.",
        _FLOAT_CACHE,
    ),
    Allowance(
        (),
        ("GroupQueryAttention",),
        0,
        _packed_cache_step,
        "With a quantized cache, a kernel may attend to packed keys and values before they are rounded.",
        _FLOAT_CACHE,
    ),
    *(
        Allowance(
            (),
            ("MatMul", "FusedMatMul", "Gemm", "FusedGemm", "Attention"),
            slot,
            partial(_as_bfloat16, slot),
            "Arm's opt-in fast math rounds both factors to bfloat16.",
            "Leave mlas.enable_gemm_fastmath_arm64_bfloat16 off.",
            setting="mlas.enable_gemm_fastmath_arm64_bfloat16",
        )
        for slot in (0, 1, 2)
    ),
    *wgsl.ALLOWANCES,
)


SATURATION = Loss(
    "Without VNNI, x86 kernels add pairs of uint8 × int8 products in 16 bits, which saturate.",
    "Quantize the weights to 7 bits or to uint8. Where they are constant, session.x64quantprecision=1 does the latter.",
)
# The slots of the factor that the kernel takes as unsigned, of the signed one, and of the zero point that pads.
_FACTORS = {
    **dict.fromkeys(["MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QAttention"], (0, 1, None)),
    **dict.fromkeys(["QLinearMatMul", "QGemm"], (0, 3, None)),
    "QLinearConv": (0, 3, 2),
    "ConvInteger": (1, 0, 2),
}


def can_saturate(call: Invocation, operands: Operands) -> bool:
    """Whether a node of the model itself may suffer `SATURATION`, which has no useful bound."""
    if call.op not in _FACTORS:
        return False
    *slots, padding = _FACTORS[call.op]
    given = {slot: each.values for slot, each in enumerate(operands) if each}
    if not given.keys() >= set(slots) or given[slots[0]].dtype == np.int8 or given[slots[1]].dtype != np.int8:
        return False
    if padding in given:
        given[0] = np.append(given[0], given[padding])
    unsigned, signed = (given[slot] for slot in slots)
    largest = int(unsigned.max(initial=0)) if unsigned.dtype == np.uint8 else 255
    return 2 * largest * int(signed.max(initial=0)) >= 2**15 or 2 * largest * int(signed.min(initial=0)) < -(2**15)


@dataclass(frozen=True)
class Switch:
    """A difference is intended if it goes away when the config entry `key` is set to `exact`.

    With no `optimizers`, the row applies only to a case that sets the key itself.
    """

    optimizers: tuple[str, ...]
    key: str
    exact: str
    reason: str

    @property
    def remedy(self) -> str:
        return f"Set {self.key}={self.exact}."

    @property
    def loss(self) -> Loss:
        return Loss(self.reason, self.remedy)


SWITCHES = (
    Switch(("QDQSelectorActionTransformer",), "session.x64quantprecision", "1", SATURATION.reason),
    Switch(
        (),
        "optimization.enable_cast_chain_elimination",
        "0",
        "The opt-in elimination of Cast chains skips a Cast, and so its rounding.",
    ),
    Switch(
        (),
        "session.enable_quant_qdq_cleanup",
        "0",
        "The opt-in cleanup drops a Q/DQ pair, and so its rounding and clipping.",
    ),
)


def switches(fired: tuple[str, ...], config: Mapping[str, str]) -> list[Switch]:
    applying = (
        row
        for row in SWITCHES
        if not set(fired).isdisjoint(row.optimizers) or (not row.optimizers and row.key in config)
    )
    return [row for row in applying if config.get(row.key) != row.exact]


def allowances(fired: tuple[str, ...], config: Mapping[str, str]) -> tuple[Allowance, ...]:
    """`fired` has a session's provider too."""
    rows = (row for row in ALLOWANCES if not row.optimizers or not set(fired).isdisjoint(row.optimizers))
    return tuple(row for row in rows if not row.setting or config.get(row.setting) == "1")


def lossy(fired: tuple[str, ...]) -> tuple[str, ...]:
    """Those of the optimizers that give up precision on purpose."""
    return tuple(name for name in fired if any(row.lossy and name in row.optimizers for row in ALLOWANCES))


def window_extra(version: Version) -> int:
    """Release 1.24 redefined GroupQueryAttention's local_window_size: W keys, where it had been W + 1."""
    return int(version.release < (1, 24))
