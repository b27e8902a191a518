"""Reads values between pixels, for the kernels that resize and sample."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ortfuzz.generators.value import Array


class Taps(NamedTuple):
    """The pixels along one axis that each point reads, and their weights. The last axis lists a point's taps."""

    indices: Array
    weights: Array


def is_short(*values: Array | float) -> bool:
    """Whether each has so few bits that single precision adds and multiplies them without error."""
    return all(bool(np.all((np.multiply(each, 64) % 1 == 0) & (np.abs(each) < 1024))) for each in values)


def _neighbours(points: Array, radius: float) -> tuple[Array, Array]:
    """The pixels within a radius, and their distances as shares of it."""
    reach = math.ceil(radius)
    indices = np.floor(points)[..., None] + np.arange(1 - reach, reach + 1)
    return indices.astype(np.int64), np.abs(indices - points[..., None]) / radius


def linear_taps(points: Array, stretch: float = 1) -> Taps:
    indices, distances = _neighbours(points, stretch)
    return Taps(indices, np.maximum(1 - distances, 0))


def cubic_taps(points: Array, a: float, stretch: float = 1) -> Taps:
    """By Keys' cubic convolution."""
    indices, shares = _neighbours(points, 2 * stretch)
    d = np.minimum(2 * shares, 2)
    return Taps(indices, np.where(d <= 1, (d - 1) * ((a + 2) * d * d - d - 1), a * (d - 1) * (d - 2) ** 2))


def single_taps(pixels: Array) -> Taps:
    return Taps(pixels.astype(np.int64)[..., None], np.ones((*pixels.shape, 1)))


def clamped(taps: Taps, size: int) -> Taps:
    return taps._replace(indices=np.clip(taps.indices, 0, size - 1))


def zero_outside(taps: Taps, size: int) -> Taps:
    return clamped(taps._replace(weights=taps.weights * ((taps.indices >= 0) & (taps.indices < size))), size)


def along(x: Array, axis: int, taps: Taps) -> Array:
    """Replaces an axis by a row of points."""
    terms = np.moveaxis(x, axis, -1)[..., taps.indices] * taps.weights
    return np.moveaxis(np.asarray(terms.sum(-1)), -1, axis)


def gathered(x: Array, axes: Sequence[Taps]) -> Array:
    """Each image has points of its own. The result's axes are the batch, the channels and the points."""
    images, total = np.arange(len(x))[:, None], np.zeros(())
    for corner in itertools.product(*(range(each.indices.shape[-1]) for each in axes)):
        pairs = list(zip(axes, corner, strict=True))
        pixels = np.moveaxis(x, 1, -1)[(images, *(each.indices[..., at] for each, at in pairs))]
        total = total + pixels * np.prod([each.weights[..., at] for each, at in pairs], 0)[..., None]
    return np.moveaxis(total, -1, 1)
