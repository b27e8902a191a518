"""Operators that read an image at given points or in given boxes, and the one that selects boxes."""

import math

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, Unevaluable, kernel, open_where
from ortfuzz.oracles.reference.kernels.interpolation import (
    Taps,
    clamped,
    cubic_taps,
    gathered,
    is_short,
    linear_taps,
    single_taps,
    zero_outside,
)

_MOST_SAMPLES = 1 << 12


def _reflected(taps: Taps, size: int, *, about_centres: bool) -> Taps:
    period = max(2 * (size - 1 if about_centres else size), 1)
    indices, mirror = taps.indices % period, period if about_centres else period - 1
    return taps._replace(indices=np.where(indices < size, indices, mirror - indices))


def _grid_axis(call: Invocation, grid: Array, size: int) -> tuple[Taps, Array]:
    """With the points whose value is open."""
    mode, padding, aligned = call.get("mode", "linear"), call.get("padding_mode", "zeros"), call.get("align_corners")
    points = (grid + 1) / 2 * (size - 1) if aligned else ((grid + 1) * size - 1) / 2
    tied = (points % 1 == 0.5) & (grid * 64 % 1 == 0) & (np.abs(points) < 1024)
    outside = np.abs(grid) > 1
    points = np.where(tied, points, call.near(points, size * 2.0**-22))
    # The spec does not say whether a point is brought inside before its pixels are chosen, or they are afterwards.
    if mode == "nearest":
        taps, unsettled = single_taps(np.rint(points)), tied & outside & (padding == "reflection")
    elif mode.endswith("cubic"):
        taps, unsettled = cubic_taps(points, -0.75), outside & (padding == "border")
    else:
        taps, unsettled = linear_taps(points), np.zeros(grid.shape, bool)
    if padding == "reflection":
        return _reflected(taps, size, about_centres=bool(aligned)), unsettled
    return (clamped if padding == "border" else zero_outside)(taps, size), unsettled


@kernel("GridSample", "com.microsoft:GridSample")
def _grid_sample(call: Invocation, x: Array, grid: Array) -> Array:
    shape = *x.shape[:2], *grid.shape[1:-1]
    if 0 in x.shape[2:]:
        raise Undefined("there is nothing to sample")
    points = np.clip(np.nan_to_num(grid), -1e12, 1e12).reshape(len(x), math.prod(shape[2:]), grid.shape[-1])
    axes = [_grid_axis(call, points[..., -1 - at], size) for at, size in enumerate(x.shape[2:])]
    result = gathered(x, [taps for taps, _ in axes]).reshape(shape)
    unsettled = np.any([each for _, each in axes], 0).reshape(len(x), 1, *shape[2:])
    unsettled = unsettled | np.expand_dims(~np.isfinite(grid).all(-1), 1)
    return open_where(unsettled, result if x.dtype.kind == "f" else call.near(result).astype(x.dtype))


@kernel("AffineGrid")
def _affine_grid(call: Invocation, theta: Array, size: Array) -> Array:
    sizes, aligned = size[2:].tolist(), call.get("align_corners")
    lines = [np.linspace(-1, 1, each) if aligned else (2 * np.arange(each) + 1) / max(each, 1) - 1 for each in sizes]
    # Kernels reach a point by adding up steps.
    lines = [call.near(line, len(line) * 2.0**-24) for line in lines]
    positions = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)], -1)
    result = np.einsum("nij,...j->n...i", theta, positions)
    if aligned and 1 in sizes:
        raise Arbitrary("one pixel cannot be at both -1 and 1", result)
    return np.asarray(result)


def _bin_taps(call: Invocation, low: float, high: float, bins: int, size: int) -> Taps:
    """Along one axis of a region. The taps' axes are the bins, the samples in each, and the two pixels."""
    scale, exact = call.get("spatial_scale", 1.0), is_short(low, high, call.get("spatial_scale", 1.0))
    centred = call.opset >= 16 and call.get("coordinate_transformation_mode", "half_pixel") == "half_pixel"
    start, slack = low * scale - (0.5 if centred else 0), (abs(low) + abs(high)) * abs(scale) * 2.0**-22
    extent = (high - low) * scale if centred else max((high - low) * scale, 1)
    width = np.array(extent / bins)
    samples = call.get("sampling_ratio") or np.ceil(width if exact or extent == 1 else call.near(width, slack))
    if not samples <= _MOST_SAMPLES:
        raise Unevaluable("a region is too large")
    if samples < 0:
        raise Undefined("a region that ends before it starts has a negative number of samples")
    samples = int(samples)
    points = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / max(samples, 1)) * width
    points = points if exact and is_short(width / max(samples, 1)) else call.near(points, slack + 2.0**-22)
    indices, weights = clamped(linear_taps(np.clip(points, 0, size - 1)), size)
    return Taps(indices, weights * ((points >= -1) & (points <= size))[..., None])


