"""Rotary position embeddings."""

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Unevaluable, kernel, largest_float, open_where


def split_heads(x: Array, heads: int) -> Array:
    """[batch, tokens, heads * size] becomes [batch, heads, tokens, size]."""
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def join_heads(x: Array) -> Array:
    batch, heads, tokens, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, tokens, heads * size)


def rotate(x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    """`x` is [batch, heads, tokens, size]. The angles are [batch, tokens, pairs]; channels beyond them are copied."""
    pairs = cos.shape[-1]
    first, second = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)) if interleaved else (slice(pairs), slice(pairs, 2 * pairs))
    )
    a, b, cos, sin = x[..., first], x[..., second], cos[:, None], sin[:, None]
    result = x.copy()
    result[..., first], result[..., second] = a * cos - b * sin, b * cos + a * sin
    return result


def _rotary(call: Invocation, x: Array, cos: Array, sin: Array, heads: int) -> Array:
    split, interleaved = x if x.ndim == 4 else split_heads(x, heads), call.get("interleaved")
    # The spec's own function multiplies in the input's type.
    products = np.abs([rotate(split, cos, 0 * sin, interleaved), rotate(split, 0 * cos, sin, interleaved)])
    overflows = (np.isfinite(products) & (products > largest_float(call.dtypes[0]))).any(0)
    rotated = open_where(overflows, rotate(split, cos, sin, interleaved))
    return rotated if x.ndim == 4 else join_heads(rotated)


@kernel("RotaryEmbedding")
def _onnx_rotary(call: Invocation, x: Array, cos: Array, sin: Array, ids: Array | None = None) -> Array:
    return _rotary(call, x, cos if ids is None else cos[ids], sin if ids is None else sin[ids], call.get("num_heads"))


@kernel("com.microsoft:RotaryEmbedding")
def _contrib_rotary(call: Invocation, x: Array, ids: Array, cos: Array, sin: Array) -> Array:
    ids = ids if ids.ndim == 2 else ids.reshape(1, 1) + np.arange(x.shape[-2])
    return _rotary(call, x, cos[ids], sin[ids], call.get("num_heads") or x.shape[-1] // (2 * cos.shape[1]))


@kernel("com.microsoft:MRotaryEmbedding")
def _multimodal_rotary(call: Invocation, x: Array, ids: Array, cos: Array, sin: Array) -> Array:
    if call.get("scale", 1.0) != 1:
        raise Unevaluable("the docs do not say what MRotaryEmbedding scales")
    sections, pair = np.array(call.get("mrope_section")), np.arange(cos.shape[1])
    if call.get("mrope_layout"):
        stream = np.where(pair < 3 * sections[pair % 3], pair % 3, 0)
    else:
        stream = np.repeat(np.arange(3), sections)
    rows = ids[stream].transpose(1, 2, 0)
    return _rotary(call, x, cos[rows, pair], sin[rows, pair], call.get("num_heads") or x.shape[-1] // (2 * len(pair)))


@kernel("com.microsoft:GemmaRotaryEmbedding")
def _gemma_rotary(call: Invocation, angles: Array, q: Array, q_turned: Array, k: Array, k_turned: Array) -> list[Array]:
    cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]
    return [q * cos + q_turned * sin, k * cos + k_turned * sin]
