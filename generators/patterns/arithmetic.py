"""Small algebraic rewrites on elementwise operators."""

from ortfuzz.generators.builder import POSITIVE, Builder, Value
from ortfuzz.generators.dtypes import BOOL, FLOAT, FLOAT16, INT64
from ortfuzz.generators.patterns import pattern


@pattern("DivMulFusion")
def times_reciprocal(g: Builder) -> Value:
    x = g.data(2, 3)
    return g.Mul(g.Div(g.scalar(1), g.input("divisor", *x.shape, span=POSITIVE)), x)


@pattern("FuseReluClip")
def clipped_relu(g: Builder) -> Value:
    return g.Clip(g.Relu(g.data(2, 3)), g.scalar(-1), g.scalar(1))


@pattern("NotWhereFusion")
def where_not(g: Builder) -> Value:
    x = g.data(2, 3)
    return g.Where(g.Not(g.input("condition", *x.shape, dtype=BOOL)), x, g.input("other", *x.shape))


@pattern("LabelEncoderFusion", dtypes=(INT64,), weight=1)
def relabelled_twice(g: Builder) -> Value:
    unknown = g.option("the first default", "none", "b")
    words = g.op(
        "LabelEncoder", g.data(6, span=(0, 3)), domain="ai.onnx.ml",
        keys_int64s=[0, 1, 2], values_strings=["a", "b", "c"], default_string=unknown,
    )  # fmt: skip
    keys = g.option("the second keys", ("a", "b", "c"), ("c", "a", "none"))
    default = g.option("the second default", -1, 7, None)
    return g.op(
        "LabelEncoder", words, domain="ai.onnx.ml", keys_strings=keys, values_int64s=[5, 6, 7], default_int64=default
    )


@pattern("CastFloat16Transformer", "FuseFp16InitializerToFp32NodeTransformer", dtypes=(FLOAT16, FLOAT))
def half_precision_chain(g: Builder) -> Value:
    x = g.data(2, 3)
    return g.Softmax(g.Mul(g.Tanh(g.Add(x, g.weight("bias", *x.shape[-1:]))), g.scalar(2)))


@pattern("BiasSoftmaxFusion", cuda_only=True, weight=4)
def biased_softmax(g: Builder) -> Value:
    x = g.data(2, 3, 2, 4)
    return g.Softmax(g.Add(x, g.input("bias", x.shape[0], *(1,) * (len(x.shape) - 2), x.shape[-1])), axis=-1)


@pattern("BiasDropoutFusion", cuda_only=True, weight=4)
def biased_dropout(g: Builder) -> list[Value]:
    x = g.data(2, 3, 4)
    kept, mask = g.multi(
        "Dropout", g.Add(x, g.weight("bias", x.shape[-1])), g.scalar(0.25, FLOAT), outputs=(True, True)
    )
    if g.variant("there is a residual", False, True, theme="residual"):
        kept = g.Add(kept, g.input("residual", *x.shape))
    return [g.Abs(kept), g.Not(mask)]
