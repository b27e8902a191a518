"""Operators that reshape, cut, join or pad, and compute no element."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ortfuzz.generators.operators.entries.slicing import sliced
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, kernel, padded


def _listed(call: Invocation, name: str, operand: Array | None) -> Any:
    """A list that is an input, or at an older opset an attribute. None if it is absent."""
    return call.get(name) if operand is None else operand.ravel().tolist()


def distinct_axes(axes: Sequence[int] | None, rank: int) -> list[int]:
    """All of them by default."""
    chosen = list(range(rank)) if axes is None else [axis % rank for axis in axes]
    if len(set(chosen)) < len(chosen):
        raise Undefined("an axis is repeated")
    return chosen


def _zero(x: Array) -> Any:
    return "" if x.dtype == object else np.zeros((), x.dtype)


@kernel("Shape")
def _shape(call: Invocation, x: Array) -> Array:
    return np.array(x.shape[call.get("start") : call.get("end")], np.int64)


@kernel("Size")
def _size(call: Invocation, x: Array) -> Array:
    return np.array(x.size, np.int64)


@kernel("Reshape")
def _reshape(call: Invocation, x: Array, shape: Array | None = None) -> Array:
    sizes = _listed(call, "shape", shape)
    sizes = sizes if call.get("allowzero") else [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if -1 in sizes and 0 in sizes:
        raise Undefined("beside an empty axis, -1 may stand for any size")
    return np.asarray(x.reshape(sizes))


@kernel("Flatten")
def _flatten(call: Invocation, x: Array) -> Array:
    axis = call.get("axis", 1)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("Squeeze")
def _squeeze(call: Invocation, x: Array, axes: Array | None = None) -> Array:
    given = _listed(call, "axes", axes)
    return x.squeeze(None if given is None else tuple({axis % x.ndim for axis in given}))


@kernel("Unsqueeze", "com.microsoft:ExpandDims")
def _unsqueeze(call: Invocation, x: Array, axes: Array | None = None) -> Array:
    return np.expand_dims(x, tuple(_listed(call, "axes", axes)))


@kernel("Transpose")
def _transpose(call: Invocation, x: Array) -> Array:
    return np.asarray(x.transpose(call.get("perm")))


@kernel("Expand")
def _expand(call: Invocation, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.tolist())))


@kernel("Tile")
def _tile(call: Invocation, x: Array, repeats: Array) -> Array:
    return np.tile(x, repeats.tolist())


@kernel("DepthToSpace")
def _depth_to_space(call: Invocation, x: Array) -> Array:
    block = call.get("blocksize")
    batch, depth, height, width = x.shape[0], x.shape[1] // block**2, *x.shape[2:]
    if call.get("mode") == "CRD":
        blocks = x.reshape(batch, depth, block, block, height, width)
    else:
        blocks = np.moveaxis(x.reshape(batch, block, block, depth, height, width), 3, 1)
    return blocks.transpose(0, 1, 4, 2, 5, 3).reshape(batch, depth, height * block, width * block)


@kernel("SpaceToDepth")
def _space_to_depth(call: Invocation, x: Array) -> Array:
    block = call.get("blocksize")
    batch, depth, height, width = *x.shape[:2], x.shape[2] // block, x.shape[3] // block
    blocks = x.reshape(batch, depth, height, block, width, block).transpose(0, 1, 3, 5, 2, 4)
    blocks = blocks if call.get("mode") == "CRD" else np.moveaxis(blocks, 1, 3)
    return blocks.reshape(batch, depth * block**2, height, width)


@kernel("com.microsoft:UnfoldTensor")
def _unfold(call: Invocation, x: Array) -> Array:
    axis, size = call.get("dim", -1) % x.ndim, call.get("size")
    starts = np.arange(0, x.shape[axis] - size + 1, call.get("step", 1))
    return np.moveaxis(x.take(starts[:, None] + np.arange(size), axis), axis + 1, -1)


@kernel("Concat")
def _concat(call: Invocation, *parts: Array) -> Array:
    return np.asarray(np.concatenate(parts, call.get("axis", 1)))


@kernel("Split")
def _split(call: Invocation, x: Array, split: Array | None = None) -> list[Array]:
    axis, sizes = call.get("axis", 0), _listed(call, "split", split)
    sizes = sizes or [-(-x.shape[axis] // call.output_count)] * call.output_count
    if sum(sizes[:-1]) > x.shape[axis]:
        raise Undefined("no parts are equal but for a smaller last one")
    return np.split(x, np.cumsum(sizes[:-1], dtype=int), axis)


@kernel("Slice", "DynamicSlice")
def _slice(call: Invocation, x: Array, *operands: Array | None) -> Array:
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = (_listed(call, *pair) for pair in zip(names, padded(operands, 4), strict=True))
    for axis, start, end, step in zip(distinct_axes(axes, x.ndim), starts, ends, steps or [1] * x.ndim, strict=False):
        if step < 0 and end in (2**31 - 1, 2**63 - 1):
            raise Undefined("the spec clamps this end to the last element, and ORT reads it as 'to the end' by design")
        taken = sliced(x.shape[axis], start, end, step)
        x = x[(*[slice(None)] * axis, slice(taken.start, None if taken.stop < 0 else taken.stop, step))]
    return x


def _cropped(x: Array, widths: Array) -> Array:
    ends = [max(size + min(after, 0), 0) for size, after in zip(x.shape, widths[:, 1], strict=True)]
    return x[tuple(slice(max(-before, 0), end) for before, end in zip(widths[:, 0], ends, strict=True))]


def _filled(x: Array, widths: Array, fill: Any) -> Array:
    """One side may crop more than the input holds, and so eat into the other side's padding."""
    added = widths.clip(0)
    grown = np.full(x.shape + added.sum(1), fill, x.dtype)
    grown[tuple(slice(before, before + size) for before, size in zip(added[:, 0], x.shape, strict=True))] = x
    return _cropped(grown, widths)


