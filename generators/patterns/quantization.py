"""QuantizeLinear and DequantizeLinear around other operators, and integer products."""

from collections.abc import Callable

from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.dtypes import BOOL, FLOAT, FLOAT16, INT4, INT8, INT16, INT32, UINT4, UINT8, UINT16, dtype_named
from ortfuzz.generators.patterns import pattern
from ortfuzz.generators.patterns.convolution import pooled, resized

_FLOATS = (FLOAT, FLOAT16)
_SCALE = 0.0625


def _storage(g: Builder) -> int:
    storage = dtype_named(g.variant("the quantized type", "uint8", "int8", "int8", "uint16", "int16", theme=""))
    if storage in (UINT16, INT16):
        g.opset = max(g.opset, 21)
    return storage


def _middle(storage: int) -> int:
    return 0 if storage in (INT8, INT16, INT32) else 128


def _parameters(g: Builder, name: str, storage: int, scale: float = _SCALE) -> tuple[Value, Value]:
    # A kernel that drops a zero point, or rounds after adding it, is right when it is even and central.
    shift = 0 if storage == INT32 else g.option("the zero points' distance from the middle", 0, -13)
    return g.constant(f"{name}_scale", scale), g.constant(f"{name}_zero", _middle(storage) + shift, storage)


def _span(storage: int) -> tuple[int, int]:
    # Within 7 bits: x86 kernels without VNNI saturate on full-range 8-bit operands, as ORT documents.
    return _middle(storage) - 40, _middle(storage) + 40


def _dequantized(g: Builder, storage: int, *shape: int) -> Value:
    x = g.data(*shape, dtype=storage, span=_span(storage))
    axis = g.option("the input's quantization axis", None, 1, -1, theme="per-channel")
    if axis is None:
        return g.DequantizeLinear(x, *_parameters(g, "x", storage), name="x_dq")
    scales = g.weight("x_scale", x.shape[axis], span=(0.03, 0.07))
    zeros = g.constant("x_zero", [_middle(storage)] * x.shape[axis], storage)
    return g.DequantizeLinear(x, scales, zeros, axis=axis, name="x_dq")


def _channel_scales(g: Builder, name: str, channels: int) -> list[float] | None:
    per_channel = g.option(f"{name} is quantized per channel", False, True, theme="per-channel")
    return [_SCALE / (2 + channel % 3) for channel in range(channels)] if per_channel else None


def _dequantized_weight(g: Builder, name: str, storage: int, *shape: int, axis: int | None = None) -> Value:
    stored = g.weight(name, *shape, dtype=storage, span=_span(storage))
    scales = None if axis is None else _channel_scales(g, name, shape[axis])
    if scales is None:
        return g.DequantizeLinear(stored, *_parameters(g, name, storage, _SCALE / 2), name=f"{name}_dq")
    zeros = g.constant(f"{name}_zero", [_middle(storage)] * len(scales), storage)
    return g.DequantizeLinear(stored, g.constant(f"{name}_scale", scales), zeros, axis=axis, name=f"{name}_dq")


def _bias(g: Builder, size: int) -> Value | None:
    if not g.variant("there is a bias", False, True, theme="bias"):
        return None
    stored = g.weight("bias", size, dtype=INT32, span=(-900, 900))
    # As a quantizer writes it, the bias has the product of the input's and the weight's scales.
    if scales := _channel_scales(g, "w", size):
        products = g.constant("bias_scale", [_SCALE * each for each in scales])
        return g.DequantizeLinear(stored, products, g.constant("bias_zero", [0] * size, INT32), axis=0, name="bias_dq")
    return g.DequantizeLinear(stored, *_parameters(g, "bias", INT32, _SCALE * _SCALE / 2), name="bias_dq")


def _quantized(g: Builder, x: Value, storage: int, scale: float = _SCALE) -> Value:
    return g.QuantizeLinear(x, *_parameters(g, "y", storage, scale), name="y_q")


def _round_trip(g: Builder, x: Value, storage: int, name: str, scale: float = _SCALE) -> Value:
    parameters = _parameters(g, name, storage, scale)
    return g.DequantizeLinear(g.QuantizeLinear(x, *parameters, name=f"{name}_q"), *parameters, name=f"{name}_dq")


