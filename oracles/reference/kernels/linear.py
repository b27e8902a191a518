"""Products of matrices, and other linear algebra."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ortfuzz.generators.dtypes import epsilon, integer_range, is_float
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import KERNELS, Invocation, Undefined, Unevaluable, kernel, largest_float
from ortfuzz.oracles.reference.kernels.activations import gelu

_HUGE = 1e15
# From this many elements, finding an order of matrix products is faster than one loop over all labels.
_PLANNED_FROM = 1 << 16


def _contracted(function: Callable[..., Array], *factors: Array) -> Array:
    """A sum of products. For integers it is open wherever some order of the terms may overflow."""
    result = np.asarray(function(*factors))
    if result.dtype.kind not in "iu":
        return result
    bound = function(*(np.abs(each.astype(np.float64)) for each in factors))
    return np.ma.array(result, mask=bound >= integer_range(result.dtype)[1] + 1.0)


def _scaled(factor: float, term: Array) -> Array:
    """By the convention of BLAS, a term with a factor of 0 need not be read, so its NaN or overflow need not spread."""
    return np.ma.array(np.zeros(term.shape), mask=~(np.abs(term) < _HUGE)) if factor == 0 else factor * term


def _transposed(x: Array, wanted: object) -> Array:
    return x.swapaxes(-1, -2) if wanted and x.ndim > 1 else x


@kernel("MatMul")
def _matmul(call: Invocation, a: Array, b: Array) -> Array:
    return _contracted(np.matmul, a, b)


@kernel("Gemm")
def _gemm(call: Invocation, a: Array, b: Array, c: Array | None = None) -> Array:
    product = _contracted(np.matmul, _transposed(a, call.get("transA")), _transposed(b, call.get("transB")))
    result, beta = _scaled(call.get("alpha", 1.0), product), call.get("beta", 1.0)
    if c is not None and (beta or call.opset < 29):
        result = result + _scaled(beta, c)
    return result.astype(a.dtype)


@kernel("com.microsoft:GemmFloat8")
def _gemm_of_any_float(call: Invocation, a: Array, b: Array, c: Array | None = None, *scales: Array) -> Array:
    if any(each is not None for each in scales):
        raise Unevaluable("GemmFloat8 with scales")
    y: Array = _gemm(replace(call, attributes={"beta": 0.0, **call.attributes}), a, b, c)
    if call.get("activation") == "GELU":
        # The schema does not say which form, and cuBLAS has the one with tanh.
        return call.near(gelu(call, y), 5e-4)
    return np.maximum(y, 0) if call.get("activation") == "RELU" else y


@kernel("com.microsoft:FusedGemm")
def _fused_gemm(call: Invocation, *operands: Array) -> Array:
    name, prefix = call.get("activation"), "activation_"
    own = {key.removeprefix(prefix): value for key, value in call.attributes.items() if key.startswith(prefix)}
    product = _gemm(call, *operands)
    activated = KERNELS["", name](replace(call, op=name, attributes=own), np.asarray(product))
    return np.ma.array(activated, mask=np.ma.getmaskarray(product))


@kernel("com.microsoft:FusedMatMul", "com.microsoft:TransposeMatMul")
def _fused_matmul(call: Invocation, a: Array, b: Array) -> Array:
    def arranged(x: Array, side: str) -> Array:
        return _transposed(np.moveaxis(x, 0, -2) if call.get(f"transBatch{side}") else x, call.get(f"trans{side}"))

    return _scaled(call.get("alpha", 1.0), np.asarray(arranged(a, "A") @ arranged(b, "B")))


@kernel("GroupedMatMul")
def _grouped_matmul(call: Invocation, x: Array, weights: Array, groups: Array, bias: Array | None = None) -> Array:
    weights = _transposed(weights, call.get("transB"))
    result = np.zeros((*groups.shape, weights.shape[-1]))
    for group in np.unique(groups):
        rows, selections = np.nonzero(groups == group)
        result[rows, selections] = x[rows] @ weights[group] + (0 if bias is None else bias[group])
    return result


@kernel("Einsum")
def _einsum(call: Invocation, *operands: Array) -> Array:
    equation = call.get("equation").replace(" ", "")
    terms, arrow, output = equation.partition("->")
    named = [len(term.replace("...", "")) for term in terms.split(",")]
    if arrow and "..." not in output and named != [each.ndim for each in operands]:
        raise Undefined("the spec does not say whether an ellipsis is summed over")
    planned = sum(each.size for each in operands) > _PLANNED_FROM
    result = _contracted(partial(np.einsum, equation, optimize=planned), *operands)
    if len(operands) > 2 and _may_overflow(call, operands):
        return np.ma.array(result, mask=True)
    if len(operands) == 1 or all(np.isfinite(each).all() for each in operands):
        return result
    # A kernel may sum before it multiplies. That changes what an infinity gives, and a NaN beside an empty sum.
    if not all(each.size for each in operands):
        return np.ma.array(result, mask=True)
    return np.ma.array(result, mask=~np.isfinite(result) & any(np.isinf(each).any() for each in operands))


def _may_overflow(call: Invocation, factors: Sequence[Array]) -> bool:
    """Whether some order of multiplying them can leave the type, though a later factor would have come back."""
    dtype = call.dtypes[0]
    if dtype is None or not is_float(dtype):
        return False
    return bool(
        math.prod(np.abs(each).max(initial=1, where=np.isfinite(each)) for each in factors) > largest_float(dtype)
    )


def _rounding(call: Invocation) -> float:
    return epsilon(call.dtypes[0] or np.dtype(np.float32))


def _singular_values(x: Array) -> Array:
    """From the largest down."""
    return np.asarray(np.linalg.svd(np.where(np.isfinite(x), x, 0), compute_uv=False))


@kernel("Det")
def _determinant(call: Invocation, x: Array) -> Array:
    # Elimination is exact for a matrix that is off by a last bit of its norm, however small the determinant.
    values = _singular_values(x)
    slack = _rounding(call) * values.max(-1, initial=0) * values[..., :-1].prod(-1)
    return call.near(np.asarray(np.linalg.det(x)), slack)


@kernel("com.microsoft:Inverse")
def _inverse(call: Invocation, x: Array) -> Array:
    values = _singular_values(x)[..., None, None, :]
    smallest = values.min(-1, initial=np.inf)
    # The share of the inverse's norm by which elimination may be off.
    error = _rounding(call) * values.max(-1, initial=0) / smallest
    # Where one element of an inverse overflows, elimination spreads that to the others.
    singular = ~(error < 0.1) | (smallest * largest_float(call.dtypes[0]) < 1)
    if x.size and not (error < 1).all():
        raise Undefined("a singular matrix has no inverse")
    inverse = np.linalg.inv(np.where(singular, np.eye(x.shape[-1]), x))
    slack = np.where(singular, 0, error / smallest)
    return np.ma.array(call.near(inverse, slack), mask=np.broadcast_to(singular, x.shape))


@kernel("com.microsoft:CDist")
def _pairwise_distances(call: Invocation, a: Array, b: Array) -> Array:
    metric = call.get("metric", "sqeuclidean")
    if metric not in ("sqeuclidean", "euclidean"):
        raise Unevaluable(f"there is no reference for CDist with the metric {metric}")
    # ORT expands the square so as to use a matrix product, which cancels for points that are close.
    norms = (a * a).sum(1)[:, None] + (b * b).sum(1)
    slack = _rounding(call) * (4 + a.shape[1] ** 0.5) * norms
    squares = np.maximum(call.near(norms - 2 * a @ b.T, slack), 0)
    return np.asarray(np.sqrt(squares) if metric == "euclidean" else squares)
