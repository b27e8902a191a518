"""Twists on the shapes, values and order of a node's operands."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.dtypes import FLOATS, INT32, INT64, integer_range, numpy_dtype
from ortfuzz.generators.graph import Graph, Leaf, Node
from ortfuzz.generators.tensor_type import Shape, TensorType
from ortfuzz.generators.twists import Site, Twisted, TwistKind


def _free_leaves(graph: Graph) -> Iterator[tuple[Leaf, Node]]:
    """The leaves that only operators with an onnx schema read, each with its first reader."""
    for name, leaf in graph.leaves.items():
        readers = [node for node, _ in graph.consumers[name]]
        standard = all(graph.schema(node) and node.op not in ("RotaryEmbedding", "Attention") for node in readers)
        if standard and not leaf.pinned:
            yield leaf, readers[0]


def _shapes(own: Shape, result: Shape) -> set[Shape]:
    ones = {(1,) * rank for rank in {0, 1, 2, 3, len(result), len(result) + 1}}
    one_axis = {(size, *(1,) * after) for after, size in enumerate(reversed(result))}
    without_axis = {(*own[:at], 1, *own[at + 1 :]) for at in range(len(own))}
    widened = {(*result[:at], 3, *result[at + 1 :]) for at, size in enumerate(result) if size == 1}
    ranks = {(1, *own), (2, *own), own[1:], own[:-1], (*own, 1), result, (1, *result), (2, *result), result[1:]}
    return (ones | one_axis | without_axis | widened | ranks) - {own}


class Broadcast(TwistKind, name="broadcast", weight=14):
    """An operand gets another shape or rank: a scalar, [1,1,1], one axis only, or more than the result had."""

    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        for leaf, reader in _free_leaves(graph):
            uniform = leaf.values is None or (len(set(leaf.values)) == 1 and leaf.dtype != INT64)
            if uniform and len(reader.inputs) > 1 and graph.types[reader.outputs[0]].static:
                shapes = _shapes(leaf.shape, graph.types[reader.outputs[0]].dims)
                yield from ((leaf.name, shape) for shape in sorted(shapes))
            elif leaf.values is not None and len(leaf.values) == 1 and (leaf.dtype != INT64 or reader.op == "Gather"):
                yield leaf.name, () if leaf.shape else (1,)

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        leaf = graph.leaves[where]
        values = leaf.values and leaf.values[:1] * TensorType(0, how).size
        twisted = graph.with_leaves(leaf._replace(shape=how, values=values, declared=None))
        return Twisted(twisted, "operand shape", f"{graph.role(where)} has shape {list(how)}")


class AxisSize(TwistKind, name="axis", weight=5):
    """One axis of one operand is empty, 1 or larger."""

    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        for leaf, _ in _free_leaves(graph):
            if leaf.values is None:
                for axis, size in enumerate(leaf.shape):
                    yield from ((leaf.name, (axis, other)) for other in (0, 1, 3, 33) if other != size)

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        leaf, (axis, size) = graph.leaves[where], how
        shape = (*leaf.shape[:axis], size, *leaf.shape[axis + 1 :])
        twisted = graph.with_leaves(leaf._replace(shape=shape, declared=None))
        return Twisted(
            twisted, "operand shape" if size else "zero size", f"{graph.role(where)} has shape {list(shape)}"
        )


class NearConstant(TwistKind, name="constant", weight=12):
    """One element of a constant is near the expected value, or is another legal one."""

    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        for leaf, reader in _free_leaves(graph):
            if leaf.values is None and leaf.dtype in FLOATS and leaf.span[0] < 0:
                yield from ((leaf.name, (None, value)) for value in (0.0, 1.0))
            rank = len(graph.types[reader.inputs[0]].dims)
            for at, value in enumerate((leaf.values or ())[:8]):
                yield from ((leaf.name, (at, other)) for other in _neighbours(value, leaf.dtype, rank))

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        leaf, (at, value) = graph.leaves[where], how
        if leaf.values is None:
            says = f"{graph.role(where)} is all {value:g}"
            return Twisted(graph.with_leaves(leaf._replace(span=(value, value))), "operand value", says)
        values = (*leaf.values[:at], value, *leaf.values[at + 1 :])
        shown = f"{value:g}" if len(values) == 1 else str(list(values)).replace(" ", "")
        reader, slot = graph.consumers[where][0]
        # Many operators took `axes` and `pads` as attributes in earlier opsets; either form is the same cause.
        theme = f"attribute {graph.slot_name(reader, slot)}" if leaf.dtype == INT64 else "operand value"
        return Twisted(graph.with_leaves(leaf._replace(values=values)), theme, f"{graph.role(where)} is {shown}")


def _neighbours(value: Any, dtype: int, rank: int) -> list[Any]:
    if dtype in FLOATS:
        others = {round(value * 1.002, 6), round(value * 1.1, 6), value * 2, value + 1, -value, 0.0, 1.0}
    elif isinstance(value, bool | str):
        others = set()
    else:
        low, high = integer_range(numpy_dtype(dtype))
        extremes = (-1, value - rank, value + rank) if dtype in (INT32, INT64) else (low, high)
        others = {other for other in (0, value - 1, value + 1, *extremes) if low <= other <= high}
    return sorted(others - {value})


class SwapOperands(TwistKind, name="swap", weight=5):
    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        for node in graph.nodes:
            if not graph.schema(node) or node.op == "RotaryEmbedding":
                continue
            for slot, (first, second) in enumerate(pairwise(node.inputs)):
                if not (first and second) or first == second:
                    continue
                # Swapping two known numbers only changes their values, which is another twist's job.
                known = all(graph.types[name].values for name in (first, second))
                if graph.types[first].dtype == graph.types[second].dtype and not known:
                    yield node.name, slot

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        node = graph.node(where)
        swapped = node.with_input(how, node.inputs[how + 1]).with_input(how + 1, node.inputs[how])
        return Twisted(graph.replacing(node, swapped), "swapped operands", f"the operands of {node.op} are swapped")
