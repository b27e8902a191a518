"""Activations written out in primitive operators."""

from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.patterns import pattern


def _erf_gelu(g: Builder, x: Value) -> Value:
    gate = g.Add(g.Erf(g.Div(x, g.scalar(1.4142135))), g.scalar(1))
    if g.variant("the half comes first", False, True, theme=""):
        return g.Mul(g.Mul(x, g.scalar(0.5)), gate)
    return g.Mul(g.Mul(x, gate), g.scalar(0.5))


def _tanh_gelu(g: Builder, x: Value) -> Value:
    if g.variant("the cube is multiplied out", False, True, theme=""):
        series = g.Add(g.Mul(g.Mul(x, g.scalar(0.044715)), x), g.scalar(1))
        inner = g.Mul(g.Mul(x, g.scalar(0.7978846)), series)
    else:
        inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, g.scalar(3)), g.scalar(0.044715))), g.scalar(0.7978846))
    return g.Mul(g.Mul(x, g.scalar(0.5)), g.Add(g.Tanh(inner), g.scalar(1)))


@pattern("GeluFusionL2")
def gelu(g: Builder) -> Value:
    return _erf_gelu(g, g.data(2, 4))


@pattern("GeluFusionL1", opset=20)
def gelu_at_opset_20(g: Builder) -> Value:
    return _erf_gelu(g, g.data(2, 4))


@pattern("FastGeluFusion")
def fast_gelu(g: Builder) -> Value:
    return g.Abs(_tanh_gelu(g, g.data(2, 4)))


@pattern("BiasGeluFusion", opset=20)
def biased_gelu(g: Builder) -> Value:
    x = g.data(2, 4)
    biased = g.Add(x, g.weight("bias", x.shape[-1]))
    form = g.variant("the activation", "com.microsoft Gelu", "FastGelu", "ai.onnx Gelu")
    if form == "ai.onnx Gelu":
        return g.Abs(g.Gelu(biased))
    return g.Abs(g.contrib("FastGelu" if form == "FastGelu" else "Gelu", biased))


@pattern("GeluApproximation", config={"optimization.enable_gelu_approximation": "1"}, weight=1)
def approximated_gelu(g: Builder) -> Value:
    x = g.data(2, 4)
    if g.variant("there is a bias", False, True):
        return g.contrib("BiasGelu", x, g.weight("bias", x.shape[-1]))
    return g.contrib("Gelu", x)


def _swish(g: Builder, x: Value) -> Value:
    scaled = g.variant("the gate is scaled", False, True, theme="")
    return g.Mul(x, g.Sigmoid(g.Mul(x, g.scalar(1.702)) if scaled else x))


@pattern("QuickGeluFusion")
def quick_gelu(g: Builder) -> Value:
    return _swish(g, g.data(2, 4))


@pattern("SwiGluFusion", cuda_only=True, weight=3)
def swiglu(g: Builder) -> Value:
    gate = g.data(2, 4)
    return g.Mul(_swish(g, gate), g.input("up", *gate.shape))
