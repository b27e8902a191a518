"""RotaryEmbedding in both domains."""

from dataclasses import dataclass

import numpy as np

from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.capabilities import CONTRIB
from ortfuzz.generators.dtypes import BFLOAT16, FLOAT, FLOAT16, INT64
from ortfuzz.generators.patterns import pattern
from ortfuzz.generators.value import Array

# The domain of each.
_FORMS = {
    "com.microsoft": CONTRIB,
    "ai.onnx with position ids": "",
    "ai.onnx without position ids": "",
    "com.microsoft with an offset": CONTRIB,
}
_FIRST_ONNX_OPSET = 23


@dataclass
class Rotation:
    """One set of positions and caches, which several rotary nodes can share."""

    g: Builder
    contrib: bool
    attributes: dict[str, float]
    ids: Value | None
    cos: Value
    sin: Value

    @classmethod
    def choose(cls, g: Builder, positions: Array, head_size: int, rows: int) -> "Rotation":
        """`positions` is [batch, tokens], and counts up from each row's start."""
        form = g.variant("the rotary", *_FORMS, theme="rotary {}")
        contrib = _FORMS[form] == CONTRIB
        g.opset = g.opset if contrib else max(g.opset, _FIRST_ONNX_OPSET)
        g.require(g.opset <= g.build.max_opset, "this build has no ai.onnx RotaryEmbedding")
        attributes: dict[str, float] = {}
        if g.option("the rotary is interleaved", False, True):
            attributes["interleaved"] = 1
        rotated = g.option("rotary_embedding_dim", 0, head_size // 2, head_size, theme="partial rotation")
        if rotated:
            attributes["rotary_embedding_dim"] = rotated
        if contrib and g.option("the rotary has a scale", False, True):
            attributes["scale"] = 1.0
        if contrib and g.option("the rotary has is_packed_batching", False, True):
            attributes["is_packed_batching"] = 0
        if g.option("positions start later than the cache length says", False, True, theme="custom positions"):
            positions, rows = positions + 1, rows + 1
        half = (rotated or head_size) // 2
        if form == "ai.onnx without position ids":
            ids, cache = None, (*positions.shape, half)
        elif form == "com.microsoft with an offset":
            g.require((positions == positions[0]).all())
            ids, cache = g.constant("position_ids", positions[0, :1], INT64, form="input"), (rows, half)
        else:
            ids, cache = g.constant("position_ids", positions, INT64, form="input"), (rows, half)
        return cls(g, contrib, attributes, ids, g.weight("cos", *cache), g.weight("sin", *cache))

    def rotate(self, x: Value, heads: int, name: str) -> Value:
        needs_heads = "rotary_embedding_dim" in self.attributes or (not self.contrib and len(x.shape) == 3)
        told = needs_heads or not self.g.option("the rotary has no num_heads", False, True)
        inputs = (self.ids, self.cos, self.sin) if self.contrib else (self.cos, self.sin, self.ids)
        add = self.g.contrib if self.contrib else self.g.op
        return add("RotaryEmbedding", x, *inputs, name=name, num_heads=heads if told else None, **self.attributes)


@pattern(dtypes=(FLOAT, FLOAT16, BFLOAT16), weight=3)
def rotary(g: Builder) -> Value:
    batch, tokens = g.variant("batch", 1, 2, theme=""), g.variant("tokens", 2, 1, 3, theme="")
    heads, head_size = g.variant("heads", 2, 1, 3, theme=""), g.variant("head size", 4, 2, 8, 16, 64, theme="")
    split = g.variant("the data is 4-D", False, True)
    shape = (batch, heads, tokens, head_size) if split else (batch, tokens, heads * head_size)
    positions = np.arange(tokens) + np.arange(batch)[:, None] * g.option("rows start apart by", 0, 2) + 1
    rotation = Rotation.choose(g, positions, head_size, int(positions.max()) + 1)
    return rotation.rotate(g.input("x", *shape), heads, "rotary")
