"""The operators of ai.onnx.ml that encode features."""

import math
from typing import Any

import numpy as np

from ortfuzz.generators.dtypes import DOUBLE, FLOAT, INT64, STRING, numpy_dtype
from ortfuzz.generators.operators import Specials, operator
from ortfuzz.generators.operators.entries.vocabulary import class_labels, drawn_from, floats, one_of, some_of, when
from ortfuzz.generators.operators.node import Node
from ortfuzz.generators.operators.shapes import ANY, Axes, Size

_FEATURES = Size(least=1, most=65)
_SMALL = (Axes(each=Size(most=33), most=3),)
_WORDS = ("a", "b", "ab", "", "A", "é", "猫", "a ")
_INTEGERS = (0, 1, 2, -1, 7, 2**32, 2**32 + 1, 2**53 + 1, -(2**63), 2**63 - 1)
_FLOATS = (0.0, 1.0, 2.0, -1.5, 0.1, 1e-40, 16777216.0, math.inf, -math.inf, math.nan)
_POOLS: dict[int, tuple[Any, ...]] = {STRING: _WORDS, INT64: _INTEGERS, FLOAT: _FLOATS, DOUBLE: (*_FLOATS, 1 + 2**-40)}
_SUFFIXES = {STRING: "string", INT64: "int64", FLOAT: "float"}


def _pool(dtype: int) -> tuple[Any, ...]:
    return _POOLS.get(dtype, (0, 1, 2, -1, 32767, -32768))


@operator("ai.onnx.ml.ArrayFeatureExtractor", specials=Specials.DEFINED, exact=True)
def feature_extractor(n: Node) -> None:
    *lead, features = n.tensor(0, (Axes(each=Size(most=33), most=3), Size(least=1, most=129)))
    form = (Axes(each=Size(most=9), most=2),)
    indices = n.tensor(1, form, within=(-features, features - 1), span=(0, features - 1))
    n.output(0, (*(lead or [1]), math.prod(indices)))


@operator("ai.onnx.ml.Binarizer", specials=Specials.DEFINED, exact=(0,))
def binarizer(n: Node) -> None:
    n.argument("threshold", 0.5, -1.0, 1.0, 0.1)
    n.tensor(0)


@operator("ai.onnx.ml.CastMap", specials=Specials.DEFINED, exact=True)
def cast_map(n: Node) -> None:
    keys = some_of(n, "keys", range(9), n.choose("entries", 3, 1, 9))
    n.value(0, keys=keys)
    n.mode("cast_to", "TO_FLOAT", "TO_INT64", "TO_STRING", present=None if n.rarely("any target", 2) else False)
    sparse = n.mode("map_form", "DENSE", "SPARSE") == "SPARSE"
    length = n.argument("max_map", max(keys) + 1, 12, present=True if sparse else None)
    n.output(0, (1, length if sparse else -1))


@operator("ai.onnx.ml.DictVectorizer", specials=Specials.DEFINED, exact=True)
def dict_vectorizer(n: Node) -> None:
    text = n.choose("text keys", False, True)
    drawn = some_of(n, "vocabulary", _WORDS if text else _INTEGERS, n.choose("vocabulary", 3, 1, 8))
    chosen = "string_vocabulary" if text else "int64_vocabulary"
    vocabulary = one_of(n, chosen, int64_vocabulary=drawn, string_vocabulary=drawn)
    n.value(0, keys=some_of(n, "keys", drawn, n.choose("entries", 2, 1, 8)))
    n.output(0, (1, len(vocabulary)))


@operator("ai.onnx.ml.ZipMap", specials=Specials.DEFINED, exact=True)
def zip_map(n: Node) -> None:
    columns = len(class_labels(n, "classlabels_int64s", n.choose("classes", 3, 1, 2, 17)))
    n.tensor(0, (Size(most=17), columns), (columns,))


@operator("ai.onnx.ml.CategoryMapper", exact=True)
def category_mapper(n: Node) -> None:
    dtype, count = n.choose("from", INT64, STRING), n.choose("categories", 3, 1, 8)
    n.tensor(0, _SMALL, dtype=dtype, data=drawn_from(*_POOLS[dtype]))
    words = n.argument("cats_strings", some_of(n, "words", _WORDS, count), default=[], present=True)
    numbers = n.argument("cats_int64s", some_of(n, "numbers", _INTEGERS, count), default=[], present=True)
    n.require(len(words) == len(numbers), "cats_strings and cats_int64s must be of one length")
    _default(n, STRING if dtype == INT64 else INT64, present=True)


def _default(n: Node, dtype: int, present: bool | None = None) -> None:
    if dtype in _SUFFIXES:
        n.argument(f"default_{_SUFFIXES[dtype]}", *_POOLS[dtype][2:], present=present)


def _column(n: Node, role: str, dtype: int, drawn: list[Any]) -> Any:
    """A LabelEncoder's keys or values."""
    choices: dict[str, Any] = {f"{role}_{suffix}s": drawn for suffix in _SUFFIXES.values()}
    as_tensor = n.opset >= 4 and (dtype not in _SUFFIXES or n.choose(f"{role} in a tensor", False, True))
    if n.opset >= 4:
        choices[f"{role}_tensor"] = np.array(drawn, numpy_dtype(dtype))
    return one_of(n, f"{role}_tensor" if as_tensor else f"{role}_{_SUFFIXES[dtype]}s", **choices)


