"""GroupQueryAttention by itself, and in the blocks that its two fusions look for."""

from collections.abc import Callable

from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.dtypes import BFLOAT16, FLOAT, FLOAT16, dtype_name, dtype_named
from ortfuzz.generators.patterns import pattern
from ortfuzz.generators.patterns.gqa_node import Geometry, GqaNode
from ortfuzz.generators.patterns.matmul import four_bit_product
from ortfuzz.generators.patterns.rotary import Rotation

DTYPES = (FLOAT16, FLOAT, BFLOAT16)


def fed_directly(g: Builder, shape: Geometry) -> GqaNode:
    widths = [heads * shape.head_size for heads in (shape.heads, shape.kv_heads, shape.kv_heads)]
    if g.variant("Q, K and V are packed", False, True):
        return GqaNode(g, shape, g.input("qkv", shape.batch, shape.tokens, sum(widths)), None, None)
    query, key, value = (g.input(n, shape.batch, shape.tokens, width) for n, width in zip("qkv", widths, strict=True))
    return GqaNode(g, shape, query, key, value)


@pattern(dtypes=DTYPES[:1], weight=8)
def gqa(g: Builder) -> list[Value]:
    g.dtype = dtype_named(g.variant("the data", *map(dtype_name, DTYPES), theme="dtype {}"))
    node = fed_directly(g, Geometry.choose(g))
    if g.variant("GQA rotates", False, True):
        node.add_rotation()
    node.add_everything()
    return node.finish()


def _projections(g: Builder, shape: Geometry) -> Callable[[str, int], Value]:
    kind = g.variant("the projection", "MatMul", "MatMulNBits", "none", theme="")
    if kind == "none":
        return lambda name, heads: g.input(name, shape.batch, shape.tokens, heads * shape.head_size)
    hidden = g.option("the hidden size", 2, 16, 32, theme="") if kind == "MatMul" else g.option("K", 32, 16, 48, 64)
    x = g.input("x", shape.batch, shape.tokens, hidden)

    def project(name: str, heads: int) -> Value:
        if kind == "MatMulNBits":
            return four_bit_product(g, x, heads * shape.head_size, name)
        return g.MatMul(x, g.weight(f"{name}_weights", hidden, heads * shape.head_size), name=name)

    return project


@pattern("GroupQueryAttentionFusion", dtypes=DTYPES, weight=40, cuda_only=True)
def gqa_rotary_block(g: Builder) -> list[Value]:
    shape = Geometry.choose(g)
    project = _projections(g, shape)
    query, key, value = project("q", shape.heads), project("k", shape.kv_heads), project("v", shape.kv_heads)
    rotated = g.option("the rotary is on", "Q and K", "Q", "K", "neither", theme="")
    if rotated != "neither":
        rotation = Rotation.choose(g, shape.positions, shape.head_size, shape.total)
        query = rotation.rotate(query, shape.heads, "q_rotary") if rotated != "K" else query
        key = rotation.rotate(key, shape.kv_heads, "k_rotary") if rotated != "Q" else key
    node = GqaNode(g, shape, query, key, value)
    node.add_everything()
    return node.finish()


@pattern("GroupQueryAttentionPreNormFusion", dtypes=DTYPES, weight=10, cuda_only=True)
def gqa_norm_block(g: Builder) -> list[Value]:
    shape = Geometry.choose(g)
    project = _projections(g, shape)

    def normalized(name: str, heads: int) -> Value:
        x = project(name, heads)
        split = (shape.batch, shape.tokens, heads, shape.head_size)
        layout = g.option(
            f"{name}'s heads are split as", split, (shape.batch, -1, shape.head_size), (0, 0, -1, split[3]), theme=""
        )
        per_head = g.Reshape(x, shape=layout, name=f"{name}_split")
        first_axis = g.option(f"{name}'s norm weights start at axis", 3, 2, theme="weights per head")
        scale = g.weight(f"{name}_gamma", *split[first_axis:], span=(0.5, 1.5))
        epsilon = g.option(f"{name}'s epsilon", 1e-5, 0.5, None, theme="epsilon")
        axis = g.option(f"{name}'s norm axis", -1, len(layout) - 1, -2, theme="norm axis")
        norm = g.SimplifiedLayerNormalization(per_head, scale, axis=axis, epsilon=epsilon, name=f"{name}_norm")
        return g.Reshape(norm, shape=x.shape, name=f"{name}_joined")

    node = GqaNode(
        g, shape, normalized("q", shape.heads), normalized("k", shape.kv_heads), project("v", shape.kv_heads)
    )
    if not g.option("GQA does not rotate", False, True):
        node.add_rotation()
    node.add_everything()
    return node.finish()
