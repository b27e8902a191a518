"""QEmbedLayerNormalization."""

import numpy as np

from ortfuzz.generators.dtypes import INT32
from ortfuzz.generators.operators import operator
from ortfuzz.generators.operators.entries.heads import BATCH, SCALAR
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Size
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

_WORDS, _POSITIONS, _SEGMENTS, _GAMMA, _BETA = range(2, 7)
# From a table's position to those of its scale and its zero point.
_TO_SCALE, _TO_ZERO_POINT = 6, 11
_ANY_BYTE = (-128, 255)


def _right_padded(rng: np.random.Generator, shape: Shape) -> Array:
    return np.asarray(np.arange(shape[1]) < rng.integers(shape[1] + 1, size=(shape[0], 1)))


@operator("com.microsoft.QEmbedLayerNormalization", weight=4)
def quantized_embedding(n: Node) -> None:
    unsized = n.wiring.unsized.intersection(range(_WORDS, _BETA + 1))
    source = "core/graph/contrib_ops/shape_inference_functions.cc"
    n.limit(unsized, "has to know the sizes of the weights when it loads", source)
    words, hidden = n.tensor(_WORDS, (Size(least=1, most=33), Size(1, most=130)), span=_ANY_BYTE, constant=True)
    ids = n.tensor(0, (BATCH, Size(most=33)), within=(0, words - 1))
    n.tensor(_POSITIONS, (Size(ids[1], most=ids[1] + 3), hidden), span=_ANY_BYTE, constant=True)
    segmented = n.has(1)
    for slot in (_SEGMENTS, _SEGMENTS + _TO_SCALE, _SEGMENTS + _TO_ZERO_POINT):
        n.require(n.has(slot, segmented) == segmented, "the four inputs for segments come together")
    if segmented:
        segments = n.tensor(_SEGMENTS, (Size(least=1, most=4), hidden), span=_ANY_BYTE, constant=True)[0]
        n.tensor(1, ids, within=(0, segments - 1))
    for slot in (_GAMMA, _BETA):
        n.tensor(slot, (hidden,), span=_ANY_BYTE, constant=True)
    n.tensor(7, ids, data=_right_padded)
    for slot in range(_WORDS, _BETA + 1):
        n.tensor(slot + _TO_SCALE, *SCALAR, span=(0.002, 0.05))
        n.tensor(slot + _TO_ZERO_POINT, *SCALAR, span=_ANY_BYTE)
    n.argument("epsilon", 1e-5, 0.5)
    n.output(0, (*ids, hidden), n.dtype(_WORDS + _TO_SCALE))
    n.output(1, ids[:1], INT32)
