"""GroupQueryAttention as a server runs it: a chosen backend, bound cache buffers, and workspace options."""

from ortfuzz.generators import workspace_keys as keys
from ortfuzz.generators.attention_backends import BACKENDS
from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.dtypes import BFLOAT16, FLOAT, FLOAT16, INT32
from ortfuzz.generators.patterns import pattern
from ortfuzz.generators.patterns.gqa_node import Geometry, GqaNode


def _choose_backend(g: Builder, *names: str) -> None:
    kernel, environment = BACKENDS[g.variant("the backend", *names)]
    g.configure(cuda_options={"sdpa_kernel": kernel} if kernel else {}, environment=environment)


def _bind_cache(g: Builder, node: GqaNode, results: list[Value], *sharings: str) -> None:
    sharing = g.variant("past and present share a buffer on", *sharings, theme="sharing on {}")
    if sharing == "one side":
        sharing = g.variant("the shared side", "past_key", "past_value", theme="")
    for name, present in zip(("past_key", "past_value"), results[1:], strict=True):
        past = node.inputs[name]
        assert past
        g.carry(present, past, shared=sharing in ("both sides", name))


def _inputs(g: Builder, shape: Geometry) -> GqaNode:
    def fed(name: str, heads: int) -> Value:
        # The token count is symbolic, and later runs feed one token each.
        value = g.input(name, shape.batch, shape.tokens, heads * shape.head_size)
        return g.declare(value, shape.batch, "tokens", heads * shape.head_size) if g.runs > 1 else value

    if g.option("Q, K and V are packed", False, True):
        return GqaNode(g, shape, fed("qkv", shape.heads + 2 * shape.kv_heads), None, None)
    return GqaNode(g, shape, fed("q", shape.heads), fed("k", shape.kv_heads), fed("v", shape.kv_heads))


@pattern(dtypes=(FLOAT16, BFLOAT16), sealed=True, weight=4)
def gqa_decode(g: Builder) -> list[Value]:
    """A prompt, then decode steps that read the cache it left."""
    _choose_backend(g, *BACKENDS)
    g.runs = g.variant("the number of runs", 2, 1, 4, theme="")
    heads, kv_heads = g.variant("(num_heads, kv_num_heads)", (2, 1), (1, 1), (8, 2), (5, 1), theme="")
    head_size = g.variant("the head size", 64, 16, 128, 256, 80, theme="")
    tokens = g.variant("the prompt's length", 3, 1, 17, 66, theme="")
    pasts = (0,) * g.option("the batch", 1, 2, theme="")
    shape = Geometry(
        tokens, pasts, tokens + g.runs + g.option("spare room", 0, 5, theme=""), heads, kv_heads, head_size
    )
    node = _inputs(g, shape)
    node.add_cache()
    node.add_scoring()
    if g.variant("GQA rotates", False, True):
        node.add_rotation()
    results = node.finish()
    _bind_cache(g, node, results, "both sides", "neither side", "one side")
    return results


@pattern(
    "GqaValueLayoutTransformer", dtypes=(FLOAT16, FLOAT), sealed=True, since="1.30", weight=1,
    config={"session.gqa_value_layout": "BNHS"},
)  # fmt: skip
def gqa_transposed_values(g: Builder) -> list[Value]:
    """The value cache is fed and returned with its last two axes swapped. It is square, so that its shape stays."""
    size, (heads, kv_heads) = 16, g.variant("(num_heads, kv_num_heads)", (2, 1), (1, 1), (4, 2), theme="")
    tokens, past = g.variant("(new, past) tokens", (1, 2), (3, 0), (2, 2), (1, size - 1), theme="")
    node = _inputs(g, Geometry(tokens, (past,), size, heads, kv_heads, size))
    node.add_cache()
    node.add_scoring()
    return node.finish()


@pattern(dtypes=(FLOAT16, BFLOAT16), sealed=True, cuda_only=True, since="1.31", weight=4)
def gqa_workspace(g: Builder) -> list[Value]:
    """One decode step, under the options that bound and verify CUDA's workspace."""
    _choose_backend(g, "flash", "memory-efficient", "math", "fast decode", "XQA", "cuDNN", "the default")
    windowed = g.variant("the cache is a sliding window", False, True)
    shape = Geometry(1, (5,), 8, 2, 1, g.option("the head size", 64, 16, 128, theme=""))
    node = _inputs(g, shape)
    node.add_cache()
    if windowed:
        node.attributes.update(sliding_window_cache=1, local_window_size=shape.capacity)
    if g.option("total_sequence_length is a constant", False, True):
        node.inputs["total_sequence_length"] = g.constant("total", shape.total, INT32)
    bounds = ("0", "1", "5", "6", "7", "8", "9", "4096", "2147483647", "2147483648", "-1", "many", "8 tokens")
    config = {
        keys.BOUND: g.variant("the bound", None, *bounds, theme=""),
        keys.STRICT: g.variant("strict verification", None, "1", theme=""),
        keys.BUDGET: g.variant("the memory budget", None, "1048576,", "1048576,", "1,", "64,", theme=""),
    }
    query = node.inputs["query"]
    if query and g.option("the query's shape is symbolic, with an override", False, True):
        g.declare(query, "batch", "tokens", query.shape[2])
        config[keys.SHAPE_OVERRIDE] = f"{query.name}:{list(query.shape)}".replace(" ", "")
    g.configure(config={key: value for key, value in config.items() if value is not None})
    results = node.finish()
    sharings = ("both sides",) if windowed else ("neither side", "both sides", "one side")
    _bind_cache(g, node, results, *sharings)
    return results
