"""Finds the fed elements that an encoder looks up, and gives each a category that the encoder knows."""

import contextlib
from collections.abc import Mapping

import numpy as np
import onnx

from ortfuzz.generators.model_types import fed_types
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, Value, tensors_of

# The attribute that lists them for text, and that for numbers.
_CATEGORIES = {
    "OneHotEncoder": ("cats_strings", "cats_int64s"),
    "CategoryMapper": ("cats_strings", "cats_int64s"),
    "LabelEncoder": ("keys_strings", "keys_int64s"),
}
_KEEP_ORDER = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def fit_categories(model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
    """Exporters pick a column before they encode it, so each element's number is followed through the graph."""
    if not any(node.op_type in _CATEGORIES for node in model.graph.node):
        return
    tensors, types = tensors_of(feeds), fed_types(model, feeds).types
    starts = dict(zip(tensors, np.cumsum([0, *(each.size for each in tensors.values())]).tolist(), strict=False))
    numbers = {name: starts[name] + np.arange(each.size).reshape(each.shape) for name, each in tensors.items()}
    for node in model.graph.node:
        if not (node.input and node.output and node.input[0] in numbers):
            continue
        if node.op_type not in _CATEGORIES:
            with contextlib.suppress(KeyError, ValueError, IndexError, TypeError):
                numbers[node.output[0]] = _moved(node, numbers, types)
            continue
        for_text, for_numbers = _CATEGORIES[node.op_type]
        for name, array in tensors.items():
            places = np.intersect1d(numbers[node.input[0]], numbers[name]) - starts[name]
            known = attribute_values(node).get(for_text if array.dtype == object else for_numbers)
            if known and places.size:
                chosen = [each.decode(errors="replace") if isinstance(each, bytes) else each for each in known]
                array.flat[places] = np.resize(np.array(chosen).astype(array.dtype), places.size)


def _moved(node: onnx.NodeProto, numbers: Mapping[str, Array], types: Mapping[str, TensorType]) -> Array:
    """Raises KeyError for a node that does more than move elements."""
    first, axis = numbers[node.input[0]], attribute_values(node).get("axis", 0)
    if node.op_type in _KEEP_ORDER:
        return first.reshape(types[node.output[0]].dims)
    if node.op_type == "Concat":
        return np.concatenate([numbers[name] for name in node.input], axis)
    axis = {"Gather": axis, "ArrayFeatureExtractor": -1}[node.op_type]
    return np.asarray(first.take(types[node.input[1]].array(), axis))
