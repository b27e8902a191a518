"""The operators of com.microsoft.nchwc. Their block depends on the processor, so what depends on the block is open."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, kernel, open_where
from ortfuzz.oracles.reference.kernels.convolutions import fused_conv
from ortfuzz.oracles.reference.kernels.resizing import upsample
from ortfuzz.oracles.reference.kernels.windows import average_pool, global_pool, max_pool

_DOMAIN = "com.microsoft.nchwc"
_PER_CHANNEL: dict[str, Callable[[Invocation, Array], Array]] = {
    "AveragePool": average_pool,
    "MaxPool": lambda call, x: max_pool(call, x)[0],
    "GlobalAveragePool": global_pool,
    "GlobalMaxPool": global_pool,
    "Upsample": upsample,
}


def _blocks(count: int, block: int) -> int:
    if count % block:
        raise Undefined("whether the channels fill their blocks depends on the processor")
    return count // block


def _plain(x: Array, block: int) -> Array:
    return np.moveaxis(x.reshape(len(x), _blocks(x.shape[1], block), *x.shape[2:], block), -1, 2).reshape(x.shape)


def _blocked(x: Array, block: int) -> Array:
    return np.moveaxis(x.reshape(len(x), _blocks(x.shape[1], block), block, *x.shape[2:]), 2, -1).reshape(x.shape)


def _with_either_block(function: Callable[..., Array], call: Invocation, *operands: Array | None) -> Array:
    narrow, wide = (function(call, block, *operands) for block in (8, 16))
    if narrow.shape != wide.shape:
        raise Undefined("the output's shape depends on the processor")
    same = np.isclose(np.asarray(narrow), np.asarray(wide), 1e-9, 1e-12, equal_nan=True)
    return open_where(~same | np.ma.getmaskarray(narrow) | np.ma.getmaskarray(wide), np.asarray(narrow))


def _per_channel(call: Invocation, block: int, x: Array) -> Array:
    return _blocked(_PER_CHANNEL[call.op](call, _plain(x, block)), block)


def _reorder_input(call: Invocation, block: int, x: Array) -> Array:
    x = np.moveaxis(x, -1, 1) if call.get("channels_last") else x
    return _blocked(np.pad(x, [(0, 0), (0, -x.shape[1] % block), (0, 0), (0, 0)]), block)


def _reorder_output(call: Invocation, block: int, x: Array) -> Array:
    if x.shape[1] - call.get("channels") >= block:
        raise Undefined("whether a whole block is spare depends on the processor")
    x = _plain(x, block)[:, : call.get("channels")]
    return np.moveaxis(x, 1, -1) if call.get("channels_last") else x


def _conv(call: Invocation, block: int, x: Array, w: Array, bias: Array | None = None, z: Array | None = None) -> Array:
    """The weights have a block of filters last, and before it one of channels, if a group has that many."""
    inner = block if w.shape[1] >= block else 1
    stored = w.reshape(_blocks(len(w), block), _blocks(w.shape[1], inner), *w.shape[2:], inner, block)
    w = stored.transpose(0, 5, 1, 4, 2, 3).reshape(w.shape)
    x = _plain(x, block) if x.shape[1] >= block else x
    return _blocked(fused_conv(call, x, w, bias, None if z is None else _plain(z, block)), block)


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(_PER_CHANNEL, _per_channel),
    "ReorderInput": _reorder_input,
    "ReorderOutput": _reorder_output,
    "Conv": _conv,
}
for _op, _function in _FUNCTIONS.items():
    kernel(f"{_DOMAIN}:{_op}")(partial(_with_either_block, _function))
