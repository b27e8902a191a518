"""Takes a user's names and metadata out of a case."""

import itertools
import string
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import onnx

from ortfuzz.fuzz.reduce.surgery import shell
from ortfuzz.generators.case import Case, at_step, split_step
from ortfuzz.generators.editing import keep_only, parts_of, tidied
from ortfuzz.generators.operators import all_entries
from ortfuzz.generators.protos import all_graphs, domain_of, opset_lists
from ortfuzz.generators.value import Feeds
from ortfuzz.oracles.given import GivenOutputs

_LOCAL = "local"
_METADATA = frozenset(
    {"doc_string", "metadata_props", "denotation", "quantization_annotation", "device_configurations"}
)


def without_metadata(case: Case) -> Case:
    model = shell(case.model)
    model.graph.CopyFrom(case.model.graph)
    model.DiscardUnknownFields()
    for part in parts_of(model):
        for field in _METADATA.intersection(part.DESCRIPTOR.fields_by_name):
            part.ClearField(field)
        if isinstance(part, onnx.TensorProto) and part.data_location != onnx.TensorProto.EXTERNAL:
            part.ClearField("data_location")
            part.ClearField("external_data")
    return replace(case, model=model)


def anonymous(case: Case, *, with_expected: bool = False) -> Case:
    model = without_metadata(case).model
    names = _rename_values(model.graph, [name for graph in all_graphs(model.graph) for name in _defined(graph)])
    for function in model.functions:
        function.ClearField("value_info")
        own = _rename_values(function, [*function.input, *(name for node in function.node for name in node.output)])
        for listed in (function.input, function.output):
            listed[:] = [own.get(name, name) for name in listed]
    symbols = _rename_the_rest(model)
    _rename_functions(model)

    def renamed(values: Feeds | None) -> Feeds:
        return {
            at_step(names.get(name, name), step): value
            for key, value in (values or {}).items()
            for name, step in [(key, 0) if key in names else split_step(key)]
        }

    carries = (replace(each, input=names[each.input], output=names[each.output]) for each in case.settings.carries)
    sizes = {symbols[name]: size for name, size in case.settings.free_dimensions.items() if name in symbols}
    stretched = {symbols.get(name, name): size for name, size in case.settings.stretched.items()}
    settings = replace(case.settings, carries=tuple(carries), free_dimensions=sizes, stretched=stretched)
    nameless = tidied(replace(case, settings=settings), model, renamed(case.feeds))
    if not (with_expected and case.expected):
        return nameless
    tolerance = case.expected.tolerance if isinstance(case.expected, GivenOutputs) else None
    return replace(nameless, expected=GivenOutputs(renamed(case.expected), tolerance))


def _short_names() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_lowercase, repeat=length))


def _defined(graph: onnx.GraphProto) -> list[str]:
    leaves = [value.name for value in graph.input] + [tensor.name for tensor in graph.initializer]
    return leaves + [name for node in graph.node for name in node.output]


def _rename_values(scope: onnx.GraphProto | onnx.FunctionProto, first: Iterable[str]) -> dict[str, str]:
    """Returns each value's new name. Those in `first` get the first letters."""
    fresh = _short_names()
    names = {"": "", **dict(zip(dict.fromkeys(filter(None, first)), fresh, strict=False))}

    def renamed(name: str) -> str:
        return names[name] if name in names else names.setdefault(name, next(fresh))

    for part in parts_of(scope):
        if isinstance(part, onnx.NodeProto):
            part.input[:], part.output[:] = [*map(renamed, part.input)], [*map(renamed, part.output)]
        elif isinstance(part, onnx.GraphProto):
            weights = (*part.initializer, *(each.values for each in part.sparse_initializer))
            named: list[Any] = [*part.input, *part.output, *part.value_info, *weights]
            for each in named:
                each.name = renamed(each.name)
    return names


def _rename_the_rest(model: onnx.ModelProto) -> dict[str, str]:
    """Returns the new name of each symbolic dimension."""
    symbols: dict[str, str] = {}
    for part in parts_of(model):
        if isinstance(part, onnx.GraphProto):
            part.name = "g"
        elif isinstance(part, onnx.NodeProto):
            part.ClearField("name")
            if not domain_of(part):
                part.ClearField("domain")
        elif isinstance(part, onnx.TensorShapeProto.Dimension) and part.dim_param:
            part.dim_param = symbols.setdefault(part.dim_param, f"n{len(symbols) or ''}")
        elif isinstance(part, onnx.SparseTensorProto):
            part.indices.ClearField("name")
        elif isinstance(part, onnx.AttributeProto):
            for tensor in parts_of(part) if not (part.HasField("g") or part.graphs) else ():
                if isinstance(tensor, onnx.TensorProto):
                    tensor.ClearField("name")
    return symbols


def _rename_functions(model: onnx.ModelProto) -> None:
    """With their domains and attributes. One that stands in for an operator keeps that operator's names."""
    nodes = [part for part in parts_of(model) if isinstance(part, onnx.NodeProto)]
    calls = [(node, (node.domain, node.op_type, node.overload)) for node in nodes]
    for number, function in enumerate(model.functions):
        if onnx.defs.has(function.name, function.domain) or (function.domain, function.name) in all_entries():
            continue
        callers = [node for node, key in calls if key == (function.domain, function.name, function.overload)]
        _rename_attributes(function, callers)
        function.name, function.domain = f"f{number}", _LOCAL
        function.ClearField("overload")
        for node in callers:
            node.op_type, node.domain = function.name, _LOCAL
            node.ClearField("overload")
    used = {"", *map(domain_of, nodes)}
    for imports in opset_lists(model):
        keep_only(imports, lambda opset: domain_of(opset) in used - {_LOCAL})
    owners: list[onnx.ModelProto | onnx.FunctionProto] = [model, *model.functions]
    for owner in owners:
        if any(isinstance(part, onnx.NodeProto) and part.domain == _LOCAL for part in parts_of(owner)):
            owner.opset_import.add(domain=_LOCAL, version=1)


def _rename_attributes(function: onnx.FunctionProto, callers: Iterable[onnx.NodeProto]) -> None:
    names: dict[str, str] = {}

    def renamed(name: str) -> str:
        return names.setdefault(name, f"p{len(names)}")

    function.attribute[:] = [*map(renamed, function.attribute)]
    for attribute in (*function.attribute_proto, *(each for node in callers for each in node.attribute)):
        attribute.name = renamed(attribute.name)
    for part in parts_of(function):
        if isinstance(part, onnx.AttributeProto) and part.ref_attr_name:
            part.ref_attr_name = renamed(part.ref_attr_name)
