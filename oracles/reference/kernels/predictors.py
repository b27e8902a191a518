"""The linear models and support vector machines of ai.onnx.ml, and what its predictors do with their scores.

The spec names the attributes of a support vector machine and no more. They are read as libsvm's, with rho added.
Nor does it say how one score makes two classes. That is read as the converters of scikit-learn, LightGBM and XGBoost
write it: the score is the second class's.
"""

import itertools
from statistics import NormalDist
from typing import Any

import numpy as np

from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, kernel, open_where
from ortfuzz.oracles.reference.kernels.elementwise import ACTIVATION_ERROR, sigmoid
from ortfuzz.oracles.reference.kernels.reductions import softmax

# Of a sum in single precision, as a share of the sum of its terms' sizes.
SUM_ERROR = 2.0**-21
_quantile = np.vectorize(NormalDist().inv_cdf, otypes=[float])


def _transform(call: Invocation, name: str, scores: Array) -> Array:
    if name == "LOGISTIC":
        return call.near(sigmoid(scores), ACTIVATION_ERROR)
    if name == "PROBIT":
        inside = (scores > 0) & (scores < 1)
        quantiles = np.where(inside, _quantile(np.where(inside, scores, 0.5)), np.nan)
        # ORT inverts erf by a closed formula that is good to about three digits.
        return call.near(quantiles, 2e-3 * np.abs(quantiles) + 1e-3)
    if name == "NONE":
        return scores
    if scores.shape[1] == 1:
        return np.full(scores.shape, np.nan)
    if name == "SOFTMAX":
        return softmax(scores)
    nearly_zero = (scores != 0) & (np.abs(scores) < 1e-6)
    return softmax(np.where(nearly_zero, np.nan, np.where(scores == 0, -np.inf, scores)))


def transformed(call: Invocation, scores: Array, error: Array | float, name: str = "") -> Array:
    """`error` bounds the rounding of each score. NaN is open, as is a softmax of one score, or of none but zeros."""
    name = name or call.get("post_transform", "NONE")
    result = _transform(call, name, scores)
    if call.tie:
        # Scores that all move one way would leave a softmax as it is.
        leads = scores == scores.max(1, keepdims=True, initial=-np.inf)
        moved = [_transform(call, name, scores + sign * np.where(leads, error, -error)) for sign in (1, -1)]
        result = call.near(result, np.maximum(*(np.abs(each - result) for each in moved)))
    return np.ma.array(result, mask=np.isnan(result))


def _labels(call: Invocation) -> Any:
    return call.get("classlabels_strings") or call.get("classlabels_ints") or call.get("classlabels_int64s")


def top_class(call: Invocation, scores: Array, error: Array | float = 0.0) -> Array:
    """It is open where another class may be level with it."""
    labels = np.array(_labels(call), object if call.get("classlabels_strings") else None)
    contenders = ~(scores + error < (scores - error).max(1, keepdims=True))
    return np.ma.array(labels[scores.argmax(1)], mask=contenders.sum(1) > 1)


def class_count(call: Invocation) -> int:
    return len(_labels(call))


def refuse_one_class(call: Invocation, rows: int) -> None:
    if class_count(call) < 2:
        scores = np.zeros((rows, class_count(call)), np.float32)
        raise Arbitrary("the spec does not say how to tell one class", np.asarray(top_class(call, scores)), scores)


def two_classes(call: Invocation, score: Array, error: Array, *, is_share: bool = False) -> list[Array]:
    """The label and both scores. A margin's complement is its negative, and a share's is what it lacks of 1."""
    name = call.get("post_transform", "NONE")
    is_share = name == "PROBIT" or (is_share and name == "NONE")
    scores = np.hstack([(1 if is_share else 0) - score, score])
    # What is no probability has no such complement.
    beyond = is_share & (np.abs(score - 0.5) > 0.5 + error) & [True, False]
    return [top_class(call, scores, error), open_where(beyond, transformed(call, scores, error)).astype(np.float32)]


def _rows(x: Array) -> Array:
    return np.atleast_2d(x).astype(np.float64)


def _affine(x: Array, weights: Array, offsets: list[float]) -> tuple[Array, Array]:
    """The scores, and a bound on their rounding."""
    return x @ weights.T + offsets, SUM_ERROR * (np.abs(x) @ np.abs(weights.T) + np.abs(offsets))


def _linear(call: Invocation, x: Array, offsets: list[float]) -> tuple[Array, Array]:
    return _affine(_rows(x), np.reshape(call.get("coefficients"), (-1, x.shape[-1])), offsets)


@kernel("ai.onnx.ml:LinearRegressor")
def _linear_regressor(call: Invocation, x: Array) -> Array:
    return transformed(call, *_linear(call, x, call.get("intercepts") or [0.0])).astype(np.float32)


