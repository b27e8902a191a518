"""Attention with a recurrent state, and its gates."""

import math

from ortfuzz.generators.dtypes import FLOAT
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.heads import (
    BATCH,
    head_count,
    joined,
    request_offsets,
    state_update_capacity,
    state_window,
    together,
)
from ortfuzz.generators.operators.entries.vocabulary import when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, Axes, Size, drawn_as
from ortfuzz.generators.tensor_type import Shape

_RULES = ("linear", "gated", "delta", "gated_delta")
_DECAY, _RATE = (-2, 0), (0, 1)
_HEAD_SIZE = Size(1, most=65)
# The reference keeps the state after every token.
_STATE_ELEMENTS = 1 << 20


def _rule(n: Node) -> tuple[bool, bool]:
    """Whether the state decays, and whether it follows the delta rule."""
    rule = n.mode("update_rule", *_RULES, default="gated_delta")
    n.argument("scale", 0.5, 1.0, 0.0)
    n.argument("chunk_size", 16, 1, 3, 32)
    gated, delta = "gated" in rule, "delta" in rule
    n.require(n.has(4, gated) or not gated, "this update_rule needs a decay")
    n.require(n.has(5, delta) or not delta, "this update_rule needs a beta")
    return gated, delta


def _short(size: int) -> tuple[float, float]:
    """The span of a key's values. The delta rule diverges on keys that are longer than 1."""
    return -(size**-0.5), size**-0.5


@operator("LinearAttention com.microsoft.LinearAttention", specials=Specials.NAN_OPEN, weight=8)
def linear_attention(n: Node) -> None:
    _, delta = _rule(n)
    kv_heads = head_count(n, "kv_num_heads", 2, 1, 3, 4)
    divisors = [count for count in range(kv_heads, 0, -1) if kv_heads % count == 0 and (n.domain or count == kv_heads)]
    heads = head_count(n, "q_num_heads", *divisors, 2 * kv_heads, 3 * kv_heads)
    n.require(heads % kv_heads == 0 or (n.domain and kv_heads % heads == 0), "heads must form whole groups")
    state_heads = n.argument("v_num_heads", *when(heads == kv_heads, 2 * heads, heads), 0) or kv_heads
    n.require(state_heads > 0 and state_heads % kv_heads == 0, "v_num_heads must be a multiple of kv_num_heads")
    batch, tokens, width = n.tensor(0, (BATCH, Size(most=65), joined(heads)))
    key_size = width // heads
    n.limit(n.domain and not tokens, "takes no empty sequence", "contrib_ops/cuda/bert/linear_attention.cc", "cuda")
    n.tensor(1, *((batch, tokens, count * key_size) for count in divisors), span=_short(key_size) if delta else None)
    value_size = n.tensor(2, (batch, tokens, joined(state_heads)))[2] // state_heads
    n.tensor(4, (batch, tokens, state_heads), (batch, tokens, state_heads * key_size), span=_DECAY)
    n.tensor(5, (batch, tokens, state_heads), (batch, tokens, 1), span=_RATE)
    state = (*state_window(n), batch, state_heads, key_size, value_size)
    n.tensor(3, state, dtype=n.dtype(0) if n.domain else (n.dtype(0), FLOAT))
    n.output(0, (batch, tokens, max(heads, state_heads) * value_size))
    n.output(1, state, n.dtype(3))
    n.assume(tokens * math.prod(state) <= _STATE_ELEMENTS)


@operator("com.microsoft.LinearAttentionGate", specials=Specials.HUGE_OPEN)
def gate(n: Node) -> None:
    a = n.tensor(0, (Axes(least=2, most=2), Size(1)))
    for slot in (1, 2):
        n.tensor(slot, a[-1:])
    n.tensor(3, a)
    n.require(n.has(3) or not n.wants(1, False), "beta needs b")
    n.output(0, a)
    n.output(1, a)


