"""Recurrent layers."""

import math
from typing import NamedTuple

import numpy as np

from ortfuzz.generators.dtypes import FLOAT, FLOAT16, INT8, UINT8
from ortfuzz.generators.operators import operator
from ortfuzz.generators.operators.entries.heads import known
from ortfuzz.generators.operators.entries.vocabulary import floats
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Size

_GATES = {"RNN": 1, "GRU": 3}
_USUAL_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"]}
_WITH_BETA = ("Affine", "ScaledTanh", "HardSigmoid")
_WITH_ALPHA = (*_WITH_BETA, "LeakyRelu", "ThresholdedRelu", "Elu")
_ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus", *_WITH_ALPHA)
# Those that no layer has by default, after one that each has.
CODES = {"activations": ("Tanh", *(name for name in _ACTIVATIONS if name not in ("Tanh", "Sigmoid")))}
_STEPS, _BATCH, _WIDTH, _DEPTH = Size(most=7), Size(most=17), Size(most=65), Size(1, most=17)
_HIDDEN = (2, 1, 1, 3, 3, 4, 5, 8, 9, 16, 17, 33)


class Layer(NamedTuple):
    directions: int
    steps: int
    batch: int
    width: int
    hidden: int
    batch_first: bool

    @property
    def state(self) -> tuple[int, int, int]:
        lead = (self.batch, self.directions) if self.batch_first else (self.directions, self.batch)
        return *lead, self.hidden


def _span(summands: int) -> tuple[float, float]:
    """Larger weights saturate the gates, or make the recurrence chaotic."""
    bound = 1.5 / math.sqrt(max(summands, 1))
    return -bound, bound


def _activations(n: Node, directions: int) -> None:
    usual = _USUAL_ACTIVATIONS.get(n.op, ["Sigmoid", "Tanh", "Tanh"]) * directions
    chosen = n.choose("activations are given", False, False, True)
    drawn = [n.choose(f"activation {at}", *[name] * 8, *_ACTIVATIONS) for at, name in enumerate(usual) if chosen]
    names = n.argument("activations", drawn, present=chosen)
    # RNN's default has two, whatever its direction.
    counts = (len(usual), 2 if n.op == "RNN" else len(usual))
    n.require(names is None or len(names) in counts, "activations must have one for each gate and direction")
    for name, takers in (("activation_alpha", _WITH_ALPHA), ("activation_beta", _WITH_BETA)):
        if count := sum(each in takers for each in drawn):
            has_defaults = not {"Affine", "ScaledTanh"} & {*drawn}
            given = not (has_defaults and n.rarely(f"default {name}", 4))
            n.argument(name, floats(n, name, count, 0.1, 1.2), present=given)


def _layer(n: Node, gates: int) -> Layer:
    directions = 2 if n.mode("direction", "forward", "reverse", "bidirectional") == "bidirectional" else 1
    batch_first = not n.domain and bool(n.argument("layout", *[0] * 15, 1))
    dtypes = () if n.rarely("any type", 12) else (FLOAT, FLOAT16)
    # One special value would spoil the scale by which all are quantized.
    span = (-2, 2) if n.op == "DynamicQuantizeLSTM" else None
    x = n.tensor(0, (_BATCH, _STEPS, _WIDTH) if batch_first else (_STEPS, _BATCH, _WIDTH), dtype=dtypes, span=span)
    steps, batch = (x[1], x[0]) if batch_first else x[:2]
    hidden = n.argument("hidden_size", *_HIDDEN, present=bool(n.domain) or not n.rarely("no hidden_size", 50))
    if hidden is None:
        n.assume(not n.domain)
        hidden = n.tensor(1, (directions, Size(multiple=gates, least=1, most=12), x[2]), span=_span(x[2]))[1] // gates
    _activations(n, directions)
    n.argument("clip", 1.0, 0.5, 2.0, 3.0, present=n.rarely("clips", 4))
    layer = Layer(directions, steps, batch, x[2], hidden, batch_first)
    n.output(0, (batch, steps, directions, hidden) if batch_first else (steps, directions, batch, hidden))
    for slot in (1, 2) if gates == 4 else (1,):
        n.output(slot, layer.state)
    return layer


