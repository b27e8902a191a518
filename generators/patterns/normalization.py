"""Layer and RMS normalization, written out or joined to their neighbours."""

from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.capabilities import CONTRIB
from ortfuzz.generators.dtypes import FLOAT, FLOAT16, INT32, INT64
from ortfuzz.generators.patterns import pattern


def _mean(g: Builder, x: Value) -> Value:
    # Both means of a norm change together here; a generic twist changes one.
    axes = g.option("the norm's axes", (-1,), (len(x.shape) - 1,), (-2, -1), (-2,), (0,), theme="attribute axes")
    return g.ReduceMean(x, axes=axes, keepdims=g.option("keepdims", None, 0, theme="attribute keepdims"))


def _rms_normalized(g: Builder, x: Value) -> Value:
    return g.Div(x, g.Sqrt(g.Add(_mean(g, g.Pow(x, g.scalar(2))), g.scalar(0.01))))


def _layer_norm(g: Builder) -> Value:
    x = g.data(3, 3)
    normal = _rms_normalized(g, g.Sub(x, _mean(g, x)))
    return g.Add(g.Mul(normal, g.weight("gamma", x.shape[-1])), g.weight("beta", x.shape[-1]))


def layer_normalized(g: Builder, x: Value) -> Value:
    return g.LayerNormalization(x, g.weight("gamma", x.shape[-1]), g.weight("beta", x.shape[-1]), axis=-1, epsilon=1e-3)


@pattern("LayerNormFusionL1", weight=4)
def layer_norm(g: Builder) -> Value:
    return _layer_norm(g)


@pattern("LayerNormFusionL2", opset=13)
def layer_norm_before_opset_17(g: Builder) -> Value:
    return _layer_norm(g)


@pattern("SimplifiedLayerNormFusion", weight=5)
def rms_norm(g: Builder) -> Value:
    x = g.data(3, 3)
    return g.Mul(_rms_normalized(g, x), g.weight("gamma", x.shape[-1]))


@pattern("SkipLayerNormFusion", weight=3)
def skip_layer_norm(g: Builder) -> Value:
    x = g.data(2, 3, 4)
    skip = g.input("skip", *x.shape)
    if g.variant("there is a bias", False, True, theme="bias"):
        x = g.Add(x, g.weight("bias", x.shape[-1]), name="biased")
    return g.Abs(layer_normalized(g, g.Add(x, skip)))


@pattern("BiasSkipLayerNormFusion", since="1.25")
def biased_skip_layer_norm(g: Builder) -> list[Value]:
    x = g.data(2, 3, 4)
    hidden = x.shape[-1]
    biased = g.Add(g.MatMul(x, g.input("w", x.shape[0], hidden, hidden)), g.weight("bias", hidden))
    summands = [biased, g.input("skip", *x.shape)][:: g.variant("the order of the summands", 1, -1, theme="")]
    outputs = g.option("the outputs", (True,), (True, False, False, True), theme="optional output")
    weights = g.weight("gamma", hidden), g.weight("beta", hidden)
    return g.multi("SkipLayerNormalization", *summands, *weights, outputs=outputs, domain=CONTRIB, epsilon=1e-3)


@pattern("EmbedLayerNormFusion", dtypes=(FLOAT, FLOAT16), opset=12, weight=3)
def embeddings(g: Builder) -> Value:
    batch, tokens, hidden = g.option("the batch", 1, 2, theme=""), 3, 4

    def embedded(name: str, ids: Value) -> Value:
        return g.Gather(g.weight(f"{name}_table", 4, hidden), ids, name=name)

    def fed(name: str) -> Value:
        return g.input(name, batch, tokens, dtype=g.option("the ids' type", INT64, INT32), span=(0, 3))

    positions = g.constant("positions", [list(range(tokens))] * batch, INT64)
    summed = g.Add(embedded("word", fed("word_ids")), embedded("position", positions))
    normal = layer_normalized(g, g.Add(summed, embedded("segment", fed("segment_ids"))))
    mask = g.constant("mask", [[1, 1, 0]] * batch, INT32, form="input")
    projection = g.weight("qkv", hidden, 3 * hidden), g.weight("qkv_bias", 3 * hidden)
    return g.Add(g.contrib("Attention", normal, *projection, mask, num_heads=2), normal)
