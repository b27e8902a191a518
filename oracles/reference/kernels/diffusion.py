"""The fused operators of diffusion models, which keep their channels last."""

import math

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, kernel, open_where
from ortfuzz.oracles.reference.kernels.activations import gelu, near_unit
from ortfuzz.oracles.reference.kernels.elementwise import sigmoid
from ortfuzz.oracles.reference.kernels.normalization import standardized
from ortfuzz.oracles.reference.kernels.windows import conv


@kernel("com.microsoft:BiasAdd")
def _bias_add(call: Invocation, x: Array, bias: Array, skip: Array) -> Array:
    return np.asarray(x + bias + skip)


@kernel("com.microsoft:BiasSplitGelu")
def _bias_split_gelu(call: Invocation, x: Array, bias: Array) -> Array:
    left, right = np.split(x + bias, 2, -1)
    return open_where(np.isinf(right), np.asarray(left * gelu(call, right)))


@kernel("com.microsoft:GroupNorm")
def _group_norm(call: Invocation, x: Array, gamma: Array, beta: Array) -> Array:
    channels, groups = 3 if call.get("channels_last", 1) else 1, call.get("groups")
    last = np.moveaxis(x, channels, 3)
    grouped = last.reshape(len(x), math.prod(last.shape[1:3]), groups, len(gamma) // groups)
    y: Array = standardized(call, grouped, (1, 3), 1e-5)[0].reshape(last.shape) * gamma + beta
    y = y * near_unit(call, sigmoid(y)) if call.get("activation") else y
    return np.moveaxis(y, 3, channels)


@kernel("com.microsoft:SkipGroupNorm")
def _skip_group_norm(
    call: Invocation, x: Array, gamma: Array, beta: Array, skip: Array, bias: Array | None = None
) -> list[Array]:
    total = x + (skip if skip.ndim == 4 else skip[:, None, None]) + (0 if bias is None else bias)
    return [_group_norm(call, total, gamma, beta), total]


@kernel("com.microsoft:NhwcConv")
def _channels_last_conv(call: Invocation, x: Array, weights: Array, bias: Array | None = None) -> Array:
    y: Array = conv(call, np.moveaxis(x, -1, 1), np.moveaxis(weights, -1, 1), bias)
    return np.moveaxis(y, 1, -1)