@kernel("ai.onnx.ml:LinearClassifier")
def _linear_classifier(call: Invocation, x: Array) -> list[Array]:
    scores, error = _linear(call, x, call.get("intercepts") or [0.0])
    refuse_one_class(call, len(scores))
    if scores.shape[1] == 1 and class_count(call) == 2:
        labels, both = two_classes(call, scores, error)
        # With no transform, nothing tells a margin from a share.
        return [labels, open_where([call.get("post_transform", "NONE") == "NONE", False], both)]
    if scores.shape[1] != class_count(call):
        raise Undefined("there is not one score for each class")
    return [top_class(call, scores, error), transformed(call, scores, error).astype(np.float32)]


def _similarities(call: Invocation, x: Array) -> tuple[Array, Array]:
    """Of each row to each support vector, and a bound on their rounding."""
    rows, vectors = _rows(x), np.reshape(call.get("support_vectors"), (-1, x.shape[-1]))
    kind, (gamma, shift, degree) = call.get("kernel_type", "LINEAR"), call.get("kernel_params") or (0, 0, 0)
    if kind != "LINEAR" and not call.get("kernel_params"):
        raise Undefined("the kernel has no parameters")
    if kind == "RBF":
        values = np.exp(-gamma * np.square(rows[:, None] - vectors).sum(-1))
        return values, np.full(values.shape, SUM_ERROR)
    if kind == "LINEAR":
        return _affine(rows, vectors, [0.0])
    inner, error = _affine(rows, gamma * vectors, [shift])
    if kind == "SIGMOID":
        return np.tanh(inner), error + SUM_ERROR
    return inner**degree, np.abs((np.abs(inner) + error) ** degree - np.abs(inner) ** degree)


def _decisions(call: Invocation, x: Array, weights: Array) -> tuple[Array, Array]:
    values, own_error = _similarities(call, x)
    scores, error = _affine(values, weights, call.get("rho")[: len(weights)])
    return scores, error + own_error @ np.abs(weights.T)


@kernel("ai.onnx.ml:SVMRegressor")
def _svm_regressor(call: Invocation, x: Array) -> Array:
    if supports := call.get("n_supports"):
        scores, error = _decisions(call, x, np.array([call.get("coefficients")[:supports]]))
    else:
        scores, error = _linear(call, x, call.get("rho")[:1])
    if not call.get("one_class"):
        return transformed(call, scores, error).astype(np.float32)
    undecidable = (np.abs(scores) <= error) | (call.get("post_transform", "NONE") != "NONE")
    return np.ma.array(np.sign(scores).astype(np.float32), mask=undecidable)


def _coupled(wins: Array) -> Array:
    """The class probabilities that best fit the pairwise ones: the second method of Wu, Lin and Weng."""
    rows, classes, _ = wins.shape
    losses, system = wins.swapaxes(1, 2), np.ones((rows, classes + 1, classes + 1))
    system[:, :-1, :-1] = np.eye(classes) * np.square(losses).sum(2, keepdims=True) - wins * losses
    system[:, -1, -1] = 0
    return np.asarray(np.linalg.inv(system)[:, :-1, -1])


def _pair_weights(call: Invocation, pairs: list[tuple[int, int]]) -> Array:
    owners = np.repeat(np.arange(class_count(call)), call.get("vectors_per_class"))
    table = np.reshape(call.get("coefficients")[: (class_count(call) - 1) * len(owners)], (-1, len(owners)))
    return np.array([table[j - 1] * (owners == i) + table[i] * (owners == j) for i, j in pairs])


@kernel("ai.onnx.ml:SVMClassifier")
def _svm_classifier(call: Invocation, x: Array) -> list[Array]:
    classes, rows, has_vectors = class_count(call), len(_rows(x)), sum(call.get("vectors_per_class", []))
    refuse_one_class(call, rows)
    if not has_vectors:
        if len({*call.get("rho")}) > 1:
            raise Undefined("the spec does not say which rho goes with which class")
        scores, error = _linear(call, x, call.get("rho")[:1])
        return [top_class(call, scores, error), transformed(call, scores, error).astype(np.float32)]
    pairs = list(itertools.combinations(range(classes), 2))
    first, second = np.array(pairs).T
    scores, error = _decisions(call, x, _pair_weights(call, pairs))
    votes = np.eye(classes)[np.where(scores > 0, first, second)].sum(1)
    labels = np.ma.masked_where((np.abs(scores) <= error).any(1), top_class(call, votes))
    if not call.get("prob_a"):
        shown = two_classes(call, scores, error)[1] if classes == 2 else transformed(call, scores, error)
        return [labels, shown.astype(np.float32)]
    wins, count = np.zeros((rows, classes, classes)), len(pairs)
    chances = np.clip(sigmoid(-(scores * call.get("prob_a")[:count] + call.get("prob_b")[:count])), 1e-7, 1 - 1e-7)
    wins[:, first, second], wins[:, second, first] = chances, 1 - chances
    probabilities = _coupled(wins)
    # The class may go by the votes or by the probabilities, and libsvm stops refining those at about two digits.
    labels = np.ma.masked_where(probabilities.argmax(1) != votes.argmax(1), labels)
    return [labels, transformed(call, probabilities, 0.01).astype(np.float32)]
