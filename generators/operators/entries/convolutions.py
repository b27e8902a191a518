"""Convolutions."""

from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.windows import convolved_shape, image_form
from ortfuzz.generators.operators.node import Node


@operator("Conv", specials=Specials.HUGE_OPEN, weight=20)
def conv(n: Node) -> None:
    shape = convolved_shape(n, n.tensor(0, image_form(n)))
    n.tensor(2, shape[1:2])
