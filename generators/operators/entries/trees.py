"""The three operators for ensembles of decision trees."""

import itertools
import math
from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import DOUBLE, FLOAT, FLOAT16, INT32, INT64, numpy_dtype
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.forests import MODES, SPLITS, Branch, Grower, numbered
from ortfuzz.generators.operators.entries.predictors import TRANSFORMS, post_transform
from ortfuzz.generators.operators.entries.vocabulary import class_labels, drawn_from, floats
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Axes, Size

# TreeEnsemble has a number where the older two have a name.
CODES = {
    "nodes_modes": tuple(f"BRANCH_{mode}" for mode in MODES),
    "aggregate_function": ("AVERAGE", "SUM", "MIN", "MAX"),
    "post_transform": TRANSFORMS,
}
_FEATURES = Size(least=1, most=5)


def _examples(n: Node, *dtypes: int) -> tuple[int, int, tuple[float, ...]]:
    """The numbers of rows and features, and the thresholds on and around which they lie."""
    dtype, splits = n.choose("type", FLOAT, FLOAT, *dtypes), SPLITS[n.choose("splits", *SPLITS)]
    values = np.array(splits)
    if dtype in (INT32, INT64):
        whole = values[np.abs(values) < 2**24].astype(int)
        pool = [*whole, *whole, *(whole + 1), *(whole - 1)]
    else:
        held = values.astype(numpy_dtype(dtype))
        neighbours = [*np.nextafter(held, held.dtype.type(np.inf)), *np.nextafter(held, held.dtype.type(-np.inf))]
        pool = [*held, *held, *values.astype(np.float32), *neighbours, *(held + 0.5), -0.0]
        if n.rarely("missing values", 3):
            pool += [math.nan] * len(splits)
    # The specs name two axes. Of one row without its axis they say nothing, and ORT takes it.
    rows = Size(least=n.choose("least rows", 7, 0), most=257)
    shape = n.tensor(0, (Axes(0, 1, rows, least=1), _FEATURES), dtype=dtype, data=drawn_from(*pool))
    return shape[0] if len(shape) == 2 else 1, shape[-1], splits


def _forest(n: Node, grower: Grower) -> list[list[Branch]]:
    order = n.choose("numbering", "true side first", "false side first", "by level", "shuffled")
    rng = n.rng("numbering")
    return [numbered(root, order, rng) for root in grower.forest()]


def _table(n: Node, what: str, columns: dict[str, Any]) -> dict[str, Any]:
    """Attributes that are parallel lists."""
    table = {name: n.argument(name, drawn, default=[], present=True) for name, drawn in columns.items()}
    n.require(len({len(each) for each in table.values()} - {0}) <= 1, f"the lists for the {what} must be of one length")
    return table


def _inside(n: Node, table: dict[str, Any], name: str, count: int) -> None:
    n.require(all(0 <= each < count for each in table[name]), f"{name} must be in range")


def _numbers(n: Node, name: str, values: list[float]) -> dict[str, Any]:
    """An attribute, or the tensor that may stand in for it."""
    if n.opset >= 3 and n.dtype(0) == DOUBLE and n.choose("double attributes", False, True):
        return {f"{name}_as_tensor": np.array(values, np.float64)}
    return {name: values}


def _listed_trees(n: Node, prefix: str, targets: int, classes: int = 0) -> int:
    """The older operators list every node, leaves too, by the ids of its tree and itself. Returns the rows.

    Votes are drawn for `targets`, which may be fewer than the `classes`.
    """
    rows, features, splits = _examples(n, DOUBLE, *((INT64, INT32) if prefix == "class" else ()))
    probit = post_transform(n, classes or targets)
    shares = probit or (targets < classes and n.choose("the leaves hold shares", False, True))
    votes = n.choose("votes of a leaf", *["one for each target", "one"] * 4, "any number")
    grower = Grower(n, features, targets, splits, votes, shares)
    trees = _forest(n, grower)
    runs_on = prefix == "class" and n.rarely("node ids run on", 5)
    nodes = [(tree, node) for tree, members in enumerate(trees) for node in members]
    ids = {node: at for members in ([[e for _, e in nodes]] if runs_on else trees) for at, node in enumerate(members)}
    columns: dict[str, Any] = {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [ids[node] for _, node in nodes],
        "nodes_featureids": [node.feature for _, node in nodes],
        "nodes_modes": [f"BRANCH_{node.mode}" if node.children else "LEAF" for _, node in nodes],
        "nodes_truenodeids": [ids[node.children[0]] if node.children else 0 for _, node in nodes],
        "nodes_falsenodeids": [ids[node.children[1]] if node.children else 0 for _, node in nodes],
        **_numbers(n, "nodes_values", [node.splits[0] for _, node in nodes]),
    }
    if grower.tracks_missing:
        columns["nodes_missing_value_tracks_true"] = [node.missing_is_true for _, node in nodes]
    if n.rarely("hit rates", 5):
        columns |= _numbers(n, "nodes_hitrates", floats(n, "hit rates", len(nodes), 0, 1))
    table = _table(n, "nodes", columns)
    tested = zip(table["nodes_featureids"], table["nodes_modes"], strict=False)
    n.require(all(0 <= at < features for at, mode in tested if mode != "LEAF"), "nodes_featureids must be in range")
    _votes(n, prefix, classes or targets, [(tree, ids[node], *vote) for tree, node in nodes for vote in node.votes])
    if not probit and n.rarely("base values", 3):
        _table(n, "targets", _numbers(n, "base_values", floats(n, "base values", targets)))
    return rows