_MOVES: dict[str, Callable[[Builder, Value], Value]] = {
    "Reshape": lambda g, x: g.Reshape(x, shape=(x.shape[0], -1)),
    "Transpose": lambda g, x: g.Transpose(x),
    "MaxPool": lambda g, x: pooled(g, "MaxPool", x),
    "Unsqueeze": lambda g, x: g.Unsqueeze(x, axes=[0]),
    "Squeeze": lambda g, x: g.Squeeze(x, axes=[0]),
    "Slice": lambda g, x: g.Slice(x, starts=[1], ends=[3], axes=[-1]),
}
_OPERATIONS: dict[str, Callable[[Builder, Value, int], Value]] = {
    "Add": lambda g, x, t: g.Add(x, _dequantized_weight(g, "w", t, *x.shape)),
    "Mul": lambda g, x, t: g.Mul(x, _dequantized_weight(g, "w", t, *x.shape)),
    "Concat": lambda g, x, t: g.Concat(x, _dequantized_weight(g, "w", t, *x.shape), axis=1),
    "Where": lambda g, x, t: g.Where(
        g.input("mask", *x.shape, dtype=BOOL), x, _dequantized_weight(g, "w", t, *x.shape)
    ),
    "AveragePool": lambda g, x, t: pooled(g, "AveragePool", x),
    "GlobalAveragePool": lambda g, x, t: g.GlobalAveragePool(x),
    "Sigmoid": lambda g, x, t: g.Sigmoid(x),
    "LeakyRelu": lambda g, x, t: g.LeakyRelu(x),
    "Softmax": lambda g, x, t: g.Softmax(x),
    "Gather": lambda g, x, t: g.Gather(x, indices=[1, 0], axis=1),
    "ReduceMax": lambda g, x, t: g.ReduceMax(x, axes=[1]),
    "ReduceMin": lambda g, x, t: g.ReduceMin(x, axes=[1]),
    "ArgMax": lambda g, x, t: g.Cast(g.ArgMax(x, axis=1), to=g.dtype),
    "Abs": lambda g, x, t: g.Abs(x),
    "Relu": lambda g, x, t: g.Relu(x),
    "Flatten": lambda g, x, t: g.Flatten(x),
    "Expand": lambda g, x, t: g.Expand(x, shape=(2, *x.shape[1:])),
    "Tile": lambda g, x, t: g.Tile(x, repeats=(2,) * len(x.shape)),
    "Resize": lambda g, x, t: resized(g, x),
    "Split": lambda g, x, t: g.multi("Split", x, outputs=(True, True), axis=1, split=[1, x.shape[1] - 1])[0],
}


@pattern("QDQSelectorActionTransformer", dtypes=_FLOATS, opset=21, weight=9)
def quantized_operator(g: Builder) -> Value:
    storage = _storage(g)
    x, op = _dequantized(g, storage, 1, 2, 3, 3), g.variant("the operator", *_OPERATIONS, *_MOVES, theme="")
    y = _MOVES[op](g, x) if op in _MOVES else _OPERATIONS[op](g, x, storage)
    # A finer step makes the result saturate.
    scale = g.option("the output's scale", _SCALE, 1 / 256, 1 / 1024, 0.047, theme="saturation")
    return _quantized(g, y, storage, scale)


@pattern("QDQSelectorActionTransformer", dtypes=_FLOATS, opset=21, weight=6)
def quantized_product(g: Builder) -> Value:
    storage = _storage(g)
    x = _dequantized(g, storage, 3, 3)
    weights = _dequantized_weight(g, "w", storage, x.shape[-1], 3, axis=1)
    gemm = g.variant("the operator", "MatMul", "Gemm") == "Gemm"
    product = g.Gemm(x, weights, _bias(g, 3)) if gemm else g.MatMul(x, weights)
    return product if g.option("the result stays float", False, True) else _quantized(g, product, storage)


@pattern("QDQSelectorActionTransformer", "NhwcTransformer", dtypes=_FLOATS, opset=21, weight=3)
def quantized_conv(g: Builder) -> Value:
    storage = _storage(g)
    x = _dequantized(g, storage, 1, 2, 3, 3)
    weights = _dequantized_weight(g, "w", storage, 2, x.shape[1], *(2,) * (len(x.shape) - 2), axis=0)
    return _quantized(g, g.Conv(x, weights, _bias(g, 2)), storage)


@pattern("WeightBiasQuantization", dtypes=_FLOATS, opset=21, since="1.21")
def conv_with_float_weights(g: Builder) -> Value:
    storage = _storage(g)
    x = _dequantized(g, storage, 1, 2, 3, 3)
    shape = (2, x.shape[1], *(2,) * (len(x.shape) - 2))
    quantized = g.variant("only the bias is float", False, True)
    weights = _dequantized_weight(g, "w", storage, *shape, axis=0) if quantized else g.weight("w", *shape)
    return _quantized(g, g.Conv(x, weights, g.weight("bias", 2)), storage)


@pattern("QDQPropagationTransformer", dtypes=_FLOATS, opset=21, weight=3)
def moved_after_dequantize(g: Builder) -> Value:
    wide = g.option("the input is int32", False, True, theme="dtype integer or string")
    x = _dequantized(g, INT32 if wide else _storage(g), 1, 2, 3, 3)
    return _MOVES[g.variant("the operator", *_MOVES, theme="")](g, x)


@pattern("QDQPropagationTransformer", dtypes=_FLOATS, opset=21)
def moved_before_quantize(g: Builder) -> Value:
    return _quantized(g, _MOVES[g.variant("the operator", *_MOVES, theme="")](g, g.data(1, 2, 3, 3)), _storage(g))


