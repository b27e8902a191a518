"""Twists on how a graph is written down, which leave what it computes alone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.graph import FORMS, Graph, Nesting, Node
from ortfuzz.generators.twists import Site, Twisted, TwistKind

_FORM_NAMES = {
    "input": "a graph input",
    "initializer": "an initializer",
    "constant": "a Constant node",
    "overridable": "an overridable initializer",
}
_NESTINGS = {
    "a constant If": Nesting("If", constant_condition=True),
    "an If": Nesting("If"),
    "an If that reads outer weights": Nesting("If", holds_weights=False),
    "a Loop": Nesting("Loop"),
    "a function": Nesting("function"),
}


class LeafForm(TwistKind, name="form", weight=8):
    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        return ((name, form) for name, leaf in graph.leaves.items() for form in FORMS if form != leaf.form)

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        twisted = graph.with_leaves(graph.leaves[where]._replace(form=how))
        theme = {"input": "runtime operand", "overridable": "overridable initializer"}.get(how, "constant operand")
        return Twisted(twisted, theme, f"{graph.role(where)} is {_FORM_NAMES[how]}")


class Dimensions(TwistKind, name="dimensions", weight=6):
    """One axis of a graph input, or all of them, is symbolic or unknown."""

    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        for name, leaf in graph.leaves.items():
            if leaf.form == "input" and leaf.shape:
                axes = [None, *range(-len(leaf.shape), 0)]
                yield from ((name, (axis, style)) for axis in axes for style in ("symbolic", "unknown"))

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        leaf, (axis, style) = graph.leaves[where], how
        declared = list(leaf.declared or leaf.shape)
        for at in range(len(declared)) if axis is None else [axis]:
            # Equal symbols promise equal sizes, so the size is part of the symbol.
            declared[at] = f"n{leaf.shape[at]}" if style == "symbolic" else None
        says = f"{'every axis' if axis is None else f'axis {axis}'} of {graph.role(where)} is {style}"
        return Twisted(graph.with_leaves(leaf._replace(declared=tuple(declared))), "dynamic shape", says)


class Annotate(TwistKind, name="annotate", weight=3):
    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        if not graph.annotated:
            yield "", None

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        return Twisted(replace(graph, annotated=True), "", "every value's shape is declared")


class NodeNames(TwistKind, name="names", weight=2):
    """Optimizers derive new names from old ones, and sometimes look a value up by its node's name."""

    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        return (("", style) for style in ("{}", "/block/{}_node") if not graph.node_names)

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        says = "the nodes have the names of their results" if how == "{}" else "the nodes have names"
        return Twisted(replace(graph, node_names=how), "node names", says)


class NodeOrder(TwistKind, name="order", weight=4):
    """A node comes as early as it can, with all that it depends on."""

    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        return ((node.name, None) for node in graph.nodes if _hoisted(graph, node) != graph.nodes)

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        node = graph.node(where)
        return Twisted(replace(graph, nodes=_hoisted(graph, node)), "node order", f"a later {node.op} comes first")


def _hoisted(graph: Graph, target: Node) -> tuple[Node, ...]:
    needed, early = set(target.inputs) - {""}, {target.name}
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs):
            early.add(node.name)
            needed.update(filter(None, node.inputs))
    return tuple(sorted(graph.nodes, key=lambda node: node.name not in early))


class Nest(TwistKind, name="nest", weight=5):
    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        # Only the main graph may hold the operators that ORT adds to the default domain.
        if not graph.nest and not graph.has_ort_only_node:
            yield from (("", name) for name in _NESTINGS)

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        theme = "function" if _NESTINGS[how].construct == "function" else "subgraph"
        return Twisted(replace(graph, nest=_NESTINGS[how]), theme, f"the nodes are inside {how}")
