"""Operators that read or write elements by index."""

from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Axes


@operator("Gather", specials=Specials.DEFINED, exact=True)
def gather(n: Node) -> None:
    data = n.tensor("data", (Axes(1),))
    size = data[n.axis("axis", len(data))]
    n.tensor("indices", (Axes(most=3),), within=(-size, size - 1), span=None if n.opset >= 11 else (0, size - 1))
