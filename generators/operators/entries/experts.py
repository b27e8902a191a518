"""Mixtures of experts, and their router."""

import math

from ortfuzz.generators.dtypes import BFLOAT16, FLOAT, FLOAT16, UINT8
from ortfuzz.generators.operators import operator
from ortfuzz.generators.operators.entries.quantization import WHOLE_RANGE, activations, scale
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Axes, Size, drawn_as

_TOKENS = Size(most=33)
_WEIGHTS = (-0.5, 0.5)


def _routing(n: Node, hidden_size: Size) -> tuple[tuple[int, int], int]:
    """The router's shape, which is tokens by experts, and the hidden size."""
    # The CPU takes bfloat16 only for weights in a layout of its own.
    dtypes = n.choose("the types to draw from", *[(FLOAT, FLOAT16)] * 7, ())
    x = activations(n, 0, (_TOKENS, hidden_size), (Size(most=3), _TOKENS, hidden_size), dtype=dtypes)
    n.output(0, x)
    tokens, experts = activations(n, 1, (x[0] * x[1] if len(x) == 3 else x[0], Size(1, most=9)))
    n.require(0 < n.argument("k", *range(1, experts + 1), default=1) <= experts, "k must be at most the experts")
    # Without this, most results of QMoE are open.
    normalizes = n.op == "QMoE" and n.choose("normalizing", *["certain"] * 7, "free") == "certain"
    n.argument("normalize_routing_weights", 1, *when(not normalizes, 0), present=normalizes or None)
    n.argument("use_sparse_mixer", 0)
    return (tokens, experts), x[-1]


def _activation(n: Node, *drawn: str) -> int:
    """How many of the first layer's results make one input of the second."""
    gated = n.argument("activation_type", *drawn, default="relu", present=True) in ("swiglu", "geglu")
    fusion = n.argument("swiglu_fusion", *[1] * 31, 2, default=0, present=gated)
    n.argument("activation_alpha", 1.702, 0.5, present=None if gated else False)
    n.argument("activation_beta", 1.0, -0.5, present=None if gated else False)
    n.argument("swiglu_limit", 7.0, 0.5, present=None if gated else False)
    # Releases disagree on what a gate with no fusion means.
    n.assume(fusion or not gated)
    return 2 if gated else 1


def _first_weights(n: Node, experts: int, rows: Size, width: int, span: tuple[float, float]) -> int:
    """Their number of rows. ORT also takes the two last axes in the other order, as its first releases did."""
    shape = n.tensor(2, (experts, rows, drawn_as(width)), span=span)
    n.assume(shape[2] == width)
    return shape[1]


