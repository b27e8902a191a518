"""Finds every number and string in a case that is data. All of them are, unless they are known to be structure."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.generators.editing import parts_of
from ortfuzz.generators.protos import domain_of, opsets, to_array
from ortfuzz.generators.signature import is_orts_own, standard_signature
from ortfuzz.generators.value import Array, Value, parts

# The attributes of operators that choose among behaviours by a word.
_CHOICES = re.compile(
    r"(modes?|_type|_policy|format|activations?|_transform|_rule|_action|_function)$"
    r"|^(auto_pad|approximate|cast_to|direction|equation|map_form|norm|reduction|to)$"
)
# Their integer attributes are axes, sizes, flags and a tree's wiring, but for these.
_INTEGER_DATA = re.compile(r"value|int64|_ints$|label|feature|seed|ignore_index|token_id")
# The operands that say where an operator works.
_GEOMETRY = frozenset("axes axis ends pads repeats shape sizes split starts steps".split())
# A larger integer could be anything, unless it means "to the end".
_LARGEST_SIZE = 256
_ENDS = [sign * (2**bits - less) for bits in (31, 63) for sign, less in ((1, 1), (-1, 1), (-1, 0))]
_NUMBER_FIELDS = {"f": np.float32, "floats": np.float32, "i": np.int64, "ints": np.int64}

Use = tuple[onnx.NodeProto, str]


class Datum(NamedTuple):
    """`put` writes another array of the same shape and type in its place."""

    name: str
    array: Array
    put: Callable[[Array], object]


def data_of(model: onnx.ModelProto, feeds: dict[str, Value]) -> list[Datum]:
    """In the same order for any copy of them."""
    found = [each for name in feeds for each in _fed(name, feeds, name)]
    found += _in_scope(model, model.graph)
    found += (each for function in model.functions for each in _in_scope(model, function))
    return [each for each in found if each.array.size]


def _fed(name: str, holder: Any, key: str | int) -> Iterator[Datum]:
    def put_column(column: int, array: Array) -> None:
        columns = [[*holder[key]], [*holder[key].values()]]
        columns[column] = array.tolist()
        holder[key] = dict(zip(*columns, strict=False))

    value = holder[key]
    if isinstance(value, list):
        holder[key] = [*value]
        yield from (each for at in range(len(value)) for each in _fed(name, holder[key], at))
    elif isinstance(value, dict):
        holder[key] = dict(sorted(value.items()))
        keys, values = parts(value)
        yield Datum(name, values, partial(put_column, 1))
        yield Datum(f"the keys of {name}", keys, partial(put_column, 0))
    elif value is not None:
        yield Datum(name, value, partial(holder.__setitem__, key))


def _in_scope(model: onnx.ModelProto, scope: onnx.GraphProto | onnx.FunctionProto) -> Iterator[Datum]:
    inside, roles = list(parts_of(scope)), _roles(model, scope)

    def of_value(name: str, data: Iterator[Datum]) -> Iterator[Datum]:
        is_geometry = name in roles and roles[name] <= _GEOMETRY
        return (each for each in data if not (is_geometry and _are_sizes(each.array)))

    def of_attribute(owner: str, attribute: onnx.AttributeProto, uses: list[Use]) -> Iterator[Datum]:
        for each in _in_attribute(f"{owner}'s {attribute.name}", attribute):
            if not (uses and all(_is_structure(*use, each.array) for use in uses)):
                yield each

    for graph in (part for part in inside if isinstance(part, onnx.GraphProto)):
        for tensor in graph.initializer:
            yield from of_value(tensor.name, _in_tensors(tensor.name, tensor))
        for sparse in graph.sparse_initializer:
            yield from _in_tensors(sparse.values.name, sparse)
    for node in (part for part in inside if isinstance(part, onnx.NodeProto)):
        for attribute in node.attribute:
            if node.op_type == "Constant" and node.output:
                yield from of_value(node.output[0], _in_attribute(node.output[0], attribute))
            else:
                yield from of_attribute(node.op_type, attribute, _uses(model, node, attribute.name))
    if isinstance(scope, onnx.FunctionProto):
        for default in scope.attribute_proto:
            yield from of_attribute(scope.name, default, _uses_within(model, scope, default.name))


def _in_tensors(name: str, holder: onnx.TensorProto | onnx.SparseTensorProto) -> Iterator[Datum]:
    def put(tensor: onnx.TensorProto, array: Array) -> None:
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name or None))

    for tensor in parts_of(holder):
        if isinstance(tensor, onnx.TensorProto):
            yield Datum(name, to_array(tensor), partial(put, tensor))


def _in_attribute(name: str, attribute: onnx.AttributeProto) -> Iterator[Datum]:
    def put(field: str, array: Array) -> None:
        values = [each.encode() if isinstance(each, str) else each for each in array.ravel().tolist()]
        if array.ndim:
            getattr(attribute, field)[:] = values
        else:
            setattr(attribute, field, values[0])

    for field, held in attribute.ListFields():
        if field.name in _NUMBER_FIELDS:
            yield Datum(name, np.array(held, _NUMBER_FIELDS[field.name]), partial(put, field.name))
        elif field.name == "s":
            yield Datum(name, np.array(held.decode(errors="replace"), object), partial(put, field.name))
        elif field.name == "strings":
            texts = [each.decode(errors="replace") for each in held]
            yield Datum(name, np.array(texts, object), partial(put, field.name))
        elif field.name in ("t", "sparse_tensor"):
            yield from _in_tensors(name, held)
        elif field.name in ("tensors", "sparse_tensors"):
            yield from (each for tensor in held for each in _in_tensors(name, tensor))


def _roles(model: onnx.ModelProto, scope: onnx.GraphProto | onnx.FunctionProto) -> dict[str, set[str]]:
    """For each value, the names of the operands that it is. A result, or an operand without a schema, has none."""
    roles, versions = defaultdict[str, set[str]](set), opsets(model)
    for part in parts_of(scope):
        if isinstance(part, onnx.NodeProto):
            signature = standard_signature(part.op_type, domain_of(part), versions.get(domain_of(part), 1))
            formal = dict(enumerate(signature.inputs if signature else ()))
            for slot, name in enumerate(part.input):
                roles[name].add(formal.get(slot, ""))
        elif isinstance(part, onnx.GraphProto):
            for value in part.output:
                roles[value.name].add("")
    return roles


def _uses(model: onnx.ModelProto, node: onnx.NodeProto, attribute: str) -> list[Use]:
    """The operators that an attribute ends up in, through any calls of functions."""
    called = [each for each in model.functions if (each.domain, each.name) == (node.domain, node.op_type)]
    return [use for each in called for use in _uses_within(model, each, attribute)] if called else [(node, attribute)]


def _uses_within(model: onnx.ModelProto, function: onnx.FunctionProto, attribute: str) -> list[Use]:
    nodes = (part for part in parts_of(function) if isinstance(part, onnx.NodeProto))
    references = ((node, each.name) for node in nodes for each in node.attribute if each.ref_attr_name == attribute)
    return [use for reference in references for use in _uses(model, *reference)]


def _is_structure(node: onnx.NodeProto, attribute: str, array: Array) -> bool:
    if not (onnx.defs.has(node.op_type, domain_of(node)) or is_orts_own(node)):
        return False
    return bool(_CHOICES.search(attribute)) or (_are_sizes(array) and not _INTEGER_DATA.search(attribute))


def _are_sizes(array: Array) -> bool:
    return array.dtype.kind == "i" and bool((np.isin(array, _ENDS) | (abs(array) <= _LARGEST_SIZE)).all())
