"""Sets a region's real outputs against the reference's, on its real inputs."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx
import psutil

from ortfuzz.fuzz.regions.errors import relative_error, rounding
from ortfuzz.fuzz.regions.graph import Graph, Region
from ortfuzz.generators.case import Case, InvalidGraph, Settings
from ortfuzz.generators.protos import all_nodes, subgraphs
from ortfuzz.generators.value import Feeds, Value, parts, tensors_of
from ortfuzz.oracles.arbiter import RIGHT, Arbiter, Judgement, worst
from ortfuzz.oracles.outcome import Verdict
from ortfuzz.oracles.reference.inspection import Inspector
from ortfuzz.oracles.reference.kernel import Unevaluable
from ortfuzz.oracles.reference.tensor import Tensor
from ortfuzz.oracles.untested import idle_subgraphs, open_elements

# A larger weight is fed, which spares copying it into the region's model.
_EMBEDDED_ELEMENTS = 256
_SLICE_ELEMENTS = 1 << 17
# The reference holds some five float64 copies of each element.
_MAX_ELEMENTS = psutil.virtual_memory().total // 2 // 40
_ELEMENTWISE = frozenset(
    "Abs Add And Cast Ceil Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater HardSigmoid HardSwish Identity LeakyRelu "
    "Less Log Max Min Mul Neg Not Or Pow PRelu Reciprocal Relu Round Sigmoid Sin Softplus Sqrt Sub Sum Tanh "
    "Where".split()
)


class Ruling(NamedTuple):
    """`error` is relative, and that of the output which is furthest off. `untested` names what the region left out."""

    judgement: Judgement
    error: float = 0.0
    untested: tuple[tuple[str, str], ...] = ()


def case_for_reference(graph: Graph, region: Region, values: Feeds) -> Case:
    """It declares no types, so only the reference can take it."""
    whole = graph.case.model
    nodes = [graph.nodes[at] for at in region.nodes]
    model = onnx.ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import, functions=whole.functions)
    model.graph.node.extend(nodes)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in region.outputs)
    feeds = {name: values[name] for name in region.inputs}
    for name in {name for at in region.nodes for name in graph.reads[at] if name in graph.weights}:
        if math.prod(graph.weights[name].dims) > _EMBEDDED_ELEMENTS:
            feeds[name] = graph.weight(name)
        else:
            model.graph.initializer.append(graph.weights[name])
            model.graph.initializer[-1].name = name
    graph.embed(model)
    return Case(model, feeds, Settings(config=graph.case.settings.config))


def ruling_on(graph: Graph, region: Region, values: Feeds, fired: tuple[str, ...], window_extra: int) -> Ruling:
    if missing := next((name for name in region.inputs if name not in values), None):
        return _unwitnessed(f"ORT cannot hand over {missing!r}")
    case, outputs = case_for_reference(graph, region, values), {name: values[name] for name in region.outputs}
    rulings = [_ruling(*each, fired, window_extra) for each in _in_slices(case, outputs)]
    untested = {what: why for each in rulings for what, why in each.untested}
    if any(map(subgraphs, all_nodes(case.model))):
        with contextlib.suppress(Unevaluable, InvalidGraph):
            untested |= idle_subgraphs(Inspector(case, window_extra, {}))
    return Ruling(worst(each.judgement for each in rulings), max(each.error for each in rulings), (*untested.items(),))


def _in_slices(case: Case, outputs: Feeds) -> Iterator[tuple[Case, Feeds]]:
    """Elementwise work is cut along its longest axis, so that float64 takes little memory."""
    (name, result), graph, operands = next(iter(outputs.items())), case.model.graph, tensors_of(case.feeds)
    elementwise = all(node.op_type in _ELEMENTWISE and not node.domain for node in graph.node)
    if not (elementwise and isinstance(result, np.ndarray) and result.size > _SLICE_ELEMENTS):
        yield case, outputs
        return
    axis = int(np.argmax(result.shape)) - result.ndim
    size = result.shape[axis]
    if any(len(each.dims) >= -axis and each.dims[axis] > 1 for each in graph.initializer):
        yield case, outputs
        return
    step = max(size * _SLICE_ELEMENTS // result.size, 1)
    cut = {name: array for name, array in operands.items() if array.ndim >= -axis and array.shape[axis] == size}
    for start in range(0, size, step):
        part: Any = (..., slice(start, start + step), *[slice(None)] * (-axis - 1))
        yield replace(case, feeds=operands | {each: cut[each][part] for each in cut}), {name: result[part]}


def _ruling(case: Case, outputs: Feeds, fired: tuple[str, ...], window_extra: int) -> Ruling:
    if sum(each.size for each in parts([*(case.feeds or {}).values(), *outputs.values()])) > _MAX_ELEMENTS:
        return _unwitnessed("it is too large for the reference in this machine's memory")
    try:
        arbiter = Arbiter(case, window_extra)
    except (Unevaluable, InvalidGraph) as error:
        return _unwitnessed(str(error))
    rulings = [_of_output(arbiter, name, actual, fired) for name, actual in outputs.items()]
    judgement = worst(each.judgement for each in rulings)
    if judgement.verdict is Verdict.FAILS and arbiter.evaluation.gaps:
        return _unwitnessed(str(arbiter.evaluation.gaps[0]))
    return Ruling(judgement, max(e.error for e in rulings), tuple(gap for e in rulings for gap in e.untested))


def _of_output(arbiter: Arbiter, name: str, actual: Value, fired: tuple[str, ...]) -> Ruling:
    expected = arbiter.evaluation.outputs[name]
    if not (isinstance(expected, Tensor) and isinstance(actual, np.ndarray)) or expected.arbitrary:
        return Ruling(arbiter.judge(name, actual, fired))
    # The arbiter makes this test too, and takes several times as long over it.
    error = relative_error(actual, expected.values)
    right = actual.dtype == expected.dtype and error <= rounding(actual) and expected.undefined is None
    if right:
        return Ruling(RIGHT, error)
    left_open = open_elements(arbiter, name)
    return Ruling(arbiter.judge(name, actual, fired), error, ((f"the value {name!r}", left_open),) if left_open else ())


def _unwitnessed(reason: str) -> Ruling:
    return Ruling(Judgement(Verdict.UNJUDGED, reason, witness=None))
