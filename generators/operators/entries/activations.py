"""Activations: the standard ones, ORT's own, and those that onnx has retired."""

import numpy as np

from ortfuzz.generators.dtypes import FLOATS
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.elementwise import numbers
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, Axes, Broadcast
from ortfuzz.generators.tensor_type import Shape

_COEFFICIENTS = (0.5, 2.0, 1.0, 0.0, -1.5, 0.125, 10.0)
# ORT runs the retired operators up to this opset.
_RETIRED = (9,)


def same_as_input(n: Node, shape: Shape) -> Shape:
    """For ORT's own operators on floats."""
    n.require(n.dtype(0) in FLOATS, "the input must be a float")
    n.output(0, shape)
    return shape


@operator("Relu", specials=Specials.NAN_OPEN, exact=True)
@operator("HardSwish Mish Softplus Softsign", specials=Specials.DEFINED)
def plain(n: Node) -> None:
    n.tensor(0)


@operator("Elu LeakyRelu Selu Swish", specials=Specials.DEFINED)
@operator("HardSigmoid", specials=Specials.NAN_OPEN)
def with_coefficients(n: Node) -> None:
    n.tensor(0)
    for name in ("alpha", "beta", "gamma"):
        n.argument(name, *_COEFFICIENTS)


@operator("Celu", specials=Specials.NAN_OPEN)
def celu(n: Node) -> None:
    n.tensor(0)
    n.require(n.argument("alpha", *filter(None, _COEFFICIENTS)) != 0, "alpha must not be 0")


@operator("ThresholdedRelu", specials=Specials.DEFINED, exact=True)
def thresholded_relu(n: Node) -> None:
    n.output(0, n.tensor(0))
    n.argument("alpha", *_COEFFICIENTS)


@operator("Shrink", specials=Specials.DEFINED, exact=(0,))
def shrink(n: Node) -> None:
    n.tensor(0)
    n.argument("lambd", 1.0, 0.0, 1.5, 5.0)
    n.argument("bias", 1.0, 0.0, -2.0, 3.0, 0.5)


@operator("PRelu", specials=Specials.DEFINED, weight=6)
def parametric_relu(n: Node) -> None:
    n.assume(n.opset >= 7)
    n.tensor(1, Broadcast(n.tensor(0), one_way=True))


@operator("Clip", specials=Specials.NAN_OPEN, exact=True, weight=10)
def clip(n: Node) -> None:
    numbers(n)
    if n.opset < 11:
        low = n.argument("min", -1.0, 0.0, 0.5, 2.0, -np.inf)
        n.assume(low <= n.argument("max", 1.0, 6.0, 0.0, -0.5, np.inf))
    for name in ("min", "max"):
        n.tensor(name, (), present=n.choose(f"with {name}", None, True))


@operator("Gelu", specials=Specials.DEFINED)
def gelu(n: Node) -> None:
    n.output(0, n.tensor(0))
    n.mode("approximate", "none", "tanh")


@operator("GeGLU SwiGLU")
def gated_unit(n: Node) -> None:
    n.tensor(1, n.tensor(0))
    n.mode("approximate", "none", "tanh")
    n.argument("alpha", *_COEFFICIENTS)


@operator("com.microsoft.Gelu com.microsoft.QuickGelu", specials=Specials.DEFINED)
def own_gelu(n: Node) -> None:
    same_as_input(n, n.tensor(0))
    if n.op == "QuickGelu":
        n.argument("alpha", *_COEFFICIENTS)


@operator("com.microsoft.BiasGelu com.microsoft.FastGelu", specials=Specials.DEFINED)
def biased_gelu(n: Node) -> None:
    n.tensor(1, same_as_input(n, n.tensor(0, (Axes(1),)))[-1:])


@operator("com.microsoft.ScaledSiLU", specials=Specials.DEFINED)
def scaled_silu(n: Node) -> None:
    same_as_input(n, n.tensor(0))
    n.tensor(1, ())
    n.argument("alpha", *_COEFFICIENTS)


@operator("com.microsoft.SampleOp", specials=Specials.DEFINED, exact=True, weight=1)
def echo(n: Node) -> None:
    n.output(0, n.tensor(0))


@operator("ScaledTanh", specials=Specials.DEFINED, opsets=_RETIRED)
@operator("Affine ParametricSoftplus", specials=Specials.OVERFLOW_OPEN, opsets=_RETIRED)
def retired_with_coefficients(n: Node) -> None:
    same_as_input(n, n.tensor(0))
    for name in ("alpha", "beta"):
        value = n.argument(name, *_COEFFICIENTS, present=n.op != "Affine" or None)
        n.require(value is not None or n.op == "Affine", f"{name} has no default")


@operator("Scale", specials=Specials.DEFINED, opsets=_RETIRED)
def scale(n: Node) -> None:
    same_as_input(n, n.tensor(0))
    n.argument("scale", *_COEFFICIENTS)


@operator("ImageScaler", specials=Specials.OVERFLOW_OPEN, opsets=_RETIRED)
def image_scaler(n: Node) -> None:
    channels = same_as_input(n, n.tensor(0, (ANY, ANY._replace(least=1, most=9), ANY, ANY)))[1]
    n.argument("scale", *_COEFFICIENTS)
    bias = n.argument("bias", np.linspace(-1, 2, channels).tolist(), present=True)
    n.require(not bias or len(bias) == channels, "there must be a bias for each channel")