def _votes(n: Node, prefix: str, targets: int, votes: list[tuple[int, int, int, float]]) -> None:
    n.assume(votes)
    if n.rarely("votes out of order", 5):
        votes = [votes[at] for at in n.rng("votes").permutation(len(votes))]
    trees, nodes, ids, weights = map(list, zip(*votes, strict=True))
    columns = {f"{prefix}_treeids": trees, f"{prefix}_nodeids": nodes, f"{prefix}_ids": ids}
    _inside(n, _table(n, "votes", columns | _numbers(n, f"{prefix}_weights", weights)), f"{prefix}_ids", targets)


@operator("ai.onnx.ml.TreeEnsembleRegressor", specials=Specials.DEFINED, exact=(0,), weight=20)
def tree_regressor(n: Node) -> None:
    targets = n.argument("n_targets", 1, 1, 2, 3, 5, present=True)
    n.assume(targets)
    n.mode("aggregate_function", "SUM", "AVERAGE", "MIN", "MAX")
    n.output(0, (_listed_trees(n, "target", targets), targets), FLOAT)


@operator("ai.onnx.ml.TreeEnsembleClassifier", specials=Specials.DEFINED, exact=(0,), weight=16)
def tree_classifier(n: Node) -> None:
    classes = len(class_labels(n, "classlabels_int64s", n.choose("classes", 3, 3, 3, 4, 4, 5, 9, 2, 2, 2)))
    one_score = classes == 2 and n.choose("one score", False, True, True)
    rows = _listed_trees(n, "class", 1 if one_score else classes, classes)
    n.output(0, (rows,))
    n.output(1, (rows, classes), FLOAT)


@operator("ai.onnx.ml.TreeEnsemble", specials=Specials.DEFINED, exact=(0,), weight=24)
def tree_ensemble(n: Node) -> None:
    rows, features, splits = _examples(n, DOUBLE, DOUBLE, FLOAT16) if n.rarely("any type") else _examples(n, DOUBLE)
    targets = n.argument("n_targets", 1, 1, 2, 3, 5, present=True)
    n.assume(targets)
    n.output(0, (rows, targets))
    n.require(n.argument("aggregate_function", 1, 0, 2, 3) in range(4), "aggregate_function must be from 0 to 3")
    grower = Grower(n, features, targets, splits, "one", post_transform(n, targets))
    # A tree of one leaf is written as a test with that leaf on both sides.
    trees = [tree if tree[0].children else [Branch([], (tree[0],) * 2), *tree] for tree in _forest(n, grower)]
    nodes = list(itertools.chain(*trees))
    if n.rarely("trees are interleaved", 5):
        nodes = [nodes[at] for at in n.rng("interleaving").permutation(len(nodes))]
    tests, leaves = [node for node in nodes if node.children], [node for node in nodes if not node.children]
    ids = {node: at for group in (tests, leaves) for at, node in enumerate(group)}
    dtype = numpy_dtype(n.dtype(0))
    votes = {
        "leaf_targetids": [leaf.votes[0][0] for leaf in leaves],
        "leaf_weights": np.array([leaf.votes[0][1] for leaf in leaves], dtype),
    }
    _inside(n, _table(n, "leaves", votes), "leaf_targetids", targets)
    table = _table(n, "nodes", _test_columns(n, tests, ids, dtype, tracks_missing=grower.tracks_missing))
    _inside(n, table, "nodes_featureids", features)
    roots = _table(n, "trees", {"tree_roots": [ids[tree[0]] for tree in trees]})
    _inside(n, roots, "tree_roots", len(table["nodes_featureids"]))
    members = [each for node in tests if node.mode == "MEMBER" for each in (*node.splits, math.nan)]
    n.argument("membership_values", np.array(members, dtype), present=bool(members))


def _test_columns(
    n: Node, tests: list[Branch], ids: dict[Branch, int], dtype: np.dtype[Any], *, tracks_missing: bool
) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "nodes_featureids": [node.feature for node in tests],
        "nodes_modes": np.array([MODES.index(node.mode) for node in tests], np.uint8),
        "nodes_splits": np.array([node.splits[0] for node in tests], dtype),
    }
    for at, side in enumerate(("true", "false")):
        columns[f"nodes_{side}nodeids"] = [ids[node.children[at]] for node in tests]
        columns[f"nodes_{side}leafs"] = [not node.children[at].children for node in tests]
    if tracks_missing:
        columns["nodes_missing_value_tracks_true"] = [node.missing_is_true for node in tests]
    if n.rarely("hit rates", 5):
        columns["nodes_hitrates"] = np.array(floats(n, "hit rates", len(tests), 0, 1), dtype)
    return columns
