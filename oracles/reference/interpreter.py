"""Walks a model in float64, remembering the type that each float value has in the model itself."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
from onnx import numpy_helper

from ortfuzz.generators.case import Case, InvalidGraph, at_step
from ortfuzz.generators.dtypes import FLOAT, is_float, numpy_dtype, onnx_dtype
from ortfuzz.generators.inference import Call, UnknownOperator, infer
from ortfuzz.generators.protos import domain_of, opsets
from ortfuzz.generators.script import Pass, Run
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, Value, mapped
from ortfuzz.oracles.reference import attention, containers, elementary, fused, gqa, quantized, rotary, windows  # noqa: F401
from ortfuzz.oracles.reference.kernel import KERNELS, Arbitrary, Invocation, Kernel, Undefined, Unevaluable
from ortfuzz.oracles.reference.onnx_kernels import onnx_kernel

_MAX_TRIPS = 1000
# The operators whose shape rules depend on the values of their integer inputs, and whose kernels trust them.
_CHECKED = frozenset(["GroupQueryAttention", "RotaryEmbedding", "MatMulNBits"])
_TYPED_BY_SECOND = frozenset(["CastLike", "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"])


class Tensor(NamedTuple):
    """`values` is float64 for any float; `dtype` is the type that the model gives it.

    If its values are one possibility among many, as after a random operator, `arbitrary` says why.
    """

    values: Array
    dtype: np.dtype[Any]
    arbitrary: str = ""

    @classmethod
    def of(cls, array: Array) -> Tensor:
        array = np.asarray(array)
        array = array.astype(object) if array.dtype.kind in "US" else array
        return cls(array.astype(np.float64) if is_float(array.dtype) else array, array.dtype)


Operands = Sequence[Tensor | None]
# A Value whose tensors are Tensors or, in its place, the Unevaluable that says why there is none.
Held = Any


def rounded(values: Mapping[str, Held]) -> dict[str, Value]:
    """Those that are known, in the types that the model gives them."""
    known = {name: held for name, held in values.items() if not isinstance(held, Unevaluable)}
    with np.errstate(all="ignore"):
        return {name: mapped(held, lambda each: each.values.astype(each.dtype)) for name, held in known.items()}


def _tensors(values: Sequence[Held]) -> list[Tensor]:
    nested = [part for held in values if isinstance(held, list) for part in _tensors(held)]
    return [held for held in values if isinstance(held, Tensor)] + nested


def _depending(results: list[Held], arbitrary: str) -> list[Held]:
    if not arbitrary:
        return results
    return list(mapped(results, lambda held: held._replace(arbitrary=arbitrary) if isinstance(held, Tensor) else held))


class Disturbance:
    """Hooks for evaluating a model slightly differently. The base class changes nothing."""

    undefined = 0.0

    def feed(self, tensor: Tensor) -> Array:
        return tensor.values

    def operands(self, call: Invocation, operands: Operands) -> Operands:
        return operands

    def result(self, call: Invocation, operands: Operands, tensor: Tensor) -> Array:
        return tensor.values


@dataclass
class Evaluation:
    """`values` holds every value of the main graph in the last run, and `trace` every tensor that was computed.

    `gaps` says why nodes have no result. The nodes that do not depend on those have theirs.
    """

    outputs: dict[str, Held] = field(default_factory=dict)
    values: dict[str, Held] = field(default_factory=dict)
    trace: list[Tensor] = field(default_factory=list)
    gaps: list[Unevaluable] = field(default_factory=list)


class Interpreter:
    """Raises Unevaluable if the model cannot be read, and InvalidGraph if it or its feeds break a rule."""

    def __init__(self, case: Case, window_extra: int = 0) -> None:
        self._case, self._window_extra = case, window_extra
        try:
            model = onnx.inliner.inline_local_functions(case.model) if case.model.functions else case.model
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
        return tensor._replace(values=self._disturbance.feed(tensor))

    def _run(self, fed: Mapping[str, Held], number: int) -> None:
        values = self._evaluation.values = {**self._weights, **fed}
        for output, held in zip(self._graph.output, self._walk(self._graph, values), strict=True):
            self._evaluation.outputs[at_step(output.name, number)] = self._across_boundary(output.name, held)

    def _across_boundary(self, name: str, tensor: Held) -> Held:
        swapped = name in self._transposed and isinstance(tensor, Tensor) and tensor.values.ndim == 4
        return tensor._replace(values=tensor.values.swapaxes(2, 3)) if swapped else tensor

    def _initializers(self, graph: onnx.GraphProto) -> dict[str, Tensor]:
        if graph.sparse_initializer or any(tensor.external_data for tensor in graph.initializer):
            raise Unevaluable("its weights are sparse or in another file")
        try:
            return {tensor.name: Tensor.of(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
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
        unknown = [held for held in operands if isinstance(held, Unevaluable)]
        arbitrary = next((tensor.arbitrary for tensor in _tensors(operands) if tensor.arbitrary), "")
        try:
            if unknown:
                raise max(unknown, key=lambda gap: isinstance(gap, Undefined))
            if node.op_type == "SequenceConstruct":
                # Each item stays as it is, so an arbitrary one does not hide the others.
                return [operands]
            if node.op_type in ("If", "Loop") and not node.domain:
                return _depending((self._if if node.op_type == "If" else self._loop)(node, operands, outer), arbitrary)
            return _depending(self._node(node, operands), arbitrary)
        except Unevaluable as gap:
            self._evaluation.gaps.append(Undefined(arbitrary) if arbitrary else gap.with_traceback(None))
            return self._evaluation.gaps[-1:] * len(node.output)

    def _enter(self, graph: onnx.GraphProto, arguments: Sequence[Held], outer: Mapping[str, Held]) -> list[Held]:
        inputs = {formal.name: held for formal, held in zip(graph.input, arguments, strict=False)}
        return self._walk(graph, {**outer, **self._initializers(graph), **inputs})

    def _if(self, node: onnx.NodeProto, operands: list[Held], outer: Mapping[str, Held]) -> list[Held]:
        branch = "then_branch" if operands[0] and operands[0].values.all() else "else_branch"
        return self._enter(attribute_values(node)[branch], [], outer)

    def _loop(self, node: onnx.NodeProto, operands: list[Held], outer: Mapping[str, Held]) -> list[Held]:
        limit, condition, *carried = operands
        going, scans, arbitrary = condition or Tensor.of(np.array(True)), [], ""
        for trip in range(min(int(limit.values.item()) if limit else _MAX_TRIPS, _MAX_TRIPS)):
            if condition and not going.values.all():
                break
            going, *results = self._enter(
                node.attribute[0].g, [Tensor.of(np.array(trip, np.int64)), going, *carried], outer
            )
            if gap := next((held for held in (going, *results) if isinstance(held, Unevaluable)), None):
                raise gap
            carried, arbitrary = results[: len(carried)], arbitrary or going.arbitrary
            scans.append(results[len(carried) :])
        if len(scans) in (0, _MAX_TRIPS):
            raise Unevaluable("a Loop runs never or for too long")
        stacks = [
            Tensor(np.stack([each.values for each in column]), column[0].dtype, max(each.arbitrary for each in column))
            for column in zip(*scans, strict=True)
        ]
        return _depending(carried + stacks, arbitrary)

    def _node(self, node: onnx.NodeProto, held: list[Held]) -> list[Held]:
        domain = domain_of(node)
        signature = (
            node.op_type,
            domain,
            self._opsets.get(domain, 1),
            tuple([a.SerializeToString() for a in node.attribute]),
        )
        function, attributes = _prepare(*signature, tuple(map(bool, node.input)), len(node.output))
        call = Invocation(
            node.op_type, signature[2], attributes, len(node.output), self._disturbance.undefined, self._window_extra
        )
        operands: Operands = [each if isinstance(each, Tensor) else None for each in held]
        if node.op_type in _CHECKED and type(self._disturbance) is Disturbance:
            _check(Call(*signature, tuple(map(_type_of, operands)), tuple(map(bool, node.output))))
        quantized.refuse_saturation(call, [tensor.values if tensor else None for tensor in operands])
        operands = self._disturbance.operands(call, operands)
        held, arbitrary = [tensor or other for tensor, other in zip(operands, held, strict=True)], ""
        try:
            computed = function(call, *mapped(held, lambda tensor: tensor.values))
        except Arbitrary as drawn:
            computed, arbitrary = drawn.results, drawn.reason
        except (Unevaluable, InvalidGraph):
            raise
        except Exception as error:  # numpy and onnx's evaluator signal a misfit in many ways
            raise Unevaluable(f"{node.op_type}: {type(error).__name__}: {error}") from error

        def typed(slot: int, array: Any) -> Tensor:
            if not isinstance(array, np.ndarray | np.generic):
                raise Unevaluable(f"{node.op_type} yields something that is no ONNX value")
            tensor = Tensor.of(np.asarray(array))
            dtype = _float_type(call, _tensors(held), slot) if tensor.dtype == np.float64 else tensor.dtype
            values = self._disturbance.result(call, operands, Tensor(tensor.values, dtype))
            self._evaluation.trace.append(Tensor(values, dtype, arbitrary))
            return self._evaluation.trace[-1]

        results = computed[: len(node.output)] if isinstance(computed, list | tuple) else [computed]
        return [mapped(result, partial(typed, slot)) for slot, result in enumerate(results)]


def _type_of(tensor: Tensor | None) -> TensorType | None:
    if tensor is None:
        return None
    return (
        TensorType(onnx_dtype(tensor.dtype), tensor.values.shape)
        if is_float(tensor.dtype)
        else TensorType.of(tensor.values)
    )


def _check(call: Call) -> None:
    try:
        infer(call)
    except UnknownOperator as error:
        raise Unevaluable(str(error)) from None


def _float_type(call: Invocation, operands: Operands, slot: int) -> np.dtype[Any]:
    """A float result's type in the model: the one its attributes name, else that of a float operand."""
    if "LayerNorm" in call.op and slot in (1, 2) and "Embed" not in call.op:
        return numpy_dtype(FLOAT)
    named = call.get("to") or call.get("dtype") or call.get("output_dtype")
    if call.op in ("Constant", "ConstantOfShape") and call.get("value") is not None:
        named = call.get("value").data_type
    typed_by = operands[1:] if call.op in _TYPED_BY_SECOND else operands
    first = next((tensor.dtype for tensor in typed_by if tensor and is_float(tensor.dtype)), numpy_dtype(FLOAT))
    return numpy_dtype(named) if named else first


@lru_cache(maxsize=2048)
def _prepare(
    op: str, domain: str, opset: int, attributes: tuple[bytes, ...], present: tuple[bool, ...], outputs: int
) -> tuple[Kernel, dict[str, Any]]:
    inputs = tuple(TensorType(0, None) if given else None for given in present)
    node = Call(op, domain, opset, attributes, inputs, (True,) * outputs).node()
    return KERNELS.get((domain, op)) or onnx_kernel(node, opset), attribute_values(node)
