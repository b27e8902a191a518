"""Causal depthwise convolutions that carry their history from call to call."""

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Unevaluable, kernel
from ortfuzz.oracles.reference.kernels.activations import near_unit
from ortfuzz.oracles.reference.kernels.elementwise import sigmoid
from ortfuzz.oracles.reference.kernels.linear_attention import last_states

_ONLY_ON_CUDA = ("input_channel_offset", "input_channels", "state_length", "state_update_capacity")


def _convolved(call: Invocation, history: Array, tokens: int, weights: Array, bias: Array | None) -> Array:
    """`history` is [..., channels, positions], and ends with the new tokens."""
    gap = call.get("dilation", 1)
    taps = [history[..., tap * gap : tap * gap + tokens] * weights[:, :, tap] for tap in range(weights.shape[2])]
    result = np.sum(taps, 0) + (0 if bias is None else bias[:, None])
    is_plain = call.get("activation", "none") == "none"
    return np.asarray(result if is_plain else result * near_unit(call, sigmoid(result)))


@kernel("CausalConvWithState", "com.microsoft:CausalConvWithState")
def _causal_conv(
    call: Invocation, x: Array, weights: Array, bias: Array | None = None, past: Array | None = None
) -> list[Array]:
    if call.get("ndim", 1) != 1 or any(map(call.get, _ONLY_ON_CUDA)) or call.get("state_channels_last", -1) != -1:
        raise Unevaluable("only one spatial axis, with all of its channels, is modelled")
    last, window = call.get("channels_last"), call.get("state_window")
    reach = (weights.shape[2] - 1) * call.get("dilation", 1)

    def channels_first(each: Array) -> Array:
        return each.reshape(*each.shape[:2], len(weights)).swapaxes(1, 2) if last else each

    def as_given(each: Array) -> Array:
        return each.swapaxes(1, 2).reshape(len(each), each.shape[2], *x.shape[2:]) if last else each

    before = np.zeros((len(x), len(weights), reach)) if past is None else channels_first(past[-1] if window else past)
    history = np.concatenate([before, channels_first(x)], 2)
    tokens = history.shape[2] - reach
    present = as_given(history[..., tokens:])
    if window:
        states = np.array([as_given(history[..., at : at + reach]) for at in range(tokens + 1)])
        present = last_states(states[1:], window)
    return [as_given(_convolved(call, history, tokens, weights, bias)), present]


@kernel("com.microsoft:VarlenCausalConvWithState")
def _packed_causal_conv(
    call: Invocation, x: Array, weights: Array, offsets: Array, bias: Array | None, past: Array, *rest: Array | None
) -> list[Array]:
    if any(each is not None for each in rest[1:]):
        raise Unevaluable("weights that change with the token are not modelled")
    captures, capacity = rest[0] if rest else None, call.get("state_update_capacity", 0)
    outputs, finals, updates = [], [], np.zeros((len(past), capacity, x.shape[1]))
    for entry, own in enumerate(np.split(x, offsets[1:-1])):
        history = np.concatenate([past[entry], own.T], 1)
        outputs.append(_convolved(call, history, len(own), weights, bias).T)
        finals.append(history[:, len(own) :])
        count = 0 if captures is None else min(max(int(captures[entry]), 0), capacity, len(own))
        updates[entry, :count] = own[:count]
    return [np.concatenate(outputs), np.stack(finals), updates]
