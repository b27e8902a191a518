"""Operators that draw random values. Where the odds are certain, so is the result."""

import numpy as np

from ortfuzz.generators.dtypes import FLOATS
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.vocabulary import drawn_from, when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import SOME, Axes, Size
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array


def _seed(n: Node) -> None:
    n.argument("seed", 1, 0, -3, 2**31)


def _one_likely_class(rng: np.random.Generator, shape: Shape) -> Array:
    chosen = np.arange(shape[1]) == rng.integers(shape[1], size=(shape[0], 1))
    return np.asarray(np.where(chosen, 0, rng.choice([-200, -np.inf])) + rng.choice([0, 1000, -1000], (shape[0], 1)))


@operator(
    "RandomNormal RandomUniform RandomNormalLike RandomUniformLike", random=True, specials=Specials.DEFINED, weight=1
)
def random(n: Node) -> None:
    if n.op.endswith("Like"):
        n.tensor(0)
    else:
        shape = n.argument("shape", n.shape("shape", (Axes(least=1),)))
        n.require(min(shape, default=0) >= 0, "no size may be negative")
    inherits = n.dtype(0) in FLOATS and n.choose("in the input's type", False, True)
    dtype = n.argument("dtype", n.output_dtype(0, *when(inherits, n.dtype(0))), present=not inherits)
    n.require(dtype or n.dtype(0) in FLOATS, "the result must be a float")
    for name, choices in (("mean", (-2, 1e4)), ("scale", (2, 1e-3)), ("low", (-5, 0.5)), ("high", (1, 1e4))):
        n.argument(name, *choices)
    _seed(n)


@operator("Bernoulli", random=True, specials=Specials.DEFINED, exact=True, weight=1)
def bernoulli(n: Node) -> None:
    n.tensor(0, within=(0, 1), data=drawn_from(0, 1) if n.choose("certain", *[True] * 7, False) else None)
    if n.choose("in another type", False, True):
        n.argument("dtype", n.output_dtype(), present=True)
    _seed(n)


@operator("Multinomial", random=True, specials=Specials.DEFINED)
def multinomial(n: Node) -> None:
    n.tensor(0, (Size(least=1), SOME), data=_one_likely_class if n.choose("certain", *[True] * 7, False) else None)
    n.argument("dtype", n.output_dtype(), present=True)
    n.require(n.argument("sample_size", 2, 1, 17) >= 0, "sample_size must not be negative")
    _seed(n)


@operator("Dropout", random=2, specials=Specials.DEFINED, exact=True, weight=4)
def dropout(n: Node) -> None:
    n.tensor(0)
    if n.opset < 12:
        n.argument("ratio", 0.25, 0.0)
        return
    training = n.choose("training", False, False, True)
    ratio = n.choose("ratio", *when(training, 0.0) * 4, 0.25, 0.0, 0.875)
    n.tensor("ratio", (), data=drawn_from(ratio), present=training or None)
    n.tensor("training_mode", (), data=drawn_from(training), present=training or None)
    _seed(n)
    n.require(not n.has("ratio") or 0 <= float(n.content("ratio")) < 1, "the ratio must be in [0, 1)")
