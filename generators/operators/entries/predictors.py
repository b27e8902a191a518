"""The linear models and support vector machines of ai.onnx.ml."""

from ortfuzz.generators.dtypes import FLOAT
from ortfuzz.generators.operators import operator
from ortfuzz.generators.operators.entries.vocabulary import class_labels, floats
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import Size

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_FEATURES = Size(least=1, most=33)


def post_transform(n: Node, scores: int) -> bool:
    """Returns whether the scores have to be probabilities. A softmax of one score is open, and so is drawn rarely."""
    drawn = [*["NONE"] * 4, *TRANSFORMS] if scores > 1 else [*["NONE"] * 16, "LOGISTIC", "PROBIT", *TRANSFORMS]
    if n.op == "TreeEnsemble":
        name = dict(enumerate(TRANSFORMS)).get(n.argument("post_transform", *map(TRANSFORMS.index, drawn)))
    else:
        name = n.argument("post_transform", *drawn)
    n.require(name in TRANSFORMS, f"post_transform must stand for one of {', '.join(TRANSFORMS)}")
    return name == "PROBIT"


def _examples(n: Node, scores: int, *, bounded: bool = False) -> tuple[int, int, bool]:
    """The numbers of rows and features, and whether the scores have to be probabilities."""
    probit = post_transform(n, scores)
    span = (-1, 1) if probit else (-3, 3) if bounded else None
    shape = n.tensor(0, *[(Size(most=257), _FEATURES)] * 5, (_FEATURES,), span=span)
    return shape[0] if len(shape) == 2 else 1, shape[-1], probit


def _weights(n: Node, name: str, count: int, bound: float = 1.0, *, present: bool = True) -> list[float]:
    return list(n.argument(name, floats(n, name, count, -bound, bound), default=[], present=present))


def _offsets(n: Node, name: str, count: int, probit: bool, *, present: bool = True) -> list[float]:
    drawn = floats(n, name, count, *((0.4, 0.6) if probit else (-1, 1)))
    return list(n.argument(name, drawn, default=[], present=present))


@operator("ai.onnx.ml.LinearRegressor", weight=5)
def linear_regressor(n: Node) -> None:
    targets = n.argument("targets", 2, 1, 3, 9, 17)
    rows, features, probit = _examples(n, targets)
    weights = _weights(n, "coefficients", targets * features, 0.5 / features if probit else 1)
    n.require(len(weights) == targets * features, "there must be a coefficient for each target and feature")
    intercepts = _offsets(n, "intercepts", targets, probit, present=not n.rarely("no intercepts", 4))
    n.require(len(intercepts) in (0, targets), "there must be an intercept for each target")
    n.output(0, (rows, targets), FLOAT)


@operator("ai.onnx.ml.LinearClassifier", weight=7)
def linear_classifier(n: Node) -> None:
    classes = len(class_labels(n, "classlabels_ints", n.choose("classes", 3, 2, 2, 4, 9, 17)))
    rows, features, probit = _examples(n, classes)
    scores = 1 if classes == 2 and n.rarely("one score", 2) else classes
    weights = _weights(n, "coefficients", scores * features, 0.5 / features if probit else 1)
    intercepts = _offsets(n, "intercepts", scores, probit, present=not n.rarely("no intercepts"))
    n.require(len(weights) == (len(intercepts) or len(weights) // features) * features, "coefficients must fit X")
    n.flag("multi_class")
    n.output(0, (rows,))
    n.output(1, (rows, classes), FLOAT)


def _support_vectors(n: Node, count: int, features: int) -> None:
    if count:
        n.mode("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
        vectors = _weights(n, "support_vectors", count * features)
        n.require(len(vectors) == count * features, "support_vectors must be as wide as X")
    drawn = [
        n.choose("gamma", 0.5, 1.0, 0.05) / features,
        n.choose("coef0", 0, 1, -0.5),
        n.choose("degree", 3, 2, 1, 4),
    ]
    parameters = n.argument("kernel_params", drawn, present=not n.rarely("no kernel_params"))
    n.require(not parameters or len(parameters) == 3, "kernel_params must have 3 elements")


@operator("ai.onnx.ml.SVMRegressor", weight=6)
def svm_regressor(n: Node) -> None:
    rows, features, probit = _examples(n, 1, bounded=True)
    supports = n.argument("n_supports", 3, 1, 2, 9, 17, 0)
    _support_vectors(n, supports, features)
    weights = _weights(n, "coefficients", supports or features, 0.2 / (supports or features) if probit else 1)
    n.require(len(weights) >= (supports or features), "there must be a coefficient for each vector or feature")
    _offsets(n, "rho", 1, probit)
    n.argument("one_class", 0, 1, present=False if probit else None)
    n.output(0, (rows, 1), FLOAT)


@operator("ai.onnx.ml.SVMClassifier", weight=10)
def svm_classifier(n: Node) -> None:
    classes = len(class_labels(n, "classlabels_ints", n.choose("classes", 3, 2, 3, 4, 4, 6)))
    rows, features, probit = _examples(n, classes, bounded=True)
    drawn = [int(each) for each in n.rng("vectors").integers(1, n.choose("most vectors", 3, 2, 9), classes)]
    counts = n.argument("vectors_per_class", drawn, default=[], present=not n.rarely("linear", 5))
    vectors, pairs = sum(counts), classes * (classes - 1) // 2
    n.require(not vectors or len(counts) == classes, "vectors_per_class must have a number for each class")
    _support_vectors(n, vectors, features)
    needed = (classes - 1) * vectors or classes * features
    weights = _weights(n, "coefficients", needed, 0.4 / (vectors or features) if probit else 1)
    offsets = _offsets(n, "rho", pairs if vectors else 1, probit)
    n.require(not vectors or (len(weights) >= needed and len(offsets) >= pairs), "each pair of classes needs weights")
    calibrated = bool(vectors) and n.choose("probabilities", False, True)
    slopes, shifts = (_weights(n, name, pairs, present=calibrated) for name in ("prob_a", "prob_b"))
    n.require(len(slopes) == len(shifts), "prob_a and prob_b must be of one length")
    n.output(0, (rows,))
    n.output(1, (rows, max(pairs, 2) if vectors and not slopes else classes), FLOAT)