def _optional_inputs(n: Node, layer: Layer, gates: int) -> None:
    n.tensor(3, (layer.directions, 2 * gates * layer.hidden), span=(-1, 1))
    n.tensor(5, layer.state, span=(-1, 1))
    if gates == 4:
        n.tensor(6, layer.state, span=(-2, 2))
        n.tensor(7, (layer.directions, 3 * layer.hidden), span=(-1, 1))
        n.flag("input_forget")
    shortest = 0 if n.op != "AttnLSTM" and n.rarely("empty sequences", 3) else min(1, layer.steps)
    n.tensor(4, (layer.batch,), within=(0, layer.steps), span=(shortest, layer.steps))


@operator("RNN GRU LSTM", weight=24)
def recurrent(n: Node) -> None:
    gates = _GATES.get(n.op, 4)
    layer = _layer(n, gates)
    for slot, columns in ((1, layer.width), (2, layer.hidden)):
        n.tensor(slot, (layer.directions, gates * layer.hidden, columns), span=_span(columns))
    if n.op == "GRU":
        n.flag("linear_before_reset")
    _optional_inputs(n, layer, gates)


@operator("com.microsoft.DynamicQuantizeLSTM", weight=12)
def quantized_lstm(n: Node) -> None:
    layer = _layer(n, 4)
    per_tensor, per_channel = (layer.directions,), (layer.directions, 4 * layer.hidden)
    signed = n.choose("signed", False, True)
    dtype, middle = (INT8, 0) if signed else (UINT8, 128)
    for slot, rows in ((1, layer.width), (2, layer.hidden)):
        # Without VNNI, sums of larger signed products saturate.
        n.tensor(slot, (layer.directions, rows, 4 * layer.hidden), span=(-63, 63) if signed else (0, 255), dtype=dtype)
        largest = _span(rows)[1] / 100
        scales = n.tensor(6 + 2 * slot, per_tensor, per_channel, span=(largest / 4, largest))
        low, high = middle - 20, middle + 20
        if len(scales) == 2:
            low = high = 0 if signed else n.choose(f"zero point {slot}", 128, 100, 140)
        n.tensor(7 + 2 * slot, scales, span=(low, high))
        if len(scales) == 2 and (zeros := known(n, 7 + 2 * slot)) is not None:
            beyond = zeros.any() if n.dtype(slot) == INT8 else np.unique(zeros).size > 1
            source = "contrib_ops/cpu/quantization/dynamic_quantize_lstm.cc"
            n.limit(beyond, "takes one zero point for all channels, and only 0 if they are signed", source)
    _optional_inputs(n, layer, 4)


@operator("com.microsoft.AttnLSTM", weight=10)
def attention_lstm(n: Node) -> None:
    layer = _layer(n, 4)
    directions, hidden = layer.directions, layer.hidden
    n.require(all(n.has(slot, True) for slot in range(8, 12)), "QW, MW, V and M must be given")
    _, memory_steps, depth = n.tensor(11, (layer.batch, Size(1, most=9), _DEPTH), span=(-2, 2))
    size = n.tensor(8, (directions, hidden, _DEPTH), span=_span(hidden))[2]
    n.tensor(9, (directions, depth, size), span=_span(depth))
    n.tensor(10, (directions, size), span=(-2, 2))
    projection = n.tensor(13, (directions, depth + hidden, _DEPTH), span=_span(depth + hidden))
    width = layer.width + (projection[2] if projection else depth)
    n.tensor(1, (directions, 4 * hidden, width), span=_span(width))
    n.tensor(2, (directions, 4 * hidden, hidden), span=_span(hidden))
    n.tensor(12, (layer.batch,), within=(1, memory_steps))
    _optional_inputs(n, layer, 4)
    empty = (lengths := known(n, 4)) is not None and not lengths.all()
    n.limit(empty, "takes no sequence of length 0", "contrib_ops/cpu/attnlstm/deep_cpu_attn_lstm.cc")
