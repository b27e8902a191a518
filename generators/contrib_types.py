"""Output types and shape rules of ORT's own operators, which onnx's checker passes over."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ortfuzz.generators import spec_rules
from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import FLOAT, FLOATS, INT32, UINT8
from ortfuzz.generators.spec_rules import Operands, broadcasts_to, require
from ortfuzz.generators.tensor_type import Shape, TensorType

Rule = Callable[[Operands, int], list[TensorType]]


def _same(node: Operands, dtype: int) -> list[TensorType]:
    require(dtype in FLOATS, "the input must be a float")
    return [TensorType(dtype, node.shape(0))]


def _biased(node: Operands, dtype: int) -> list[TensorType]:
    require(node.shape(0), "the input must not be a scalar")
    node.allow(1, node.shape(0)[-1:])
    return _same(node, dtype)


def _simplified_layer_norm(node: Operands, dtype: int) -> list[TensorType]:
    x, axis = node.shape(0), node.attributes.get("axis", -1)
    require(-len(x) <= axis < len(x), "axis must be in range")
    require(all(broadcasts_to(node.shape(slot), x) for slot in (1, 2)), "scale and bias must broadcast to the input")
    statistics = TensorType(FLOAT, (*x[:axis], *(1,) * len(x[axis:])))
    scale = node.type(1)
    return [TensorType(scale.dtype if scale else dtype, x), statistics, statistics]


def _skip_layer_norm(node: Operands, dtype: int) -> list[TensorType]:
    x = node.shape(0)
    require(dtype in FLOATS and len(x) in (2, 3) and x[-1], "the input must be a float of rank 2 or 3")
    node.allow(1, x, x[-2:], (1, *x[-2:]) if len(x) == 3 else x)
    for slot in (2, 3, 4):
        node.allow(slot, x[-1:])
    statistics = TensorType(FLOAT, (*x[:-1], 1))
    return [TensorType(dtype, x), statistics, statistics, TensorType(dtype, x)]


def _matmul_nbits(node: Operands, dtype: int) -> list[TensorType]:
    inner, columns, block = (node.attributes[name] for name in ("K", "N", "block_size"))
    bits, blocks = node.attributes.get("bits", 4), -(-inner // block)
    require(node.shape(0)[-1:] == (inner,), "the last axis of A must have size K")
    require(block >= 16 and block & (block - 1) == 0, "block_size must be a power of 2, from 16")
    node.allow(1, (columns, blocks, block * bits // 8))
    node.allow(2, (columns * blocks,), (columns, blocks))
    zero_points = node.type(3)
    per_column = -(-blocks * bits // 8) if zero_points and zero_points.dtype == UINT8 else blocks
    node.allow(3, (columns * per_column,), (columns, per_column))
    node.allow(5, (columns,))
    return [TensorType(dtype, (*node.shape(0)[:-1], columns))]


def _rotary(node: Operands, dtype: int) -> list[TensorType]:
    x, cache, heads = node.shape(0), node.shape(2), node.attributes.get("num_heads", 0)
    rotated = node.attributes.get("rotary_embedding_dim", 0)
    require(len(x) in (3, 4) and len(cache) == 2 and cache[1], "the input needs rank 3 or 4, and the caches rank 2")
    require(heads or not rotated, "partial rotation needs num_heads")
    batch, length = x[0], x[-2]
    head_size = x[3] if len(x) == 4 else x[2] // heads if rotated else 2 * cache[1]
    require(head_size and x[-1] % head_size == 0, "the input must split into heads")
    require(len(x) == 4 or heads in (0, x[2] // head_size), "the caches must fit the heads")
    require(2 * cache[1] == (rotated or head_size) <= head_size, "the caches must be half as wide as the rotation")
    node.allow(1, (batch, length), (1,), ())
    node.allow(3, cache)
    reach = length - 1 if len(node.shape(1)) < 2 else 0
    require(length <= cache[0] and all(0 <= at < cache[0] - reach for at in node.values(1)), "the caches are too short")
    return _same(node, dtype)


def _group_query_attention(node: Operands, dtype: int) -> list[TensorType]:
    heads, kv_heads = node.attributes["num_heads"], node.attributes["kv_num_heads"]
    require(len(node.shape(0)) == 3 and kv_heads > 0 and heads % kv_heads == 0, "heads must form whole groups")
    batch, length, width = node.shape(0)
    head_size, rest = divmod(width, heads if node.has(1) else heads + 2 * kv_heads)
    require(not rest and head_size and head_size % 8 == 0, "the head size must be a multiple of 8")
    require(node.has(1) == node.has(2) and node.has(3) == node.has(4), "keys and values come together")
    for slot in (1, 2):
        node.allow(slot, (batch, length, kv_heads * head_size))
    past = node.type(3)
    require(not past or past.dtype == dtype or past.dtype not in FLOATS, "a float cache must have the query's type")
    capacity = past.dims[2] if past and len(past.dims) == 4 else 0
    stored = head_size // 2 if node.attributes.get("kv_cache_bit_width") == 4 else head_size
    for slot in (3, 4):
        node.allow(slot, (batch, kv_heads, capacity, stored))
    node.allow(5, (batch,), (batch, 1), (1, batch))
    node.allow(6, (), (1,))
    total = node.values(6)[0] if node.values(6) else -1
    windowed = node.attributes.get("sliding_window_cache")
    if total >= 0:
        _lengths(node, total, capacity if not windowed else total)
    if node.has(7):
        require(len(node.shape(7)) == 2 and head_size % 16 == 0, "rotation needs a head size that is a multiple of 16")
        rows, half = node.shape(7)
        require(rows >= total and half % 8 == 0 and 0 < 2 * half <= head_size, "the rotary caches must fit")
        node.allow(8, (rows, half))
        require(all(0 <= position < rows for position in node.values(9)), "positions must be in the caches")
    require(node.has(7) or not node.attributes.get("do_rotary"), "do_rotary needs the caches")
    node.allow(9, (batch, length))
    if total >= 0:
        node.allow(10, *((b, n, length, total) for b in (1, batch) for n in (1, heads)))
    node.allow(11, (heads,))
    for slot in (14, 15):
        node.allow(slot, (head_size,))
    kept = capacity if windowed else max(capacity, total) if total >= 0 else -1
    present = TensorType(past.dtype if past else dtype, (batch, kv_heads, kept, stored))
    output, scores = (batch, length, heads * head_size), (batch, heads, length, total)
    return [TensorType(dtype, output), present, present, TensorType(dtype, scores)]


def _lengths(node: Operands, total: int, capacity: int) -> None:
    batch, length, _ = node.shape(0)
    lengths = [last + 1 for last in node.values(5)]
    require(0 < length <= total and all(0 < each <= total for each in lengths), "lengths must be within the total")
    if node.has(16):
        pasts = [each - new for each, new in zip(lengths, node.values(16), strict=False)]
    else:
        require(batch == 1 or length in (1, total), "a chunk after a past needs a batch of 1")
        require(max(lengths, default=total) == total or length == total, "the total must be the longest length")
        pasts = [] if length == total else [each - length for each in lengths]
    require(all(0 <= each <= capacity for each in pasts), "the past must hold the earlier tokens")


def _attention(node: Operands, dtype: int) -> list[TensorType]:
    x, weights = node.shape(0), node.shape(1)
    require(len(x) == 3 and len(weights) == 2 and weights[0] == x[2], "the weights must fit the input")
    require(weights[1] and weights[1] % (3 * node.attributes["num_heads"]) == 0, "the weights must split into heads")
    node.allow(2, weights[1:])
    node.allow(3, x[:2], x[:1])
    return [TensorType(dtype, (*x[:2], weights[1] // 3))]


def _multi_head_attention(node: Operands, dtype: int) -> list[TensorType]:
    query, key, value = (node.shape(slot) for slot in range(3))
    require(len(query) == len(key) == len(value) == 3, "only separate 3-D inputs are described")
    heads = node.attributes["num_heads"]
    require(query[2] == key[2] and key[:2] == value[:2] and query[2] % heads == value[2] % heads == 0, "sizes differ")
    total = key[1] + (node.shape(6)[2] if node.has(6) else 0)
    presents = [TensorType(dtype, (key[0], heads, total, each[2] // heads)) for each in (key, value)]
    return [TensorType(dtype, (*query[:2], value[2])), *presents]


def _linear_attention(node: Operands, dtype: int) -> list[TensorType]:
    heads, kv_heads = node.attributes["q_num_heads"], node.attributes["kv_num_heads"]
    require(all(len(node.shape(slot)) == 3 for slot in range(3)), "the inputs must have rank 3")
    batch, length, width = node.shape(0)
    state: Shape = (batch, kv_heads, width // heads, node.shape(2)[2] // kv_heads)
    node.allow(1, (batch, length, kv_heads * state[2]))
    node.allow(3, state)
    return [TensorType(dtype, (batch, length, max(heads, kv_heads) * state[3])), TensorType(dtype, state)]


def _causal_conv(node: Operands, dtype: int) -> list[TensorType]:
    x, weights = node.shape(0), node.shape(1)
    require(len(x) == len(weights) == 3 and weights[:2] == (x[1], 1), "only 1-D, channels first, is described")
    state = (*x[:2], (weights[2] - 1) * node.attributes.get("dilation", 1))
    node.allow(2, x[1:2])
    node.allow(3, state)
    return [TensorType(dtype, x), TensorType(dtype, state)]


def _requantized(slot: int, default: int) -> Rule:
    def rule(node: Operands, _: int) -> list[TensorType]:
        spec_rules.quantization(node)
        typed = node.type(slot)
        return [TensorType(typed.dtype if typed else default, node.shape(0))]

    return rule


def _embed_layer_norm(node: Operands, _: int) -> list[TensorType]:
    words = node.type(2) or TensorType(FLOAT, ())
    require(len(words.dims) == len(node.shape(0)) == 2, "ids and embeddings must have rank 2")
    embedded = TensorType(words.dtype, (*node.shape(0), words.dims[1]))
    return [embedded, TensorType(INT32, node.shape(0)[:1]), embedded]


RULES: dict[str, Rule] = {
    "Attention": _attention,
    "CausalConvWithState": _causal_conv,
    "DequantizeLinear": _requantized(1, FLOAT),
    "EmbedLayerNormalization": _embed_layer_norm,
    "GroupQueryAttention": _group_query_attention,
    "LinearAttention": _linear_attention,
    "MatMulNBits": _matmul_nbits,
    "MultiHeadAttention": _multi_head_attention,
    "QuantizeLinear": _requantized(2, UINT8),
    "RotaryEmbedding": _rotary,
    **dict.fromkeys(["LayerNormalization", "SimplifiedLayerNormalization"], _simplified_layer_norm),
    **dict.fromkeys(["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"], _skip_layer_norm),
    **dict.fromkeys(["BiasGelu", "FastGelu"], _biased),
    **dict.fromkeys(["Gelu", "QuickGelu"], _same),
}


def output_types(op: str, attributes: Mapping[str, Any], inputs: Sequence[TensorType | None]) -> list[TensorType]:
    first = inputs[0] if inputs else None
    if first is None:
        raise InvalidGraph("the first input is required")
    if not all(tensor is None or tensor.static for tensor in inputs):
        return [TensorType(first.dtype, None if first.shape is None else (-1,) * len(first.shape))]
    try:
        return RULES[op](Operands(attributes, inputs), first.dtype)
    except (KeyError, IndexError, ZeroDivisionError) as error:
        raise InvalidGraph(f"an attribute or axis is missing or zero: {error}") from None
