"""The three operators for ensembles of decision trees."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.operators.entries.trees import CODES
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Invocation, Undefined, drift, kernel, open_where
from ortfuzz.oracles.reference.kernels.predictors import (
    SUM_ERROR,
    class_count,
    refuse_one_class,
    top_class,
    transformed,
    two_classes,
)

_COMPARISONS: dict[str, Any] = {
    "BRANCH_LEQ": np.less_equal,
    "BRANCH_LT": np.less,
    "BRANCH_GTE": np.greater_equal,
    "BRANCH_GT": np.greater,
    "BRANCH_EQ": np.equal,
    "BRANCH_NEQ": np.not_equal,
    "BRANCH_MEMBER": np.isin,
}
Id = tuple[int, int]


class _Test(NamedTuple):
    mode: str
    feature: int
    split: float | list[float]
    missing_is_true: int
    true: Id
    false: Id


@dataclass(frozen=True)
class _Forest:
    """`votes` has every leaf, with the targets that it votes for and their weights."""

    roots: list[Id]
    tests: dict[Id, _Test]
    votes: dict[Id, list[tuple[int, float]]]

    def leaves(self, x: Array) -> Iterator[tuple[Id, Array]]:
        """Each leaf that is reached, with the rows that reach it."""
        waiting = [(root, np.arange(len(x)), 0) for root in self.roots]
        while waiting:
            node, rows, depth = waiting.pop()
            if node in self.votes:
                yield node, rows
                continue
            if node not in self.tests or depth > len(self.tests):
                raise InvalidGraph("every path through a tree must end at a leaf")
            test = self.tests[node]
            values = x[rows, test.feature]
            true = np.where(np.isnan(values), bool(test.missing_is_true), _COMPARISONS[test.mode](values, test.split))
            sides = ((test.true, rows[true]), (test.false, rows[~true]))
            waiting += [(child, own, depth + 1) for child, own in sides if len(own)]


def _list(call: Invocation, name: str) -> list[Any]:
    value = call.get(f"{name}_as_tensor", call.get(name, []))
    return list(numpy_helper.to_array(value).ravel().tolist() if isinstance(value, TensorProto) else value)


def _tests(call: Invocation, modes: list[str], splits: list[Any], true: list[Id], false: list[Id]) -> list[_Test]:
    missing = _list(call, "nodes_missing_value_tracks_true") or [0] * len(modes)
    return list(map(_Test, modes, call.get("nodes_featureids"), splits, missing, true, false))


def _listed_forest(call: Invocation, prefix: str) -> _Forest:
    trees, modes = call.get("nodes_treeids"), call.get("nodes_modes")
    ids, true, false = (list(zip(trees, call.get(f"nodes_{e}nodeids"), strict=True)) for e in ("", "true", "false"))
    nodes = dict(zip(ids, _tests(call, modes, _list(call, "nodes_values"), true, false), strict=True))
    tests = {node: test for node, test in nodes.items() if test.mode != "LEAF"}
    children = {child for test in tests.values() for child in (test.true, test.false)}
    roots = [node for node in ids if node not in children]
    if roots != [next(group) for _, group in itertools.groupby(ids, lambda node: node[0])] or len(nodes) < len(ids):
        raise Undefined("the nodes are not listed tree by tree, each once and the root first")
    votes = defaultdict(list)
    columns = (_list(call, f"{prefix}_{name}") for name in ("treeids", "nodeids", "ids", "weights"))
    for tree, node, target, weight in zip(*columns, strict=True):
        votes[tree, node].append((target, weight))
    return _Forest(roots, tests, {node: votes[node] for node in ids if node not in tests})


def _indexed_forest(call: Invocation) -> _Forest:
    """A node goes by whether it is a leaf, and its position."""
    modes = [CODES["nodes_modes"][code] for code in _list(call, "nodes_modes")]
    members = iter(_list(call, "membership_values"))
    splits = [
        list(itertools.takewhile(lambda each: each == each, members)) if mode == "BRANCH_MEMBER" else split
        for mode, split in zip(modes, _list(call, "nodes_splits"), strict=True)
    ]
    true, false = (
        list(zip(call.get(f"nodes_{side}leafs"), call.get(f"nodes_{side}nodeids"), strict=True))
        for side in ("true", "false")
    )
    inner = [child for child in (*true, *false) if not child[0]]
    if len({*inner}) < len(inner):
        raise Undefined("a node with two parents makes no tree")
    votes = zip(call.get("leaf_targetids"), _list(call, "leaf_weights"), strict=True)
    return _Forest(
        [(0, root) for root in call.get("tree_roots")],
        {(0, at): test for at, test in enumerate(_tests(call, modes, splits, true, false))},
        {(1, at): [vote] for at, vote in enumerate(votes)},
    )


def _scores(call: Invocation, forest: _Forest, x: Array, targets: int, aggregate: str) -> tuple[Array, Array, Array]:
    """The scores, a bound on their rounding, and which of them had a vote. The least or most of no votes is NaN."""
    rows = np.atleast_2d(x).astype(np.float64)
    combine: Any = {"MIN": np.fmin, "MAX": np.fmax}.get(aggregate, np.add)
    scores = np.full((len(rows), targets), 0.0 if combine is np.add else np.nan)
    sizes, voted = np.zeros(scores.shape), np.zeros(scores.shape, bool)
    for leaf, reached in forest.leaves(rows):
        for target, weight in forest.votes[leaf]:
            scores[reached, target] = combine(scores[reached, target], weight)
            sizes[reached, target] += abs(weight)
            voted[reached, target] = True
    if x.dtype.kind == "i":
        # Such an integer may or may not be rounded to the thresholds' type.
        scores[(np.abs(rows) > 2**24).any(1)] = np.nan
    base, share = _list(call, "base_values") or [0.0], len(forest.roots) if aggregate == "AVERAGE" else 1
    if len(base) != targets and any(base):
        raise Undefined("there is not one base value for each target")
    rounding = SUM_ERROR + drift(len(forest.roots) * 2.0**-25)
    return scores / share + base, rounding * (sizes / share + np.abs(base)), voted


def _target_count(call: Invocation) -> int:
    if not call.get("n_targets"):
        raise Undefined("the number of targets is not given")
    return int(call.get("n_targets"))


@kernel("ai.onnx.ml:TreeEnsemble")
def _tree_ensemble(call: Invocation, x: Array) -> Array:
    aggregate = CODES["aggregate_function"][call.get("aggregate_function", 1)]
    scores, error, _ = _scores(call, _indexed_forest(call), x, _target_count(call), aggregate)
    return transformed(call, scores, error, CODES["post_transform"][call.get("post_transform", 0)])


@kernel("ai.onnx.ml:TreeEnsembleRegressor")
def _tree_regressor(call: Invocation, x: Array) -> Array:
    aggregate = call.get("aggregate_function", "SUM")
    scores, error, _ = _scores(call, _listed_forest(call, "target"), x, _target_count(call), aggregate)
    return transformed(call, scores, error).astype(np.float32)


@kernel("ai.onnx.ml:TreeEnsembleClassifier")
def _tree_classifier(call: Invocation, x: Array) -> list[Array]:
    classes, ids, forest = class_count(call), {*call.get("class_ids")}, _listed_forest(call, "class")
    refuse_one_class(call, len(np.atleast_2d(x)))
    if classes == 2 and ids == {0} and len(_list(call, "base_values")) < 2:
        score, error, voted = _scores(call, forest, x, 1, "SUM")
        # A forest averages the shares of its leaves, where boosting sums margins of either sign.
        results = two_classes(call, score, error, is_share=min(_list(call, "class_weights")) >= 0)
        return [open_where(~voted[:, 0], results[0]), open_where(~voted, results[1])]
    scores, error, voted = _scores(call, forest, x, classes, "SUM")
    if classes == 2:
        # A lone score may be read as above, or as that of its own class.
        scores[~voted if len(ids) == 1 else ~voted.all(1)] = np.nan
    # A class with no vote and no base value may have a score of 0, or be out of the running.
    unfounded = ~voted[np.arange(len(scores)), scores.argmax(1)] & (not _list(call, "base_values"))
    labels = np.ma.masked_where(unfounded, top_class(call, scores, error))
    return [labels, transformed(call, scores, error).astype(np.float32)]
