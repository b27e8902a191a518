"""Attention other than GroupQueryAttention."""

from typing import Any

from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.capabilities import CONTRIB
from ortfuzz.generators.dtypes import BOOL, FLOAT, FLOAT16, INT64
from ortfuzz.generators.patterns import pattern
from ortfuzz.generators.patterns.normalization import layer_normalized

_DTYPES = (FLOAT, FLOAT16)


@pattern("AttentionFusion", dtypes=_DTYPES, opset=12, weight=3)
def bert_attention(g: Builder) -> Value:
    heads, head_size = g.option("(heads, head size)", (2, 4), (1, 4), (2, 1), (1, 2), (1, 1), theme="")
    hidden = heads * head_size
    normal = layer_normalized(g, g.input("x", 1, 3, hidden))

    def dense(name: str, x: Value) -> Value:
        product = g.MatMul(x, g.weight(f"{name}_w", hidden, hidden), name=name)
        return g.Add(product, g.weight(f"{name}_b", hidden), name=f"{name}_biased")

    def head(name: str, perm: list[int]) -> Value:
        return g.Transpose(g.Reshape(dense(name, normal), shape=[0, 0, heads, head_size]), perm=perm)

    query, key, value = head("q", [0, 2, 1, 3]), head("k", [0, 2, 3, 1]), head("v", [0, 2, 1, 3])
    mask = g.Unsqueeze(g.Unsqueeze(g.constant("mask", [[1, 1, 0]], INT64, form="input"), axes=[1]), axes=[2])
    penalty = g.Mul(g.Sub(g.scalar(1), g.Cast(mask, to=g.dtype)), g.scalar(-10000))
    weights = g.Softmax(g.Add(g.Div(g.MatMul(query, key), g.scalar(head_size**0.5)), penalty), axis=3)
    joined = g.Reshape(g.Transpose(g.MatMul(weights, value), perm=[0, 2, 1, 3]), shape=[0, 0, hidden])
    return g.Add(dense("out", joined), normal)


@pattern(dtypes=_DTYPES, opset=23, since="1.23")
def onnx_attention(g: Builder) -> list[Value]:
    heads, kv_heads = g.variant("(heads, kv heads)", (2, 2), (2, 1), (4, 2), theme="")
    tokens, head_size = g.variant("tokens", 2, 1, 3, theme=""), g.option("the head size", 8, 4, 16, theme="")
    flat = g.variant("the inputs are 3-D", False, True)

    def fed(name: str, count: int) -> Value:
        return g.input(name, 1, tokens, count * head_size) if flat else g.input(name, 1, count, tokens, head_size)

    past = g.variant("the past's length", 0, 2, theme="past")
    pasts = [g.input(name, 1, kv_heads, past, head_size) for name in ("past_key", "past_value") if past]
    masks = {"none": None, "additive": g.input("bias", tokens, past + tokens)}
    masks["boolean"] = g.constant(
        "mask", [[True] + [row % 2 == 0] * (past + tokens - 1) for row in range(tokens)], BOOL, form="input"
    )
    mask = masks[g.variant("the mask", "none", "additive", "boolean", theme="mask")]
    counts: dict[str, Any] = {"q_num_heads": heads, "kv_num_heads": kv_heads} if flat else {}
    operands = fed("q", heads), fed("k", kv_heads), fed("v", kv_heads), mask, *pasts
    return g.multi("Attention", *operands, outputs=(True,) * (3 if past else 1), **counts)


@pattern(dtypes=_DTYPES)
def multi_head_attention(g: Builder) -> list[Value]:
    batch, tokens, heads = g.option("the batch", 1, 2, theme=""), g.variant("tokens", 2, 1, 3, theme=""), 2
    head_size, past = g.option("the head size", 8, 4, 16, theme=""), g.variant("the past's length", 0, 2, theme="past")
    qkv = [g.input(name, batch, tokens, heads * head_size) for name in "qkv"]
    bias = g.weight("bias", 3 * heads * head_size) if g.option("there is a bias", False, True) else None
    scores = (
        g.input("score_bias", 1, heads, tokens, past + tokens) if g.option("scores have a bias", False, True) else None
    )
    pasts = [g.input(name, batch, heads, past, head_size) for name in ("past_key", "past_value") if past]
    return g.multi(
        "MultiHeadAttention", *qkv, bias, None, scores, *pasts, outputs=(True,) * (3 if past else 1), domain=CONTRIB,
        num_heads=heads, scale=g.option("scale", None, 0.5), unidirectional=g.option("unidirectional", None, 1),
    )  # fmt: skip


@pattern(dtypes=_DTYPES, weight=1)
def linear_attention(g: Builder) -> list[Value]:
    heads, kv_heads = g.variant("(heads, kv heads)", (1, 1), (2, 1), (2, 2), theme="")
    tokens, size = g.variant("tokens", 2, 1, 5, theme=""), g.option("the head size", 4, 16, 64, theme="")
    rule = g.variant("update_rule", "gated_delta", "linear", "gated", "delta")
    query = g.input("q", 1, tokens, heads * size, span=(-0.5, 0.5))
    key, value = (g.input(name, 1, tokens, kv_heads * size, span=(-0.5, 0.5)) for name in "kv")
    state = g.input("state", 1, kv_heads, size, size) if g.variant("there is a past", False, True) else None
    per_head = size if g.option("the decay is per channel", False, True) else 1
    decay = g.input("decay", 1, tokens, kv_heads * per_head, span=(-1, 0)) if "gated" in rule else None
    rate = g.input("beta", 1, tokens, kv_heads, span=(0, 1)) if "delta" in rule else None
    return g.multi(
        "LinearAttention", query, key, value, state, decay, rate, outputs=(True, True), domain=CONTRIB,
        q_num_heads=heads, kv_num_heads=kv_heads, update_rule=rule, scale=g.option("scale", None, 0.5),
    )  # fmt: skip


@pattern(dtypes=_DTYPES, weight=1)
def causal_conv(g: Builder) -> list[Value]:
    x = g.input("x", g.option("the batch", 1, 2, theme=""), 2, g.variant("tokens", 3, 1, 6, theme=""))
    taps, dilation = g.variant("taps", 3, 2, 4, theme=""), g.option("dilation", None, 2)
    bias = g.weight("bias", 2) if g.variant("there is a bias", False, True) else None
    history = (taps - 1) * (dilation or 1)
    state = g.input("state", x.shape[0], 2, history) if g.variant("there is a past", False, True) else None
    return g.multi(
        "CausalConvWithState", x, g.weight("w", 2, 1, taps), bias, state, outputs=(True, True), domain=CONTRIB,
        activation=g.variant("activation", None, "silu"), dilation=dilation,
    )  # fmt: skip
