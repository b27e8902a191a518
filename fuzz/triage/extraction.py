"""Extracts subgraphs as patterns from a real model, for `run --from` and `run --seeds`."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.reduce.privacy_passes import anonymous
from ortfuzz.fuzz.triage.parts import parts, with_weights
from ortfuzz.fuzz.triage.subject import Request, open_subject
from ortfuzz.generators.builder import Builder, Value
from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import FLOAT, is_float, onnx_dtype
from ortfuzz.generators.graph import DOMAIN_VERSIONS, Leaf, Node
from ortfuzz.generators.patterns import Pattern
from ortfuzz.generators.protos import domain_of, opsets, subgraphs
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.tensor_type import MAX_TRACKED_ELEMENTS
from ortfuzz.generators.value import Array, tensors_of

log = logging.getLogger(__name__)

MAX_PATTERNS = 200
# Checkpoints, recipes and `--generator` hold this name.
_FAMILY = "carved"
_MAX_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class _Subgraph:
    """A fixed graph as a pattern's function. It holds none of the model's names or weights."""

    leaves: tuple[Leaf, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]

    def __call__(self, g: Builder) -> list[Value]:
        values = g.adopt(self.leaves, self.nodes)
        return [values[name] for name in self.outputs]


def extract_patterns(path: Path, is_late: Callable[[], bool]) -> tuple[Pattern, ...]:
    """One for each distinct neighbourhood of the model whose tensors are small enough to fuzz."""
    patterns: list[Pattern] = []
    with open_subject(Request(path)) as subject:
        for part in parts(subject):
            if patterns and is_late():
                log.warning("time is short, so only %d parts of %s are taken", len(patterns), path)
                break
            small = all(math.prod(tensor.dims) <= _MAX_ELEMENTS for tensor in part.model.graph.initializer)
            case = with_weights(subject, part) if small else None
            if case and (subgraph := _subgraph(anonymous(case))):
                opset = opsets(case.model).get("", 17)
                patterns.append(Pattern(f"{_FAMILY}_{len(patterns)}", _FAMILY, subgraph, opset=opset, dtypes=(FLOAT,)))
            if len(patterns) == MAX_PATTERNS:
                break
    if not patterns:
        raise BadInput(
            f"no part of {path} is small enough to fuzz: each has a tensor of over {_MAX_ELEMENTS:,} elements"
        )
    return tuple(patterns)


def extract_seeds(paths: Sequence[Path], is_late: Callable[[], bool] = lambda: False) -> tuple[Pattern, ...]:
    """From each model, and from every model under each folder. One in a folder that gives none is logged."""
    patterns: list[Pattern] = []
    for path in paths:
        before = len(patterns)
        for model in sorted(path.rglob("*.onnx")) if path.is_dir() else [path]:
            if len(patterns) > before and is_late():
                log.warning("time is short, so no seed is taken from %s and the models after it", model)
                break
            try:
                source = model.parent if model.name == "model.onnx" and path.is_dir() else model
                patterns += extract_patterns(source, is_late)
            except BadInput as error:
                if model == path:
                    raise
                log.warning("no seed is taken from %s: %s", model, error)
        if len(patterns) == before:
            raise BadInput(f"{path} holds no model to grow graphs from")
    return tuple(replace(each, name=f"seed_{at}") for at, each in enumerate(patterns))


def _leaf(name: str, array: Array, form: str) -> Leaf:
    exact = array.size == 1 if is_float(array.dtype) else array.size <= MAX_TRACKED_ELEMENTS
    low = 0 if not array.size or array.dtype == object else float(np.sign(array.astype(np.float64).min()))
    span = (-1, 1) if low < 0 else (0.5, 1) if is_float(array.dtype) else (0, 1)
    return Leaf(
        name, onnx_dtype(array.dtype), array.shape, form, tuple(array.ravel().tolist()) if exact else None, span
    )


def _node(node: onnx.NodeProto) -> Node:
    values = attribute_values(node)

    def held(attribute: onnx.AttributeProto) -> Any:
        if attribute.ints:
            return tuple(attribute.ints)
        is_scalar = attribute.type <= onnx.AttributeProto.STRING
        return values[attribute.name] if is_scalar else attribute.SerializeToString()

    name, attributes = next(filter(None, node.output)), tuple((each.name, held(each)) for each in node.attribute)
    return Node(name, node.op_type, tuple(node.input), tuple(node.output), attributes, domain_of(node))


def _subgraph(case: Case) -> _Subgraph | None:
    graph = case.model.graph
    leaves = {name: _leaf(name, array, "input") for name, array in tensors_of(case.feeds).items()}
    leaves.update(
        {each.name: _leaf(each.name, numpy_helper.to_array(each), "initializer") for each in graph.initializer}
    )
    nodes = []
    for node in graph.node:
        if subgraphs(node) or domain_of(node) not in ("", *DOMAIN_VERSIONS) or not any(node.output):
            return None
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            leaves[node.output[0]] = _leaf(node.output[0], numpy_helper.to_array(node.attribute[0].t), "constant")
        else:
            nodes.append(_node(node))
    outputs = tuple(value.name for value in graph.output if value.name not in leaves)
    return _Subgraph(tuple(leaves.values()), tuple(nodes), outputs) if outputs else None
