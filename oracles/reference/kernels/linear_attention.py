"""Attention with a recurrent state, and its gates."""

import math
from typing import NamedTuple

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, kernel, padded
from ortfuzz.oracles.reference.kernels.elementwise import sigmoid
from ortfuzz.oracles.reference.kernels.scores import for_each_head, huge_to_nan
from ortfuzz.oracles.reference.tensor import Tensor

_SINGLE = np.dtype(np.float32)


class _Tokens(NamedTuple):
    """Each is [tokens, ..., heads, size]. `decay` is in log space; a `rate` turns the delta rule on."""

    query: Array
    key: Array
    value: Array
    decay: Array | None
    rate: Array | None


class _Run(NamedTuple):
    """`states` starts with the initial one. `updates` are the vectors that each token's key was multiplied by."""

    output: Array
    states: Array
    updates: Array


def _recur(call: Invocation, tokens: _Tokens, state: Array) -> _Run:
    """`state` is [..., heads, key size, value size]."""
    heads = max(tokens.query.shape[-2], state.shape[-3])
    keys, updates = for_each_head(huge_to_nan(tokens.key), state.shape[-3], -2), huge_to_nan(tokens.value)
    states = np.empty((len(keys) + 1, *state.shape))
    states[0] = state
    for at, key in enumerate(keys):
        state = huge_to_nan(state if tokens.decay is None else state * np.exp(tokens.decay[at, ..., None]))
        if tokens.rate is not None:
            updates[at] = tokens.rate[at] * (updates[at] - (key[..., None, :] @ state)[..., 0, :])
        states[at + 1] = state = huge_to_nan(state + key[..., None] * updates[at, ..., None, :])
    queries = for_each_head(huge_to_nan(tokens.query), heads, -2)[..., None, :]
    output = (queries @ for_each_head(states[1:], heads))[..., 0, :]
    return _Run(output * (call.get("scale") or keys.shape[-1] ** -0.5), states, updates)


def last_states(states: Array, window: int) -> Array:
    """The last `window` of the states after each token, led by zeros if there are fewer."""
    return np.concatenate([np.zeros((window, *states.shape[1:])), states])[-window:]


