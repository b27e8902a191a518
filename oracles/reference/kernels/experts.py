"""Mixtures of experts, and their router."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Unevaluable, kernel, open_where
from ortfuzz.oracles.reference.kernels.activations import clamped_swiglu, tanh_cdf
from ortfuzz.oracles.reference.kernels.elementwise import ACTIVATION_ERROR, sigmoid
from ortfuzz.oracles.reference.kernels.packed import unpacked
from ortfuzz.oracles.reference.kernels.reductions import softmax


def _gelu(x: Array) -> Array:
    return np.asarray(x * tanh_cdf(x))


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "relu2": lambda x: np.maximum(x, 0) ** 2,
    "gelu": _gelu,
    "silu": lambda x: x * sigmoid(x),
    "identity": lambda x: x,
}


class _Layer(NamedTuple):
    """One for each expert. The kernel may round sums of `rounded` of its inputs to int8."""

    weights: Array
    bias: Array | None
    rounded: int = 0

    def applied(self, x: Array, doubt: Array | float = 0.0) -> tuple[Array, Array]:
        """The result, and how far it may be off by the input's `doubt` and by rounding, whose errors are random."""
        rounding = np.abs(x).max(-1, keepdims=True, initial=0) / 254 * self.rounded
        errors = np.broadcast_to(np.square(doubt) + rounding**2, x.shape) @ np.square(self.weights).swapaxes(1, 2)
        return x @ self.weights.swapaxes(1, 2) + (0 if self.bias is None else self.bias[:, None]), np.sqrt(errors)


def _largest(scores: Array, count: int) -> tuple[Array, Array]:
    """Marks the largest of each row, and the rows in which a near tie or a NaN leaves the choice open."""
    ordered = -np.sort(-scores, -1)
    last, runner_up = ordered[..., count - 1 : count], ordered[..., count : count + 1]
    tied = ~(last - runner_up > 2.0**-19 * np.maximum(np.abs(last), 1))
    return scores >= last, tied.any(-1, keepdims=True) | np.isnan(scores).any(-1, keepdims=True)


def _activated(call: Invocation, x: Array) -> Array:
    name, fusion = call.get("activation_type", "relu"), call.get("swiglu_fusion", 0)
    if name in _ACTIVATIONS:
        return _ACTIVATIONS[name](x)
    if not fusion or call.get("swiglu_limit_after_activation"):
        raise Unevaluable("there is no reference for this kind of gate")
    gate, up = (x[..., ::2], x[..., 1::2]) if fusion == 1 else np.split(x, 2, -1)
    if name == "geglu":
        return np.asarray(_gelu(gate) * up)
    return clamped_swiglu(call, gate, up, call.get("swiglu_limit", np.inf))


def _mixture(call: Invocation, x: Array, logits: Array, shares: Array, first: _Layer, second: _Layer) -> Array:
    if call.get("use_sparse_mixer") or first.weights.shape[2] != x.shape[-1]:
        raise Unevaluable("there is no reference for the sparse mixer, or for weights in the older order")
    chosen, tied = _largest(logits, call.get("k", 1))
    shares = np.where(chosen, shares, 0)
    if call.get("normalize_routing_weights"):
        shares = shares / shares.sum(-1, keepdims=True)
    inner, doubt = first.applied(x.reshape(-1, x.shape[-1]))
    activated = _activated(call, inner)
    moved = [np.abs(_activated(call, inner + doubt * signs) - activated) for signs in _corners(inner.shape[-1])]
    outer, doubt = second.applied(activated, np.max(moved, 0))
    mixed, slack = (np.einsum("te,eth->th", shares, each) for each in (outer, 2 * doubt))
    return open_where(tied, call.near(mixed, np.abs(slack))).reshape(x.shape)


def _corners(width: int) -> list[Array]:
    """Each way in which a gate and the value that it lets through can move."""
    return [np.resize(pair, width) for pair in ((1, 1), (1, -1), (-1, 1), (-1, -1))]


@kernel("com.microsoft:MoE")
def _moe(
    call: Invocation,
    x: Array,
    logits: Array,
    first: Array,
    first_bias: Array | None,
    second: Array,
    second_bias: Array | None = None,
    *third: Array | None,
) -> Array:
    if any(each is not None for each in third):
        raise Unevaluable("there is no reference for a third layer")
    return _mixture(call, x, logits, softmax(logits), _Layer(first, first_bias), _Layer(second, second_bias))


def _quantized_layer(
    call: Invocation, name: str, packed: Array, scales: Array, bias: Array | None, zeros: Array | None
) -> _Layer:
    bits = call.get(f"{name}_expert_weight_bits", call.get("expert_weight_bits", 4))
    codes = unpacked(packed, bits)
    offsets = np.full(scales.shape, 2.0 ** (bits - 1)) if zeros is None else unpacked(zeros, bits)
    blocks = codes.reshape(*codes.shape[:2], scales.shape[2] if scales.ndim == 3 else 1, -1)
    offsets, steps = (each.reshape(*blocks.shape[:3], 1) for each in (offsets[..., : scales.shape[-1]], scales))
    # Blocks of 8 bits have no float kernel, and those of 2 bits are multiplied through tables of four inputs.
    rounded = {2: 4, 8: 1}.get(bits, int(call.get("accuracy_level") == 4)) if scales.ndim == 3 else 0
    return _Layer(((blocks - offsets) * steps).reshape(codes.shape), bias, rounded)


@kernel("com.microsoft:QMoE")
def _quantized_moe(call: Invocation, x: Array, logits: Array, *rest: Array) -> Array:
    given = {slot: each for slot, each in enumerate(rest, 2) if each is not None}
    if call.get("quant_type", "int") != "int" or 8 in given:
        raise Unevaluable("there is no reference for float weights, or for a third layer")
    first = _quantized_layer(call, "fc1", given[2], given[3], given.get(4), given.get(11))
    second = _quantized_layer(call, "fc2", given[5], given[6], given.get(7), given.get(12))
    result = _mixture(call, x, logits, given.get(14, softmax(logits)), first, second)
    if not (14 in given or call.get("normalize_routing_weights") or call.get("k", 1) == logits.shape[1]):
        raise Arbitrary("ORT's docs do not say whether the softmax spans all experts or the chosen ones", result)
    return result


@kernel("com.microsoft:MoEGroupRouter")
def _group_router(call: Invocation, x: Array, bias: Array, projection: Array | None = None) -> list[Array]:
    weights = sigmoid((x if projection is None else x @ projection.T).reshape(-1, len(bias)))
    scores, groups = weights + bias, call.get("n_group", 1)
    grouped = scores.reshape(len(scores), groups, len(bias) // groups)
    merits = -np.sort(-grouped, -1)[..., : call.get("group_topk", 2)].sum(-1)
    active, tied_groups = _largest(merits, call.get("topk_group", 1))
    chosen, tied = _largest(np.where(active[..., None], grouped, -np.inf).reshape(scores.shape), call.get("top_k"))
    unsettled = tied | tied_groups | np.isnan(scores).any(-1, keepdims=True)
    logs = np.log(np.maximum(call.near(weights, ACTIVATION_ERROR), 1e-20))
    routed = np.where(chosen, logs, call.get("router_sentinel", -10000.0))
    return [open_where(unsettled, routed), scores.astype(np.float32), weights.astype(np.float32)]