@operator("com.microsoft.MoE", weight=8)
def mixture(n: Node) -> None:
    # CUDA takes only some sizes, which would be rare among all.
    unit = n.choose("the sizes are multiples of", 1, 16)
    (_, experts), hidden = _routing(n, Size(1, most=65) if unit == 1 else drawn_as(n.choose("hidden", 16, 32, 64), 1))
    fused = _activation(n, "relu", "gelu", "silu", "identity", "swiglu", "swiglu")
    drawn = fused * n.size("the inner size", Size(1, multiple=unit, most=65))
    rows = _first_weights(n, experts, drawn_as(drawn), hidden, _WEIGHTS)
    sizes, step = (hidden, rows // fused), 4 if n.dtype(0) == FLOAT else 8
    n.limit(min(sizes) < 16, "needs hidden and inner sizes of 16 or more", "contrib_ops/cuda/moe/moe.cc", "cuda")
    source = "contrib_ops/cuda/llm/moe_gemm/moe_kernels.cu"
    n.limit(any(size % step for size in sizes), "needs rows of weights in multiples of 16 bytes", source, "cuda")
    n.tensor(3, (experts, rows), span=_WEIGHTS)
    n.tensor(4, (experts, hidden, rows // fused), span=_WEIGHTS)
    n.tensor(5, (experts, hidden), span=_WEIGHTS)
    third = fused == 1 and n.rarely("there is a third layer", 32)
    n.tensor(6, (experts, rows, hidden), span=_WEIGHTS, present=third)
    n.tensor(7, (experts, rows), span=_WEIGHTS, present=None if third else False)


def _quantization(n: Node, slots: tuple[int, int, int], shape: tuple[int, int, int], bits: int, block: int) -> None:
    """The scales, bias and zero points of a layer whose weights have `shape` once they are unpacked."""
    experts, rows, depth = shape
    blocks = (depth // block,) if block else ()
    scales = (experts, rows, *blocks)
    n.has(slots[0], True)
    scale(n, slots[0], scales, about=2.0**-bits, dtype=n.dtype(0))
    n.tensor(slots[1], (experts, rows), span=_WEIGHTS)
    n.tensor(slots[2], (*scales[:-1], -(-scales[-1] * bits // 8)), span=WHOLE_RANGE, dtype=UINT8)


@operator("com.microsoft.QMoE", weight=12)
def quantized_mixture(n: Node) -> None:
    blocked = n.choose("the weights are in blocks", False, True)
    block = n.argument("block_size", 16, 32, 64, default=0, present=blocked)
    unit = block or n.choose("the sizes are multiples of", 4, 16, 32)
    hidden, inner = (unit * count for count in n.picks("the blocks in a size", 2, 1, 2, 3))
    router, hidden = _routing(n, drawn_as(hidden, 1))
    n.assume(n.argument("quant_type", "int", default="int") == "int")
    # Any other value leaves the layout to the provider.
    raw = n.argument("weights_prepacked", 0, present=True) == 0
    source = "contrib_ops/cpu/moe/moe_quantization_cpu.cc"
    n.limit(n.dtype(0) == BFLOAT16, "takes bfloat16 only with weights in its shared layout", source, "cpu")
    n.argument("accuracy_level", 0, 1, 4)
    fused = _activation(n, *["swiglu"] * 20, "relu", "gelu", "silu", "identity")
    bits = n.argument("expert_weight_bits", 4, 8, 8, 2, default=4)
    n.limit(bits == 2, "has no weights of 2 bits", source, "cpu", until="1.27")
    mixed = n.rarely("the layers differ in their bits", 32)
    first, second = (n.argument(f"fc{at}_expert_weight_bits", 4, 8, 2, default=bits, present=mixed) for at in (1, 2))
    n.argument("fc3_expert_weight_bits", first, present=mixed)
    experts, drawn = router[1], fused * inner
    rows = _first_weights(n, experts, drawn_as(drawn), hidden * first // 8, WHOLE_RANGE)
    n.require(n.dtype(2) == UINT8, "integer weights must be packed in bytes")
    inner = rows // fused
    source = "contrib_ops/cuda/moe/moe_quantization.cc"
    if first == second != 2:
        n.limit(hidden % 64 or inner % 64, "needs hidden and inner sizes in multiples of 64", source, "cuda")
        n.limit(raw and n.wiring.fed & {2, 5}, "packs raw weights only if they are constants", source, "cuda")
    else:
        n.limit(block not in (16, 32, 64, 128, 256), "takes 2 bits or mixed widths only in blocks", source, "cuda")
    n.assume(not block or hidden % block == inner % block == 0)
    n.tensor(5, (experts, hidden, inner * second // 8), span=WHOLE_RANGE)
    _quantization(n, (3, 4, 11), (experts, rows, hidden), first, block)
    _quantization(n, (6, 7, 12), (experts, hidden, inner), second, block)
    n.tensor(14, router, span=(0.05, 1.0))


@operator("com.microsoft.MoEGroupRouter", exact=(1,), weight=6)
def group_router(n: Node) -> None:
    full = n.wants(1, n.choose("it gives the full scores", False, False, True))
    n.require(n.wants(2, full) == full != n.wants(0, not full), "it gives the routed scores, or both full ones")
    groups = n.argument("n_group", 2, 1, 3, 4, 8, default=1, present=False if full else None)
    n.require(groups > 0, "n_group must be positive")
    some_experts = Size(1, multiple=groups, most=512)
    if n.has(2, full and n.choose("it projects its input", False, True)):
        tokens, width = n.tensor(0, (_TOKENS, Size(1, multiple=256, most=512)))
        experts, _ = n.tensor(2, (some_experts._replace(most=65), width), span=(-0.1, 0.1))
    else:
        *batch, experts = activations(n, 0, (Axes(1, each=_TOKENS, most=2), some_experts))
        tokens = math.prod(batch)
    n.limit(experts > 512, "takes at most 512 experts", "contrib_ops/cuda/bert/linear_attention_gates.cc", "cuda")
    on_host = "contrib_ops/cpu/bert/linear_attention_gates.cc"
    n.limit(full and experts > 512, "gives the full scores of at most 512 experts", on_host, "cpu")
    for slot in range(3):
        n.output(slot, (tokens, experts), FLOAT if slot else 0)
    n.tensor(1, (experts,), span=(-0.3, 0.3))
    chosen = n.argument("topk_group", *range(1, groups + 1), default=1)
    reach = chosen * experts // groups
    top = n.argument("top_k", *(each for each in (2, 1, 3, 8, reach) if each <= reach))
    n.require(0 < chosen <= groups and 0 < top <= reach, "there must be enough groups and experts to choose from")
    n.require(n.argument("group_topk", 1, 2, 3, 100, default=2) > 0, "group_topk must be positive")
    n.argument("router_sentinel", -20.0, 0.0, -20.0)
