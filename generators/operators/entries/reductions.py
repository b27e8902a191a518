"""Operators that combine the elements along an axis."""

import numpy as np

from ortfuzz.generators.dtypes import FLOATS
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.elementwise import numbers
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, Axes, Size
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array


def _near_one(rng: np.random.Generator, shape: Shape) -> Array:
    """Factors of which even a long product neither overflows nor vanishes, and that are 1 or -1 as integers."""
    return np.asarray(rng.choice([1, 1, -1], shape) * (1 + rng.integers(3, size=shape) / 512))


def _masked(rng: np.random.Generator, shape: Shape) -> Array:
    """Scores as an attention mask leaves them."""
    hidden = rng.choice(np.array([-np.inf, np.finfo(np.float32).min, np.finfo(np.float16).min, -1e4], np.float64))
    return np.where(rng.random(shape) < rng.choice([0.3, 0.8]), hidden, np.round(rng.uniform(-9, 9, shape), 2))


def _factors(n: Node, least: int = 0) -> Shape:
    return n.tensor(0, (Axes(least),), data=_near_one if n.choose("factors near 1", False, True) else None)


def _axes(n: Node, shape: Shape) -> None:
    n.flag("keepdims")
    n.flag("noop_with_empty_axes")
    n.axes("axes", len(shape), present=n.choose("with axes", None, True))
    n.tensor("axes", (ANY,), ())


@operator("ReduceMax ReduceMin", specials=Specials.NAN_OPEN, exact=True, weight=10)
@operator("ReduceSum ReduceMean", specials=Specials.OVERFLOW_OPEN, weight=10)
@operator("ReduceL1", specials=Specials.OVERFLOW_OPEN, weight=6)
@operator("ReduceL2 ReduceSumSquare", specials=Specials.HUGE_OPEN, weight=6)
def reduction(n: Node) -> None:
    # The squares of wide integers overflow.
    _axes(n, n.tensor(0) if n.op in ("ReduceL2", "ReduceSumSquare") else numbers(n))


@operator("ReduceProd", specials=Specials.DEFINED, exact=(0,), weight=6)
def product(n: Node) -> None:
    _axes(n, _factors(n))


@operator("ReduceLogSum", specials=Specials.OVERFLOW_OPEN, weight=6)
def log_sum(n: Node) -> None:
    _axes(n, n.tensor(0, span=(1, 9) if n.choose("positive terms", True, True, False) else None))


@operator("ReduceLogSumExp", specials=Specials.DEFINED, weight=6)
def log_sum_exp(n: Node) -> None:
    # A result in integers cannot be judged.
    _axes(n, n.tensor(0, dtype=FLOATS if n.choose("floats alone", *[True] * 7, False) else ()))


@operator("ArgMax ArgMin", specials=Specials.DEFINED, exact=True, weight=8)
def arg_extreme(n: Node) -> None:
    x = numbers(n, (Axes(1),))
    n.assume(x[n.axis("axis", len(x))])
    n.flag("keepdims")
    n.flag("select_last_index")


@operator("CumSum", specials=Specials.OVERFLOW_OPEN, weight=6)
@operator("CumProd", specials=Specials.DEFINED, exact=(0,), weight=6)
def cumulative(n: Node) -> None:
    x = _factors(n, 1) if n.op == "CumProd" else numbers(n, (Axes(1),))
    n.flag("exclusive")
    n.flag("reverse")
    n.axis("axis", len(x))


@operator("LogCumSumExp", specials=Specials.DEFINED)
@operator("Softmax LogSoftmax", specials=Specials.DEFINED, weight=8)
@operator("Hardmax", specials=Specials.DEFINED, exact=True, weight=4)
def along_one_axis(n: Node) -> None:
    rank = len(n.tensor(0, (Axes(least=1),), data=_masked if n.rarely("masked", 8) else None))
    # Before opset 11 the spec gives no range for the axis.
    n.assume(n.axis("axis", rank, past_the_end=n.opset < 11) < rank)


@operator("TopK", specials=Specials.DEFINED, exact=True, weight=14)
def top_k(n: Node) -> None:
    x = numbers(n, (Axes(1),))
    size = x[n.axis("axis", len(x))]
    # Kernels choose between a scan, a heap and a partition by the share that is asked for.
    counts = [min(size, each) for each in (2, 1, 1, 3, 5, size // 8 + 1, size // 2 + 1, size, size, max(size - 1, 0))]
    count = [n.argument("k", *counts)] if n.opset < 10 else n.argument("K", *([each] for each in counts))
    n.tensor("K", (1,))
    n.require(0 <= count[0] <= size, "k must be within the axis")
    n.flag("largest")
    # Unsorted results cannot be judged, unless there is only one.
    n.argument("sorted", *((1, 0) if count[0] < 2 else (*[1] * 7, 0)))


@operator("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", specials=Specials.OVERFLOW_OPEN, weight=8)
def loss(n: Node) -> None:
    x = n.tensor(0, (ANY, Size(least=1), Axes(most=3)))
    classes = x[1]
    ignored = n.argument("ignore_index", 0, classes - 1, -1, -100, classes, classes + 5)

    def labels(rng: np.random.Generator, shape: Shape) -> Array:
        drawn = np.asarray(rng.integers(classes, size=shape))
        return drawn if ignored is None else np.where(rng.random(shape) < 0.3, ignored, drawn)

    n.tensor(1, (x[0], *x[2:]), data=labels)
    n.tensor(2, (classes,), span=(0.125, 4) if n.choose("positive weights", True, True, False) else None)
    n.mode("reduction", "none", "sum", "mean")
    given = n.content(1)
    n.require((((given >= 0) & (given < classes)) | (given == ignored)).all(), "each label must be a class, or ignored")
