"""Passes that take out what is the user's and not the bug's: names, metadata and weights."""

import itertools
import string
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.fuzz.reduce.problem import Problem
from ortfuzz.fuzz.reduce.surgery import edited, keep_only, rename, shell, tidied
from ortfuzz.generators.case import Case, at_step, split_step
from ortfuzz.generators.dtypes import STRING, is_float, onnx_dtype
from ortfuzz.generators.graph import Leaf
from ortfuzz.generators.lowering import leaf_data
from ortfuzz.generators.protos import all_graphs, all_nodes, domain_of, opset_lists
from ortfuzz.generators.value import Array, Value, mapped, parts

_FRESH_DRAWS = 3


def _short_names() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_lowercase, repeat=length))


def forget_shapes(problem: Problem) -> None:
    """Keep only the rank of each output, and no notes on intermediate values."""

    def forget(notes: bool, outputs: bool, model: onnx.ModelProto, _: dict[str, Value]) -> None:
        for graph in all_graphs(model.graph):
            if notes:
                graph.ClearField("value_info")
            for value in graph.output if outputs else ():
                for dim in value.type.tensor_type.shape.dim:
                    dim.Clear()

    choices = ((True, True), (True, False), (False, True))
    problem.first_of(partial(edited, problem.best, partial(forget, *choice)) for choice in choices)


def strip_names(problem: Problem) -> bool:
    """Returns whether the case is now free of its names and metadata."""
    stripped = anonymous(problem.best)
    return stripped.serialized == problem.best.serialized or problem.attempt(lambda: stripped, any_size=True)


def anonymous(case: Case) -> Case:
    model = shell(case.model)
    model.graph.CopyFrom(case.model.graph)
    graphs, domains = list(all_graphs(model.graph)), {"", *map(domain_of, all_nodes(model))}
    keep_only(model.opset_import, lambda opset: domain_of(opset) in domains)
    found = [name for graph in graphs for name in _value_names(graph)]
    names = dict(zip(dict.fromkeys(filter(None, found)), _short_names(), strict=False))
    rename(model.graph, names)
    symbols = _strip_graphs(graphs)
    _strip_functions(model)
    feeds = {
        at_step(names.get(name, name), step): array
        for key, array in (case.feeds or {}).items()
        for name, step in [(key, 0) if key in names else split_step(key)]
    }
    settings = replace(
        case.settings,
        carries=tuple(
            replace(each, input=names[each.input], output=names[each.output]) for each in case.settings.carries
        ),
        free_dimensions={
            symbols[name]: size for name, size in case.settings.free_dimensions.items() if name in symbols
        },
    )
    return tidied(replace(case, settings=settings), model, feeds)


def _value_names(graph: onnx.GraphProto) -> list[str]:
    leaves = [value.name for value in graph.input] + [tensor.name for tensor in graph.initializer]
    return leaves + [name for node in graph.node for name in node.output]


def _clear(message: object, *fields: str) -> None:
    for field in fields:
        message.ClearField(field)  # type: ignore[attr-defined]


def _strip_graphs(graphs: Iterable[onnx.GraphProto]) -> dict[str, str]:
    """Returns the new name of each symbolic dimension."""
    symbols: dict[str, str] = {}
    for graph in graphs:
        graph.name = "g"
        _clear(graph, "doc_string", "metadata_props", "quantization_annotation")
        for item in (*graph.input, *graph.output, *graph.value_info):
            _clear(item, "doc_string", "metadata_props")
            _clear(item.type, "denotation")
            for dim in item.type.tensor_type.shape.dim:
                _clear(dim, "denotation")
                if dim.dim_param:
                    dim.dim_param = symbols.setdefault(dim.dim_param, f"n{len(symbols) or ''}")
        for tensor in graph.initializer:
            _clear(tensor, "doc_string", "metadata_props", "data_location")
        _strip_nodes(graph.node)
    return symbols


