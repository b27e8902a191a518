"""Feeds a model its random values, so that every session and build draws the same ones."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import FLOAT
from ortfuzz.generators.model_types import model_types
from ortfuzz.generators.operators import is_random
from ortfuzz.generators.protos import all_graphs, copy_of, domain_of, opsets
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Value

# The name of each node that stands in for a random one starts with this.
STAND_IN = "ortfuzz.random"
_RANGE_SINCE, _CAST_LIKE_SINCE = 11, 15
# A prime, so that the values do not repeat along an axis.
_TABLE = 65521


def fed_operators(case: Case) -> list[str]:
    """Those that `with_fed_randomness` replaces. A model on disk cannot be changed, since its folder is the user's."""
    if case.path or case.feeds is None or opsets(case.model).get("", 1) < _RANGE_SINCE:
        return []
    nodes = (node for graph in all_graphs(case.model.graph) for node in graph.node)
    return sorted({node.op_type for node in nodes if _draws(node)})


def with_fed_randomness(case: Case) -> Case:
    """Each random node reads a table that is fed, since its shape may be known only as the model runs."""
    if not fed_operators(case):
        return case
    model, feeds = copy_of(case.model), dict(case.feeds or {})
    # Inner graphs go first, as rewriting a graph copies those within it.
    for graph in reversed([*all_graphs(model.graph)]):
        if any(map(_draws, graph.node)):
            nodes = [new for node in graph.node for new in (_stand_in(node, model, feeds) if _draws(node) else [node])]
            del graph.node[:]
            graph.node.extend(nodes)
    return replace(case, model=model, feeds=feeds, expected=None)


def _draws(node: onnx.NodeProto) -> bool:
    """Whether each element of its result is a draw of its own, which a table can stand in for."""
    return is_random(node) and not domain_of(node) and len(node.input) < 2 and node.op_type != "Multinomial"


def _stand_in(node: onnx.NodeProto, model: onnx.ModelProto, feeds: dict[str, Value]) -> list[onnx.NodeProto]:
    given, table, nodes = attribute_values(node), f"{STAND_IN}{len(feeds)}", list[onnx.NodeProto]()
    rng = np.random.default_rng(len(feeds))
    if "Normal" in node.op_type:
        drawn = given.get("mean", 0) + given.get("scale", 1) * rng.standard_normal(_TABLE)
    else:
        drawn = given.get("low", 0) + (given.get("high", 1) - given.get("low", 0)) * rng.random(_TABLE)
    feeds[table] = drawn.astype(np.float32)
    model.graph.input.append(TensorType(FLOAT, (_TABLE,)).declare(table))

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{table}.{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def integers(values: Any) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    shape = add("Shape", node.input[0]) if node.input else integers(given.get("shape", []))
    places = add("Range", integers(0), add("ReduceProd", shape, keepdims=0), integers(1))
    values = add("Reshape", add("Gather", table, add("Mod", places, integers(_TABLE))), shape)
    if node.op_type == "Bernoulli":
        values = add("Less", values, add("Cast", node.input[0], to=FLOAT))
    if node.input and "dtype" not in given and opsets(model)[""] >= _CAST_LIKE_SINCE:
        add("CastLike", values, node.input[0])
    else:
        add("Cast", values, to=given.get("dtype") or _type_of(model, node))
    nodes[-1].output[0] = node.output[0]
    return nodes


def _type_of(model: onnx.ModelProto, node: onnx.NodeProto) -> int:
    inferred = model_types(model, {}).types.get(node.input[0]) if node.input else None
    return inferred.dtype if inferred else FLOAT
