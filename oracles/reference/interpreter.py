"""Walks a model in float64, remembering the type that each float value has in the model itself."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
from onnx import numpy_helper

from ortfuzz.generators.case import Array, Case, InvalidGraph, at_step
from ortfuzz.generators.dtypes import FLOAT, is_float, numpy_dtype, onnx_dtype
from ortfuzz.generators.inference import Call, UnknownOperator, attribute_values, evaluator, infer
from ortfuzz.generators.protos import domain_of, opsets
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.oracles.reference import attention, elementary, fused, gqa, quantized, rotary, windows  # noqa: F401
from ortfuzz.oracles.reference.kernel import KERNELS, Invocation, Kernel, Undefined, Unevaluable

_MAX_TRIPS = 1000
# The operators whose shape rules depend on the values of their integer inputs, and whose kernels trust them.
_CHECKED = frozenset(["GroupQueryAttention", "RotaryEmbedding", "MatMulNBits"])
_TYPED_BY_SECOND = frozenset(["CastLike", "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"])


class Tensor(NamedTuple):
    """`values` is float64 for any float; `dtype` is the type that the model gives it."""

    values: Array
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, array: Array) -> Tensor:
        array = np.asarray(array)
        array = array.astype(object) if array.dtype.kind in "US" else array
        return cls(array.astype(np.float64) if is_float(array.dtype) else array, array.dtype)


Operands = Sequence[Tensor | None]


def rounded(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    """The values in the types that the model gives them."""
    with np.errstate(all="ignore"):
        return {name: tensor.values.astype(tensor.dtype) for name, tensor in tensors.items()}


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
    """`values` holds every value of the main graph in the last run, and `trace` each node's operator and results."""

    outputs: dict[str, Tensor] = field(default_factory=dict)
    values: dict[str, Tensor] = field(default_factory=dict)
    trace: list[tuple[str, Tensor]] = field(default_factory=list)


class Interpreter:
    """Raises Unevaluable if there is no answer, and InvalidGraph if the model or its feeds break a rule."""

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
        fed: dict[str, Tensor] = {}
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            for step, feeds in enumerate(self._case.steps()):
                for name, array in feeds.items():
                    tensor = self._across_boundary(name, Tensor.of(array))
                    fed[name] = tensor._replace(values=self._disturbance.feed(tensor))
                values = self._evaluation.values = {**self._weights, **fed}
                results = self._walk(self._graph, values)
                for output, tensor in zip(self._graph.output, results, strict=True):
                    self._evaluation.outputs[at_step(output.name, step)] = self._across_boundary(output.name, tensor)
                fed.update({carry.input: values[carry.output] for carry in self._case.settings.carries})
        return self._evaluation

    def _across_boundary(self, name: str, tensor: Tensor) -> Tensor:
        swapped = name in self._transposed and tensor.values.ndim == 4
        return tensor._replace(values=tensor.values.swapaxes(2, 3)) if swapped else tensor

    def _initializers(self, graph: onnx.GraphProto) -> dict[str, Tensor]:
        if graph.sparse_initializer or any(tensor.external_data for tensor in graph.initializer):
            raise Unevaluable("its weights are sparse or in another file")
        try:
            return {tensor.name: Tensor.of(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
        except (ValueError, TypeError, KeyError) as error:
            raise InvalidGraph(f"an initializer is malformed: {error}") from error

    def _walk(self, graph: onnx.GraphProto, values: dict[str, Tensor]) -> list[Tensor]:
        try:
            for node in graph.node:
                operands = [values[name] if name else None for name in node.input]
                if node.op_type in ("If", "Loop") and not node.domain:
                    results = (self._if if node.op_type == "If" else self._loop)(node, operands, values)
                else:
                    results = self._node(node, operands)
                values.update(zip(node.output, results, strict=False))
            return [values[output.name] for output in graph.output]
        except KeyError as error:
            raise Unevaluable(f"{error} is read before it is computed") from None

    def _enter(self, graph: onnx.GraphProto, arguments: Sequence[Tensor], outer: Mapping[str, Tensor]) -> list[Tensor]:
        inputs = {formal.name: tensor for formal, tensor in zip(graph.input, arguments, strict=False)}
        return self._walk(graph, {**outer, **self._initializers(graph), **inputs})

    def _if(self, node: onnx.NodeProto, operands: Operands, outer: Mapping[str, Tensor]) -> list[Tensor]:
        branch = "then_branch" if operands[0] and operands[0].values.all() else "else_branch"
        return self._enter(attribute_values(node)[branch], [], outer)

    def _loop(self, node: onnx.NodeProto, operands: Operands, outer: Mapping[str, Tensor]) -> list[Tensor]:
        limit, condition, *rest = operands
        going, carried, scans = condition or Tensor.of(np.array(True)), [tensor for tensor in rest if tensor], []
        for trip in range(min(int(limit.values.item()) if limit else _MAX_TRIPS, _MAX_TRIPS)):
            if condition and not going.values.all():
                break
            going, *results = self._enter(
                node.attribute[0].g, [Tensor.of(np.array(trip, np.int64)), going, *carried], outer
            )
            carried = results[: len(carried)]
            scans.append(results[len(carried) :])
        if len(scans) in (0, _MAX_TRIPS):
            raise Unevaluable("a Loop runs never or for too long")
        stacks = [Tensor(np.stack([t.values for t in column]), column[0].dtype) for column in zip(*scans, strict=True)]
        return carried + stacks

    def _node(self, node: onnx.NodeProto, operands: Operands) -> list[Tensor]:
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
        if node.op_type in _CHECKED and type(self._disturbance) is Disturbance:
            _check(Call(*signature, tuple(map(_type_of, operands)), tuple(map(bool, node.output))))
        quantized.refuse_saturation(call, [tensor.values if tensor else None for tensor in operands])
        operands = self._disturbance.operands(call, operands)
        try:
            computed = function(call, *(tensor.values if tensor else None for tensor in operands))
        except (Unevaluable, InvalidGraph):
            raise
        except Exception as error:  # numpy and onnx's evaluator signal a misfit in many ways
            raise Unevaluable(f"{node.op_type}: {type(error).__name__}: {error}") from error
        results = []
        for slot, array in enumerate(
            computed[: len(node.output)] if isinstance(computed, list | tuple) else [computed]
        ):
            if not isinstance(array, np.ndarray | np.generic):
                raise Unevaluable(f"{node.op_type} yields something other than a tensor")
            tensor = Tensor.of(np.asarray(array))
            if tensor.dtype == np.float64:
                tensor = tensor._replace(dtype=_float_type(call, operands, slot))
            results.append(tensor._replace(values=self._disturbance.result(call, operands, tensor)))
            self._evaluation.trace.append((node.op_type, results[-1]))
        return results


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
    return KERNELS.get((domain, op)) or _onnx_kernel(node, opset), attribute_values(node)


def _onnx_kernel(node: onnx.NodeProto, opset: int) -> Callable[..., Sequence[Array]]:
    if "Random" in node.op_type or node.op_type in ("Bernoulli", "Multinomial"):
        raise Undefined(f"{node.op_type} is random")
    try:
        theirs = evaluator(node, opset)
    except Exception as error:  # a missing implementation is signalled in several ways
        raise Unevaluable(f"there is no reference for {node.op_type}") from error

    def run(_: Invocation, *arrays: Array | None) -> Sequence[Array]:
        results: Any = theirs.run(None, {name: array for name, array in zip(node.input, arrays, strict=True) if name})
        return list(results)

    return run