def _strip_nodes(nodes: Iterable[onnx.NodeProto]) -> None:
    for node in nodes:
        _clear(node, "name", "doc_string", "metadata_props", *["domain"] * (not domain_of(node)))
        for attribute in node.attribute:
            _clear(attribute, "doc_string")
            if attribute.HasField("t"):
                _clear(attribute.t, "name", "doc_string", "metadata_props")


def _strip_functions(model: onnx.ModelProto) -> None:
    names = {(function.domain, function.name): f"f{number}" for number, function in enumerate(model.functions)}
    domains = {domain for domain, _ in names if domain not in ("", "com.microsoft")}
    bodies = [*(graph.node for graph in all_graphs(model.graph)), *(function.node for function in model.functions)]
    for node in (node for body in bodies for node in body if node.domain in domains):
        node.op_type, node.domain = names.get((node.domain, node.op_type), node.op_type), "local"
    for function in model.functions:
        if function.domain in domains:
            function.name, function.domain = names[function.domain, function.name], "local"
        _clear(function, "doc_string", "metadata_props", "value_info")
        _strip_nodes(function.node)
        found = [*function.input, *(name for node in function.node for name in node.output if name)]
        own = dict(zip(dict.fromkeys(found), _short_names(), strict=False))
        for listed in (function.input, function.output, *(side for n in function.node for side in (n.input, n.output))):
            listed[:] = [own.get(name, name) for name in listed]
    for imports in opset_lists(model):
        if any(opset.domain in domains for opset in imports):
            keep_only(imports, lambda opset: opset.domain not in domains)
            imports.add(domain="local", version=1)


def replace_values(problem: Problem) -> list[str]:
    """Give weights and feeds random values of the same range. Returns the names of those that had to stay."""

    def redraw(name: str, draw: int, model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
        for tensor in _tensors(model).get(name, ()):
            tensor.CopyFrom(
                numpy_helper.from_array(_like(numpy_helper.to_array(tensor), name, draw), tensor.name or None)
            )
        if name in feeds:
            feeds[name] = mapped(feeds[name], lambda array: _like(array, name, draw + _FRESH_DRAWS))

    case = problem.best
    weights = {name: numpy_helper.to_array(tensors[0]) for name, tensors in _tensors(case.model).items()}
    kept = []
    for name, value in {**weights, **(case.feeds or {})}.items():
        edits = [partial(edited, problem.best, partial(redraw, name, draw)) for draw in range(_FRESH_DRAWS)]
        private = any(map(_may_be_private, parts(value)))
        if isinstance(value, dict) or (private and problem.first_of(edits, any_size=True) is None):
            kept.append(name)
    return kept


def _may_be_private(array: Array) -> bool:
    """Scalars and small integer tensors are not: they are exponents, epsilons, shapes and axes."""
    if array.dtype == object:
        return array.size > 0
    return array.size > (1 if is_float(array.dtype) else 8)


def _tensors(model: onnx.ModelProto) -> dict[str, list[onnx.TensorProto]]:
    found: dict[str, list[onnx.TensorProto]] = {}
    for graph in all_graphs(model.graph):
        for tensor in graph.initializer:
            found.setdefault(tensor.name, []).append(tensor)
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                found.setdefault(node.output[0], []).append(node.attribute[0].t)
    return found


def _like(array: Array, name: str, draw: int) -> Array:
    """Only the sign and the order of magnitude carry over."""
    dtype, span = onnx_dtype(array.dtype), (0.0, 1.0)
    if dtype != STRING:
        numbers = np.nan_to_num(array.astype(np.float64), posinf=1, neginf=-1)
        top = float(np.abs(numbers).max(initial=0))
        top = 2.0 ** np.ceil(np.log2(max(top, 2**-6))) if is_float(array.dtype) else top
        span = (-top if numbers.min(initial=0) < 0 else top / 4 if is_float(array.dtype) else 0, top)
    return leaf_data(Leaf(name, dtype, array.shape, "input", span=span), draw)
