"""DynamicSparseAttention: one softmax over the selected keys, a local window and a sink."""

from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import BFLOAT16, FLOAT16, epsilon, numpy_dtype
from ortfuzz.generators.operators.entries.dynamic_sparse_attention import LIKE_THE_OUTPUT
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Unevaluable, kernel, largest_float, open_where, padded
from ortfuzz.oracles.reference.kernels.gqa import Inputs
from ortfuzz.oracles.reference.kernels.paged_attention import offset_heads, stored
from ortfuzz.oracles.reference.kernels.rotary import join_heads
from ortfuzz.oracles.reference.kernels.scores import huge_to_nan, mask_bias, scores_of, weighted, weights_of

_HALF = numpy_dtype(FLOAT16)


@kernel("com.microsoft:DynamicSparseAttention")
def _dynamic_sparse_attention(call: Invocation, *operands: Any) -> list[Array]:
    packed, key, value, past_key, past_value, other_keys, other_values, selected, _, last, total = operands[:11]
    cos, sin, ids, q_norm, k_norm, sink, _, k_scale, v_scale = padded(operands[11:], 9)
    dtype = numpy_dtype(BFLOAT16) if call.get("output_bf16") else call.dtypes[0]
    if any(each is not None and each != dtype for slot in LIKE_THE_OUTPUT for each in call.dtypes[slot : slot + 1]):
        raise Unevaluable("the docs do not say which type the output has here")
    positions = last[:, None] + 1 + np.arange(-packed.shape[1], 0)
    given = Inputs(packed, key, value, None, None, last, total, cos, sin, q_norm=q_norm, k_norm=k_norm)
    query, key, value = offset_heads(call, given, positions if ids is None else ids)
    cached = call.dtypes[0 if past_key is None else 3]
    present_key, keys = _appended(call, past_key, k_scale, key, positions, cached)
    present_value, values = _appended(call, past_value, v_scale, value, positions, cached)
    visible = _listed(selected, (keys if other_keys is None else other_keys).shape[2]).reshape(*positions.shape, -1)
    if other_keys is not None:
        distance = positions[..., None] - np.arange(keys.shape[2])
        visible = np.concatenate([(distance >= 0) & (distance < call.get("local_window_size")), visible], -1)
        keys = np.concatenate([keys, other_keys], 2)
        values = np.concatenate([values, other_keys if other_values is None else other_values], 2)
    # Beside a cache of another type, a kernel may hold the query and the weights in half precision.
    held, rounding = (dtype, 0.0) if cached == dtype else (_HALF, epsilon(_HALF))
    query = call.near(query, np.abs(query) * rounding)
    logits = scores_of(query, keys, call.get("scale", query.shape[3] ** -0.5), held) + mask_bias(visible[:, None])
    extra = (0.0 if call.get("smooth_softmax") else -np.inf) if sink is None else huge_to_nan(sink)[:, None, None]
    weights = weights_of(call, logits, held, extra)
    output = join_heads(weighted(call.near(weights, weights * rounding), values))
    return [_as(output, dtype), present_key, present_value, np.zeros(1, np.int32)]


def _as(values: Array, dtype: Any) -> Array:
    """What overflows the type is NaN, and so open."""
    return np.where(np.abs(values) <= largest_float(dtype), values, np.nan).astype(dtype)


def _listed(selected: Array, length: int) -> Array:
    marks = np.zeros((len(selected), length + 1), bool)
    # The padding of -1 marks the spare column.
    np.put_along_axis(marks, selected, True, 1)
    return marks[:, :-1]


def _appended(
    call: Invocation, past: Array | None, scale: Array | None, new: Array, positions: Array, dtype: Any
) -> tuple[Array, Array]:
    """The present, which is open past each entry's length, and its values, which are zeros there."""
    rows = np.zeros(new.shape) if past is None else past.copy()
    scale = None if scale is None else scale.reshape(new.shape[1], 1, -1)
    np.put_along_axis(rows, positions[:, None, :, None], stored(call, new, dtype, scale), 2)
    unused = np.broadcast_to((np.arange(rows.shape[2]) > positions[:, -1:])[:, None, :, None], rows.shape)
    present = rows if scale is not None else _as(rows, dtype)
    return open_where(unused, present), np.where(
        unused, 0, present.astype(np.float64) * (1 if scale is None else scale)
    )
