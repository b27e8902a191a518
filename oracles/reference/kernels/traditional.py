"""The operators of ai.onnx.ml that encode features.

A map or a vector becomes a batch of one row, as converters expect of these operators.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.protos import to_array
from ortfuzz.generators.value import Array
from ortfuzz.oracles.reference.kernel import Arbitrary, Invocation, Undefined, Unevaluable, kernel
from ortfuzz.oracles.reference.kernels.casts import to_integer
from ortfuzz.oracles.reference.tensor import Tensor

_LIST_TYPES: dict[str, Any] = {"strings": object, "int64s": np.int64, "floats": np.float32}
_INT64 = np.dtype(np.int64)


def _looked_up(x: Array, keys: Sequence[Any], values: Array, default: Any, *, last_wins: bool = False) -> Array:
    """Any NaN matches a NaN key. Unless the `last_wins`, a repeated key has no one value."""
    keys, wanted = ([each if each == each else None for each in group] for group in (keys, x.ravel().tolist()))
    positions, counts = {key: at for at, key in enumerate(keys)}, Counter(keys)
    found = np.append(values, np.array([default], values.dtype))[[positions.get(each, -1) for each in wanted]]
    return np.ma.array(found.reshape(x.shape), mask=[counts[each] > 1 and not last_wins for each in wanted])


def _default(call: Invocation, dtype: np.dtype[Any]) -> Any:
    if call.get("default_tensor") is not None:
        return to_array(call.get("default_tensor")).item()
    name, default = {"O": ("string", "_Unused"), "i": ("int64", -1), "f": ("float", -0.0)}[dtype.kind]
    return call.get(f"default_{name}", default)


def _between_words_and_numbers(call: Invocation, x: Array, words: list[str], numbers: list[int]) -> Array:
    keys, values = (words, np.array(numbers, np.int64)) if x.dtype == object else (numbers, np.array(words, object))
    return _looked_up(x, keys, values, _default(call, values.dtype))


@kernel("ai.onnx.ml:CategoryMapper")
def _category_mapper(call: Invocation, x: Array) -> Array:
    return _between_words_and_numbers(call, x, call.get("cats_strings", []), call.get("cats_int64s", []))


def _column(call: Invocation, role: str) -> Array:
    name, values = next(item for item in call.attributes.items() if item[0].startswith(role))
    if isinstance(values, TensorProto):
        return to_array(values)
    return np.array(values, _LIST_TYPES[name.removeprefix(role)])


@kernel("ai.onnx.ml:LabelEncoder")
def _label_encoder(call: Invocation, x: Array) -> Array | list[Tensor]:
    if call.opset < 2:
        classes = call.get("classes_strings", [])
        return _between_words_and_numbers(call, x, classes, list(range(len(classes))))
    keys, values = _column(call, "keys_"), _column(call, "values_")
    found = _looked_up(x, keys.tolist(), values, _default(call, values.dtype), last_wins=call.opset >= 4)
    if call.opset < 4 and keys.dtype.kind == "f":
        # These versions compare bits. Those of a NaN are not modelled, and kernels take the two zeros for one.
        other_zero = (x == 0) & np.isin(~np.signbit(x), np.signbit(keys[keys == 0]))
        found = np.ma.masked_where(other_zero | (np.isnan(x) & np.isnan(keys).any()), found)
    return [Tensor.of(found)] if values.dtype == np.float64 else found


@kernel("ai.onnx.ml:OneHotEncoder")
def _one_hot_encoder(call: Invocation, x: Array) -> Array:
    categories = call.get("cats_strings") or call.get("cats_int64s")
    keys = to_integer(x, _INT64) if x.dtype.kind == "f" else x
    hot = keys[..., None] == np.array(categories, object if x.dtype == object else np.int64)
    if not call.get("zeros", 1) and not hot.any(-1).all():
        raise Undefined("a value is in no category, for which the operator is to fail")
    return np.ma.array(hot.astype(np.float32), mask=hot & (hot.sum(-1, keepdims=True) > 1))


@kernel("ai.onnx.ml:ArrayFeatureExtractor")
def _feature_extractor(call: Invocation, x: Array, indices: Array) -> Array:
    if (indices < 0).any():
        raise Undefined("an index is negative")
    return np.asarray(np.atleast_2d(x)[..., indices.ravel()])


@kernel("ai.onnx.ml:Binarizer")
def _binarizer(call: Invocation, x: Array) -> Array:
    if np.isnan(x).any():
        raise Undefined("a NaN is on neither side of the threshold")
    return np.asarray(x > call.get("threshold", 0.0), x.dtype)


@kernel("ai.onnx.ml:CastMap")
def _cast_map(call: Invocation, x: dict[int, Any]) -> Array:
    sparse, target = call.get("map_form") == "SPARSE", call.get("cast_to", "TO_FLOAT")
    keys = range(call.get("max_map", 1)) if sparse else sorted(x)
    if not {*x} <= {*keys}:
        raise InvalidGraph("CastMap: the keys must be from 0 to max_map - 1")
    if any(isinstance(each, str) for each in x.values()):
        raise Unevaluable("there is no reference for CastMap of text")
    row = np.array([[x.get(key, 0.0) for key in keys]], np.float32)
    if target == "TO_STRING":
        raise Arbitrary("the spec does not say how a number is spelled", row.astype(str).astype(object))
    return to_integer(row.astype(np.float64), _INT64) if target == "TO_INT64" else row


@kernel("ai.onnx.ml:DictVectorizer")
def _dict_vectorizer(call: Invocation, x: dict[Any, Any]) -> Array:
    vocabulary = call.get("string_vocabulary") or call.get("int64_vocabulary")
    if not {*x} <= {*vocabulary}:
        raise Undefined("a key is not in the vocabulary")
    if not all(isinstance(each, float) for each in x.values()):
        raise Unevaluable("there is no reference for DictVectorizer of other values than floats")
    return np.array([[x.get(key, 0.0) for key in vocabulary]], np.float32)


@kernel("ai.onnx.ml:ZipMap")
def _zip_map(call: Invocation, x: Array) -> list[list[dict[Any, float]]]:
    labels = call.get("classlabels_strings") or call.get("classlabels_int64s")
    if len({*labels}) < len(labels):
        raise Undefined("a label is repeated")
    return [[dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()]]


@kernel("ai.onnx.ml:FeatureVectorizer")
def _feature_vectorizer(call: Invocation, *inputs: Array) -> Array:
    if [each.shape[-1] for each in inputs] != call.get("inputdimensions"):
        raise Undefined("inputdimensions are not those of the inputs")
    return np.hstack([np.atleast_2d(each) for each in inputs]).astype(np.float32)


@kernel("ai.onnx.ml:Imputer")
def _imputer(call: Invocation, x: Array) -> Array:
    suffix = "float" if x.dtype.kind == "f" else "int64"
    imputed, replaced = call.get(f"imputed_value_{suffix}s"), call.get(f"replaced_value_{suffix}", 0)
    if imputed is None:
        raise InvalidGraph("Imputer: the imputed values must be of the input's kind")
    missing = np.isnan(x) if replaced != replaced else x == replaced
    return np.where(missing, np.array(imputed, x.dtype), x).reshape(x.shape)


@kernel("ai.onnx.ml:Normalizer")
def _normalizer(call: Invocation, x: Array) -> Array:
    x, norm = x.astype(np.float64), call.get("norm", "MAX")
    if norm == "MAX":
        divisor = x.max(-1, keepdims=True, initial=-np.inf)
    else:
        divisor = (np.abs(x) if norm == "L1" else x * x).sum(-1, keepdims=True) ** (1 if norm == "L1" else 0.5)
    # The arithmetic may be in single precision, in which such a divisor, or its square, is zero.
    vanishes = (np.abs(divisor) < 1e-18) & ((divisor != 0) | (norm == "L2") & x.any(-1, keepdims=True))
    y = x / np.where(divisor == 0, 1, divisor)
    return np.ma.array(y.astype(np.float32), mask=np.broadcast_to(vanishes, x.shape))


@kernel("ai.onnx.ml:Scaler")
def _scaler(call: Invocation, x: Array) -> Array:
    offsets, scales = call.get("offset"), call.get("scale")
    if not (offsets and scales) or (x.ndim > 2 and len(scales) > 1):
        raise Undefined("the spec does not say which offset and scale apply")
    return np.asarray((call.near(x.astype(np.float64)) - offsets) * scales, np.float32).reshape(x.shape)
