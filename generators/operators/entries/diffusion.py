"""The fused operators of diffusion models, which keep their channels last."""

from ortfuzz.generators.dtypes import FLOAT, FLOAT16
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.activations import same_as_input
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, SOME, Axes, Size

_FEW = Size(most=3)


def _width(n: Node, *usual: int, multiple: int = 1) -> Size:
    """Kernels were written for the widths of Stable Diffusion, and some take no other."""
    width = n.choose("width", *usual, 0)
    return Size(multiple=multiple, least=width, most=width or None)


@operator("com.microsoft.BiasAdd", specials=Specials.OVERFLOW_OPEN)
def bias_add(n: Node) -> None:
    x = same_as_input(n, n.tensor(0, (_FEW, _FEW, _width(n, 320, 640))))
    n.tensor(1, x[2:])
    n.tensor(2, x)


@operator("com.microsoft.BiasSplitGelu")
def bias_split_gelu(n: Node) -> None:
    x = n.tensor(0, (_FEW, _FEW, _width(n, 2560, 2560, multiple=2)))
    source = "contrib_ops/cuda/diffusion/bias_split_gelu.cc"
    n.limit(x[2] not in (2560, 5120, 6144, 10240, 12288), "has kernels for five widths alone", source, "cuda")
    n.tensor(1, x[2:])
    n.output(0, (*x[:2], x[2] // 2))


@operator("com.microsoft.GroupNorm com.microsoft.SkipGroupNorm")
def group_norm(n: Node) -> None:
    groups, last = n.argument("groups", 32, 32, 16, 1, 2, 4), n.argument("channels_last", *[1] * 7, 0, default=1)
    n.require(groups > 0, "groups must be positive")
    n.require(n.argument("activation", 0, 1) in (0, 1), "activation must be 0 or 1")
    n.argument("epsilon", 1e-5, 1e-2)
    each = n.choose("channels in a group", 10, 2, 4, 1, 3, 40)
    channels = Size(1, multiple=groups, least=each * groups, most=each * groups)
    x = same_as_input(n, n.tensor(0, (_FEW, _FEW, _FEW, channels) if last else (_FEW, channels, _FEW, _FEW)))
    width = x[3] if last else x[1]
    dtype = n.choose("type of gamma", *[FLOAT] * 7, FLOAT16)
    n.tensor(1, (width,), dtype=dtype)
    n.tensor(2, (width,))
    if n.op == "SkipGroupNorm":
        n.assume(last)
        n.tensor(3, x, (x[0], 1, 1, width), (x[0], width))
        n.tensor(4, (width,))
        n.output(1, x)


@operator("com.microsoft.NhwcConv")
def channels_last_conv(n: Node) -> None:
    groups = n.argument("group", 1, 2, default=1)
    n.assume(groups > 0 and n.argument("auto_pad", "NOTSET", default="NOTSET") == "NOTSET")
    x = n.tensor(0, (ANY, Axes(1, each=SOME, least=2, most=2), Size(1, multiple=groups)))
    n.assume(len(x) == 4)
    weights = n.tensor(1, (Size(1, multiple=groups), Size(1, most=3), Size(1, most=3), x[3] // groups))
    n.tensor(2, weights[:1])
    n.argument("kernel_shape", list(weights[1:3]))
    pads = n.argument("pads", [1, 1, 1, 1], [0, 1, 2, 0], default=[0] * 4)
    strides = n.argument("strides", [2, 2], [1, 3], default=[1, 1])
    dilations = n.argument("dilations", [2, 1], [2, 2], default=[1, 1])
    spare = [x[1 + i] + pads[i] + pads[2 + i] - dilations[i] * (weights[1 + i] - 1) - 1 for i in (0, 1)]
    n.assume(min(spare) >= 0)
    n.output(0, (x[0], spare[0] // strides[0] + 1, spare[1] // strides[1] + 1, weights[0]))