@kernel("RoiAlign")
def _roi_align(call: Invocation, x: Array, rois: Array, images: Array) -> Array:
    height, width = call.get("output_height", 1), call.get("output_width", 1)
    if 0 in (*x.shape[2:], height, width):
        raise Undefined("there is nothing to pool")
    result, empty = np.zeros((len(rois), x.shape[1], height, width)), np.zeros((len(rois), 1, 1, 1), bool)
    for at, (left, top, right, bottom) in enumerate(rois.tolist()):
        rows = _bin_taps(call, top, bottom, height, x.shape[2])
        columns = _bin_taps(call, left, right, width, x.shape[3])
        terms = x[images[at]][:, rows.indices][..., columns.indices] * np.multiply.outer(rows.weights, columns.weights)
        samples = rows.indices.shape[1] * columns.indices.shape[1]
        empty[at] = not samples
        if samples:
            # In ONNX's tests the maximum is over the weighted pixels, and not over their sums.
            result[at] = terms.max((2, 3, 5, 6)) if call.get("mode") == "max" else terms.sum((2, 3, 5, 6)) / samples
    return open_where(empty, result)


def _bins(first: int, last: int, count: int) -> list[tuple[slice, bool]]:
    """Each bin's pixels, and whether a rounded bin size could move one of its ends."""
    extent = max(last - first + 1, 1)
    unsure = [at > 0 and at * extent % count == 0 and not is_short(extent / count) for at in range(count + 1)]
    ends = [(first + at * extent // count, first - (-(at + 1) * extent // count)) for at in range(count)]
    return [(slice(max(low, 0), max(high, 0)), any(unsure[at : at + 2])) for at, (low, high) in enumerate(ends)]


@kernel("MaxRoiPool")
def _max_roi_pool(call: Invocation, x: Array, rois: Array) -> Array:
    """As in Fast R-CNN, which the operator is from. A bin outside the image gives 0."""
    (height, width), scale = call.get("pooled_shape"), call.get("spatial_scale", 1.0)
    scaled = rois[:, 1:] * scale
    result = np.zeros((len(rois), x.shape[1], height, width))
    unsure = np.zeros((len(rois), 1, height, width), bool)
    for at, corners in enumerate(scaled):
        left, top, right, bottom = np.trunc(corners + np.copysign(0.5, corners)).astype(np.int64).tolist()
        near_tie = (np.abs(corners % 1 - 0.5) <= np.abs(corners) * 2.0**-22).any() and not is_short(corners)
        for i, (rows, rows_unsure) in enumerate(_bins(top, bottom, height)):
            for j, (columns, columns_unsure) in enumerate(_bins(left, right, width)):
                pixels = x[int(rois[at, 0]), :, rows, columns]
                result[at, :, i, j] = pixels.max((1, 2)) if pixels.size else 0
                unsure[at, 0, i, j] = near_tie or rows_unsure or columns_unsure
    return open_where(unsure, result)


def _suppresses(call: Invocation, lows: Array, highs: Array, box: int, threshold: float, *, exact: bool) -> Array:
    """The boxes that one overlaps too much."""
    sides = np.minimum(highs, highs[box]) - np.maximum(lows, lows[box])
    if not exact:
        sides = call.near(sides, np.maximum(np.abs(lows[box]), np.abs(highs[box])) * 2.0**-21)
    areas, shared = (highs - lows).prod(-1), np.maximum(sides, 0).prod(-1)
    share = np.minimum(shared / np.maximum(areas + areas[box] - shared, 1e-300), 1).astype(np.float32)
    return np.asarray((share > threshold) & (areas > 0) & (areas[box] > 0))


@kernel("NonMaxSuppression")
def _non_max_suppression(call: Invocation, boxes: Array, scores: Array, *limits: Array | None) -> Array:
    given = {at: each.item() for at, each in enumerate(limits) if each is not None}
    most, overlap, least = given.get(0, 0), given.get(1, 0.0), given.get(2, np.nan)
    if np.isnan([*given.values()]).any():
        raise Undefined("a threshold is not a number")
    first, second = boxes[..., :2], boxes[..., 2:]
    if call.get("center_point_box"):
        lows, highs = first - second / 2, first + second / 2
    else:
        lows, highs = np.minimum(first, second), np.maximum(first, second)
    tiny = (lows < highs) & (highs - lows < 1e-15)
    if np.isnan(scores).any() or not (np.abs(boxes) < 1e15).all() or (lows > highs).any() or tiny.any():
        raise Undefined("a box or a score is out of the ordinary")
    selected, exact = [], is_short(boxes)
    for image, kind in np.ndindex(scores.shape[:2]):
        row = scores[image, kind]
        left, count = ~(row < least), 0
        while left.any() and count < most:
            best = np.flatnonzero(left & (row == row[left].max()))
            box, count = int(best[0]), count + 1
            if row[box] == least:
                raise Undefined("the spec does not say whether a score at the threshold is kept")
            selected.append((image, kind, box))
            left &= ~_suppresses(call, lows[image], highs[image], box, overlap, exact=exact)
            left[box] = False
    # Of equal scores the first is taken, as in ONNX's tests.
    return np.array(selected, np.int64).reshape(-1, 3)
