"""Products of matrices, and other linear algebra."""

import numpy as np

from ortfuzz.generators.dtypes import BFLOAT16, FLOAT, FLOAT16
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Data, Node
from ortfuzz.generators.operators.shapes import ANY, Axes, Broadcast, Form, Size, drawn_as, fits
from ortfuzz.generators.tensor_type import Shape

# Matrices are drawn more often with several tiles of a kernel in each direction.
_TILED = Size(least=7)
_STACKS: tuple[Form, ...] = ((ANY, ANY), (_TILED, _TILED), (Axes(1, most=5),), (Axes(least=1, most=2), ANY, ANY))
# The attributes that each activation reads.
_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    **dict.fromkeys(["HardSigmoid", "ParametricSoftplus", "ScaledTanh"], ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
}


def _mostly_plain(n: Node) -> Data | None:
    """For operators of which most edge values leave every result open."""
    return None if n.choose("with edge values", False, False, True) else lambda rng, shape: rng.normal(size=shape)


def product_shape(n: Node, a: Shape, b: Shape) -> Shape:
    n.require(fits(a[:-2], Broadcast(b[:-2])), "the batch axes must broadcast")
    return (*np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _right_factor(n: Node, a: Shape, *, transposed: bool = False) -> Shape:
    """B's shape after any transposition."""
    batch, inner = n.shape("B batch", Broadcast(a[:-2])), a[-1]
    plain, tiled = ((columns, inner) if transposed else (inner, columns) for columns in (ANY, _TILED))
    b = n.tensor(1, (Axes(most=0), *plain), tiled, *[(*batch, *plain)] * 3, (inner,))
    return _swapped(b) if transposed else b


def _swapped(shape: Shape) -> Shape:
    return (*shape[:-2], *shape[-2:][::-1])


@operator("MatMul", specials=Specials.OVERFLOW_OPEN, weight=14)
def matmul(n: Node) -> None:
    a = n.tensor(0, *_STACKS)
    n.output(0, product_shape(n, a, _right_factor(n, a)))


@operator("com.microsoft.FusedMatMul com.microsoft.TransposeMatMul", specials=Specials.OVERFLOW_OPEN, weight=10)
def fused_matmul(n: Node) -> None:
    n.argument("alpha", 0.5, -2.0, 1.0, 0.0)
    moved_a, moved_b = (n.op == "FusedMatMul" and bool(n.argument(f"transBatch{side}", 1, 0, 0)) for side in ("A", "B"))
    a = n.tensor(0, *([(Axes(3, most=5),)] if moved_a or moved_b else _STACKS))
    a = (*a[1:-1], a[0], a[-1]) if moved_a else a
    a = _swapped(a) if n.flag("transA") else a
    transposed = n.flag("transB")
    if moved_a or moved_b:
        batch = [
            drawn_as(n.choose(f"B batch {at}", size, size, 1 if size != 1 else 3)) for at, size in enumerate(a[:-2])
        ]
        rows, columns = (ANY, a[-1]) if transposed else (a[-1], ANY)
        b = n.tensor(1, (rows, *batch, columns) if moved_b else (*batch, rows, columns))
        b = (*b[1:-1], b[0], b[-1]) if moved_b else b
        b = _swapped(b) if transposed else b
    else:
        b = _right_factor(n, a, transposed=transposed)
    n.output(0, product_shape(n, a, b))


@operator("Gemm", specials=Specials.OVERFLOW_OPEN, weight=14)
def gemm(n: Node) -> None:
    _affine(n, None)


def _affine(n: Node, data: Data | None) -> None:
    a = n.tensor(0, *(_STACKS if n.opset >= 29 else _STACKS[:2]), data=data)
    *rows, inner = _swapped(a) if n.flag("transA") else a
    if n.flag("transB"):
        columns = n.tensor(1, (ANY, inner), (_TILED, inner), data=data)[0]
    else:
        columns = n.tensor(1, (inner, ANY), (inner, _TILED), data=data)[1]
    n.output(0, (*rows, columns))
    n.tensor(2, Broadcast((*rows, columns), one_way=True))
    for name in ("alpha", "beta"):
        n.argument(name, 2.0, 0.0, -1.0, 0.5, 1.0)


@operator("com.microsoft.FusedGemm", weight=6)
def fused_gemm(n: Node) -> None:
    _affine(n, _mostly_plain(n))
    activation = n.mode("activation", *_ACTIVATIONS, present=True)
    n.require(activation, "there must be an activation")
    for name in _ACTIVATIONS[activation]:
        value = n.argument(f"activation_{name}", 0.5, 2.0, 0.125, -0.5, present=True)
        n.require(value is not None, f"{activation} needs activation_{name}")


@operator("GroupedMatMul", specials=Specials.OVERFLOW_OPEN)
def grouped_matmul(n: Node) -> None:
    side, few = Size(most=65), Size(most=5)
    rows, inner = n.tensor("input", (side, side))
    if n.flag("transB"):
        groups, columns, _ = n.tensor("weights", (few, side, inner))
    else:
        groups, _, columns = n.tensor("weights", (few, inner, side))
    n.tensor("bias", (groups, columns))
    n.tensor("group_indices", (rows, few), within=(0, groups - 1))


@operator("Det", weight=3)
@operator("com.microsoft.Inverse", specials=Specials.SPREAD, weight=3)
def square(n: Node) -> None:
    side = drawn_as(n.size("side", Size(most=24)))
    shape = n.tensor(0, (Axes(most=3, each=Size(most=9)), side, side), data=_mostly_plain(n))
    n.require(shape[-1] == shape[-2], "the matrices must be square")
    n.output(0, shape[:-2] if n.op == "Det" else shape)


@operator("com.microsoft.CDist")
def pairwise_distances(n: Node) -> None:
    a = n.tensor(0, (ANY, ANY))
    b = n.tensor(1, (ANY, a[1]))
    n.limit(not a[1], "takes no points without coordinates", "contrib_ops/cpu/cdist.cc")
    n.argument("metric", "sqeuclidean", "euclidean")
    n.output(0, (a[0], b[0]))


@operator("com.microsoft.GemmFloat8", specials=Specials.SPREAD)
def gemm_of_any_float(n: Node) -> None:
    """Drawn on one type of 16 bits or more, which needs no scales."""
    flip_a, flip_b = n.flag("transA"), n.flag("transB")
    a = n.tensor(0, (ANY, ANY), dtype=(FLOAT, FLOAT16, BFLOAT16))
    (rows, inner), dtype = a[::-1] if flip_a else a, n.dtype(0)
    columns = n.tensor(1, (ANY, inner) if flip_b else (inner, ANY), dtype=dtype)[0 if flip_b else 1]
    n.assume(n.tensor(2, (rows, columns), (Axes(),), dtype=dtype) == (rows, columns) or not n.has(2))
    n.assume(not any(n.has(slot, False) for slot in (3, 4, 5)))
    n.assume(n.argument("dtype", dtype, default=FLOAT, present=True) == dtype == n.dtype(1))
    n.argument("alpha", 0.5, -2.0)
    n.argument("beta", *when(n.has(2), 1.0, 0.5), 0.0)
    n.mode("activation", "NONE", "RELU", "GELU")
    n.output(0, (rows, columns), dtype)
