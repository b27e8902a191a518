"""Cuts a model down to what decides its Ifs, and tells which way some inputs send them."""

import contextlib
import itertools
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.functions import inlined_model
from ortfuzz.generators.protos import all_graphs, all_nodes, reads, subgraphs
from ortfuzz.generators.value import Feeds
from ortfuzz.oracles.reference.interpreter import Interpreter
from ortfuzz.oracles.reference.kernel import Unevaluable

MARK = "ortfuzz: branch "


class Course(NamedTuple):
    """The `branches` that ran, and the `truths` met on the way: each single boolean, with where it came."""

    branches: frozenset[str] = frozenset()
    truths: frozenset[tuple[str, int, bool]] = frozenset()


class Decisions:
    """Each branch of `model` starts with a constant that names it, which the reference's trace then shows."""

    def __init__(self, whole: onnx.ModelProto) -> None:
        if any(node.op_type == "If" for node in all_nodes(onnx.ModelProto(functions=whole.functions))):
            with contextlib.suppress(onnx.checker.ValidationError, RuntimeError):
                whole = inlined_model(whole)
        self.model = onnx.ModelProto(
            ir_version=whole.ir_version, opset_import=whole.opset_import, functions=whole.functions
        )
        self.model.graph.CopyFrom(_cut(whole.graph, keep_outputs=False))
        read = {name for node in self.model.graph.node for name in reads(node)}
        self.model.graph.input.extend(value for value in whole.graph.input if value.name in read)
        nodes = [node for graph in all_graphs(self.model.graph) for node in graph.node if node.op_type == "If"]
        self.branches = sum(len(subgraphs(node)) for node in nodes)
        for number, branch in enumerate(itertools.chain(*map(subgraphs, nodes))):
            name = f"{MARK}{number}"
            branch.node.insert(0, helper.make_node("Constant", [], [name], value_string=name))

    def course(self, feeds: Feeds) -> Course:
        fed = {value.name: feeds[value.name] for value in self.model.graph.input if value.name in feeds}
        try:
            trace = Interpreter(Case(self.model, fed)).evaluate().trace
        except (Unevaluable, InvalidGraph):
            return Course()
        scalars = [each for each in (*fed.values(), *(tensor.values for tensor in trace)) if _is_scalar(each)]
        branches, truths, branch, place = set(), set(), "", 0
        for scalar in (np.asarray(each).item() for each in scalars):
            if isinstance(scalar, bool):
                truths.add((branch, place := place + 1, scalar))
            elif isinstance(scalar, str) and scalar.startswith(MARK):
                branch, place = scalar, 0
                branches.add(branch)
        return Course(frozenset(branches), frozenset(truths))


def _is_scalar(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.size == 1


def _has_if(node: onnx.NodeProto) -> bool:
    return node.op_type == "If" or any(_has_if(inner) for graph in subgraphs(node) for inner in graph.node)


def _cut(graph: onnx.GraphProto, *, keep_outputs: bool) -> onnx.GraphProto:
    """Without its inputs, of which a branch has none."""
    outputs = list(graph.output) if keep_outputs else []
    needed, kept = {value.name for value in outputs}, []
    for node in reversed(graph.node):
        is_read = not needed.isdisjoint(node.output)
        if node.op_type == "If":
            branches = [
                (each.name, _cut(each.g, keep_outputs=is_read)) for each in node.attribute if each.HasField("g")
            ]
            kept.append(helper.make_node("If", node.input, node.output if is_read else []))
            kept[-1].attribute.extend(helper.make_attribute(*each) for each in branches)
        elif is_read or _has_if(node):
            kept.append(node)
        else:
            continue
        needed.update(reads(kept[-1]))
    weights = [tensor for tensor in graph.initializer if tensor.name in needed]
    return onnx.GraphProto(node=reversed(kept), output=outputs, initializer=weights)
