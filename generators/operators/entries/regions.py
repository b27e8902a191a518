"""Operators that read an image at given points or in given boxes, and the one that selects boxes."""

import numpy as np

from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.windows import per_axis
from ortfuzz.generators.operators.node import Data, Node
from ortfuzz.generators.operators.shapes import Axes, Size
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import Array

_BATCH, _CHANNELS, _SIDE = Size(most=3), Size(most=9), Size(least=1, most=20)
_IMAGES = (_BATCH._replace(least=1), _CHANNELS, _SIDE, _SIDE)
_COUNT = Size(most=9)


@operator("GridSample com.microsoft.GridSample", exact=(1,), weight=12)
def grid_sample(n: Node) -> None:
    planar = n.opset < 20
    linear, cubic = ("bilinear", "bicubic") if planar else ("linear", "cubic")
    mode = n.mode("mode", "nearest", cubic, linear)
    rank = n.choose("spatial axes", 1, 3, 4) if n.rarely("any rank") else 2
    rank = 3 if mode != cubic and n.choose("a volume", False, False, True) else rank
    side = _SIDE._replace(most=20 if rank < 3 or planar else 6)
    spatial = Axes(2, 2, side) if planar else Axes(1, each=side, least=rank, most=rank)
    x = n.tensor(0, (_BATCH, _CHANNELS, spatial))
    span = n.choose("grid", (-1, 1), (-1, 1), (-2, 2), (-0.5, 0.5), (-6, 6), None)
    grid = n.tensor(1, (x[0], *[side._replace(least=0)] * (len(x) - 2), len(x) - 2), span=span)
    n.output(0, (*x[:2], *grid[1:-1]))
    n.limit(0 in x[2:], "samples from no empty image", "core/providers/cpu/tensor/grid_sample.cc")
    n.mode("padding_mode", "border", "reflection", "zeros")
    n.flag("align_corners")


@operator("AffineGrid")
def affine_grid(n: Node) -> None:
    theta = n.tensor("theta", (_BATCH, 2, 3), (_BATCH, 3, 4))
    side = _SIDE._replace(least=0 if n.rarely("any size") else 1 + n.flag("align_corners"))
    size = n.argument("size", [theta[0], *n.shape("size", (_CHANNELS, *[side] * theta[1]))])
    n.require(len(size) == theta[1] + 2 and size[0] == theta[0] and min(size) >= 0, "size must fit theta")


def _boxes(n: Node, extents: tuple[float, float], *, ordered: bool = True) -> Data:
    """Two corners each, in a plane of about these extents."""
    low, high = n.choose("where boxes lie", (0.0, 1.0), (0.0, 1.0), (-0.5, 1.5))
    step = n.choose("step of corners", 0.0, 0.0, 1.0, 0.5, 0.25)

    def data(rng: np.random.Generator, shape: Shape) -> Array:
        corners = rng.uniform(low, high, (*shape[:-1], 2, 2)) * extents
        corners = np.round(corners / step) * step if step else corners
        return np.reshape(np.sort(corners, -2) if ordered else corners, (*shape[:-1], 4))

    return data


def _scaled_boxes(n: Node, x: Shape) -> Data:
    scale = n.argument("spatial_scale", 0.5, 2.0, 0.0625, 0.3) or 1.0
    return _boxes(n, (x[3] / scale, x[2] / scale), ordered=not n.rarely("corners in any order"))


@operator("RoiAlign", specials=Specials.SPREAD, exact=(1,), weight=10)
def roi_align(n: Node) -> None:
    x = n.tensor("X", _IMAGES)
    rois = n.tensor("rois", (_COUNT, 4), data=_scaled_boxes(n, x))
    n.tensor("batch_indices", rois[:1], within=(0, x[0] - 1))
    n.mode("mode", "max", "avg")
    n.mode("coordinate_transformation_mode", "output_half_pixel", "half_pixel")
    sizes = [n.argument(name, 2, 3, 1, 7) for name in ("output_height", "output_width")]
    n.require(min(sizes) >= 0 and n.argument("sampling_ratio", 2, 1, 0, 3) >= 0, "no count may be negative")


@operator("MaxRoiPool", exact=True, weight=6)
def max_roi_pool(n: Node) -> None:
    x = n.tensor("X", _IMAGES)
    per_axis(n, "pooled_shape", n.picks("bins", 2, 2, 1, 3, 4, 7), 1, present=True)
    boxes = _scaled_boxes(n, x)

    def rois(rng: np.random.Generator, shape: Shape) -> Array:
        return np.hstack([rng.integers(x[0], size=(shape[0], 1)), boxes(rng, shape)])

    n.tensor("rois", (_COUNT, 5), data=rois)
    n.require(all(0 <= float(image) < x[0] for image in n.content("rois")[:, 0]), "each region must name an image")


@operator("com.microsoft.CropAndResize", exact=(1,), weight=6)
def crop_and_resize(n: Node) -> None:
    x = n.tensor(0, _IMAGES)
    rois = n.tensor(1, (_COUNT, 4), data=_boxes(n, (1, 1), ordered=n.choose("corners in order", True, False)))
    n.output(0, (rois[0], x[1], -1, -1))
    n.tensor(2, rois[:1], within=(0, x[0] - 1))
    n.mode("mode", "nearest", "bilinear")
    n.argument("extrapolation_value", 10.0, -1.0)
    size = n.argument(3, n.picks("crop size", 2, 3, 2, 1, 4, 7, 16))
    n.require(len(size) == 2 and min(size) > 0, "crop_size must be two positive values")
    n.output(0, (rois[0], x[1], *size))


def _distinct_scores(rng: np.random.Generator, shape: Shape) -> Array:
    count = int(np.prod(shape))
    return np.reshape(rng.permutation(count) + rng.uniform(0.1, 0.9, count), shape) / max(count, 1) * 1.5 - 0.5


@operator("NonMaxSuppression", specials=Specials.DEFINED, exact=True, weight=8)
def non_max_suppression(n: Node) -> None:
    centred = n.argument("center_point_box", 1, 0)
    n.require(centred in (0, 1), "center_point_box must be 0 or 1")
    corners = _boxes(n, (4, 4), ordered=n.choose("corners in order", True, False))
    data: Data = (lambda rng, shape: np.abs(corners(rng, shape))) if centred else corners
    boxes = n.tensor("boxes", (_BATCH, Size(most=65), 4), data=None if n.rarely("any boxes") else data)
    n.tensor("scores", (boxes[0], Size(most=4), boxes[1]), data=None if n.rarely("any scores") else _distinct_scores)
    n.output(0, (-1, 3))
    n.argument("max_output_boxes_per_class", 100, 1, 2, 5, 0, 2**31, 2**63 - 1, present=not n.rarely("no limit"))
    n.argument("score_threshold", 0.25, 0.0, -1.0, 2.0)
    n.require(0 <= n.argument("iou_threshold", 0.5, 0.25, 0.1, 0.0, 1.0, default=0) <= 1, "the overlap is from 0 to 1")
