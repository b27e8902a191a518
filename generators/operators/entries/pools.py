"""Pools."""

from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.windows import image_form, pooled_sizes
from ortfuzz.generators.operators.node import Node


@operator("AveragePool", specials=Specials.HUGE_OPEN, weight=16)
def average_pool(n: Node) -> None:
    pooled_sizes(n, n.tensor(0, image_form(n))[2:])
    n.flag("count_include_pad")


@operator("MaxPool", specials=Specials.NAN_OPEN, exact=True, weight=16)
def max_pool(n: Node) -> None:
    pooled_sizes(n, n.tensor(0, image_form(n))[2:])
    n.flag("storage_order")
