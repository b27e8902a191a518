"""An operator between two Transposes that cancel, which the optimizer pushes through it."""

from collections.abc import Callable

import numpy as np

from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.dtypes import BOOL, FLOAT, UINT8
from ortfuzz.generators.patterns import pattern
from ortfuzz.generators.patterns.convolution import pooled


def _requantized(g: Builder, x: Value) -> Value:
    per_axis = (
        g.weight("scale", x.shape[1], span=(0.05, 0.1)),
        g.weight("zero", x.shape[1], dtype=UINT8, span=(100, 150)),
    )
    return g.DequantizeLinear(g.QuantizeLinear(x, *per_axis), *per_axis)


def _repeats(x: Value) -> list[int]:
    return [2, *[1] * (len(x.shape) - 1)]


_BETWEEN: dict[str, Callable[[Builder, Value], Value]] = {
    "Relu": lambda g, x: g.Relu(x),
    "Add": lambda g, x: g.Add(x, g.weight("w", *x.shape)),
    "Mul": lambda g, x: g.Mul(x, g.input("y", *x.shape[-1:])),
    "Where": lambda g, x: g.Where(g.weight("mask", *x.shape, dtype=BOOL), x, g.weight("w", *x.shape[-2:])),
    "Clip": lambda g, x: g.Clip(x, g.scalar(-1), g.scalar(1)),
    "Cast": lambda g, x: g.Cast(x, to=FLOAT),
    "Concat": lambda g, x: g.Concat(x, g.weight("w", *x.shape), axis=1),
    "Split": lambda g, x: g.multi("Split", x, outputs=(True, True), axis=1, split=[1, x.shape[1] - 1])[1],
    "Softmax": lambda g, x: g.Softmax(x),
    "Hardmax": lambda g, x: g.Hardmax(x),
    "Pad": lambda g, x: g.Pad(x, pads=[1, *[0] * (2 * len(x.shape) - 2), 1]),
    "ReduceSum": lambda g, x: g.ReduceSum(x, axes=[1]),
    "ReduceMax": lambda g, x: g.ReduceMax(x, axes=[1]),
    "ArgMax": lambda g, x: g.ArgMax(x, axis=1),
    "Slice": lambda g, x: g.Slice(x, starts=[1], ends=[3], axes=[1]),
    "Tile": lambda g, x: g.Tile(x, repeats=_repeats(x)),
    "Squeeze": lambda g, x: g.Squeeze(g.ReduceMax(x, axes=[1]), axes=[1]),
    "Unsqueeze": lambda g, x: g.Unsqueeze(x, axes=[1]),
    "Gather": lambda g, x: g.Gather(x, indices=[1, 0], axis=1),
    "Shape": lambda g, x: g.Shape(x),
    "Reshape": lambda g, x: g.Reshape(x, shape=(x.shape[1], x.shape[0], *x.shape[2:])),
    "Resize": lambda g, x: g.Resize(
        x, None, g.constant("scales", _repeats(x)[::-1], FLOAT),
        coordinate_transformation_mode="asymmetric", nearest_mode="floor",
    ),
    "MaxPool": lambda g, x: pooled(g, "MaxPool", x),
    "Q/DQ": _requantized,
    "Transpose": lambda g, x: g.Transpose(x),
}  # fmt: skip


def _sandwich(g: Builder, x: Value, between: str) -> Value:
    rank = len(x.shape)
    forward = g.variant("the first Transpose", "channels first", "reversed", "a swap", theme="")
    perm = {"channels first": [0, rank - 1, *range(1, rank - 1)], "reversed": [*range(rank)][::-1]}.get(forward)
    perm = perm or [1, 0, *range(2, rank)]
    middle = _BETWEEN[between](g, g.Transpose(x, perm=perm, name="there"))
    back = np.argsort(perm).tolist() if len(middle.shape) == rank else [*range(len(middle.shape))][::-1]
    return g.Transpose(middle, perm=back, name="back")


@pattern("TransposeOptimizer", weight=12)
def between_transposes(g: Builder) -> Value:
    return _sandwich(g, g.data(2, 3, 2, 4), g.variant("the node between the Transposes", *_BETWEEN))


@pattern("TransposeOptimizer_CPUExecutionProvider", dtypes=(UINT8,), opset=13, weight=1)
def pool_between_transposes(g: Builder) -> Value:
    """The CPU provider has a channels-last MaxPool for 8-bit data, which only its own pass uses."""
    return _sandwich(g, g.data(1, 3, 3, 2, span=(0, 255)), "MaxPool")
