"""Resize, Upsample and CropAndResize, which map each axis by itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, kernel, open_where, padded
from ortfuzz.oracles.reference.kernels.interpolation import (
    Taps,
    along,
    clamped,
    cubic_taps,
    is_short,
    linear_taps,
    zero_outside,
)
from ortfuzz.oracles.reference.kernels.movement import distinct_axes

_CROP, _HALF = "tf_crop_and_resize", Fraction(1, 2)
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda points: np.ceil(points - 0.5),
    "round_prefer_ceil": lambda points: np.floor(points + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(NamedTuple):
    """With `exact`, a point that falls on a pixel, or halfway between two, is meant to."""

    size: int
    resized: int
    scale: Fraction
    exact: bool = True
    start: Fraction = Fraction(0)
    end: Fraction = Fraction(1)

    @property
    def unchanged(self) -> bool:
        return self.scale == self.end == 1 and self.start == 0


def _line(transformation: str, axis: _Axis) -> tuple[Fraction, Fraction]:
    """The first point, and the step between points."""
    step, last = 1 / axis.scale, axis.size - 1
    if transformation in (_CROP, "align_corners") and axis.resized > 1:
        return axis.start * last, (axis.end - axis.start) * last / (axis.resized - 1)
    if transformation == _CROP:
        return (axis.start + axis.end) * last / 2, step
    if transformation in ("asymmetric", "align_corners") or (transformation, axis.resized) == ("pytorch_half_pixel", 1):
        return Fraction(0), step
    if transformation == "half_pixel_symmetric":
        return (last - (axis.resized - 1) * step) / 2, step
    return step / 2 - (0 if transformation == "tf_half_pixel_for_nn" else _HALF), step


def _points(call: Invocation, transformation: str, axis: _Axis) -> Array:
    first, step = _line(transformation, axis)
    # One division of whole numbers, so that a tie comes out as one.
    unit = math.lcm(first.denominator, step.denominator)
    points = (float(first * unit) + np.arange(axis.resized) * float(step * unit)) / float(unit)
    return np.where(axis.exact & (points * 2 % 1 == 0), points, call.near(points, axis.size * 2.0**-22))


def _taps(call: Invocation, points: Array, axis: _Axis) -> Taps:
    stretch = max(float(1 / axis.scale), 1) if call.get("antialias") else 1
    if call.get("mode") == "cubic":
        taps = cubic_taps(points, call.get("cubic_coeff_a", -0.75), stretch)
    else:
        taps = linear_taps(points, stretch)
    indices, weights = (zero_outside if call.get("exclude_outside") else clamped)(taps, axis.size)
    totals = weights.sum(-1, keepdims=True)
    return Taps(indices, weights / np.where(totals, totals, 1))


def _resampled(call: Invocation, x: Array, axes: Sequence[_Axis], transformation: str) -> Array:
    """The values are of the input's type if they are only moved, and else float64."""
    shape = tuple(each.resized for each in axes)
    if 0 in shape:
        return np.zeros(shape, x.dtype)
    if not x.size:
        raise Undefined("there is nothing to resize")
    outside = np.zeros((), bool)
    for at, axis in sorted(enumerate(axes), key=lambda each: each[1].scale):
        if axis.unchanged:
            continue
        points = _points(call, transformation, axis)
        if call.get("mode", "nearest") == "nearest":
            pixels = _ROUNDINGS[call.get("nearest_mode", "round_prefer_floor")](points)
            x = x.take(pixels.astype(np.int64), at, mode="clip")
        else:
            x = along(x, at, _taps(call, points, axis))
        outside = outside | ((points < 0) | (points > axis.size - 1)).reshape(-1, *(1,) * (x.ndim - 1 - at))
    if transformation == _CROP and outside.any():
        return np.where(outside, np.array(call.get("extrapolation_value", 0)).astype(x.dtype), x)
    return x


def _scaled(size: int, scale: float) -> _Axis:
    resized = math.floor(size * scale)
    if resized != math.floor(np.float32(size) * np.float32(scale)):
        raise Undefined("the output's size depends on how a product is rounded")
    return _Axis(size, resized, Fraction(scale), is_short(scale))


def _sized(policy: str, old: Sequence[int], new: Sequence[int]) -> list[_Axis]:
    scales = [Fraction(resized, size) if size else Fraction(1) for size, resized in zip(old, new, strict=True)]
    if policy == "stretch":
        return list(map(_Axis, old, new, scales))
    if 0 in old:
        raise Undefined("an empty image has no aspect ratio")
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [_Axis(size, math.floor(size * scale + _HALF), scale) for size in old]


def _within(axis: _Axis, start: float, end: float) -> _Axis:
    return axis._replace(start=Fraction(start), end=Fraction(end), exact=is_short(start, end))


