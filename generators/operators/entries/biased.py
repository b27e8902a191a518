"""What ORT's optimizers make of an addition and the operator after it, and the gated activation."""

from ortfuzz.generators.dtypes import BOOL
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.activations import same_as_input
from ortfuzz.generators.operators.entries.vocabulary import drawn_from
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Axes, Size


@operator("com.microsoft.BiasSoftmax", specials=Specials.NAN_OPEN)
def bias_softmax(n: Node) -> None:
    """The schema asks only for a simple broadcast, so these are the forms that the fusion makes."""
    x = same_as_input(n, n.tensor(0, (Axes(1, least=2),)))
    axis, inner = n.axis("axis", len(x), default=1), n.argument("is_inner_broadcast", 0, 1)
    inner_forms = [(*x[:at], *[1] * (axis - at), *x[axis:]) for at in range(axis, -1, -1)]
    outer_forms = [(*[1] * ones, *x[at:]) for at in range(axis + 1) for ones in range(at, -1, -1)]
    forms = inner_forms if inner else outer_forms
    n.assume(n.tensor(1, *forms, (Axes(),)) in forms)


@operator("com.microsoft.BiasDropout com.microsoft.BitmaskBiasDropout", random=4, specials=Specials.OVERFLOW_OPEN)
@operator("com.microsoft.BitmaskDropout", random=2, specials=Specials.OVERFLOW_OPEN)
def fused_dropout(n: Node) -> None:
    biased = "Bias" in n.op
    x = same_as_input(n, n.tensor(0, (Axes(1 if biased else 0),)))
    if biased:
        n.tensor(1, x[-1:], x)
        n.tensor(2, x)
    training = n.choose("training", False, False, True)
    ratio = 0.0 if training else n.choose("ratio", 0.25, 0.0)
    n.tensor("ratio", (), data=drawn_from(ratio), within=(0, 1), present=training or None)
    n.tensor("training_mode", (), data=drawn_from(training), present=training or None)
    if "Bitmask" in n.op:
        # The bits past the last element are left open.
        n.assume(not n.wants(1, False))
    else:
        n.output(1, x, BOOL)


@operator("com.microsoft.SwiGLU")
def clamped_swiglu(n: Node) -> None:
    apart = n.has(1)
    gate = n.tensor(0, (Axes(),) if apart else (Axes(), Size(multiple=2)))
    n.tensor(1, gate)
    same_as_input(n, gate if apart else (*gate[:-1], gate[-1] // 2))
    n.argument("limit", 0.5, 7.0, -1.0)
    n.argument("activation_alpha", 1.702, -1.0)
    n.argument("activation_beta", 1.0, -0.5)
    n.flag("round_activation")
