"""Causal depthwise convolutions that carry their history from call to call."""

import math

from ortfuzz.generators.operators import operator
from ortfuzz.generators.operators.entries.heads import BATCH, request_offsets, state_update_capacity, state_window
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Axes, Size

_CHANNELS, _TOKENS = Size(least=1, most=130), Size(most=130)
_USUAL = {
    "ndim": 1,
    "state_channels_last": -1,
    **dict.fromkeys(("input_channel_offset", "input_channels", "state_length", "state_update_capacity"), 0),
}


def _kernel(n: Node, channels: int, bias: int) -> int:
    """Returns the number of positions that the state holds."""
    taps = n.tensor(1, (channels, 1, Size(1, most=9)))[2]
    n.tensor(bias, (channels,))
    n.mode("activation", "silu", "swish", "none")
    dilation = n.argument("dilation", 2, 1, 3, 7, default=1)
    n.require(dilation >= 1, "dilation must be positive")
    return int((taps - 1) * dilation)


@operator("CausalConvWithState com.microsoft.CausalConvWithState", weight=6)
def causal_conv(n: Node) -> None:
    for name, usual in _USUAL.items():
        n.assume(n.argument(name, usual, default=usual) == usual)
    last = n.flag("channels_last")
    x = n.tensor(
        0, (BATCH, _TOKENS, Axes(1, each=Size(least=1, most=33), most=2)) if last else (BATCH, _CHANNELS, _TOKENS)
    )
    source = "contrib_ops/cuda/bert/causal_conv_with_state_validation.h"
    n.limit(not x[1 if last else 2], "takes no empty sequence", source, "cuda")
    reach = _kernel(n, math.prod(x[2:]) if last else x[1], 2)
    state = (*state_window(n), x[0], *((reach, *x[2:]) if last else (x[1], reach)))
    n.tensor(3, state)
    n.output(0, x)
    n.output(1, state)
    n.wants(2, False)


@operator("com.microsoft.VarlenCausalConvWithState", weight=6)
def packed_causal_conv(n: Node) -> None:
    tokens, channels = n.tensor(0, (_TOKENS._replace(low=1), _CHANNELS))
    batch = request_offsets(n, 2, min(n.choose("requests", 2, 1, 3, 5), tokens), tokens, least=1)
    state = n.tensor(4, (batch, channels, _kernel(n, channels, 3)))
    capacity = state_update_capacity(n, 5, batch)
    n.argument("group_size", 1)
    n.argument("delta_offset", 0)
    n.output(0, (tokens, channels))
    n.output(1, state)
    n.output(2, (batch, capacity, channels))