@pattern("DoubleQDQPairsRemover", dtypes=_FLOATS, opset=21)
def quantized_twice(g: Builder) -> Value:
    storage = _storage(g)
    return _round_trip(g, _round_trip(g, g.data(2, 3), storage, "first"), storage, "second", _SCALE / 2)


@pattern("QDQS8ToU8Transformer", dtypes=_FLOATS, opset=21)
def signed_pair(g: Builder) -> Value:
    return _round_trip(g, g.data(2, 3), INT8, "pair")


@pattern(
    "QDQFinalCleanupTransformer", dtypes=_FLOATS, opset=21, config={"session.enable_quant_qdq_cleanup": "1"}, weight=1
)
def leftover_pair(g: Builder) -> Value:
    return g.Abs(_round_trip(g, g.Abs(g.data(2, 3)), _storage(g), "pair"))


@pattern("EnsureUniqueDQForNodeUnit", dtypes=_FLOATS, opset=21, weight=1)
def shared_dequantize(g: Builder) -> Value:
    x = _dequantized(g, _storage(g), 2, 3)
    return g.Add(g.Abs(x), g.Neg(x))


@pattern("WhereDummyDq", dtypes=_FLOATS, opset=21, since="1.24")
def where_with_scalar(g: Builder) -> Value:
    storage = _storage(g)
    x = _dequantized(g, storage, 2, 3)
    return _quantized(g, g.Where(g.input("mask", *x.shape, dtype=BOOL), x, g.scalar(0.5)), storage)


@pattern("ClipQuantRewrite", dtypes=_FLOATS, opset=21)
def clip_before_quantize(g: Builder) -> Value:
    x = g.data(2, 3, span=(-12, 12))
    return _quantized(g, g.Clip(g.Neg(x), g.scalar(-8), g.scalar(8)), _storage(g))


@pattern("ReluQuantRewrite", dtypes=_FLOATS, opset=21)
def relu_before_quantize(g: Builder) -> Value:
    storage = _storage(g)
    zero = {INT8: -128, INT16: -32768}.get(storage, 0)
    return g.QuantizeLinear(g.Relu(g.data(2, 3)), g.scalar(_SCALE), g.constant("zero", zero, storage))


def _integer_product(g: Builder, x: Value, scale: Value, zero: Value) -> Value:
    storage = dtype_named(g.variant("the weights' type", "uint8", "int8", theme=""))
    weights = g.weight("w", x.shape[-1], 3, dtype=storage, span=_span(storage))
    weight_scale, weight_zero = _parameters(g, "w", storage)
    product = g.Mul(g.Cast(g.MatMulInteger(x, weights, zero, weight_zero), to=g.dtype), g.Mul(scale, weight_scale))
    return g.Add(product, g.weight("bias", 3)) if g.variant("there is a bias", False, True, theme="bias") else product


@pattern("MatMulIntegerToFloatFusion", dtypes=_FLOATS, weight=3)
def integer_matmul(g: Builder) -> Value:
    x = g.data(3, 3, dtype=UINT8, span=_span(UINT8))
    return _integer_product(g, x, g.input("x_scale", span=(0.05, 0.1)), g.constant("x_zero", 128, UINT8))


@pattern("DynamicQuantizeMatMulFusion", dtypes=(FLOAT,))
def dynamically_quantized_matmul(g: Builder) -> Value:
    return _integer_product(g, *g.multi("DynamicQuantizeLinear", g.data(3, 3), outputs=(True,) * 3))


@pattern("Avx2WeightS8ToU8Transformer", dtypes=(FLOAT,), config={"session.x64quantprecision": "1"}, weight=1)
def full_range_weights(g: Builder) -> Value:
    x = g.data(2, 4, dtype=UINT8, span=(0, 60))
    weights = g.weight("w", x.shape[-1], 8, dtype=INT8, span=(-128, 127))
    return g.MatMulInteger(x, weights, g.constant("x_zero", 3, UINT8), g.constant("w_zero", 0, INT8))


def _blockwise_product(g: Builder, storage: int) -> Value:
    x, columns = g.data(2, 32), g.size("columns", 2)
    blocks = -(-x.shape[-1] // 16)
    stored = g.weight("w", x.shape[-1], columns, dtype=storage, span=(-8, 15))
    scales = g.weight("scales", blocks, columns, span=(0.05, 0.1))
    zeros = g.weight("zeros", blocks, columns, dtype=storage, span=(0, 7))
    return g.MatMul(x, g.DequantizeLinear(stored, scales, zeros, axis=0, block_size=16))


@pattern("QDQSelectorActionTransformer", dtypes=_FLOATS, opset=21)
def four_bit_weights(g: Builder) -> Value:
    return _blockwise_product(g, INT4 if g.variant("the weights are signed", False, True) else UINT4)


@pattern(
    "DQMatMulNBitsFusion",
    dtypes=_FLOATS,
    opset=21,
    config={"session.enable_dq_matmulnbits_fusion": "1"},
    since="1.24",
    weight=1,
)
def four_bit_weights_fused_early(g: Builder) -> Value:
    return _blockwise_product(g, UINT4)
