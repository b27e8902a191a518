"""The types and contents of a case's intermediate values, which become inputs when a graph is cut."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx

from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.feeds import made_up
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import copy_of
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, Feeds, tensors_of
from ortfuzz.oracles.reference.interpreter import Interpreter
from ortfuzz.oracles.reference.kernel import Unevaluable
from ortfuzz.oracles.reference.tensor import rounded


@dataclass(frozen=True)
class Values:
    """`real` holds the contents that could be computed. Others are made up to fit `types`.

    `calls` has the arguments with which subgraphs ran.
    """

    types: Mapping[str, TensorType]
    real: Mapping[str, Array]
    calls: Sequence[Mapping[str, Array]] = ()

    def array(self, name: str) -> Array:
        if name in self.real:
            return self.real[name]
        if name not in self.types:
            raise InvalidGraph(f"nothing produces {name!r}")
        return made_up(name, self.types[name])

    def type(self, name: str) -> TensorType:
        return TensorType.of(self.real[name]) if name in self.real else self.types[name]


def observe(case: Case, run_unoptimized: Callable[[Case], Feeds | None] = lambda case: None) -> Values:
    """From the reference if it can evaluate the case, else from ORT with every value made an output."""
    types = case_types(case).types
    if case.feeds is None:
        return Values(types, {})
    first_run = replace(case, feeds=case.runs()[0])
    with contextlib.suppress(Unevaluable, InvalidGraph):
        evaluation = Interpreter(first_run).evaluate()
        if not evaluation.gaps:
            calls = [tensors_of(rounded(each)) for each in evaluation.calls]
            return Values(types, tensors_of(rounded(evaluation.values)), calls)
    model = copy_of(case.model)
    shown = {output.name for output in model.graph.output} | {""}
    hidden = [name for node in model.graph.node for name in node.output if name not in shown]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in hidden)
    return Values(types, tensors_of(run_unoptimized(replace(first_run, model=model))))
