"""Convolutions and pools."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, kernel


class _Windows:
    """The input coordinates that each tap of a sliding window reads."""

    def __init__(self, call: Invocation, sizes: Sequence[int], window: Sequence[int]) -> None:
        rank, auto = len(sizes), call.get("auto_pad", "NOTSET")
        pads = call.get("pads") or [0] * 2 * rank
        self.window, self.sizes = window, sizes
        self.dilations = call.get("dilations") or [1] * rank
        self.starts: list[Array] = []
        self.padded: list[tuple[int, int]] = []
        for axis, (size, stride) in enumerate(zip(sizes, call.get("strides") or [1] * rank, strict=True)):
            reach = (window[axis] - 1) * self.dilations[axis] + 1
            before, after = pads[axis], pads[axis + rank]
            if auto.startswith("SAME"):
                total = (-(-size // stride) - 1) * stride + reach - size
                if total < 0:
                    raise Undefined("the spec's formula gives negative padding")
                before = total // 2 if auto == "SAME_UPPER" else total - total // 2
                after = total - before
            room = size + before + after - reach
            if call.get("ceil_mode") and auto == "VALID" and room % stride:
                raise Undefined("the spec and onnx's shape inference disagree on ceil_mode with auto_pad")
            count = (-(-room // stride) if call.get("ceil_mode") else room // stride) + 1
            if call.get("ceil_mode") and (count - 1) * stride >= size + before:
                if call.opset < 22:
                    raise Undefined("a last window that starts in the padding is dropped only from opset 22")
                count -= 1
            self.starts.append(np.arange(count) * stride - before)
            self.padded.append((-before, size + after))

    def taps(self, x: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each tap: the values it reads, and where it is inside the input and inside the padding."""
        for offset in itertools.product(*map(range, self.window)):
            grid = np.ix_(
                *(start + at * gap for start, at, gap in zip(self.starts, offset, self.dilations, strict=True))
            )
            inside = in_padding = np.array(True)
            for coordinate, size, (low, high) in zip(grid, self.sizes, self.padded, strict=True):
                inside = inside & (coordinate >= 0) & (coordinate < size)
                in_padding = in_padding & (coordinate >= low) & (coordinate < high)
            yield x[(..., *(c % size for c, size in zip(grid, self.sizes, strict=True)))], inside, in_padding


@kernel("Conv")
def conv(call: Invocation, x: Array, weights: Array, bias: Array | None = None) -> Array:
    groups, filters = call.get("group", 1), weights.shape[0]
    taps = weights.reshape(groups, filters // groups, weights.shape[1], math.prod(weights.shape[2:]))
    total = np.zeros(())
    for tap, (values, inside, _) in enumerate(_Windows(call, x.shape[2:], weights.shape[2:]).taps(x)):
        patch = np.where(inside, values, 0).reshape(len(x), groups, weights.shape[1], inside.size)
        total = total + (taps[:, :, :, tap] @ patch).reshape(len(x), filters, *inside.shape)
    return total if bias is None else total + bias.reshape(-1, *(1,) * (x.ndim - 2))


@kernel("AveragePool")
def _average_pool(call: Invocation, x: Array) -> Array:
    taps = list(_Windows(call, x.shape[2:], call.get("kernel_shape")).taps(x))
    count = np.sum([padded if call.get("count_include_pad") else inside for _, inside, padded in taps], 0)
    if not count.all():
        raise Undefined("a window holds padding alone")
    return np.asarray(np.sum([np.where(inside, values, 0) for values, inside, _ in taps], 0) / count)


@kernel("MaxPool")
def _max_pool(call: Invocation, x: Array) -> list[Array]:
    windows = _Windows(call, x.shape[2:], call.get("kernel_shape"))
    candidates = np.stack([np.where(inside, values, -np.inf) for values, inside, _ in windows.taps(x)])
    largest = candidates.max(0)
    if np.isneginf(largest).any():
        raise Undefined("a window holds padding alone")
    if call.output_count == 1:
        return [largest.astype(x.dtype)]
    if call.get("storage_order") or ((candidates == largest).sum(0) > 1).any():
        raise Undefined("the index of a tied or column-major maximum is not fixed")
    places = np.stack([values for values, _, _ in windows.taps(np.arange(x.size).reshape(x.shape))])
    return [largest.astype(x.dtype), np.take_along_axis(places, candidates.argmax(0)[None], 0)[0]]