def _as_integers(call: Invocation, result: Array, moved: Array, x: Array) -> Array:
    """The spec does not say how they are rounded or saturated. Kernels for 8 bits have weights in fixed point.

    `moved` is the result at points that are off in their last bits.
    """
    limits, largest = np.iinfo(x.dtype), float(np.abs(x.astype(np.float64)).max(initial=0))
    slack = 1 + largest * (2.0**-9 if x.dtype.itemsize == 1 else 2.0**-20)
    margin = 0 if x.dtype.itemsize == 1 else slack
    overflows = (result.round() > limits.max - margin) | (result.round() < limits.min - margin)
    rounded = np.clip(
        call.near(result, slack + np.abs(moved - result)).round(), limits.min, np.nextafter(limits.max + 1.0, 0)
    )
    return open_where(overflows, rounded.astype(x.dtype))


def _resize_axes(call: Invocation, x: Array, axes: Sequence[_Axis], transformation: str) -> Array:
    result = _resampled(call, x, axes, transformation)
    interpolates = call.get("mode", "nearest") != "nearest"
    if interpolates and x.dtype.kind in "iu":
        still = _resampled(replace(call, tie=0.0), x, axes, transformation) if call.tie else result
        result = _as_integers(call, still.astype(np.float64), result, x)
    elif interpolates and not (np.abs(x) < 1e30).all():
        raise Arbitrary("a NaN, an infinity or an overflow may spread through a weight of zero", result)
    kept = [each.size == each.resized for each in axes if each.scale != 1]
    if any(kept) and call.get("antialias"):
        raise Arbitrary("the spec's scale is both the given one and the ratio of the sizes, which is 1", result)
    sees_halves = interpolates or call.get("nearest_mode") in ("ceil", "round_prefer_ceil")
    if transformation == "tf_half_pixel_for_nn" and sees_halves and any(each.unchanged for each in axes):
        raise Arbitrary("this transformation would shift even the axes that are not resized", result)
    return result


@kernel("Upsample")
def upsample(call: Invocation, x: Array, scales: Array | None = None) -> Array:
    """As Resize is at opset 10. The spec of that time gives no formula: this is the one that ONNX converts it to."""
    axes = list(map(_scaled, x.shape, call.get("scales") if scales is None else scales.tolist()))
    call = replace(call, attributes={**call.attributes, "nearest_mode": "floor"})
    result = _resize_axes(call, x, axes, call.get("coordinate_transformation_mode", "asymmetric"))
    nearest = call.get("mode", "nearest") == "nearest"
    if any(each.scale % 1 and (nearest or each.resized == each.size) for each in axes):
        raise Arbitrary("before opset 11 the spec does not say which pixels a fractional scale takes", result)
    return result


@kernel("Resize")
def _resize(call: Invocation, x: Array, *operands: Array | None) -> Array:
    if call.opset < 11:
        result: Array = upsample(call, x, operands[0])
        return result
    roi, scales, sizes = ([] if each is None else each.ravel().tolist() for each in padded(operands, 3))
    places = distinct_axes(call.get("axes") or None, x.ndim)
    old, policy = [x.shape[at] for at in places], call.get("keep_aspect_ratio_policy", "stretch")
    named = _sized(policy, old, sizes) if sizes else list(map(_scaled, old, scales))
    transformation = call.get("coordinate_transformation_mode", "half_pixel")
    if transformation == _CROP:
        if not roi:
            raise Undefined("there is no region to crop")
        named = list(map(_within, named, roi, roi[len(named) :]))
        if scales and any(each.end - each.start != 1 for each in named):
            raise Undefined("the spec and onnx's shape inference disagree on whether roi changes the output's size")
    given = dict(zip(places, named, strict=True))
    axes = [given.get(at, _Axis(size, size, Fraction(1))) for at, size in enumerate(x.shape)]
    return _resize_axes(call, x, axes, transformation)


@kernel("com.microsoft:CropAndResize")
def _crop_and_resize(call: Invocation, x: Array, rois: Array, images: Array, sizes: Array) -> Array:
    call = replace(call, attributes={"mode": "bilinear", **call.attributes, "nearest_mode": "round_prefer_ceil"})
    channels, *plane = _sized("stretch", x.shape[1:], [x.shape[1], *sizes.tolist()])
    result = np.zeros((len(rois), x.shape[1], *sizes))
    for at, roi in enumerate(rois.tolist()):
        # Its kernel steps from point to point by a rounded amount.
        axes = [
            each._replace(exact=each.exact and is_short(float(_line(_CROP, each)[1])))
            for each in map(_within, plane, roi, roi[2:])
        ]
        result[at] = _resampled(call, x[images[at]], [channels, *axes], _CROP)
    return result