def _projections(n: Node, short_keys: bool) -> tuple[Shape, int, Shape]:
    """The axes of the tokens, the number of key heads, and the shape of one request's state."""
    ragged = n.has(3)
    leading = Axes(1, 1 if ragged else 2, Size(1, most=33))
    group = n.choose("value heads for each key head", 1, 2, 3)
    if together(n, 1, 2, "keys and values"):
        query = n.tensor(0, (leading, Size(1, most=3), _HEAD_SIZE))
        n.tensor(1, query, span=_short(query[-1]) if short_keys else None)
        value = n.tensor(2, (*query[:-2], drawn_as(group * query[-2], 1), _HEAD_SIZE))
        return query[:-2], query[-2], (*value[-2:], query[-1])
    n.require(n.has(6, True), "packed Q, K and V need an initial_state")
    heads = n.choose("key heads", 1, 2, 3)
    state = n.tensor(6, (Size(1, most=3), drawn_as(heads * group, 1), _HEAD_SIZE, _HEAD_SIZE))
    values = state[1] * state[2]
    tokens = (Size(1, multiple=1 if ragged else state[0], most=33),)
    width = drawn_as(2 * heads * state[3] + values)
    forms = [(*tokens, width), *when(not ragged, (state[0], Size(1, most=33), width))]
    packed = n.tensor(0, *forms, span=_short(state[3]) if short_keys else None)
    heads, rest = divmod(packed[-1] - values, 2 * state[3])
    n.require(heads > 0 and not rest, "Q, K and V must fit the state")
    return packed[:-1], heads, state[1:]


def _gates(n: Node, leading: Shape, state: Shape) -> int:
    """Returns the number of decay factors of a token."""
    heads, _, key_size = state
    activation = n.mode("gate_activation", "softplus", "sigmoid", "qwen", "kda", "none", present=n.has(4) and None)
    fused = activation not in (None, "none")
    dtypes = (n.dtype(0), FLOAT)
    decay = n.tensor(4, (*leading, heads), (*leading, heads, key_size), dtype=dtypes, span=None if fused else _DECAY)
    by_channel = len(decay) == len(leading) + 2
    n.require(together(n, 7, 8, "a_log and dt_bias", fused) == fused, "a_log comes with a gate_activation")
    n.tensor(7, (heads,), span=(-3, 2))
    n.tensor(8, (heads,), *when(by_channel, (heads, key_size), (heads * key_size,)))
    n.argument("gate_lower_bound", -1.0, -20.0)
    squashed = n.mode("beta_activation", "sigmoid", "none") == "sigmoid"
    n.tensor(5, (*leading, heads), dtype=dtypes, span=None if squashed else _RATE)
    return heads * (key_size if by_channel else 1)


@operator("com.microsoft.GatedDeltaNet", specials=Specials.NAN_OPEN, weight=10)
def gated_delta_net(n: Node) -> None:
    gated, delta = _rule(n)
    n.require((n.has(4), n.has(5)) == (gated, delta), "decay and beta must match the update_rule")
    leading, key_heads, state = _projections(n, not n.flag("qk_l2_norm") and delta)
    n.require(state[0] % key_heads == 0, "heads must form whole groups")
    n.output(0, (*leading, *state[:2]))
    tokens, factors = math.prod(leading), _gates(n, leading, state)
    n.require(n.has(3) or len(leading) == 2 or n.has(6, True), "nothing tells the size of the batch")
    if len(leading) == 2:
        batch = leading[0]
    elif not n.has(1):
        batch = n.tensor(6, (ANY, *state))[0]
    else:
        batch = n.choose("requests", *(count for count in (2, 1, 3) if n.has(3) or tokens % count == 0))
    if n.has(3):
        batch = request_offsets(n, 3, batch, tokens, least=0)
    given = n.tensor(6, (batch if n.has(3) or len(leading) == 2 else drawn_as(batch, 1), *state))
    batch = given[0] if given else batch
    n.require(n.has(3) or tokens % batch == 0, "the requests must have equal lengths")
    capacity = state_update_capacity(n, 9, batch)
    n.tensor(10, (1,), span=(0, 1))
    n.output(1, (batch, *state), FLOAT)
    n.output(2, (batch, capacity * (factors + key_heads * state[2] + state[0] * state[1])), FLOAT)
    n.assume(tokens * math.prod(state) <= _STATE_ELEMENTS)