@operator("ai.onnx.ml.LabelEncoder", specials=Specials.DEFINED, exact=(0,), weight=10)
def label_encoder(n: Node) -> None:
    source = n.choose("from", INT64, STRING, *when(n.opset >= 2, FLOAT), *when(n.opset >= 4, DOUBLE))
    pool, count = _POOLS[source], n.choose("keys", 3, 1, 8)
    inputs = pool if source in (INT64, STRING) else (*pool, -0.0, -math.nan)
    n.output(0, n.tensor(0, _SMALL, dtype=source, data=drawn_from(*inputs)))
    if n.opset < 2:
        n.argument("classes_strings", some_of(n, "classes", _WORDS, count), present=True)
        _default(n, STRING if source == INT64 else INT64, present=True)
        return
    target = n.output_dtype() or FLOAT
    keys = _column(n, "keys", source, some_of(n, "keys", pool, count, repeats=n.opset >= 4 and n.rarely("repeats", 6)))
    values = _column(n, "values", target, some_of(n, "values", _pool(target), count, repeats=True))
    n.require(len(keys) == len(values), "there must be a value for each key")
    if isinstance(values, np.ndarray):
        n.argument("default_tensor", np.array(_pool(target)[2:3], numpy_dtype(target)))
    else:
        _default(n, target)


@operator("ai.onnx.ml.OneHotEncoder", specials=Specials.DEFINED, exact=(0,))
def one_hot_encoder(n: Node) -> None:
    dtype = n.choose("from", INT64, STRING, FLOAT, DOUBLE)
    pool = _POOLS[dtype] if dtype in (INT64, STRING) else (0, 1, 2, -1, 7, 2**32)
    drawn = some_of(n, "categories", pool, n.choose("categories", 3, 1, 8))
    one_of(n, "cats_strings" if dtype == STRING else "cats_int64s", cats_int64s=drawn, cats_strings=drawn)
    values = list(pool) if n.flag("zeros") else drawn
    if dtype in (FLOAT, DOUBLE):
        values = [*values, *(each + math.copysign(0.75, each) for each in values)]
    n.tensor(0, _SMALL, dtype=dtype, data=drawn_from(*values))


@operator("ai.onnx.ml.FeatureVectorizer", specials=Specials.DEFINED, exact=True)
def feature_vectorizer(n: Node) -> None:
    shapes: list[tuple[int, ...]] = []
    for slot in n.variadic(2, 1, 3, 5):
        rows = shapes[0][0] if shapes else Size(most=17)
        shape = n.tensor(slot, (rows, _FEATURES), *when(not shapes or rows == 1, (_FEATURES,)))
        shapes.append((1, *shape)[-2:])
    sizes = n.argument("inputdimensions", [width for _, width in shapes], present=True)
    n.require(len(sizes) == len(shapes), "inputdimensions must have a size for each input")
    n.output(0, (shapes[0][0], sum(sizes)), FLOAT)


@operator("ai.onnx.ml.Imputer", specials=Specials.DEFINED, exact=(0,), weight=5)
def imputer(n: Node) -> None:
    dtype = n.choose("type", FLOAT, INT64)
    pool, suffix = _POOLS[dtype], _SUFFIXES[dtype]
    shape = n.tensor(0, (Axes(each=Size(most=17), most=3),), dtype=dtype, data=drawn_from(*pool))
    features = shape[-1] if shape else 1
    n.output(0, shape)
    drawn = some_of(n, "imputed", pool, n.choose("imputed", 1, max(features, 1)), repeats=True)
    imputed = one_of(n, f"imputed_value_{suffix}s", imputed_value_floats=drawn, imputed_value_int64s=drawn)
    n.require(len(imputed) in (1, features), "there must be one imputed value, or one for each feature")
    n.argument(f"replaced_value_{suffix}", pool[-1], *pool, present=not n.rarely("default replaced value", 8))


@operator("ai.onnx.ml.Normalizer", weight=5)
def normalizer(n: Node) -> None:
    shape = n.tensor(0, (ANY, ANY), (ANY,))
    n.mode("norm", "MAX", "L1", "L2")
    n.output(0, shape, FLOAT)


@operator("ai.onnx.ml.Scaler", specials=Specials.OVERFLOW_OPEN, weight=4)
def scaler(n: Node) -> None:
    shape = n.tensor(0)
    count = n.choose("values", 1, shape[-1] if len(shape) in (1, 2) and 0 < shape[-1] < 2000 else 1)
    offsets, scales = (n.argument(name, floats(n, name, count, -3, 3), present=True) for name in ("offset", "scale"))
    n.require(len(offsets) == len(scales), "offset and scale must be of one length")
    n.require(len(shape) > 2 or len(scales) in (1, *shape[-1:]), "there must be one scale, or one for each feature")
    n.output(0, shape, FLOAT)
