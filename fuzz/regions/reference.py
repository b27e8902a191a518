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
from ortfuzz.generators.value import Array, Feeds, Value, parts, tensors_of
from ortfuzz.oracles.arbiter import Arbiter
from ortfuzz.oracles.judgement import RIGHT, Judgement, worst
from ortfuzz.oracles.outcome import Verdict
from ortfuzz.oracles.reference.inspection import Inspector
from ortfuzz.oracles.reference.kernel import Unevaluable
from ortfuzz.oracles.reference.tensor import Tensor
from ortfuzz.oracles.untested import idle_subgraphs, open_elements

# A larger weight is fed, which spares copying it into the region's model.
_EMBEDDED_ELEMENTS = 256
_SLICE_ELEMENTS = 1 << 17
_TIES, _FEWEST_LEVELS, _MOST_LEVELS = 0.001, 16, 256
_NOT_AT_ONCE = Judgement(Verdict.UNJUDGED, "it is not right at once")
# The reference holds some five float64 copies of each element.
_MAX_ELEMENTS = psutil.virtual_memory().total // 2 // 40
_ELEMENTWISE = frozenset(
    "Abs Add And Cast Ceil Clip Cos Div Elu Equal Erf Exp Floor Gelu Greater HardSigmoid HardSwish Identity LeakyRelu "
    "Less Log Max Min Mul Neg Not Or Pow PRelu Reciprocal Relu Round Sigmoid Sin Softplus Sqrt Sub Sum Tanh "
    "Where".split()
)


class Ruling(NamedTuple):
    """`error` is relative, and that of the output which is furthest off. `untested` names what the region left out.

    Where it is not right at once, `gap` is an output less its right value.
    """

    judgement: Judgement
    error: float = 0.0
    untested: tuple[tuple[str, str], ...] = ()
    gap: Array | None = None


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


def ruling_on(graph: Graph, region: Region, values: Feeds, fired: tuple[str, ...] | None, window_extra: int) -> Ruling:
    """With no `fired`, it only glances: what is not right at once is unjudged, and costs no more trials."""
    if missing := next((name for name in region.inputs if name not in values), None):
        return _unwitnessed(f"ORT cannot hand over {missing!r}")
    case, outputs = case_for_reference(graph, region, values), {name: values[name] for name in region.outputs}
    rulings = [_ruling(*each, fired, window_extra) for each in _in_slices(case, outputs)]
    untested = {what: why for each in rulings for what, why in each.untested}
    if any(map(subgraphs, all_nodes(case.model))):
        with contextlib.suppress(Unevaluable, InvalidGraph):
            untested |= idle_subgraphs(Inspector(case, window_extra, {}))
    gap = rulings[0].gap if len(rulings) == 1 else None
    return Ruling(worst(each.judgement for each in rulings), max(e.error for e in rulings), (*untested.items(),), gap)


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


def _ruling(case: Case, outputs: Feeds, fired: tuple[str, ...] | None, window_extra: int) -> Ruling:
    if sum(each.size for each in parts([*(case.feeds or {}).values(), *outputs.values()])) > _MAX_ELEMENTS:
        return _unwitnessed("it is too large for the reference in this machine's memory")
    try:
        arbiter = Arbiter(case, window_extra)
    except (Unevaluable, InvalidGraph) as error:
        return _unwitnessed(str(error))
    quantizes = any(node.op_type == "QuantizeLinear" for node in case.model.graph.node[1:])
    rulings = [_of_output(arbiter, name, actual, fired, quantizes) for name, actual in outputs.items()]
    judgement = worst(each.judgement for each in rulings)
    if judgement.verdict is Verdict.FAILS and arbiter.evaluation.gaps:
        return _unwitnessed(str(arbiter.evaluation.gaps[0]))
    untested = tuple(gap for each in rulings for gap in each.untested)
    return Ruling(judgement, max(each.error for each in rulings), untested, rulings[0].gap)


def _of_output(arbiter: Arbiter, name: str, actual: Value, fired: tuple[str, ...] | None, quantizes: bool) -> Ruling:
    expected = arbiter.evaluation.outputs[name]
    if not (isinstance(expected, Tensor) and isinstance(actual, np.ndarray)) or expected.arbitrary:
        return Ruling(_NOT_AT_ONCE if fired is None else arbiter.judge(name, actual, fired))
    # The arbiter makes this test too, and takes several times as long over it.
    error = relative_error(actual, expected.values)
    fits = actual.dtype == expected.dtype and expected.undefined is None and math.isfinite(error)
    if fits and error <= rounding(actual):
        return Ruling(RIGHT, error)
    gap = actual.astype(np.float64) - expected.values if fits and actual.dtype.kind in "fiu" else None
    if gap is not None and quantizes and _is_off_at_ties(gap, expected.values):
        return Ruling(RIGHT, error)
    if fired is None:
        return Ruling(_NOT_AT_ONCE, error, gap=gap)
    left_open = open_elements(arbiter, name)
    return Ruling(
        arbiter.judge(name, actual, fired), error, ((f"the value {name!r}", left_open),) if left_open else (), gap
    )


def _is_off_at_ties(gap: Array, expected: Array) -> bool:
    """A product's last bits tip a few elements to the next step. A wrong rule for rounding would tip far more."""
    levels, sizes = np.unique(expected), np.abs(gap)
    if not _FEWEST_LEVELS <= len(levels) <= _MOST_LEVELS:
        return False
    step = np.diff(levels).min()
    return bool(sizes.max() < 1.01 * step and np.count_nonzero(sizes > step / 100) <= _TIES * gap.size)


def _unwitnessed(reason: str) -> Ruling:
    return Ruling(Judgement(Verdict.UNJUDGED, reason, witness=None))
