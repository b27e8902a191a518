"""Recurrent layers. On the way, NaN stands for a value that the spec leaves open."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import epsilon
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, kernel
from ortfuzz.oracles.reference.kernels.elementwise import ACTIVATION_ERROR, sigmoid
from ortfuzz.oracles.reference.kernels.reductions import softmax

Activation = Callable[[Array], Array]
# From one step's input and the state before it, the state after it. The hidden values come first.
Cell = Callable[[Array, list[Array]], list[Array]]

_FUNCTIONS: dict[str, Callable[[Array, Any, Any], Any]] = {
    "relu": lambda x, a, b: np.maximum(x, 0),
    "tanh": lambda x, a, b: np.tanh(x),
    "sigmoid": lambda x, a, b: sigmoid(x),
    "affine": lambda x, a, b: a * x + b,
    "leakyrelu": lambda x, a, b: np.where(x >= 0, x, a * x),
    "thresholdedrelu": lambda x, a, b: x * (x >= a),
    "scaledtanh": lambda x, a, b: a * np.tanh(b * x),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "elu": lambda x, a, b: np.where(x >= 0, x, a * np.expm1(np.minimum(x, 0))),
    "softsign": lambda x, a, b: x / (1 + np.abs(x)),
    "softplus": lambda x, a, b: np.logaddexp(0, x),
}
# The functions that take each parameter, with its default if there is an operator to have one.
_ALPHAS = {
    "affine": None,
    "scaledtanh": None,
    "leakyrelu": 0.01,
    "thresholdedrelu": 1.0,
    "hardsigmoid": 0.2,
    "elu": 1.0,
}
_BETAS = {"affine": None, "scaledtanh": None, "hardsigmoid": 0.5}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"]}
_ROUNDING_TRIALS = 8


@dataclass(frozen=True)
class _Weights:
    """Of one direction. `bias` has a row for the input and one for the state."""

    w: Array
    r: Array
    bias: Array
    peepholes: Array
    activations: Sequence[Activation]


def _parameters(names: list[str], given: list[float], defaults: dict[str, float | None]) -> list[float | None]:
    takers = [at for at, name in enumerate(names) if name in defaults]
    consumed = dict(zip(takers, given, strict=False))
    if len(given) == len(names) and any(given[at] != value for at, value in consumed.items()):
        raise Undefined("an activation's parameter may go by position, or to the next that takes one")
    values = [consumed.get(at, defaults.get(name, 0.0)) for at, name in enumerate(names)]
    if None in values:
        raise Undefined("an activation lacks a parameter that has no default")
    return values


def _activations(call: Invocation, directions: int) -> list[list[Activation]]:
    usual = _USUAL.get(call.op, ["sigmoid", "tanh", "tanh"])
    names = [name.lower() for name in call.get("activations") or usual * directions]
    alphas = _parameters(names, call.get("activation_alpha", []), _ALPHAS)
    betas = _parameters(names, call.get("activation_beta", []), _BETAS)
    limit = call.get("clip", np.inf)
    if limit <= 0:
        raise Undefined("clip is not positive")

    def bound(name: str, alpha: float | None, beta: float | None) -> Activation:
        return lambda x: call.near(
            _FUNCTIONS[name](call.near(np.clip(x, -limit, limit)), alpha, beta), ACTIVATION_ERROR
        )

    functions = list(map(bound, names, alphas, betas))
    return [functions[at * len(usual) : (at + 1) * len(usual)] for at in range(directions)]


def _weights(call: Invocation, w: Array, r: Array, bias: Array | None, peepholes: Array | None) -> list[_Weights]:
    directions, rows, hidden = r.shape
    biases = np.zeros((directions, 2, rows)) if bias is None else bias.reshape(directions, 2, rows)
    holes = np.zeros((directions, 3, hidden)) if peepholes is None else peepholes.reshape(directions, 3, hidden)
    return list(map(_Weights, w, r, biases, holes, _activations(call, directions)))


def _plain_cell(call: Invocation, own: _Weights) -> Cell:
    return lambda x, state: [own.activations[0](x @ own.w.T + state[0] @ own.r.T + own.bias.sum(0))]


def _gru_cell(call: Invocation, own: _Weights) -> Cell:
    f, g = own.activations

    def step(x: Array, state: list[Array]) -> list[Array]:
        from_x = np.split(x @ own.w.T + own.bias[0], 3, -1)
        from_h = np.split(state[0] @ own.r.T + own.bias[1], 3, -1)
        update, reset = f(from_x[0] + from_h[0]), f(from_x[1] + from_h[1])
        if call.get("linear_before_reset"):
            recalled = reset * from_h[2]
        else:
            recalled = (reset * state[0]) @ np.split(own.r, 3)[2].T + np.split(own.bias[1], 3)[2]
        return [(1 - update) * g(from_x[2] + recalled) + update * state[0]]

    return step


def _lstm_cell(call: Invocation, own: _Weights) -> Cell:
    f, g, h = own.activations

    def step(x: Array, state: list[Array]) -> list[Array]:
        hidden, cell = state
        into, out, forget, new = np.split(x @ own.w.T + hidden @ own.r.T + own.bias.sum(0), 4, -1)
        admitted = f(into + own.peepholes[0] * cell)
        kept = 1 - admitted if call.get("input_forget") else f(forget + own.peepholes[2] * cell)
        cell = kept * cell + admitted * g(new)
        # The spec does not say whether the cell counts as an activation's input, and so is clipped.
        shown = np.where(np.abs(cell) > call.get("clip", np.inf), np.nan, cell)
        return [f(out + own.peepholes[1] * cell) * h(shown), cell]

    return step


def _one_way(cell: Cell, x: Array, lengths: Array, initial: list[Array], backwards: bool) -> list[Array]:
    """Every step's hidden values, which are 0 past a sequence's end, and then the last state."""
    state, y = initial, np.zeros((len(x), *initial[0].shape))
    for time in range(len(x))[:: -1 if backwards else 1]:
        running = (time < lengths)[:, None]
        state = [np.where(running, new, old) for new, old in zip(cell(x[time], state), state, strict=True)]
        y[time] = np.where(running, state[0], 0)
    # The last state of an empty sequence is the initial one, or zero.
    return [y, *(np.where((lengths == 0)[:, None] & (each != 0), np.nan, each) for each in state)]


def _storing(call: Invocation, cell: Cell) -> Cell:
    """A kernel in half precision rounds its sums and its state at every step."""
    dtype = call.dtypes[0]
    if dtype is None or dtype.itemsize != 2:
        return cell
    return lambda x, state: [call.near(each, 2 * epsilon(dtype) * (1 + np.abs(each))) for each in cell(x, state)]


def _unrolled(call: Invocation, cells: list[Cell], x: Array, lengths: Array | None, states: list[Array]) -> list[Array]:
    lengths = np.full(x.shape[1], len(x)) if lengths is None else lengths
    ways = []
    for at, cell in enumerate(cells):
        backwards = at == 1 or call.get("direction") == "reverse"
        ways.append(_one_way(_storing(call, cell), x, lengths, [each[at] for each in states], backwards))
    y, *last = (np.stack(each) for each in zip(*ways, strict=True))
    return [y.swapaxes(0, 1), *last]


def _initial(given: Sequence[Array | None], x: Array, r: Array) -> list[Array]:
    return [np.zeros((len(r), x.shape[1], r.shape[2])) if each is None else each for each in given]


def _padded(inputs: Sequence[Array | None], count: int) -> list[Any]:
    return [*inputs, *[None] * (count - len(inputs))]


def _results(call: Invocation, results: list[Array]) -> list[Array]:
    return [np.ma.array(call.near(each, ACTIVATION_ERROR), mask=np.isnan(each)) for each in results]


@kernel("RNN", "GRU", "LSTM")
def _recurrent(call: Invocation, x: Array, w: Array, r: Array, *optional: Array | None) -> list[Array]:
    bias, lengths, hidden, cell, peepholes = _padded(optional, 5)
    states = [hidden, cell] if call.op == "LSTM" else [hidden]
    if batch_first := call.get("layout"):
        x, states = x.swapaxes(0, 1), [None if each is None else each.swapaxes(0, 1) for each in states]
    make = {"RNN": _plain_cell, "GRU": _gru_cell, "LSTM": _lstm_cell}[call.op]
    cells = [make(call, own) for own in _weights(call, w, r, bias, peepholes)]
    y, *last = _unrolled(call, cells, x, lengths, _initial(states, x, r))
    return _results(call, [y.transpose(2, 0, 1, 3), *(e.swapaxes(0, 1) for e in last)] if batch_first else [y, *last])


@kernel("com.microsoft:AttnLSTM")
def _attention_lstm(call: Invocation, x: Array, w: Array, r: Array, *optional: Array | None) -> list[Array]:
    bias, lengths, hidden, cell, peepholes, query, key, v, memory, memory_lengths, projection = _padded(optional, 11)
    visible = True if memory_lengths is None else np.arange(memory.shape[1]) < memory_lengths[:, None]

    def attending(at: int, own: _Weights) -> Cell:
        inner, keys = _lstm_cell(call, own), memory @ key[at]

        def step(x: Array, state: list[Array]) -> list[Array]:
            hidden, cell = inner(np.concatenate([x, state[2]], -1), state[:2])
            scores = np.tanh(keys + (hidden @ query[at])[:, None]) @ v[at]
            context = (softmax(np.where(visible, scores, -np.inf))[..., None] * memory).sum(1)
            return [hidden, cell, context if projection is None else np.hstack([hidden, context]) @ projection[at]]

        return step

    cells = [attending(at, own) for at, own in enumerate(_weights(call, w, r, bias, peepholes))]
    attention = np.zeros((len(w), x.shape[1], w.shape[2] - x.shape[2]))
    return _results(call, _unrolled(call, cells, x, lengths, _initial([hidden, cell, attention], x, r))[:3])


def _dequantized(weights: Array, scale: Array, zero: Array) -> Array:
    if zero.ndim == 2 and (zero != (0 if zero.dtype == np.int8 else zero.flat[0])).any():
        raise Undefined("the kernel takes one zero point for all channels")
    scale, zero = (each.reshape(len(weights), 1, -1) for each in (scale, zero))
    return np.asarray((weights.astype(np.float64) - zero) * scale).swapaxes(1, 2)


def _half_a_step(values: Array) -> float:
    known = values[np.isfinite(values)]
    return float(known.max(initial=0) - known.min(initial=0)) / 510


@kernel("com.microsoft:DynamicQuantizeLSTM")
def _quantized_lstm(call: Invocation, x: Array, w: Array, r: Array, *others: Any) -> list[Array]:
    """The kernel rounds its input and state to 8 bits, in groups of rows that depend on the number of threads."""
    bias, lengths, hidden, cell, peepholes, *quantization = others
    real_w, real_r = _dequantized(w, *quantization[:2]), _dequantized(r, *quantization[2:])
    weights, states = _weights(call, real_w, real_r, bias, peepholes), _initial([hidden, cell], x, real_r)
    results = _unrolled(call, [_lstm_cell(call, own) for own in weights], x, lengths, states)
    if w.dtype == np.int8 and max(np.abs(each.astype(int)).max(initial=0) for each in (w, r)) > 64:
        raise Arbitrary("sums of 8-bit products saturate on some processors", *results)
    if not np.isfinite(x).all() or "thresholdedrelu" in map(str.lower, call.get("activations", [])):
        raise Arbitrary("rounding to 8 bits may change it without bound", *results)
    if not (call.tie or call.scatter):
        return _results(call, results)
    rng, x_step = np.random.default_rng(0), _half_a_step(x)

    def rounding(inner: Cell) -> Cell:
        def moved(values: Array, step: float) -> Array:
            return np.asarray(values + step * rng.choice([-1, 1], values.shape))

        return lambda x, state: inner(moved(x, x_step), [moved(state[0], _half_a_step(state[0])), state[1]])

    cells = [rounding(_lstm_cell(call, own)) for own in weights]
    trials = [_unrolled(call, cells, x, lengths, states) for _ in range(_ROUNDING_TRIALS)]
    errors = [np.abs(np.stack(moved) - result) for result, *moved in zip(results, *trials, strict=True)]
    slacks = [2 * np.fmax.reduce(each, (0, -1), initial=0)[..., None] for each in errors]
    return _results(call, list(map(call.near, results, slacks)))
