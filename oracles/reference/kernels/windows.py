"""Convolutions and pools."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ortfuzz.generators.operators.entries.windows import Slide, slides
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, kernel, open_where


def slides_of(call: Invocation, sizes: Sequence[int], window: Sequence[int]) -> list[Slide]:
    result = slides(call.attributes, sizes, window)
    for each in result:
        # One spare element is left over at the end, however the halves are rounded.
        if each.before + each.after < -1:
            raise Undefined("the spec's formula gives negative padding")
        if each.ceil_mode and call.get("auto_pad") == "VALID" and each.room % each.stride:
            raise Undefined("the spec and onnx's shape inference disagree on ceil_mode with auto_pad")
        if each.drops_last and call.opset < 22:
            raise Undefined("a last window that starts in the padding is dropped only from opset 22")
    return [each._replace(before=0, after=-1) if each.before < 0 else each for each in result]


def at_end(indices: Iterable[int | slice]) -> Any:
    """An index for the last axes."""
    return ..., *indices


def _coordinates(slide: Slide) -> Array:
    """What each tap of each window reads."""
    return np.arange(slide.steps)[:, None] * slide.stride + np.arange(slide.taps) * slide.dilation - slide.before


def windows(x: Array, axes: Sequence[Slide], fill: float = 0) -> Array:
    """A view with the axes: batch, channels, those of the output, and those of the window."""
    lengths = [max((each.steps - 1) * each.stride + each.reach, each.before + each.size) for each in axes]
    padded = np.full((*x.shape[:2], *lengths), fill, x.dtype)
    padded[at_end(slice(each.before, each.before + each.size) for each in axes)] = x
    spatial = list(zip(axes, padded.strides[2:], strict=True))
    shape = *x.shape[:2], *(each.steps for each in axes), *(each.taps for each in axes)
    strides = *(each.stride * step for each, step in spatial), *(each.dilation * step for each, step in spatial)
    return np.lib.stride_tricks.as_strided(padded, shape, (*padded.strides[:2], *strides), writeable=False)


def _counts(axes: Sequence[Slide], *, with_padding: bool = False) -> Array:
    """The number of taps of each window that are inside the input."""
    counts = []
    for each in axes:
        low, high = (-each.before, each.size + each.after) if with_padding else (0, each.size)
        counts.append(((_coordinates(each) >= low) & (_coordinates(each) < high)).sum(1))
    return np.asarray(reduce(np.multiply.outer, counts))


def with_bias(total: Array, bias: Array | None) -> Array:
    return total if bias is None else total + bias.reshape(-1, *(1,) * (total.ndim - 2))


@kernel("Conv")
def conv(call: Invocation, x: Array, weights: Array, bias: Array | None = None) -> Array:
    axes, groups, filters = slides_of(call, x.shape[2:], weights.shape[2:]), call.get("group", 1), len(weights)
    view, sizes = windows(x, axes), [each.steps for each in axes]
    total = np.zeros((len(x), groups, filters // groups, math.prod(sizes)))
    for tap in np.ndindex(weights.shape[2:]):
        patch = view[at_end(tap)].reshape(len(x), groups, weights.shape[1], math.prod(sizes))
        total += weights[at_end(tap)].reshape(groups, filters // groups, weights.shape[1]) @ patch
    result = with_bias(total.reshape(len(x), filters, *sizes), bias)
    if np.isfinite(weights).all():
        return result
    # A kernel may skip the padding, or multiply it.
    return open_where(_counts(axes) < math.prod(weights.shape[2:]), result)


def _pool_axes(call: Invocation, x: Array) -> tuple[list[Slide], tuple[int, ...]]:
    """With the positions of the window's axes in a view."""
    return slides_of(call, x.shape[2:], call.get("kernel_shape")), tuple(range(2 - x.ndim, 0))


@kernel("AveragePool")
def average_pool(call: Invocation, x: Array) -> Array:
    """The channels come first. A window of padding alone has no average, and is masked."""
    axes, window = _pool_axes(call, x)
    counts = _counts(axes, with_padding=bool(call.get("count_include_pad")))
    return open_where(counts == 0, windows(x, axes).sum(window) / np.maximum(counts, 1))


@kernel("MaxPool")
def max_pool(call: Invocation, x: Array) -> list[Array]:
    axes, window = _pool_axes(call, x)
    view, empty = windows(x.astype(np.float64), axes, -np.inf), _counts(axes) == 0
    largest = view.max(window)
    results = [open_where(empty, np.where(empty, 0, largest).astype(x.dtype))]
    if call.output_count > 1:
        plane = math.prod(x.shape[2:])
        within = np.arange(plane).reshape(x.shape[2:], order="F" if call.get("storage_order") else "C")
        planes = np.arange(len(x) * x.shape[1]).reshape(*x.shape[:2], *(1,) * len(axes))
        places = windows(planes * plane + within, axes, -1)
        hits = (view == np.expand_dims(largest, window)) & (places >= 0)
        # The spec does not say which of equal maxima is selected.
        results.append(open_where(hits.sum(window) != 1, np.where(hits, places, 0).max(window)))
    return results


def _norm(call: Invocation, x: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray((np.abs(x) ** call.get("p", 2)).sum(axes) ** (1 / call.get("p", 2)))


@kernel("LpPool")
def _lp_pool(call: Invocation, x: Array) -> Array:
    axes, window = _pool_axes(call, x)
    return _norm(call, windows(x, axes), window)


@kernel("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(call: Invocation, x: Array) -> Array:
    spatial = tuple(range(2, x.ndim))
    if 0 in x.shape[2:]:
        raise Undefined("there is nothing to pool")
    if call.op == "GlobalLpPool":
        return np.expand_dims(_norm(call, x, spatial), spatial)
    return np.asarray(x.max(spatial, keepdims=True) if call.op == "GlobalMaxPool" else x.mean(spatial, keepdims=True))


@kernel("com.microsoft:NhwcMaxPool")
def _channels_last_max_pool(call: Invocation, x: Array) -> Array:
    pooled: Array = max_pool(call, np.moveaxis(x, -1, 1))[0]
    return np.moveaxis(pooled, 1, -1)


@kernel("com.microsoft:MaxpoolWithMask")
def _masked_max_pool(call: Invocation, x: Array, mask: Array) -> Array:
    kept = mask != 0
    unmasked: Array = max_pool(call, x)[0]
    if kept.all():
        return unmasked
    if mask.shape[:2] != (1, 1) or not kept.flat[0] or (kept[..., 1:] > kept[..., :-1]).any():
        raise Arbitrary("only one mask, of padding at the end, has a known meaning", unmasked)
    largest = max_pool(call, np.where(kept, x, -np.inf))[0]
    return open_where(np.isneginf(np.asarray(largest)), largest)


@kernel("MaxUnpool")
def _max_unpool(call: Invocation, x: Array, indices: Array, shape: Array | None = None) -> Array:
    axes = slides(call.attributes, x.shape[2:], call.get("kernel_shape"))
    sizes = [(each.size - 1) * each.stride + each.taps - each.before - each.after for each in axes]
    result = np.zeros((*x.shape[:2], *sizes) if shape is None else tuple(shape))
    result.flat[indices.ravel()] = x.ravel()
    # Of several values for one place, any may stay.
    return open_where(np.bincount(indices.ravel(), minlength=result.size).reshape(result.shape) > 1, result)
