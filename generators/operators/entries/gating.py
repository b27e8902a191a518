"""ORT's fused gates, and the mixing of residual streams."""

from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.activations import same_as_input
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, SOME, Axes, Size, drawn_as
from ortfuzz.generators.tensor_type import Shape

_LEADING = Axes(most=3)
_BRANCHES = Size(1, most=9)


def _epsilon(n: Node) -> None:
    n.argument("epsilon", 1e-6, 1e-2, 1.0)


def _streams(n: Node) -> tuple[Shape, Shape, int, int]:
    """The first input's shape, its leading axes, its branches and their width."""
    branches = n.argument("num_branches", 2, 1, 3, 4, 0, default=0)
    n.require(branches >= 0, "num_branches must not be negative")
    if branches:
        x = n.tensor(0, (_LEADING, Size(1, multiple=branches)))
        return x, x[:-1], branches, x[-1] // branches
    x = n.tensor(0, (_LEADING, _BRANCHES, SOME))
    return x, x[:-2], x[-2], x[-1]


@operator("com.microsoft.GatedAdd", specials=Specials.OVERFLOW_OPEN)
def gated_add(n: Node) -> None:
    x = same_as_input(n, n.tensor(0, (Axes(), SOME)))
    n.tensor(1, x)
    # Only CUDA projects the gate, and only in bfloat16.
    projected = n.has(3, None if n.rarely("may be projected", 8) else False)
    gate = n.tensor(2, (*x[:-1], SOME if projected else 1))
    n.tensor(3, (gate[-1], 1))


@operator("com.microsoft.GatedRMSNorm", specials=Specials.HUGE_OPEN)
def gated_rms_norm(n: Node) -> None:
    (width,) = n.tensor(1, (SOME,))
    n.tensor(2, same_as_input(n, n.tensor(0, (_LEADING, Size(multiple=width, least=1, most=4 * width)))))
    n.mode("activation", "silu", "swish", "sigmoid")
    _epsilon(n)


@operator("com.microsoft.BranchwiseRMSNorm", specials=Specials.HUGE_OPEN)
def branchwise_rms_norm(n: Node) -> None:
    x, _, branches, width = _streams(n)
    same_as_input(n, x)
    n.tensor(1, (width,), (branches * width,), (branches, width))
    _epsilon(n)


@operator("com.microsoft.EngramGate")
def engram_gate(n: Node) -> None:
    # One special value in any of six inputs leaves every result open.
    span = (-2, 2) if n.choose("plain values", True, True, True, False) else None
    key = same_as_input(n, n.tensor(0, (ANY, ANY, Size(least=1, most=9), Size(least=1)), span=span))
    n.output(1, key)
    for slot, shape in enumerate([key, (*key[:2], key[3]), key[2:], key[2:]], 1):
        n.tensor(slot, shape, span=span)
    n.tensor(5, key[2:], span=span, present=n.wants(1) or None)
    n.require(n.has(5) or not n.wants(1), "the normalized output needs its scale")
    _epsilon(n)


@operator("com.microsoft.HyperConnectionPreMix", specials=Specials.OVERFLOW_OPEN)
def pre_mix(n: Node) -> None:
    x, rows, branches, width = _streams(n)
    n.output(0, (*rows, width))
    n.tensor(1, (*rows, branches), (*rows, branches, 1), (*rows, branches, width), x)
    n.argument("reduction_scale", 0.25, 0.0, -2.0)


@operator("com.microsoft.HyperConnectionPostMix", specials=Specials.OVERFLOW_OPEN)
def post_mix(n: Node) -> None:
    x, rows, branches, width = _streams(n)
    same_as_input(n, x)
    n.tensor(1, (*rows, width))
    n.tensor(2, (*rows, branches), (*rows, branches, 1), (*rows, branches, width))
    n.tensor(3, (*rows, branches, branches))


@operator("com.microsoft.HyperConnectionLowRankMix")
def low_rank_mix(n: Node) -> None:
    branches, span = n.argument("num_branches", 4, 2, 1, 3), (-1, 1)
    n.require(branches > 0, "num_branches must be positive")
    x = n.tensor(0, *((Axes(most=2), Size(1, multiple=each * branches)) for each in (8, 1)), span=(-2, 2))
    rows, width = x[:-1], x[-1]
    n.tensor(1, (width,), span=span)
    rank = n.tensor(2, (width, Size(1, multiple=8)), (width, SOME), span=span)[1]
    n.tensor(3, (rank, width), span=span)
    n.tensor(4, (width, branches), span=span)
    n.tensor(5, (*rows, width // branches), span=span)
    n.tensor(6, (*rows, branches), span=span, present=n.has(5))
    n.require(n.has(5) == n.has(6), "the previous block's output and gate go together")
    for slot, shape in enumerate([(*rows, width // branches), (*rows, branches), x]):
        n.output(slot, shape)
    # The schema gives no defaults.
    for name in ("gate_mul", "gate_div", "silu_alpha", "reduction_scale"):
        n.argument(name, 1.0, 2.0, 0.25, present=True)
    n.argument("epsilon", 1e-6, 1e-2, present=True)


@operator("com.microsoft.RouterGateUpProj")
def router_projection(n: Node) -> None:
    routes = n.argument("router_size", 16, 8, 1, 3, 64)
    n.require(routes > 0, "router_size must be positive")
    x = n.tensor(0, (Axes(most=2), Size(1, multiple=32)), (Axes(most=2), SOME))
    width = routes + 2 * n.choose("inner size", 16, 8, 1, 5, 32)
    width = n.tensor(1, (x[-1], drawn_as(width, routes)), span=(-1, 1))[1]
    n.require((width - routes) % 2 == 0, "the gate and the linear half must have one width")
    n.output(0, (*x[:-1], routes))
    n.output(1, (*x[:-1], (width - routes) // 2))
    n.argument("limit", 0.5, 7.0, -1.0)
    n.argument("activation_alpha", 1.702, -1.0)
    n.argument("activation_beta", 1.0, -0.5)
