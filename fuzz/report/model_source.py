"""Writes a model as the Python that builds it. Every string from the model goes through repr()."""

import keyword
from collections.abc import Iterable
from typing import Any, TypeGuard

import numpy as np
import onnx
from onnx import helper

from ortfuzz.generators.dtypes import onnx_dtype
from ortfuzz.generators.protos import to_array
from ortfuzz.generators.value import Array, Value

# Larger tensors are read from the files beside the script.
MAX_LITERAL_ELEMENTS = 4096
_INDENT = "    "
_NUMBERS_PER_LINE = 12


def suits_numpy(value: Value) -> TypeGuard[Array]:
    """Whether numpy alone can read it back. Its Unicode arrays are padded with NULs, so their strings can hold none."""
    return isinstance(value, np.ndarray) and not (value.dtype == object and any("\0" in each for each in value.flat))


def _type_name(dtype: int) -> str:
    return f"T.{onnx.TensorProto.DataType.Name(dtype)}"


def _number(value: Any) -> str:
    if isinstance(value, bytes | str):
        return ascii(value)
    if isinstance(value, int):
        return repr(value)
    if isinstance(value, np.bool_):
        return repr(bool(value))
    # str() of a numpy float is the shortest text that reads back as the same value.
    text = str(value) if isinstance(value, np.number) else repr(float(value)).removesuffix(".0")
    return {"nan": "np.nan", "inf": "np.inf", "-inf": "-np.inf", "-0": "-0.0"}.get(text, text)


def array_source(array: Array) -> str:
    numbers = [_number(value) for value in array.ravel()]
    lines = [", ".join(numbers[at : at + _NUMBERS_PER_LINE]) for at in range(0, len(numbers), _NUMBERS_PER_LINE)]
    values = _listed(lines) if len(lines) > 1 else f"[{''.join(lines)}]"
    return f"array({_type_name(onnx_dtype(array.dtype))}, {list(array.shape)}, {values})"


def value_source(value: Value) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!a}: {_number(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return _listed(map(value_source, value))
    return "None" if value is None else array_source(value)


def _listed(items: Iterable[str]) -> str:
    body = "".join(f"{_INDENT}{line}\n" for item in items for line in f"{item},".splitlines())
    return f"[\n{body}]" if body else "[]"


def _call(function: str, *arguments: str) -> str:
    return f"{function}({_listed(arguments)[1:-1]})"


def _tensor(tensor: onnx.TensorProto) -> str:
    name = f", {tensor.name!a}" if tensor.name else ""
    return f"numpy_helper.from_array({array_source(to_array(tensor))}{name})"


def _verbatim(message: Any) -> str:
    return f"onnx.{type(message).__name__}.FromString({message.SerializeToString()!r})"


def _value(value: onnx.ValueInfoProto) -> str:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        return _verbatim(value)
    dims = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim]
    return f"value({value.name!a}, {_type_name(tensor.elem_type)}, {dims if tensor.HasField('shape') else None!a})"


def _attribute(attribute: onnx.AttributeProto) -> str:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return _literal(value)


def _literal(value: Any) -> str:
    if isinstance(value, onnx.GraphProto):
        return _graph(value)
    if isinstance(value, onnx.TensorProto):
        return _tensor(value)
    if isinstance(value, bytes):
        return ascii(value.decode() if value.isascii() else value)
    if isinstance(value, float):
        return _number(np.float32(value))
    return repr(value) if isinstance(value, int) else _verbatim(value)


def _node(node: onnx.NodeProto) -> str:
    # References to a function's attributes and empty lists have no keyword form.
    if any(each.ref_attr_name or helper.get_attribute_value(each) == [] for each in node.attribute):
        return _verbatim(node)
    keywords = [f"{key}={value!a}" for key, value in (("domain", node.domain), ("name", node.name)) if value]
    for attribute in node.attribute:
        plain = attribute.name.isascii() and attribute.name.isidentifier() and not keyword.iskeyword(attribute.name)
        keywords.append(
            f"{attribute.name}={_attribute(attribute)}"
            if plain
            else f"**{{{attribute.name!a}: {_attribute(attribute)}}}"
        )
    return f"node({', '.join([ascii(node.op_type), ascii([*node.input]), ascii([*node.output]), *keywords])})"


def _graph(graph: onnx.GraphProto) -> str:
    parts = [_listed(map(_node, graph.node)), ascii(graph.name)]
    parts += [f"inputs={_listed(map(_value, graph.input))}", f"outputs={_listed(map(_value, graph.output))}"]
    if graph.initializer:
        parts.append(f"initializer={_listed(map(_tensor, graph.initializer))}")
    if graph.sparse_initializer:
        parts.append(f"sparse_initializer={_listed(map(_verbatim, graph.sparse_initializer))}")
    if graph.value_info:
        parts.append(f"value_info={_listed(map(_value, graph.value_info))}")
    return _call("helper.make_graph", *parts)


def _opsets(opsets: Iterable[onnx.OperatorSetIdProto]) -> str:
    return f"[{', '.join(f'helper.make_opsetid({each.domain!a}, {each.version})' for each in opsets)}]"


def _function(function: onnx.FunctionProto) -> str:
    if function.attribute or function.attribute_proto:
        return _verbatim(function)
    names = map(ascii, (function.domain, function.name, [*function.input], [*function.output]))
    return _call("helper.make_function", *names, _listed(map(_node, function.node)), _opsets(function.opset_import))


def model_source(model: onnx.ModelProto) -> str:
    parts = [_graph(model.graph), f"opset_imports={_opsets(model.opset_import)}", f"ir_version={model.ir_version}"]
    if model.functions:
        parts.append(f"functions={_listed(map(_function, model.functions))}")
    return _call("helper.make_model", *parts)
