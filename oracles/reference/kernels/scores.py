"""From queries and keys to attention weights, for every attention operator.

A NaN stands for a result that is open. The entries of these operators have it marked so.
"""

from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import epsilon
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, largest_float

_HUGE = 1e15
# A logit this far below another has no weight to speak of.
_DECISIVE = 30.0


def huge_to_nan(x: Array) -> Array:
    """Kernels differ on what an infinity or an overflow spoils, even one that is masked out."""
    return np.where(np.abs(x) < _HUGE, x, np.nan)


def for_each_head(x: Array, heads: int, axis: int = -3) -> Array:
    """Neighbouring heads share one of `x`."""
    return x.repeat(heads // x.shape[axis], axis)


def scores_of(query: Array, keys: Array, scale: float, dtype: Any) -> Array:
    """Both end in [heads, tokens, size]. A kernel may keep them and their product, scaled or not, in `dtype`."""
    query, keys = (np.where(np.abs(x) < largest_float(dtype), huge_to_nan(x), np.nan) for x in (query, keys))
    product = query @ for_each_head(keys, query.shape[-3]).swapaxes(-1, -2)
    # Near the limit, a score also outweighs the lowest float that kernels mask with.
    return np.where(np.abs(product) * max(abs(scale), 1) < largest_float(dtype) / 4, product * scale, np.nan)


def capped(scores: Array, softcap: float) -> Array:
    return np.asarray(softcap * np.tanh(scores / softcap)) if softcap > 0 else scores


def mask_bias(visible: Array) -> Array:
    """What a mask adds to the scores."""
    return np.where(visible, 0.0, -np.inf)


def weights_of(call: Invocation, logits: Array, dtype: Any, sink: Array | float = -np.inf) -> Array:
    """The softmax of `logits`, which a kernel holds in `dtype`. `sink` is one more logit, whose weight is dropped.

    A row in which every key is hidden has no weight.
    """
    rounding = max(epsilon(np.dtype(dtype)), epsilon(np.dtype(np.float32)))
    peak = np.maximum(logits.max(-1, keepdims=True, initial=-np.inf), sink)
    empty = peak == -np.inf
    overflows = ~empty & (np.abs(peak) > largest_float(dtype))
    # Large logits, as in a row that a finite mask hides, lose their differences, so only a clear winner is certain.
    rivals = (logits > peak - _DECISIVE - 8 * rounding * np.abs(peak)).sum(-1, keepdims=True)
    uncertain = ((rounding * np.abs(peak) > 0.25) & (rivals > 1)) | (~empty & (peak < -largest_float(dtype) / 2))
    if call.tie or call.scatter:
        # Rounding a logit errs in proportion to its size, and only errors that differ along a row move the weights.
        signs = (call.scatter or np.random.default_rng(0)).choice([-1.0, 1.0], logits.shape)
        logits = logits * (1 + (call.tie or 1) * signs * rounding)
        peak = np.maximum(logits.max(-1, keepdims=True, initial=-np.inf), sink)
    peak = np.where(overflows, np.nan, np.where(empty, 0, peak))
    exponentials = np.exp(logits - peak)
    weights = exponentials / (exponentials.sum(-1, keepdims=True) + np.exp(sink - peak) + empty)
    return any_weights(call, uncertain, weights)


def any_weights(call: Invocation, rows: Array, weights: Array) -> Array:
    """In these rows any weights will do, as long as they are numbers."""
    return np.where(rows, call.near(weights, 2.0) + call.any_number, weights)


def weighted(weights: Array, values: Array) -> Array:
    return np.asarray(weights @ for_each_head(huge_to_nan(values), weights.shape[-3]))
