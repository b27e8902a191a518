"""Twists on who reads a value."""

from collections.abc import Iterator
from typing import Any

from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.dtypes import BOOL, FLOATS
from ortfuzz.generators.graph import Graph, Node
from ortfuzz.generators.twists import Site, Twisted, TwistKind


def _intermediates(graph: Graph) -> list[str]:
    return [name for name in graph.producers if name not in graph.outputs]


class AlsoOutput(TwistKind, name="output", weight=7):
    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        return ((name, None) for name in _intermediates(graph))

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        return Twisted(graph.with_outputs(where), "extra use", f"{graph.role(where)} is also a graph output")


class SecondConsumer(TwistKind, name="consumer", weight=6):
    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        constants = [name for name, leaf in graph.leaves.items() if leaf.form != "input"]
        return ((name, None) for name in [*graph.producers, *constants])

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        op = "Not" if graph.types[where].dtype == BOOL else "Abs"
        reader = Node(f"{where}_reader", op, (where,), (f"{where}_reader",))
        last = graph.nodes[-1]
        twisted = graph.replacing(last, last, reader).with_outputs(reader.name)
        return Twisted(twisted, "extra use", f"{graph.role(where)} has a second consumer")


class SplitOperand(TwistKind, name="split", weight=6):
    """One reader of a shared value gets a value of its own."""

    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        for node, slot, name in graph.edges():
            if len(graph.consumers[name]) > 1 and graph.types[name].static:
                yield node.name, slot

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        node = graph.node(where)
        shared, name = node.inputs[how], f"{where}_own{how}"
        twin = graph.twin_leaf(shared, name)
        if twin.values is not None and len(set(twin.values)) > 1:
            twin = twin._replace(values=twin.values[::-1])
        elif twin.values is not None:
            twin = twin._replace(values=tuple(v * 2 if twin.dtype in FLOATS else max(v - 1, 0) for v in twin.values))
        twisted = graph.with_leaves(twin).replacing(node, node.with_input(how, name))
        role = graph.slot_name(node, how) if graph.schema(node) else shared
        theme = f"unshared operand of {node.op}"
        return Twisted(twisted, theme, f"one {node.op} does not share its {role} with the other nodes")


class ShareOperand(TwistKind, name="share", weight=4):
    """A node reads an earlier value of the same type in place of one of its operands."""

    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        earlier = [name for name, leaf in graph.leaves.items() if leaf.values is None]
        for node in graph.nodes:
            for slot, name in enumerate(node.inputs):
                leaf = graph.leaves.get(name)
                if leaf and leaf.values is None and leaf.span[0] < 0 and leaf.dtype in FLOATS:
                    same = (other for other in earlier if other != name and graph.types[other][:2] == leaf.type[:2])
                    yield from ((node.name, (slot, other)) for other in same)
            earlier += filter(None, node.outputs)

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        node, (slot, other) = graph.node(where), how
        says = f"{node.op}'s {graph.slot_name(node, slot)} is a value that is used elsewhere too"
        return Twisted(graph.replacing(node, node.with_input(slot, other)), "shared operand", says)


class Duplicate(TwistKind, name="duplicate", weight=3):
    """A copy of a node reads the same values, and its result is another output."""

    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        return ((node.name, None) for node in graph.nodes if node.outputs[0])

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        node = graph.node(where)
        copy = node._replace(name=f"{where}_copy", outputs=tuple(name and f"{name}_copy" for name in node.outputs))
        # A node that yields a graph output is never merged with another.
        reader = Node(f"{where}_copy_reader", "Identity", copy.outputs[:1], (f"{where}_copy_reader",))
        twisted = graph.replacing(node, node, copy, reader).with_outputs(reader.name)
        return Twisted(twisted, "extra use", f"{node.op} is computed twice")
