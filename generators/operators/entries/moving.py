"""What the entries of operators that move elements have in common."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

from ortfuzz.generators.dtypes import FLOATS, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.node import Node, Place
from ortfuzz.generators.operators.shapes import ANY
from ortfuzz.generators.tensor_type import Shape

T = TypeVar("T")
NUMBERS = (*FLOATS, INT64, INT32, INT16, INT8, UINT16, UINT8, UINT32, UINT64)

moves = partial(operator, specials=Specials.DEFINED, exact=True)


def vector(n: Node, place: Place, values: Sequence[int], *, present: bool | None = None, dtype: int = 0) -> Any:
    """A list of integers, which as an input must have rank 1."""
    given = n.argument(place, list(values), present=present, dtype=dtype)
    if given is not None:
        n.tensor(place, (ANY,))
    return given


def shuffled(n: Node, name: str, items: Sequence[T]) -> list[T]:
    left = list(items)
    return [left.pop(n.choose(f"{name} {at}", *range(len(left)))) for at in range(len(items))]


def either_way(n: Node, name: str, axis: int, rank: int) -> int:
    """An axis, counted from the front or, where the opset allows it, from the back."""
    from_the_back = (n.opset >= 11 or bool(n.domain)) and n.choose(f"{name} negative", False, True)
    return axis - rank if from_the_back else axis


def partition(n: Node, total: int, count: int) -> list[int]:
    """`count` sizes that add up to `total`. They are nearly equal by default."""
    cuts = []
    for at in range(1, count):
        even = total * at // count
        cuts.append(n.choose(f"cut {at}", even, even, even // 2, min(even + 1, total), min(1, total), 0, total))
    return [end - start for start, end in pairwise([0, *sorted(cuts), total])]


def strided(n: Node, shape: Shape) -> Shape:
    """A shape that CUDA's kernel is given as strides, in an array of a fixed size."""
    n.limit(len(shape) > 8, "takes at most 8 axes", "core/providers/cuda/shared_inc/cuda_utils.h", "cuda")
    return shape
