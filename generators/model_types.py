"""Infers the type of every value in any model's main graph, in time linear in its size."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import onnx

from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.dtypes import FLOAT
from ortfuzz.generators.inference import Call, UnknownOperator, infer
from ortfuzz.generators.operators import entry_for
from ortfuzz.generators.protos import domain_of, opsets, subgraphs, to_array
from ortfuzz.generators.tensor_type import MAX_TRACKED_ELEMENTS, TensorType
from ortfuzz.generators.value import Feeds, tensors_of


class ModelTypes(NamedTuple):
    """`broken_rule` is the first rule of the spec or of a kernel that a node breaks."""

    types: dict[str, TensorType]
    broken_rule: str | None


def initializer_type(tensor: onnx.TensorProto) -> TensorType:
    shape = tuple(tensor.dims)
    if math.prod(shape) > MAX_TRACKED_ELEMENTS or tensor.external_data:
        return TensorType(tensor.data_type, shape)
    try:
        return TensorType.of(to_array(tensor))
    except (ValueError, TypeError, KeyError):
        return TensorType(tensor.data_type, shape)


def model_types(model: onnx.ModelProto, fed: Mapping[str, TensorType]) -> ModelTypes:
    """Where no rule applies, a value gets its declared type, or else that of its node's first input."""
    graph, versions, broken = model.graph, opsets(model), None
    declared = {value.name: value for value in (*graph.value_info, *graph.output)}
    types = {value.name: TensorType.from_proto(value.type) for value in graph.input}
    types.update({tensor.name: initializer_type(tensor) for tensor in graph.initializer})
    types.update(fed)
    unknown = TensorType(FLOAT, None)
    # After a guess, a broken rule may be the guess's fault.
    guessed = False
    for node in graph.node:
        inputs = tuple([types.get(name, unknown) if name else None for name in node.input])
        names, inferred = node.output, _from_subgraph(node)
        if inferred is None:
            domain, attributes = domain_of(node), tuple([each.SerializeToString() for each in node.attribute])
            try:
                inferred = infer(
                    Call(node.op_type, domain, versions.get(domain, 1), attributes, inputs, tuple(map(bool, names)))
                )
            except InvalidGraph as error:
                if not (guessed or isinstance(error, UnknownOperator)):
                    broken = str(error)
                guessed = True
        else:
            guessed = True
        for slot, name in enumerate(names):
            tensor = inferred[slot] if inferred and slot < len(inferred) else None
            unranked = tensor is None or tensor.shape is None
            if unranked and name in declared and declared[name].type.HasField("tensor_type"):
                tensor = TensorType.from_proto(declared[name].type)
            types[name] = tensor or TensorType(*(next(filter(None, inputs), unknown))[:2])
    return ModelTypes(types, broken)


def _from_subgraph(node: onnx.NodeProto) -> tuple[TensorType | None, ...] | None:
    graphs = subgraphs(node)
    if not graphs or entry_for(domain_of(node), node.op_type):
        return None
    return tuple(TensorType.from_proto(value.type) for value in graphs[0].output) if node.op_type == "If" else ()


def fed_types(model: onnx.ModelProto, feeds: Feeds) -> ModelTypes:
    optionals = {value.name for value in model.graph.input if value.type.HasField("optional_type")}
    tensors = {name: array for name, array in tensors_of(feeds).items() if name not in optionals}
    return model_types(model, {name: TensorType.of(array) for name, array in tensors.items()})


def case_types(case: Case) -> ModelTypes:
    """In the case's first run."""
    return fed_types(case.model, case.runs()[0])
