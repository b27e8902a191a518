"""Edits that all others build on: changing a copy of a case, and clearing away what nothing uses any more."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import onnx

from ortfuzz.generators.case import Case, split_step
from ortfuzz.generators.protos import all_graphs, copy_of, reads, to_array
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Feeds, Value

Change = Callable[[onnx.ModelProto, dict[str, Value]], object]


def edited(case: Case, change: Change) -> Case:
    """Apply `change` to copies of the model and the feeds, and tidy up after it."""
    model, feeds = copy_of(case.model), dict(case.feeds or {})
    change(model, feeds)
    return tidied(case, model, feeds)


def tidied(case: Case, model: onnx.ModelProto, feeds: Feeds) -> Case:
    """A case like `case`, for a model that is ours to edit, without unused inputs, weights, notes and feeds.

    It has no `expected` outputs, since those belong to the model and the feeds as they were.
    """
    graph = model.graph
    used = {name for node in graph.node for name in reads(node)} | {output.name for output in graph.output}
    produced = {name for node in graph.node for name in node.output}
    keep_only(graph.input, lambda value: value.name in used)
    keep_only(graph.initializer, lambda tensor: tensor.name in used)
    keep_only(graph.value_info, lambda value: value.name in produced)
    inputs, outputs = {value.name for value in graph.input}, {value.name for value in graph.output}
    kept = {key: array for key, array in feeds.items() if key in inputs or split_step(key)[0] in inputs}
    carries = tuple(carry for carry in case.settings.carries if carry.input in inputs and carry.output in outputs)
    if not carries:
        kept = {key: array for key, array in kept.items() if key in inputs}
    return Case(model, None if case.feeds is None else kept, replace(case.settings, carries=carries))


def feed_weight(index: int, model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
    graph = model.graph
    name, array = graph.initializer[index].name, to_array(graph.initializer[index])
    del graph.initializer[index]
    if name not in {value.name for value in graph.input}:
        graph.input.append(TensorType.of(array).declare(name))
    feeds.setdefault(name, array)


def keep_only(field: Any, wanted: Callable[..., object]) -> None:
    """Filter a repeated protobuf field in place."""
    kept = [item for item in field if wanted(item)]
    if len(kept) < len(field):
        del field[:]
        field.extend(kept)


def parts_of(message: Any) -> Iterator[Any]:
    """A protobuf message and all those within it, wherever ONNX puts them. Each may be edited as it comes."""
    yield message
    # Listing a tensor's fields would copy its data.
    for field, held in () if isinstance(message, onnx.TensorProto) else message.ListFields():
        if field.message_type:
            for inner in [held] if hasattr(held, "ListFields") else held:
                yield from parts_of(inner)


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """Rename values wherever they appear, in subgraphs too."""
    for each in all_graphs(graph):
        for node in each.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        for value in (*each.input, *each.output, *each.value_info):
            value.name = names.get(value.name, value.name)
        for tensor in (*each.initializer, *(sparse.values for sparse in each.sparse_initializer)):
            tensor.name = names.get(tensor.name, tensor.name)


def drop_dead_nodes(graph: onnx.GraphProto) -> None:
    needed = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            needed.update(reads(graph.node[index]))
