"""The relatives of Conv: fused, deformable and transposed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ortfuzz.generators.operators.entries.convolutions import uncropped_sizes
from ortfuzz.generators.operators.entries.windows import Slide, slides, split_padding
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, Unevaluable, kernel
from ortfuzz.oracles.reference.kernels.elementwise import ACTIVATION_ERROR
from ortfuzz.oracles.reference.kernels.interpolation import gathered, linear_taps, zero_outside
from ortfuzz.oracles.reference.kernels.windows import at_end, conv, with_bias

_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "": lambda x: x,
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "Tanh": np.tanh,
    "LeakyRelu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "Clip": np.clip,
    "HardSigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
}


@kernel("com.microsoft:FusedConv")
def fused_conv(call: Invocation, x: Array, w: Array, bias: Array | None = None, addend: Array | None = None) -> Array:
    name, total = call.get("activation", ""), np.asarray(conv(call, x, w, bias))
    if name not in _ACTIVATIONS:
        raise Unevaluable(f"there is no reference for the activation {name}")
    parameters = call.get("activation_params", ()) if name in ("LeakyRelu", "Clip", "HardSigmoid") else ()
    result = _ACTIVATIONS[name](total if addend is None else total + addend, *parameters)
    return call.near(result, ACTIVATION_ERROR) if name in ("Sigmoid", "Tanh") else result


@kernel("DeformConv")
def _deformable_conv(
    call: Invocation, x: Array, weights: Array, offsets: Array, bias: Array | None = None, mask: Array | None = None
) -> Array:
    (batch, channels), window, sizes = x.shape[:2], weights.shape[2:], offsets.shape[2:]
    groups, parts, points = call.get("group", 1), call.get("offset_group", 1), math.prod(window) * math.prod(sizes)
    rank = len(window)
    offsets = offsets.reshape(batch * parts, *window, rank, *sizes)
    places = np.indices((*window, *sizes), sparse=True)
    taps = []
    for axis, each in enumerate(slides(call.attributes, x.shape[2:], window)):
        at = places[axis] * each.dilation + places[rank + axis] * each.stride - each.before
        at = call.near(at + offsets.take(axis, 1 + rank)).reshape(batch * parts, points)
        taps.append(zero_outside(linear_taps(at), each.size))
    samples = gathered(x.reshape(batch * parts, channels // parts, *x.shape[2:]), taps)
    if mask is not None:
        samples = samples * mask.reshape(batch * parts, 1, points)
    inner = math.prod(weights.shape[1:])
    total = weights.reshape(groups, len(weights) // groups, inner) @ samples.reshape(
        batch, groups, inner, math.prod(sizes)
    )
    return with_bias(total.reshape(batch, len(weights), *sizes), bias)


def _overlaid(
    patch: Callable[[tuple[int, ...]], Array], axes: Sequence[Slide], counts: Sequence[int], shape: Sequence[int]
) -> Array:
    """Adds each tap's `counts` values where windows over an image of `shape`, and its padding, would read them."""
    reached = [max((count - 1) * each.stride + each.reach, 0) for each, count in zip(axes, counts, strict=True)]
    wanted = [each.before + size for each, size in zip(axes, shape[2:], strict=True)]
    total = np.zeros((*shape[:2], *map(max, reached, wanted)))
    for tap in np.ndindex(*(each.taps for each in axes)):
        places = (
            slice(at * each.dilation, at * each.dilation + count * each.stride, each.stride)
            for at, each, count in zip(tap, axes, counts, strict=True)
        )
        total[at_end(places)] += patch(tap)
    return np.asarray(total[at_end(slice(each.before, end) for each, end in zip(axes, wanted, strict=True))])


def _cropped(call: Invocation, axes: Sequence[Slide], uncropped: Sequence[int]) -> list[tuple[int, int]]:
    """Where the output starts along each axis, and its size."""
    auto_pad, stated = call.get("auto_pad", "NOTSET"), call.get("output_shape")
    if not stated and not auto_pad.startswith("SAME"):
        return [(each.before, size - each.before - each.after) for each, size in zip(axes, uncropped, strict=True)]
    sizes = stated[-len(axes) :] if stated else [each.size * each.stride for each in axes]
    totals = [whole - size for whole, size in zip(uncropped, sizes, strict=True)]
    # ONNX's tests have one element more at the end.
    if min(totals) < (-1 if stated and auto_pad != "SAME_UPPER" else 0):
        raise Undefined("the spec's formula gives negative padding")
    if call.opset < 11 and any(total % 2 for total in totals):
        raise Undefined("before opset 11 the spec has two rules for odd padding")
    return [(split_padding(total, auto_pad)[0], size) for total, size in zip(totals, sizes, strict=True)]


@kernel("ConvTranspose")
def _conv_transpose(call: Invocation, x: Array, weights: Array, bias: Array | None = None) -> Array:
    groups, sizes, window = call.get("group", 1), x.shape[2:], weights.shape[2:]
    if 0 in sizes:
        raise Undefined("the spec's formula gives an empty image a size")
    axes = slides(call.attributes, sizes, window)
    crops = _cropped(call, axes, uncropped_sizes(call.attributes, sizes, window))
    leading, inner = (len(x), groups * weights.shape[1]), x.shape[1] // groups
    rows = x.reshape(len(x), groups, inner, math.prod(sizes))

    def patch(tap: tuple[int, ...]) -> Array:
        matrices = weights[at_end(tap)].reshape(groups, inner, weights.shape[1]).swapaxes(1, 2)
        return np.reshape(matrices @ rows, (*leading, *sizes))

    axes = [each._replace(before=start) for each, (start, _) in zip(axes, crops, strict=True)]
    return with_bias(_overlaid(patch, axes, sizes, (*leading, *(size for _, size in crops))), bias)


@kernel("com.microsoft:ConvTransposeWithDynamicPads")
def _dynamic_pads(call: Invocation, x: Array, w: Array, pads: Array | None = None, bias: Array | None = None) -> Array:
    attributes = {**call.attributes, "pads": None if pads is None else pads.ravel().tolist()}
    return np.asarray(_conv_transpose(replace(call, attributes=attributes), x, w, bias))


@kernel("Col2Im")
def _columns_to_image(call: Invocation, columns: Array, image: Array, block: Array) -> Array:
    axes = slides(call.attributes, image.tolist(), block.tolist())
    leading, counts = (len(columns), columns.shape[1] // int(block.prod())), [each.steps for each in axes]
    blocks = np.moveaxis(columns.reshape(*leading, *block, *counts), (0, 1), (len(block), len(block) + 1))
    total = _overlaid(lambda tap: blocks[tap], axes, counts, (*leading, *image))
    return total.astype(columns.dtype)
