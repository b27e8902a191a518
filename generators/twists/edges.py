"""Puts nodes on an edge or around a node, so that two optimizers meet."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16, FLOATS, INT8, INT32, UINT8, dtype_name
from ortfuzz.generators.graph import Graph, Leaf, Node, make_node
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.twists import Site, Twisted, TwistKind

# A step is an operator, its scalar operands as (element type, value), and its attributes.
Step = tuple[str, list[tuple[int, float]], dict[str, Any]]


def _detours(tensor: TensorType) -> dict[str, tuple[str, list[Step]]]:
    """Chains that keep a value's type and shape, by name, each with its theme."""
    dtype, axes = tensor.dtype, tuple(range(len(tensor.dims)))
    detours: dict[str, tuple[str, list[Step]]] = {
        "an Identity": ("no-op", [("Identity", [], {})]),
        "a no-op Cast": ("no-op", [("Cast", [], {"to": dtype})]),
    }
    if dtype not in FLOATS:
        return detours
    for op, unit in (("Add", 0), ("Mul", 1)):
        detours[f"a no-op {op}"] = "no-op", [(op, [(dtype, unit)], {})]
    detours["a Dropout"] = "no-op", [("Dropout", [], {})]
    detours["a scaling Mul"] = "neighbour", [("Mul", [(dtype, 0.5)], {})]
    for op in ("Abs", "Relu", "Sigmoid"):
        detours[op] = "neighbour", [(op, [], {})]
    for other in {FLOAT, FLOAT16, DOUBLE, INT32, BOOL} - {dtype}:
        casts: list[Step] = [("Cast", [], {"to": other}), ("Cast", [], {"to": dtype})]
        detours[f"a round trip through {dtype_name(other)}"] = "Cast pair", casts
    for other, zero in ((UINT8, 128), (INT8, 0)):
        parameters = [(dtype, 0.0625), (other, zero)]
        pair: list[Step] = [("QuantizeLinear", parameters, {}), ("DequantizeLinear", parameters, {})]
        detours[f"a Q/DQ pair in {dtype_name(other)}"] = "Q/DQ pair", pair
    if axes:
        detours["an identity Transpose"] = "attribute perm", [("Transpose", [], {"perm": axes})]
        detours["two Transposes"] = "Transpose pair", [("Transpose", [], {"perm": axes[::-1]})] * 2
    if axes and tensor.static and tensor.size:
        detours["a no-op Reshape"] = "Reshape", [("Reshape", [], {"shape": tensor.dims})]
        detours["a no-op Expand"] = "no-op", [("Expand", [], {"shape": tensor.dims})]
    return detours


def _chain(graph: Graph, stem: str, source: str, steps: list[Step]) -> tuple[list[Node], list[Leaf]]:
    nodes: list[Node] = []
    leaves: list[Leaf] = []
    for number, (op, scalars, attributes) in enumerate(steps):
        operands = [Leaf(f"{stem}_c{at}", t, (), "initializer", (value,)) for at, (t, value) in enumerate(scalars)]
        names = [leaf.name for leaf in operands]
        node, constants = make_node(graph.opset, f"{stem}_{op}{number}", op, source, *names, **attributes)
        nodes.append(node)
        leaves += operands + constants
        source = node.name
    return nodes, leaves


class Detour(TwistKind, name="edge", weight=16):
    """Slot None stands for the edge from a node to a graph output.

    The new nodes come either just before their consumer or early, just after their source: rules visit nodes in order.
    """

    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        edges = [(node.name, slot, name) for node, slot, name in graph.edges()]
        ends = [(graph.producers[name].name, None, name) for name in graph.outputs[:1]]
        names = {tensor: sorted(_detours(tensor)) for tensor in {graph.types[edge[2]] for edge in [*edges, *ends]}}
        for where, slot, name in [*edges, *ends]:
            exact = name in graph.leaves and graph.leaves[name].values is not None
            # A constant whose value matters takes only the two detours that surely keep it.
            choices = ("an Identity", "a no-op Cast") if exact else names[graph.types[name]]
            yield from ((where, (slot, each, early)) for each in choices for early in (False, slot is not None))

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        node, (slot, detour, early) = graph.node(where), how
        source = graph.outputs[0] if slot is None else node.inputs[slot]
        theme, steps = _detours(graph.types[source])[detour]
        nodes, leaves = _chain(graph, f"{where}_{'after' if slot is None else slot}", source, steps)
        extended = graph.with_leaves(*leaves)
        if slot is None:
            twisted = replace(extended.replacing(node, node, *nodes), outputs=(nodes[-1].name, *graph.outputs[1:]))
            return Twisted(twisted, theme, f"{node.op} is followed by {detour}")
        order = list(graph.replacing(node, node.with_input(slot, nodes[-1].name)).nodes)
        after_source = graph.nodes.index(graph.producers[source]) + 1 if source in graph.producers else 0
        at = after_source if early else graph.nodes.index(node)
        twisted = replace(extended, nodes=(*order[:at], *nodes, *order[at:]))
        return Twisted(twisted, theme, f"{node.op}'s {graph.slot_name(node, slot)} comes through {detour}")


class MixedPrecision(TwistKind, name="precision", weight=3):
    """One node computes in another float type, between Casts."""

    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        for node in graph.nodes:
            dtype = graph.types[node.outputs[0]].dtype
            if graph.schema(node) and dtype in FLOATS and len(node.outputs) == 1:
                yield from ((node.name, other) for other in (FLOAT, FLOAT16, DOUBLE) if other != dtype)

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        node = graph.node(where)
        dtype, inner, casts = graph.types[node.outputs[0]].dtype, node._replace(outputs=(f"{where}_inner",)), []
        for slot, name in enumerate(node.inputs):
            if name and graph.types[name].dtype == dtype:
                casts.append(make_node(graph.opset, f"{where}_cast{slot}", "Cast", name, to=how)[0])
                inner = inner.with_input(slot, casts[-1].name)
        back, _ = make_node(graph.opset, f"{where}_back", "Cast", inner.outputs[0], outputs=node.outputs, to=dtype)
        twisted = graph.replacing(node, *casts, inner, back)
        return Twisted(twisted, "Cast pair", f"{node.op} computes in {dtype_name(how)}")


class Computed(TwistKind, name="computed", weight=3):
    """A constant is computed from a graph input instead, and the model declares every shape that follows from it."""

    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        for name, leaf in graph.leaves.items():
            if leaf.values and leaf.form == "initializer":
                yield from ((name, op) for op in ("Identity", "Reshape", "Expand", "Transpose"))

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        fed = graph.leaves[where]._replace(name=f"{where}_fed", form="input", pinned=True)
        others: dict[str, Any] = {"Transpose": {"perm": tuple(range(len(fed.shape))) or None}, "Identity": {}}
        arguments = others.get(how, {"shape": fed.shape})
        node, constants = make_node(graph.opset, f"{where}_computed", how, fed.name, outputs=(where,), **arguments)
        leaves = {name: leaf for name, leaf in graph.leaves.items() if name != where}
        twisted = replace(graph, leaves=leaves, nodes=(node, *graph.nodes), annotated=True).with_leaves(fed, *constants)
        return Twisted(twisted, "runtime operand", f"{graph.role(where)} is computed at run time by {how}")