@kernel("LinearAttention", "com.microsoft:LinearAttention")
def _linear_attention(
    call: Invocation, query: Array, key: Array, value: Array, *rest: Array | None
) -> list[Array | Tensor]:
    past, decay, rate = padded(rest, 3)
    heads, state_heads = call.get("q_num_heads"), call.get("v_num_heads") or call.get("kv_num_heads")
    rule, window, key_size = call.get("update_rule", "gated_delta"), call.get("state_window"), query.shape[2] // heads

    def split(x: Array, count: int) -> Array:
        return x.reshape(*x.shape[:2], count, x.shape[2] // count).swapaxes(0, 1)

    tokens = _Tokens(
        split(query, heads),
        split(key, key.shape[2] // key_size),
        split(value, state_heads),
        split(decay, state_heads) if decay is not None and "gated" in rule else None,
        split(rate, rate.shape[2]) if rate is not None and "delta" in rule else None,
    )
    start = np.zeros((len(query), state_heads, key_size, tokens.value.shape[3]))
    output, states, _ = _recur(call, tokens, start if past is None else past[-1] if window else past)
    state_type = np.dtype(call.dtypes[0 if past is None else 3])
    return [
        output.swapaxes(0, 1).reshape(*query.shape[:2], math.prod(output.shape[2:])),
        Tensor(last_states(states[1:], window) if window else states[-1], state_type),
        Tensor(states[1:].swapaxes(0, 1), state_type),
    ]


@kernel("com.microsoft:LinearAttentionGate")
def _gate(call: Invocation, a: Array, bias: Array, scale: Array, b: Array | None = None) -> list[Array]:
    decay = scale * np.logaddexp(0, a + bias)
    return [decay] if b is None else [decay, sigmoid(b)]


class _Inputs(NamedTuple):
    query: Array
    key: Array | None = None
    value: Array | None = None
    offsets: Array | None = None
    decay: Array | None = None
    rate: Array | None = None
    state: Array | None = None
    a_log: Array | None = None
    bias: Array | None = None
    captures: Array | None = None
    active: Array | None = None


@kernel("com.microsoft:GatedDeltaNet")
def _gated_delta_net(call: Invocation, *operands: Array) -> list[Array | Tensor]:
    given = _Inputs(*operands)
    leading = given.query.shape[: -1 if given.key is None else -2]
    tokens, offsets = _prepared(call, given, math.prod(leading)), given.offsets
    if offsets is None:
        batch = leading[0] if given.state is None else len(given.state)
        offsets = np.arange(batch + 1) * (len(tokens.query) // batch)
    outputs, finals, captured = [], [], []
    for entry in range(len(offsets) - 1):
        own = _Tokens(*(None if x is None else x[offsets[entry] : offsets[entry + 1]] for x in tokens))  # type: ignore[arg-type]
        zeros = np.zeros((*own.value.shape[1:], own.key.shape[2]))
        run = _recur(call, own, (zeros if given.state is None else given.state[entry]).swapaxes(1, 2))
        outputs.append(run.output)
        finals.append(run.states[-1].swapaxes(1, 2))
        captured.append(_transitions(call, own, run, 0 if given.captures is None else int(given.captures[entry])))
    updates = np.stack(captured)
    if given.active is not None and not given.active.item():
        updates = np.zeros(updates.shape)
    output = np.concatenate(outputs).reshape(*leading, *tokens.value.shape[1:])
    return [output, Tensor(np.stack(finals), _SINGLE), Tensor(updates, _SINGLE)]


def _prepared(call: Invocation, given: _Inputs, count: int) -> _Tokens:
    """With one axis of tokens, and after the fused activations."""
    if given.key is None or given.value is None:
        assert given.state is not None
        _, heads, value_size, key_size = given.state.shape
        hidden = (given.query.shape[-1] - heads * value_size) // 2
        query, key, value = np.split(given.query, [hidden, 2 * hidden], -1)
    else:
        query, key, value = given.query, given.key, given.value
        key_size, (heads, value_size) = key.shape[-1], value.shape[-2:]
    query, key = (huge_to_nan(x).reshape(count, -1, key_size) for x in (query, key))
    if call.get("qk_l2_norm"):
        query, key = _unit(query), _unit(key)
    decay = None if given.decay is None else given.decay.reshape(count, heads, -1)
    if decay is not None and given.a_log is not None and given.bias is not None:
        factor = huge_to_nan(np.exp(given.a_log))[:, None]
        shifted = huge_to_nan(decay) + huge_to_nan(given.bias).reshape(heads, -1)
        if call.get("gate_activation") in ("sigmoid", "kda"):
            decay = call.get("gate_lower_bound", -5.0) * sigmoid(factor * shifted)
        else:
            decay = -factor * np.logaddexp(0, shifted)
    rate = None if given.rate is None else given.rate.reshape(count, heads, 1)
    if rate is not None and call.get("beta_activation") == "sigmoid":
        rate = sigmoid(rate)
    return _Tokens(query, key, value.reshape(count, heads, value_size), decay, rate)


def _unit(x: Array) -> Array:
    """The docs name no epsilon, so a vector short enough for a usual one to show has no one right result."""
    squares = np.square(x).sum(-1, keepdims=True)
    return np.asarray(x / np.sqrt(np.where(squares > 0.1, squares, np.nan)))


def _transitions(call: Invocation, tokens: _Tokens, run: _Run, count: int) -> Array:
    """One request's row of state_update."""
    capacity = call.get("state_update_capacity", 0)
    count = min(max(count, 0), capacity, len(tokens.key))
    factors = np.ones(tokens.value.shape[:2]) if tokens.decay is None else np.exp(tokens.decay)
    parts = [
        np.concatenate([x[:count], np.full((capacity - count, *x.shape[1:]), call.undefined)]).ravel()
        for x in (factors, tokens.key, run.updates)
    ]
    return np.concatenate(parts)
