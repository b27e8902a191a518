"""Operators that make a tensor from a few parameters."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortfuzz.generators.dtypes import BOOL, FLOAT, STRING, integer_range, is_float, numpy_dtype
from ortfuzz.generators.operators.entries.moving import NUMBERS, moves, vector
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, Axes, Size
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

_LITERALS = {
    "value_float": (1.5, -0.0, np.inf, np.nan),
    "value_floats": ([1.5, -2.0], [0.0], []),
    "value_int": (3, 0, 2**63 - 1, -(2**63)),
    "value_ints": ([3, -(2**40)], [0], []),
    "value_string": ("a b", "", "猫"),
    "value_strings": (["a", "", "é"], ["b"], []),
}


def _content(n: Node, dtype: int, shape: Shape) -> Array:
    values = np.asarray(n.rng("value").integers(-40, 40, shape))
    if dtype == STRING:
        return values.astype(str).astype(object)
    if is_float(numpy_dtype(dtype)):
        values = np.asarray(values / 8)
        values.flat[:1] = n.choose("first value", 1.5, 1.5, 0.0, -0.0, 0.1, -np.inf, np.nan)
    else:
        values.flat[:1] = n.choose("first value", 3, 3, 0, -1, 2**63 - 1, 2**32)
    with np.errstate(all="ignore"):
        return values.astype(numpy_dtype(dtype))


def _sparse(n: Node, dense: Array) -> onnx.SparseTensorProto:
    kept = n.rng("places").random(dense.shape) < 0.5
    indices = np.argwhere(kept) if n.choose("indices are coordinates", False, True) else np.flatnonzero(kept)
    return helper.make_sparse_tensor(
        numpy_helper.from_array(dense[kept], "values"), numpy_helper.from_array(indices), dense.shape
    )


@moves("Constant", weight=3)
def constant(n: Node) -> None:
    others = *when(n.opset >= 11, "sparse_value"), *when(n.opset >= 12, *_LITERALS)
    name = n.choose("attribute", *["value"] * 6, *others)
    if name in _LITERALS:
        n.argument(name, *_LITERALS[name], present=True)
        return
    is_sparse = name == "sparse_value"
    shape = n.shape("value", (Axes(most=4, least=is_sparse, each=Size(least=is_sparse, most=33)),))
    dense = _content(n, n.output_dtype(0, *when(is_sparse, *NUMBERS)) or FLOAT, shape)
    n.argument(name, _sparse(n, dense) if is_sparse else dense, present=True)


@moves("ConstantOfShape", weight=3)
def constant_of_shape(n: Node) -> None:
    # The kernel declines the types of fewer than 8 bits.
    dtype = n.output_dtype(0, *(() if n.choose("it has any type", False, False, True) else (*NUMBERS, BOOL)))
    value = n.argument("value", *[_content(n, dtype or FLOAT, (1,))] * 2)
    n.require(value is None or value.size == 1, "value must have one element")
    sizes = vector(n, "input", n.shape("output"))
    n.require(min(sizes, default=0) >= 0, "no size may be negative")
    n.output(0, tuple(sizes))


@moves("EyeLike")
def eye_like(n: Node) -> None:
    rows, columns = n.tensor(0, (ANY, ANY))
    n.argument("dtype", n.output_dtype())
    n.argument("k", 1, -1, 0, 2, -2, columns - 1, columns, columns + 1, 1 - rows, -rows, -rows - 1, 2**63 - 1, -(2**63))


def _progression(n: Node, dtype: int, *, stepped: bool) -> tuple[float, float, float]:
    """A start, a limit and a delta."""
    count = n.choose("length", 3, 1, 2, 5, 10, 17, 100, 1025, 0, -2)
    if is_float(numpy_dtype(dtype)):
        start = n.choose("first", 0.0, 1.0, -2.5, 1000.0)
        delta = n.choose("step", 1.0, -1.0, 0.5, -0.25, 3.0, 0.1, -0.3) if stepped else 1.0
        # With a step that is inexact in binary, a limit on the grid leaves the length to rounding.
        short = 0.5 if delta * 4 % 1 else n.choose("the limit is short by", 0.0, 0.5, 0.75)
        return start, start + (count - short) * delta, delta
    least, most = integer_range(numpy_dtype(dtype))
    first = n.choose("first", 0, 0, 1, -3, 7, most // 2, most - 20, least)
    step = n.choose("step", 1, 1, -1, 2, -2, 3, -7, most // 8, -(most // 8)) if stepped else 1
    short = n.choose("the limit is short by", 0, 1, abs(step) - 1)
    return first, first + count * step - short * (1 if step > 0 else -1), step


@moves("Range com.microsoft.Range", weight=5)
def range_(n: Node) -> None:
    drawn = _progression(n, n.output_dtype() or FLOAT, stepped=n.has(2))
    as_vectors = bool(n.domain) and n.choose("inputs have rank 1", False, True)
    n.output(0, (-1,))
    for slot, value in enumerate(drawn):
        n.argument(slot, [value] if as_vectors else value)
        n.tensor(slot, (), (1,))
    start, limit, delta = (n.content(slot).item() if n.has(slot) else 1 for slot in range(3))
    n.require(delta != 0, "delta must not be 0")
    if not n.domain:
        n.argument("stash_type", FLOAT)
    n.output(0, (max(int(-((start - limit) // delta)), 0),))


@moves("OneHot", weight=6)
def one_hot(n: Node) -> None:
    drawn = n.size("depth", Size(least=1, most=129))
    fraction = n.choose("fraction of the indices", 0.0, 0.0, 0.0, 0.5)
    signed = n.opset >= 11
    shape = n.tensor(
        "indices",
        (Axes(most=4, each=Size(most=65)),),
        within=None if signed else (0, np.inf),
        data=lambda rng, shape: rng.integers(-drawn - 2 if signed else 0, drawn + 2, shape) + fraction,
    )
    axis = n.axis("axis", len(shape) + 1)
    n.tensor("values", (2,))
    given = n.argument("depth", np.array(drawn), np.array([drawn]), np.array(drawn + 0.5))
    n.tensor("depth", (), (1,))
    n.require(given.item() >= 0, "depth must not be negative")
    n.output(0, (*shape[:axis], int(given.item()), *shape[axis:]), n.dtype("values"))
