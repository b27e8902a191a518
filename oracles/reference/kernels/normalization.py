"""Normalizations."""

import math

import numpy as np

from ortfuzz.generators.dtypes import FLOAT, numpy_dtype
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Unevaluable, kernel, open_where, padded
from ortfuzz.oracles.reference.kernels.elementwise import plus
from ortfuzz.oracles.reference.kernels.reductions import LAST_BIT_OF_ONE
from ortfuzz.oracles.reference.tensor import Tensor

# The share of a variance that E[x²] - E[x]² may lose. More is a wrong result, since the formulas take E[(x - E[x])²].
MOST_CANCELLED = 0.01
# These run as their function bodies, which take the first form.
_ONE_PASS_BY_SPEC = ("GroupNormalization", "MeanVarianceNormalization")


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    """Of nothing it is NaN."""
    return np.asarray(x.sum(axes, keepdims=True) / np.float64(math.prod(x.shape[at] for at in axes)))


def _inverse_root(variance: Array) -> Array:
    """NaN, and so open, where single precision underflows."""
    return 1 / np.sqrt(np.where(variance < 1e-36, np.nan, variance))


def normalized(x: Array, axis: int, epsilon: float, *, centred: bool) -> tuple[Array, Array, Array]:
    """The result, the mean and the inverse deviation, over the axes from `axis` on."""
    axes = tuple(range(axis % x.ndim, x.ndim))
    mean = _mean(x, axes) * centred
    inverse = _inverse_root(_mean(np.square(x - mean), axes) + epsilon)
    return (x - mean) * inverse, mean, inverse


