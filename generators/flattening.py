"""Brings the nodes of functions and subgraphs into the main graph."""

from collections.abc import Callable

import numpy as np
import onnx

from ortfuzz.generators.case import Case
from ortfuzz.generators.editing import drop_dead_nodes, rename, tidied
from ortfuzz.generators.feeds import made_up
from ortfuzz.generators.functions import inlined_model
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import copy_of, reads, subgraphs
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, Value


def inlined(case: Case) -> Case | None:
    try:
        return tidied(case, inlined_model(case.model), case.feeds or {})
    except (RuntimeError, ValueError, onnx.checker.ValidationError):
        return None


def hoist(
    index: int,
    which: int,
    leaves: Callable[[str], Array],
    arguments: list[Array],
    model: onnx.ModelProto,
    feeds: dict[str, Value],
) -> None:
    """Put a subgraph in its node's place. Without `arguments`, a loop's first trip gets its state from `leaves`."""
    graph, nodes = model.graph, list(model.graph.node)
    node, body = nodes[index], subgraphs(nodes[index])[which]
    own = [*(name for inner in body.node for name in inner.output if name), *(each.name for each in body.initializer)]
    names = {name: f"{name}.{node.output[0]}" for name in [*own, *(value.name for value in body.input)]}
    if node.op_type == "If":
        returned = zip(body.output, node.output, strict=False)
        names |= {inner.name: outer for inner, outer in returned if inner.name in own}
    rename(body, names)
    graph.initializer.extend(body.initializer)
    if node.op_type == "If":
        nodes[index : index + 1] = body.node
    else:
        # One trip stands for the loop: the body's inputs are fed, and its results are the model's.
        nodes[index:] = body.node
        for slot, value in enumerate(body.input):
            array = arguments[slot] if arguments else _first_argument(node, slot, value, leaves)
            graph.input.append(TensorType.of(array).declare(value.name))
            feeds[value.name] = np.asarray(array)
        graph.ClearField("output")
        results = body.output[1:] if node.op_type == "Loop" else body.output
        graph.output.extend({value.name: value for value in results}.values())
    del graph.node[:]
    graph.node.extend(nodes)
    _expose_unread(body, model, feeds)
    drop_dead_nodes(graph)


def _expose_unread(body: onnx.GraphProto, model: onnx.ModelProto, feeds: dict[str, Value]) -> None:
    """ORT loads and runs a body's node even if nothing reads its result."""
    read = {*(name for node in body.node for name in reads(node)), *(value.name for value in body.output)}
    if unread := [node.output[0] for node in body.node if node.output and read.isdisjoint(filter(None, node.output))]:
        types = case_types(Case(copy_of(model), feeds)).types
        known = [name for name in unread if name in types and types[name].dtype and types[name].shape is not None]
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        others = [each for each in inferred if each.name in unread and not each.type.HasField("tensor_type")]
        model.graph.output.extend([*(types[name].declare(name, sizes=False) for name in known), *others])


def _first_argument(
    node: onnx.NodeProto, slot: int, formal: onnx.ValueInfoProto, leaves: Callable[[str], Array]
) -> Array:
    if node.op_type == "Loop" and 1 < slot < len(node.input):
        return leaves(node.input[slot])
    return made_up(formal.name, TensorType.from_proto(formal.type))
