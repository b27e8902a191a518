"""Products with weights in the blocks of a GGUF format."""

import math

import numpy as np

from ortfuzz.generators.dtypes import numpy_dtype
from ortfuzz.generators.operators import operator
from ortfuzz.generators.operators.entries.heads import SCALAR
from ortfuzz.generators.operators.entries.packed import LAYOUTS, PLAIN_TYPES, Layout
from ortfuzz.generators.operators.entries.quantization import activations
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Axes, Size, drawn_as
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

NVFP4 = 40
_FORMATS = {
    **LAYOUTS,
    **{kind: Layout("", 1, numpy_dtype(dtype).itemsize, ()) for kind, dtype in PLAIN_TYPES.items()},
    NVFP4: Layout("nvfp4", 64, 36, ()),
}
# About the largest weight of a block whose scale is 1.
_REACH = {2: 8, 6: 16, 8: 128, 13: 2048, 14: 4096, 16: 160, 17: 160, 18: 480, 20: 128, 22: 160, 23: 4096, 42: 2}
_MIXTURE = "contrib_ops/cuda/moe/moe_packed.cc"


def _format(n: Node, name: str, *kinds: int) -> int:
    kind: int = n.argument(name, *kinds)
    n.assume(kind in _FORMATS)
    return kind


def _weights(n: Node, slot: int, kind: int, rows: tuple[int | Size, ...], depth: int) -> Shape:
    """They are drawn below 1, so that two layers in a row stay within half precision."""
    layout = _FORMATS[kind]
    n.require(depth > 0 and depth % layout.elements == 0, "a row must be a whole number of blocks")

    def data(rng: np.random.Generator, shape: Shape) -> Array:
        count = math.prod(shape) // layout.size
        if kind in PLAIN_TYPES:
            return rng.uniform(-0.5, 0.5, count).astype(numpy_dtype(PLAIN_TYPES[kind])).view(np.uint8).reshape(shape)
        blocks = rng.integers(256, size=(count, layout.size), dtype=np.uint8)
        for at in layout.halves:
            blocks[:, at : at + 2] = (rng.uniform(-0.5, 0.5, (count, 1)) / _REACH[kind]).astype("<f2").view(np.uint8)
        if kind == NVFP4:
            blocks[:, :4] = rng.choice([*range(0x28), 0x7F], (count, 4))
        return blocks.reshape(shape)

    return n.tensor(slot, (*rows, depth // layout.elements * layout.size), data=data)


@operator("com.microsoft.MatMulPacked", weight=10)
def matmul_packed(n: Node) -> None:
    kind = _format(n, "packed_type", *_FORMATS)
    unit = max(_FORMATS[kind].elements, 32)
    depth = n.argument("K", *(unit * count for count in (1, 2, 3, 5, 8, 17)), *when(kind in PLAIN_TYPES, 33))
    n.limit(depth % 32, "needs K in multiples of 32", "contrib_ops/cuda/quantization/matmul_packed.cc", "cuda")
    columns = n.argument("N", 2, 1, 3, 7, 8, 9, 16, 17, 33, 64, 129, 256, 1025)
    n.require(columns > 0, "N must be positive")
    # Up to 8 rows take the kernels for decoding.
    a = activations(n, 0, (Axes(each=Size(most=33), most=2), depth))
    n.output(0, (*a[:-1], columns))
    _weights(n, 1, kind, (columns,), depth)
    n.require(kind == NVFP4 or not n.has(2, False), "only NVFP4 has a global scale")
    n.tensor(2, *SCALAR, span=(0.01, 2))


@operator("com.microsoft.MoEPacked", exact=(1,), weight=6)
def packed_mixture(n: Node) -> None:
    kinds = [each for each in _FORMATS if each != NVFP4]
    gate = _format(n, "gate_type", *kinds)
    # The fast kernels need one format for both.
    up, down = _format(n, "up_type", *[gate] * len(kinds), *kinds), _format(n, "down_type", *kinds)
    n.require(NVFP4 not in (gate, up, down), "experts cannot be in NVFP4")
    hidden, inner = (
        max(32, *(_FORMATS[each].elements for each in own)) * n.choose(f"blocks in the {name} size", 1, 1, 2, 3)
        for name, own in (("hidden", (gate, up)), ("inner", (down,)))
    )
    x = activations(n, 0, (Axes(1, each=Size(most=33), most=2), drawn_as(hidden)))
    n.output(0, x)
    _, experts = activations(n, 1, (math.prod(x[:-1]), Size(1, most=9)))
    chosen = n.argument("k", *range(1, experts + 1), present=True)
    n.require(0 < chosen <= experts, "k must be at most the experts")
    n.flag("normalize_routing_weights")
    n.mode("activation_type", "swiglu")
    hidden, inner = x[-1], _weights(n, 2, gate, (experts, drawn_as(inner)), x[-1])[1]
    _weights(n, 3, up, (experts, inner), hidden)
    _weights(n, 4, down, (experts, hidden), inner)
    n.limit(chosen > 16 or experts > 512, "chooses at most 16 of at most 512 experts", _MIXTURE, "cuda")
    n.limit(hidden % 32 or inner % 32, "needs hidden and inner sizes in multiples of 32", _MIXTURE, "cuda")