def _moments(call: Invocation, x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """The mean and the variance, as far off as long sums in single precision and E[x²] - E[x]² can make them."""
    count, mean = math.prod(x.shape[at] for at in axes), _mean(x, axes)
    error = LAST_BIT_OF_ONE * math.sqrt(max(count - 1, 0))
    squares, variance = _mean(np.square(x), axes), _mean(np.square(x - mean), axes)
    shift, slack = (error + LAST_BIT_OF_ONE) * np.abs(mean), error * squares
    if call.op not in _ONE_PASS_BY_SPEC:
        slack = np.minimum(slack, MOST_CANCELLED * (variance + call.get("epsilon", 1e-12)) + np.square(shift))
    # Where squares overflow, the variance is open even if every value is the mean.
    variance = np.where(count * squares < 1e38, call.near(variance, slack), np.nan)
    return mean + call.tie * shift, np.maximum(variance, 0)


def standardized(call: Invocation, x: Array, axes: tuple[int, ...], epsilon: float) -> tuple[Array, Array, Array]:
    mean, variance = _moments(call, x, axes)
    inverse = _inverse_root(variance + call.get("epsilon", epsilon))
    return (x - mean) * inverse, mean, inverse


def _refuse_half_precision(call: Invocation) -> None:
    if numpy_dtype(call.get("stash_type", FLOAT)).itemsize < 4:
        raise Unevaluable("there is no reference for statistics in half precision")


@kernel("LayerNormalization", "SimplifiedLayerNormalization", "RMSNormalization")
def _layer_norm(call: Invocation, x: Array, scale: Array, bias: Array | None = None) -> list[Array | Tensor]:
    _refuse_half_precision(call)
    axis, stash = call.get("axis", -1) % x.ndim, call.get("stash_type", FLOAT)
    if call.op == "LayerNormalization":
        result, *statistics = standardized(call, x, tuple(range(axis, x.ndim)), 1e-5)
    else:
        result, _, *statistics = normalized(x, axis, call.get("epsilon", 1e-5), centred=False)
    typed = [each if stash == FLOAT else Tensor(each, numpy_dtype(stash)) for each in statistics]
    return [plus(result * scale, bias), *typed]


@kernel("com.microsoft:SkipLayerNormalization", "com.microsoft:SkipSimplifiedLayerNormalization")
def _skip_layer_norm(call: Invocation, x: Array, skip: Array, gamma: Array, *rest: Array | None) -> list[Array]:
    centred = call.op == "SkipLayerNormalization"
    beta, bias = padded(rest if centred else (None, *rest), 2)
    total = plus(x + skip, bias)
    if centred:
        result, mean, inverse = standardized(call, total, (-1,), 1e-12)
    else:
        result, mean, inverse = normalized(total, -1, call.get("epsilon", 1e-12), centred=False)
    # The two statistics are for training, and some inference kernels leave them unwritten.
    return [plus(result * gamma, beta), mean + call.undefined, inverse + call.undefined, total]


@kernel("com.microsoft:EmbedLayerNormalization")
def _embed_layer_norm(call: Invocation, ids: Array, segment_ids: Array | None, *operands: Array | None) -> list[Array]:
    words, positions, segments, gamma, beta, mask, position_ids = padded(operands, 7)
    assert words is not None and positions is not None
    total = words[ids] + positions[np.arange(ids.shape[1]) if position_ids is None else position_ids]
    total = total if segments is None else total + segments[segment_ids]
    result = standardized(call, total, (-1,), 1e-12)[0] * gamma + beta
    mask = np.zeros(ids.shape, np.int32) if mask is None else mask
    # It is both the number of words and the place of the first zero, which differ if a word follows a zero.
    return [result, open_where((np.diff(mask) > 0).any(1), mask.sum(1, np.int32)), total]


def _by_channel(parameter: Array, x: Array) -> Array:
    return parameter.reshape(*parameter.shape, *(1,) * (x.ndim - 1 - parameter.ndim))


def _scaled(x: Array, scale: Array, bias: Array) -> Array:
    """Kernels fold the scale into the statistics, where a huge one overflows even if it is to multiply a zero."""
    return open_where(np.abs(scale) > 1e15, x * scale + bias)


@kernel("BatchNormalization")
def _batch_norm(call: Invocation, x: Array, *parameters: Array) -> list[Array | Tensor]:
    scale, shift, mean, variance = (_by_channel(each, x) for each in parameters)
    running: list[Array] = []
    if call.get("training_mode"):
        mean, variance = _moments(call, x, (0, *range(2, x.ndim)))
        share = call.get("momentum", 0.9)
        running = [
            old * share + new.ravel() * (1 - share) for old, new in zip(parameters[2:], (mean, variance), strict=True)
        ]
    result = _scaled((x - mean) * _inverse_root(variance + call.get("epsilon", 1e-5)), scale, shift)
    if call.opset < 14 and call.output_count > 1:
        raise Arbitrary("before opset 14 the spec has no formulas for training", result, *parameters[2:] * 2)
    dtype = call.dtypes[3]
    return [result, *(each if dtype is None or dtype == call.dtypes[0] else Tensor(each, dtype) for each in running)]


@kernel("InstanceNormalization")
def _instance_norm(call: Invocation, x: Array, scale: Array, bias: Array) -> Array:
    result = standardized(call, x, tuple(range(2, x.ndim)), 1e-5)[0]
    return _scaled(result, _by_channel(scale, x), _by_channel(bias, x))


@kernel("GroupNormalization")
def _group_norm(call: Invocation, x: Array, *parameters: Array) -> Array:
    _refuse_half_precision(call)
    groups = call.get("num_groups")
    result = standardized(call, x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups), (2,), 1e-5)[0]
    # Before opset 21 there is one of each for a group.
    scale, bias = (_by_channel(each.repeat(x.shape[1] // max(len(each), 1)), x) for each in parameters)
    return _scaled(result.reshape(x.shape), scale, bias)


@kernel("MeanVarianceNormalization")
def _mean_variance_norm(call: Invocation, x: Array) -> Array:
    if call.opset < 9:
        raise Unevaluable("there is no reference for the experimental MeanVarianceNormalization")
    axes = tuple({at % x.ndim for at in call.get("axes", (0, 2, 3))} or range(x.ndim))
    mean, variance = _moments(call, x, axes)
    return np.asarray((x - mean) / (np.sqrt(variance) + call.get("epsilon", 1e-9)))


@kernel("LpNormalization")
def _lp_norm(call: Invocation, x: Array) -> Array:
    order = call.get("p", 2)
    total = (np.abs(x) ** order).sum(call.get("axis", -1), keepdims=True)
    result = x / np.where(total == 0, 1, total ** (1 / order))
    underflows = (total < 1e-36) & (x != 0).any(call.get("axis", -1), keepdims=True)
    return open_where(underflows, result)


@kernel("LRN")
def _local_response_norm(call: Invocation, x: Array) -> Array:
    size = call.get("size")
    squares = np.pad(np.square(x), [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = sum(squares[:, at : at + x.shape[1]] for at in range(size))
    return np.asarray(x / (call.get("bias", 1.0) + call.get("alpha", 1e-4) / size * total) ** call.get("beta", 0.75))
