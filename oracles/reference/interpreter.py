"""Walks a model in float64, remembering the type that each float value has in the model itself."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import onnx

from ortfuzz.generators.case import Case, InvalidGraph, at_step
from ortfuzz.generators.dtypes import is_float
from ortfuzz.generators.functions import inlined_model
from ortfuzz.generators.protos import domain_of, opsets, to_array
from ortfuzz.generators.script import Pass, Run
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, mapped
from ortfuzz.oracles.reference import control_flow, searches
from ortfuzz.oracles.reference.exactness import inexact_reads
from ortfuzz.oracles.reference.kernel import Undefined, Unevaluable, kept
from ortfuzz.oracles.reference.kernels import gqa
from ortfuzz.oracles.reference.nodes import Disturbance, broken_rule, evaluate_node, function_body
from ortfuzz.oracles.reference.tensor import Held, Tensor, depending, tensors_in, why_arbitrary, why_wholly_arbitrary

_MOST_CALLS = 32
_WITH_SUBGRAPHS = {"": control_flow.OPERATORS, "com.microsoft": searches.OPERATORS}


@dataclass
class Evaluation:
    """`values` holds every value of the main graph in the last run, and `trace` every tensor that was computed.

    `gaps` says why nodes have no result, and which rules are broken by nodes that have one all the same. The nodes
    that do not depend on a missing result have theirs. `calls` has the arguments of the first subgraphs that ran.
    """

    outputs: dict[str, Held] = field(default_factory=dict)
    values: dict[str, Held] = field(default_factory=dict)
    trace: list[Tensor] = field(default_factory=list)
    gaps: list[Unevaluable | InvalidGraph] = field(default_factory=list)
    calls: list[dict[str, Held]] = field(default_factory=list)


def _may_refuse(node: onnx.NodeProto, operands: list[Held]) -> bool:
    """An arbitrary integer may be a zero divisor, and an arbitrary float a NaN, which is on no side of a threshold."""
    return node.op_type == "Binarizer" or (node.op_type in ("Div", "Mod") and not is_float(operands[-1].dtype))


def _misfit(formal: onnx.ValueInfoProto, held: Held) -> InvalidGraph | None:
    declared = TensorType.from_proto(formal.type).dims
    if not (declared and isinstance(held, Tensor) and held.values.ndim == len(declared)):
        return None
    fits = all(size in (-1, actual) for size, actual in zip(declared, held.values.shape, strict=True))
    return None if fits else InvalidGraph(f"a subgraph's input {formal.name!r} is declared with another shape")


class Interpreter:
    """Raises Unevaluable if the model cannot be read, and InvalidGraph if it or its feeds break a rule."""

    def __init__(self, case: Case, window_extra: int = 0) -> None:
        self._case, self._window_extra = case, window_extra
        try:
            model = inlined_model(case.model) if case.model.functions else case.model
        except Exception as error:  # the inliner raises several of onnx's types
            raise Unevaluable(f"its functions cannot be inlined: {error}") from error
        self._graph = model.graph
        self._opsets = opsets(model)
        self._transposed = gqa.transposed_caches(model.graph, case.settings.config)
        self._weights = self._initializers(model.graph)
        self._disturbance, self._evaluation = Disturbance(), Evaluation()

    def evaluate(self, disturbance: Disturbance | None = None) -> Evaluation:
        self._disturbance, self._evaluation = disturbance or Disturbance(), Evaluation()
        fed: dict[str, Held] = {}
        runs = itertools.count()
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            # To the reference, it makes no difference which values share a buffer.
            for step in self._case.script():
                if isinstance(step, Run):
                    fed.update({name: mapped(value, partial(self._fed, name)) for name, value in step.feeds.items()})
                    self._run(fed, next(runs))
                elif isinstance(step, Pass):
                    fed[step.input] = self._evaluation.values[step.output]
        return self._evaluation

    def _fed(self, name: str, array: Array) -> Tensor:
        tensor: Tensor = self._across_boundary(name, Tensor.of(array))
        return tensor._replace(values=self._disturbance.feed(tensor)) if self._is_inexact(name) else tensor

    def _disturbed(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            name: tensor._replace(values=self._disturbance.weight(tensor)) if self._is_inexact(name) else tensor
            for name, tensor in weights.items()
        }

    def _is_inexact(self, name: str) -> bool:
        return not self._disturbance.plain and name in self._inexact

    @cached_property
    def _inexact(self) -> set[str]:
        return inexact_reads(self._graph)

    def _run(self, fed: Mapping[str, Held], number: int) -> None:
        values = self._evaluation.values = {**self._disturbed(self._weights), **fed}
        for output, held in zip(self._graph.output, self._walk(self._graph, values), strict=True):
            self._evaluation.outputs[at_step(output.name, number)] = self._across_boundary(output.name, held)

    def _across_boundary(self, name: str, tensor: Held) -> Held:
        swapped = name in self._transposed and isinstance(tensor, Tensor) and tensor.values.ndim == 4
        return tensor._replace(values=tensor.values.swapaxes(2, 3)) if swapped else tensor

    def _initializers(self, graph: onnx.GraphProto) -> dict[str, Tensor]:
        if graph.sparse_initializer or any(tensor.external_data for tensor in graph.initializer):
            raise Unevaluable("its weights are sparse or in another file")
        try:
            return {tensor.name: Tensor.of(to_array(tensor)) for tensor in graph.initializer}
        except (ValueError, TypeError, KeyError) as error:
            raise InvalidGraph(f"an initializer is malformed: {error}") from error

    def _walk(self, graph: onnx.GraphProto, values: dict[str, Held]) -> list[Held]:
        try:
            for node in graph.node:
                operands = [values[name] if name else None for name in node.input]
                values.update(zip(node.output, self._results(node, operands, values), strict=False))
            return [values[output.name] for output in graph.output]
        except KeyError as error:
            raise Unevaluable(f"{error} is read before it is computed") from None

    def _results(self, node: onnx.NodeProto, operands: list[Held], outer: Mapping[str, Held]) -> list[Held]:
        unknown, arbitrary = [held for held in operands if isinstance(held, Unevaluable)], why_arbitrary(operands)
        try:
            if unknown:
                raise max(unknown, key=lambda gap: isinstance(gap, Undefined))
            if node.op_type == "SequenceConstruct":
                # Each item stays as it is, so an arbitrary one does not hide the others.
                return [operands]
            if arbitrary and _may_refuse(node, operands):
                raise Undefined(arbitrary)
            if run := _WITH_SUBGRAPHS.get(domain_of(node), {}).get(node.op_type):
                results = run(node, self._opsets.get(domain_of(node), 1), operands, partial(self._enter, outer))
                return depending(results, arbitrary)
            return depending(self._node(node, operands), why_wholly_arbitrary(operands))
        except Unevaluable as gap:
            self._evaluation.gaps.append(Undefined(arbitrary) if arbitrary else kept(gap))
            return self._evaluation.gaps[-1:] * len(node.output)

    def _enter(self, outer: Mapping[str, Held], graph: onnx.GraphProto, arguments: Sequence[Held]) -> list[Held]:
        inputs = {formal.name: held for formal, held in zip(graph.input, arguments, strict=False)}
        if len(self._evaluation.calls) < _MOST_CALLS:
            self._evaluation.calls.append(inputs)
        if self._disturbance.plain and (misfit := next(filter(None, map(_misfit, graph.input, arguments)), None)):
            self._evaluation.gaps.append(misfit)
        return self._walk(graph, {**outer, **self._disturbed(self._initializers(graph)), **inputs})

    def _node(self, node: onnx.NodeProto, operands: list[Held]) -> list[Held]:
        opset = self._opsets.get(domain_of(node), 1)
        if body := function_body(node, opset, operands):
            return self._enter({}, body, operands)
        broken = broken_rule(node, opset, operands) if self._disturbance.plain else None
        # Exporters bend some of ONNX's rules, as with a vector of one for a scalar. What follows can still be judged.
        if broken and domain_of(node):
            raise broken
        try:
            results = evaluate_node(node, opset, operands, self._disturbance, self._window_extra)
        except Unevaluable as gap:
            raise broken or gap from None
        if broken:
            self._evaluation.gaps.append(broken)
        self._evaluation.trace += tensors_in(results)
        return results
