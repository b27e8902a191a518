"""Fusions that the CUDA provider makes itself, on request. No transformer logs them."""

from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.dtypes import BFLOAT16, FLOAT, FLOAT16, INT64
from ortfuzz.generators.patterns import pattern

_OPTIONS = {"dtypes": (FLOAT, FLOAT16, BFLOAT16), "opset": 24, "cuda_only": True, "since": "1.32"}


def _swish(g: Builder, x: Value) -> Value:
    g.require(g.opset == 24, "ORT expands Swish at this opset alone")
    return g.Swish(x)


@pattern(config={"ep.cuda.runtime_fusion.unit_swish": "1"}, weight=1, **_OPTIONS)
def unit_swish(g: Builder) -> Value:
    return _swish(g, g.data(2, 3))


@pattern(config={"ep.cuda.runtime_fusion.causal_conv_with_state": "1"}, **_OPTIONS)
def convolution_with_history(g: Builder) -> list[Value]:
    x, taps = g.data(1, 2, 3), g.variant("taps", 3, 2, 4, theme="")
    batch, channels, tokens = x.shape
    x = g.declare(x, batch, channels, f"n{tokens}")
    joined = g.Concat(g.input("history", batch, channels, taps - 1), x, axis=2)
    mixed = g.Conv(joined, g.weight("w", channels, 1, taps), g.weight("bias", channels), group=channels)
    length = g.Gather(g.Shape(joined), indices=2)
    start = g.Sub(length, g.scalar(taps - 1, INT64))
    vector = g.constant("vector", [1], INT64)
    tail = g.Slice(joined, g.Reshape(start, vector), g.Reshape(length, vector), axes=[2])
    return [_swish(g, mixed), tail]