@kernel("Pad", "com.microsoft:Pad")
def _pad(
    call: Invocation, x: Array, pads: Array | None = None, fill: Array | None = None, axes: Array | None = None
) -> Array:
    if not x.ndim:
        return x
    widths, mode = np.zeros((x.ndim, 2), int), call.get("mode", "constant")
    widths[distinct_axes(_listed(call, "axes", axes), x.ndim)] = np.reshape(_listed(call, "pads", pads), (2, -1)).T
    if mode == "constant":
        return _filled(x, widths, call.get("value", _zero(x)) if fill is None else fill.reshape(()))
    result = np.pad(_cropped(x, widths), widths.clip(0), mode)
    if widths.min() >= 0:
        return np.asarray(result)
    # The spec does not say whether a border repeats elements that the other side crops.
    places = np.arange(x.size).reshape(x.shape)
    crop_first = np.pad(_cropped(places, widths), widths.clip(0), mode)
    return np.ma.array(result, mask=crop_first != _cropped(np.pad(places, widths.clip(0), mode), widths))


@kernel("CenterCropPad")
def _center_crop_pad(call: Invocation, x: Array, shape: Array) -> Array:
    widths = np.zeros((x.ndim, 2), int)
    for axis, size in zip(distinct_axes(call.get("axes"), x.ndim), shape.tolist(), strict=True):
        change = size - x.shape[axis]
        before = math.trunc(change / 2)
        widths[axis] = before, change - before
    return _filled(x, widths, _zero(x)) if x.ndim else x


@kernel("Crop")
def _crop(call: Invocation, x: Array) -> Array:
    left, top, right, bottom = call.get("border")
    rows, columns = call.get("scale") or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return x[:, :, top : top + rows, left : left + columns]


@kernel("Trilu", "com.microsoft:Trilu")
def _trilu(call: Invocation, x: Array, k: Array | None = None) -> Array:
    diagonals, edge = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None], 0 if k is None else k.item()
    return np.where(diagonals >= edge if call.get("upper", 1) else diagonals <= edge, x, _zero(x))


@kernel("ReverseSequence")
def _reverse_sequence(call: Invocation, x: Array, lengths: Array) -> Array:
    batch_axis = call.get("batch_axis", 1)
    sequences = x.swapaxes(0, batch_axis)
    times, ends = np.arange(sequences.shape[1]), lengths[:, None]
    sources = np.where(times < ends, ends - 1 - times, times)
    return np.asarray(sequences[np.arange(len(lengths))[:, None], sources].swapaxes(0, batch_axis))
