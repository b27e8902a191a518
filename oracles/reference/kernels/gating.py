"""ORT's fused gates, and the mixing of residual streams."""

import math

import ml_dtypes
import numpy as np

from ortfuzz.generators.dtypes import epsilon
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Unevaluable, drift, kernel, largest_float, open_where, padded
from ortfuzz.oracles.reference.kernels.activations import near_unit, swiglu
from ortfuzz.oracles.reference.kernels.elementwise import sigmoid
from ortfuzz.oracles.reference.kernels.reductions import LAST_BIT_OF_ONE


def _rms_normalized(call: Invocation, x: Array) -> Array:
    mean = np.square(x).mean(-1, keepdims=True)
    # A long running sum drifts.
    mean = call.near(mean, mean * drift(x.shape[-1] * LAST_BIT_OF_ONE / 8))
    return np.asarray(x / np.sqrt(mean + call.get("epsilon", 1e-5)))


def _grouped(x: Array, groups: int) -> Array:
    """With its last axis split in two, unless `groups` is 0."""
    return x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups) if groups else x


def _per_branch(gate: Array, streams: Array) -> Array:
    return gate if gate.ndim in (0, streams.ndim) else _grouped(gate, streams.shape[-2])


@kernel("com.microsoft:GatedAdd")
def _gated_add(call: Invocation, x: Array, y: Array, gate: Array, weight: Array | None = None) -> Array:
    product = y * (gate if weight is None else sigmoid(gate @ weight))
    return open_where(np.abs(product) > largest_float(call.dtypes[0]), x + product)


@kernel("com.microsoft:GatedRMSNorm")
def _gated_rms_norm(call: Invocation, x: Array, scale: Array, gate: Array) -> Array:
    normalized = _rms_normalized(call, x.reshape(-1, scale.size)) * scale
    activated = near_unit(call, sigmoid(gate)) * (1 if call.get("activation") == "sigmoid" else gate)
    overflows = np.abs(normalized.reshape(x.shape)) > np.finfo(np.float32).max
    return open_where(overflows, normalized.reshape(x.shape) * activated)


@kernel("com.microsoft:BranchwiseRMSNorm")
def _branchwise_rms_norm(call: Invocation, x: Array, scale: Array | None = None) -> Array:
    result = _rms_normalized(call, _grouped(x, call.get("num_branches", 0)))
    return (result if scale is None else result * scale.reshape(-1, result.shape[-1])).reshape(x.shape)


@kernel("com.microsoft:EngramGate")
def _engram_gate(
    call: Invocation,
    key: Array,
    query: Array,
    value: Array,
    key_scale: Array,
    query_scale: Array,
    output_scale: Array | None = None,
) -> list[Array]:
    products = _rms_normalized(call, key) * key_scale * _rms_normalized(call, query) * query_scale
    # The gate jumps at 0, where rounding or underflow decides the side.
    slack = LAST_BIT_OF_ONE * np.abs(products).sum(-1, keepdims=True) + 1e-30
    dot = call.near(products.sum(-1, keepdims=True), slack) / math.sqrt(key.shape[-1])
    gated = near_unit(call, sigmoid(np.sign(dot) * np.sqrt(np.maximum(np.abs(dot), 1e-6)))) * value[:, :, None]
    if output_scale is None:
        return [gated]
    stored = call.near(gated, float(ml_dtypes.finfo(call.dtypes[0]).smallest_subnormal))
    return [gated, _rms_normalized(call, stored) * output_scale]


@kernel("com.microsoft:HyperConnectionPreMix")
def _pre_mix(call: Invocation, x: Array, gate: Array) -> Array:
    streams = _grouped(x, call.get("num_branches", 0))
    terms = streams * _per_branch(gate, streams)
    overflows = np.abs(terms).sum(-2) > np.finfo(np.float32).max
    return open_where(overflows, call.get("reduction_scale", 1.0) * terms.sum(-2))


@kernel("com.microsoft:HyperConnectionPostMix")
def _post_mix(call: Invocation, x: Array, block: Array, gate: Array, mix: Array | None = None) -> Array:
    streams = _grouped(x, call.get("num_branches", 0))
    mixed = streams if mix is None else mix.swapaxes(-1, -2) @ streams
    return np.asarray(mixed + _per_branch(gate, streams) * block[..., None, :]).reshape(x.shape)


def _stored(call: Invocation, x: Array) -> Array:
    """A value on the way, which the schema says is rounded to the inputs' type."""
    overflows = np.abs(x) > largest_float(call.dtypes[0])
    return call.near(np.where(overflows, np.nan, x), epsilon(call.dtypes[0]) * np.abs(x))


@kernel("com.microsoft:HyperConnectionLowRankMix")
def _low_rank_mix(
    call: Invocation, x: Array, scale: Array, down: Array, up: Array, inject: Array, *previous: Array | None
) -> list[Array]:
    if not {"gate_mul", "gate_div", "silu_alpha", "reduction_scale", "epsilon"} <= call.attributes.keys():
        raise Unevaluable("the schema gives no defaults")
    streams, (block, gate) = _grouped(x, call.get("num_branches")), padded(previous, 2)
    if block is not None and gate is not None:
        streams = _stored(call, streams + gate[..., None] * block[..., None, :])
    normalized = _stored(call, _rms_normalized(call, streams).reshape(x.shape) * scale)
    hidden = _stored(call, call.get("silu_alpha") * (normalized @ down))
    gates = near_unit(call, sigmoid(_stored(call, _stored(call, hidden * sigmoid(hidden)) @ up)))
    mixed = call.get("reduction_scale") * (normalized * gates).reshape(streams.shape).sum(-2)
    injected = near_unit(call, sigmoid(_stored(call, normalized @ inject) / call.get("gate_div")))
    return [mixed, injected * call.get("gate_mul"), streams.reshape(x.shape)]


@kernel("com.microsoft:RouterGateUpProj")
def _router_projection(call: Invocation, x: Array, weights: Array) -> list[Array]:
    routes, halves = np.split(x @ weights, [call.get("router_size")], -1)
    activated = swiglu(call, _stored(call, halves))
    return [routes, open_where(np.isnan(activated), activated)]
