"""Convolutions and pools, what is folded into them, and their blocked layout."""

from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.dtypes import FLOAT, FLOAT16
from ortfuzz.generators.patterns import pattern
from ortfuzz.generators.patterns.matmul import batch_normalized

_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip")


def convolved(g: Builder, x: Value, filters: int = 2, *, name: str = "Conv") -> Value:
    groups = x.shape[1] if g.option(f"{name} is depthwise", False, True, theme="attribute group") else 1
    window = (g.option(f"{name}'s window", 2, 1, 3, theme=""),) * (len(x.shape) - 2)
    shape = (groups if groups > 1 else g.size(f"filters in {name}", filters), x.shape[1] // groups, *window)
    weights = g.weight(f"{name}_w", *shape)
    bias = g.weight(f"{name}_b", shape[0]) if g.variant(f"{name} has a bias", False, True, theme="with B") else None
    return g.Conv(x, weights, bias, group=groups if groups > 1 else None, name=name)


def pooled(g: Builder, op: str, x: Value) -> Value:
    if op.startswith("Global"):
        return g.op(op, x, name="pool")
    spatial = len(x.shape) - 2
    strides = [2] * spatial if g.variant("the pool has strides", False, True, theme="") else None
    counts = (
        g.variant("count_include_pad", None, 1, theme="attribute count_include_pad") if op == "AveragePool" else None
    )
    return g.op(op, x, kernel_shape=[2] * spatial, strides=strides, count_include_pad=counts, name="pool")


def resized(g: Builder, x: Value) -> Value:
    scales = g.constant("scales", [1, 1, *[2] * (len(x.shape) - 2)], FLOAT)
    if g.option("the Resize is linear", False, True, theme="attribute mode"):
        return g.Resize(x, None, scales, mode="linear")
    return g.Resize(x, None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _activated(g: Builder, x: Value) -> Value:
    op = g.variant("the activation", *_ACTIVATIONS)
    return g.op(op, x, *((g.scalar(-0.5), g.scalar(1)) if op == "Clip" else ()), name="activation")


def _per_channel(g: Builder, x: Value) -> Value:
    return g.weight("per_channel", x.shape[1], *(1,) * (len(x.shape) - 2))


@pattern("ConvAddFusion")
def conv_add(g: Builder) -> Value:
    y = convolved(g, g.data(1, 2, 3, 3))
    return g.Abs(g.Add(y, _per_channel(g, y)))


@pattern("ConvMulFusion")
def conv_mul(g: Builder) -> Value:
    y = convolved(g, g.data(1, 2, 3, 3))
    return g.Abs(g.Mul(y, _per_channel(g, y)))


@pattern("ConvBNFusion")
def conv_batch_norm(g: Builder) -> Value:
    return g.Abs(batch_normalized(g, convolved(g, g.data(1, 2, 3, 3))))


@pattern("ConvActivationFusion")
def conv_activation(g: Builder) -> Value:
    return _activated(g, convolved(g, g.data(1, 2, 3, 3)))


@pattern("ConvAddActivationFusion")
def conv_add_activation(g: Builder) -> Value:
    x = g.data(1, 2, 3, 3)
    y = g.Conv(x, g.input("w", 2, x.shape[1], *(2,) * (len(x.shape) - 2)), g.weight("b", 2))
    return _activated(g, g.Add(y, g.input("addend", *y.shape)))


@pattern("Pad_Fusion", weight=4)
def padded_window(g: Builder) -> Value:
    x = g.data(1, 2, 3, 3)
    before, after = g.variant("the padding", (1, 1), (0, 1), (1, 0), theme="attribute pads")
    spatial = len(x.shape) - 2
    padded = g.Pad(x, pads=[0, 0, *[before] * spatial, 0, 0, *[after] * spatial])
    op = g.variant("the consumer", "Conv", "AveragePool", "MaxPool")
    return convolved(g, padded) if op == "Conv" else pooled(g, op, padded)


@pattern("NchwcTransformer", dtypes=(FLOAT, FLOAT16), weight=4)
def blocked_conv(g: Builder) -> Value:
    y = convolved(g, g.data(1, 16, 3, 3), 16)
    followers = "nothing Relu Add Mul Concat Conv BatchNormalization Transpose MaxPool Resize".split()
    match g.variant("after the Conv", *followers):
        case "nothing":
            return y
        case "Add" | "Mul" | "Concat" as op:
            other = convolved(g, g.input("other", 1, 16, 3, 3), 16, name="OtherConv")
            return g.Relu(g.op(op, y, other, axis=1 if op == "Concat" else None))
        case "Conv":
            return convolved(g, y, 16, name="OtherConv")
        case "BatchNormalization":
            return batch_normalized(g, g.Relu(y))
        case "Transpose":
            return g.Transpose(y, perm=[0, 2, 3, 1])
        case "MaxPool":
            return pooled(g, "MaxPool", y)
        case "Resize":
            return resized(g, y)
        case op:
            return g.op(op, y)


@pattern("NchwcTransformer", dtypes=(FLOAT, FLOAT16), opset=19, weight=3)
def blocked_pool(g: Builder) -> Value:
    op = g.variant("the pool", "MaxPool", "AveragePool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
    return pooled(g, op, g.data(1, 16, 3, 3))
