"""Swaps an operator for one that a loose matcher could mistake it for."""

from collections.abc import Iterator
from typing import Any

from ortfuzz.generators.capabilities import CONTRIB, Capabilities
from ortfuzz.generators.graph import Graph
from ortfuzz.generators.twists import Site, Twisted, TwistKind

_FAMILIES = (
    ("Add", "Sub", "Mul", "Max", "Sum"),
    ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid"),
    ("ReduceMean", "ReduceMax", "ReduceL2"),
    ("MaxPool", "AveragePool"),
    ("Softmax", "LogSoftmax"),
)
# These take the same inputs in both domains. The rotaries do not, so their patterns make that choice.
_IN_BOTH_DOMAINS = ("Gelu", "QuantizeLinear", "DequantizeLinear")


class Sibling(TwistKind, name="sibling", weight=3):
    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        for node in graph.nodes:
            yield from ((node.name, op) for family in _FAMILIES if node.op in family for op in family if op != node.op)

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        node = graph.node(where)
        return Twisted(
            graph.replacing(node, node._replace(op=how)), f"operator {how}", f"{how} stands in for {node.op}"
        )


class Twin(TwistKind, name="twin", weight=2):
    def sites(self, graph: Graph, build: Capabilities) -> Iterator[Site]:
        for node in graph.nodes:
            if node.op in _IN_BOTH_DOMAINS and (CONTRIB, node.op) in build.signatures:
                yield node.name, "" if node.domain else CONTRIB

    def apply(self, graph: Graph, where: str, how: Any) -> Twisted:
        node = graph.node(where)
        says = f"{node.op} is {how or 'ai.onnx'}'s"
        return Twisted(graph.replacing(node, node._replace(domain=how)), "other domain", says)
