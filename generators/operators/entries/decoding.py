"""ORT's own operators on tokens: for hashing them, steering a decoder, and aligning its output."""

import numpy as np

from ortfuzz.generators.dtypes import INT32, UINT32
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.moving import moves
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, Axes, Size
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

_TOKENS = Size(most=33)


@moves("com.microsoft.MurmurHash3")
def murmur_hash(n: Node) -> None:
    shape = n.tensor(0, (Axes(most=3, each=Size(most=10)),))
    n.argument("seed", 1, 0, 42, 2**31, 2**32 - 1)
    n.output(0, shape, UINT32 if n.flag("positive", 1) else INT32)


@moves("com.microsoft.NGramRepeatBlock")
def ngram_repeat_block(n: Node) -> None:
    n.require(n.argument("ngram_size", 2, 1, 3, 4) > 0, "ngram_size must be positive")
    batch, vocabulary = n.tensor(1, (Size(most=129), ANY))
    n.output(0, (batch, vocabulary), n.dtype(1))
    last, different = vocabulary - 1, n.choose("different tokens", 2, 3, vocabulary)
    n.tensor(0, (batch, _TOKENS), within=(0, last), span=(max(vocabulary - different, 0), last))


@moves("com.microsoft.BifurcationDetector")
def bifurcation_detector(n: Node) -> None:
    shortest = n.argument("min_ngram_size", 2, 1, 3, default=1)
    longest = n.argument("max_ngram_size", 4, 3, 2, default=3)
    n.require(0 < shortest <= longest, "the n-gram sizes must be positive, and in order")
    tokens = (0, n.choose("largest token", 2, 1, 5))
    (length,), current = (n.tensor(slot, (_TOKENS,), span=tokens) for slot in (0, 1))
    predicts = n.has(3)
    n.output(0, (-1,) if predicts else current)
    n.output(1, n.tensor(2, (), (1,), within=(0, length) if predicts else None, span=(0, length)))

    def nearly_right(rng: np.random.Generator, shape: Shape) -> Array:
        return np.asarray(np.append(n.content(0)[length + 1 - shape[0] :], 0) + (rng.random(shape) < 0.2))

    if predicts:
        n.tensor(3, (length + 1 - n.content(2).item(),), data=nearly_right)


@operator("com.microsoft.DynamicTimeWarping", specials=Specials.SPREAD)
def dynamic_time_warping(n: Node) -> None:
    side = Size(least=1, most=24)
    # Most edge values give several cheapest paths, of which any is right.
    data = (lambda rng, shape: rng.normal(size=shape)) if n.choose("costs are distinct", True, True, False) else None
    n.tensor(0, (side, side), (1, side, side), data=data)
    n.output(0, (2, -1), INT32)
