"""Evaluates one node: by a kernel of ours, else by onnx's, else through the operator's function body."""

import importlib
import pkgutil
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import onnx

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import FLOAT, is_float, numpy_dtype, onnx_dtype
from ortfuzz.generators.inference import Call
from ortfuzz.generators.operators import entry_for
from ortfuzz.generators.operators.checking import Given, operand_of
from ortfuzz.generators.operators.node import Operand
from ortfuzz.generators.protos import all_graphs, domain_of
from ortfuzz.generators.signature import attribute_values, schema
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, mapped
from ortfuzz.oracles.reference import kernels
from ortfuzz.oracles.reference.kernel import KERNELS, Arbitrary, Invocation, Kernel, Unevaluable, kept
from ortfuzz.oracles.reference.onnx_kernels import onnx_kernel
from ortfuzz.oracles.reference.open_elements import followed
from ortfuzz.oracles.reference.specials import left_open
from ortfuzz.oracles.reference.tensor import Held, Operands, Tensor, tensors_in

_TYPED_BY_SECOND = frozenset(
    ["CastLike", "GemmaRotaryEmbedding", "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"]
)


class Disturbance:
    """Hooks for evaluating a model slightly differently. The base class changes nothing."""

    undefined = 0.0
    any_number = 0.0
    tie = 0.0
    scatter: np.random.Generator | None = None

    @property
    def plain(self) -> bool:
        return type(self) is Disturbance

    def feed(self, tensor: Tensor) -> Array:
        return tensor.values

    def weight(self, tensor: Tensor) -> Array:
        return tensor.values

    def operands(self, call: Invocation, operands: Operands) -> Operands:
        return operands

    def result(self, call: Invocation, operands: Operands, tensor: Tensor) -> Array:
        return tensor.values


@cache
def own_kernels() -> dict[tuple[str, str], Kernel]:
    for module in pkgutil.iter_modules(kernels.__path__):
        importlib.import_module(f"{kernels.__name__}.{module.name}")
    return KERNELS


def evaluate_node(
    node: onnx.NodeProto, opset: int, held: list[Held], disturbance: Disturbance, window_extra: int
) -> list[Held]:
    op, domain, outputs = node.op_type, domain_of(node), len(node.output)
    serialized = tuple([each.SerializeToString() for each in node.attribute])
    function, attributes = _prepare(op, domain, opset, serialized, tuple(map(bool, node.input)), outputs)
    operands = _only_tensors(held)
    dtypes = [tensor.dtype if tensor else None for tensor in operands]
    rounding = disturbance.tie, disturbance.scatter, disturbance.any_number
    call = Invocation(op, opset, attributes, outputs, disturbance.undefined, window_extra, dtypes, *rounding)
    entry = entry_for(domain, op) if disturbance.plain else None
    held = [tensor or other for tensor, other in zip(disturbance.operands(call, operands), held, strict=True)]
    compute = partial(_computed, function, call, disturbance)

    def with_specials(operands: list[Held]) -> list[Held]:
        return left_open(entry.specials, operands, compute(operands), compute) if entry else compute(operands)

    return followed(op, held, with_specials) if disturbance.plain else compute(held)


def as_given(node: onnx.NodeProto, opset: int, held: list[Held]) -> Given:
    inputs = [_operand(each) if name else None for name, each in zip(node.input, held, strict=True)]
    return Given(node.op_type, domain_of(node), opset, attribute_values(node), inputs, list(map(bool, node.output)))


def broken_rule(node: onnx.NodeProto, opset: int, held: list[Held]) -> InvalidGraph | None:
    """By the operator's entry, which here sees every value."""
    try:
        as_given(node, opset, held).check()
    except InvalidGraph as error:
        return kept(error)
    return None


def _only_tensors(held: list[Held]) -> Operands:
    return [each if isinstance(each, Tensor) else None for each in held]


def _operand(held: Held) -> Operand:
    operand, tensors = operand_of(mapped(held, lambda tensor: tensor.values)), tensors_in([held])
    return operand._replace(dtype=onnx_dtype(tensors[0].dtype)) if tensors and operand.dtype else operand


def _computed(function: Kernel, call: Invocation, disturbance: Disturbance, held: list[Held]) -> list[Held]:
    arbitrary = ""
    try:
        computed = function(call, *mapped(held, lambda tensor: tensor.values))
    except Arbitrary as drawn:
        computed, arbitrary = drawn.results, drawn.reason
    except (Unevaluable, InvalidGraph):
        raise
    except Exception as error:  # numpy and onnx's evaluator signal a misfit in many ways
        raise Unevaluable(f"{call.op}: {type(error).__name__}: {error}") from error

    def typed(slot: int, array: Any) -> Tensor:
        if not isinstance(array, np.ndarray | np.generic):
            raise Unevaluable(f"{call.op} yields something that is no ONNX value")
        tensor = Tensor.of(array)  # type: ignore[arg-type]
        dtype = _float_type(call, tensors_in(held), slot) if tensor.dtype == np.float64 else tensor.dtype
        values = disturbance.result(call, _only_tensors(held), Tensor(tensor.values, dtype))
        return Tensor(values, dtype, arbitrary, tensor.undefined)

    results = computed[: call.output_count] if isinstance(computed, list | tuple) else [computed]
    return [
        result if isinstance(result, Tensor) else mapped(result, partial(typed, slot))
        for slot, result in enumerate(results)
    ]


def _float_type(call: Invocation, operands: Operands, slot: int) -> np.dtype[Any]:
    """A float result's type in the model: the one its attributes name, else that of a float operand."""
    if "LayerNorm" in call.op and slot in (1, 2) and "Embed" not in call.op:
        return numpy_dtype(FLOAT)
    named = call.get("to") or call.get("dtype") or call.get("output_dtype") or call.get("output_datatype")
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
    return own_kernels().get((domain, op)) or onnx_kernel(node, opset), attribute_values(node)


def function_body(node: onnx.NodeProto, opset: int, held: list[Held]) -> onnx.GraphProto | None:
    """The spec's own definition of an operator that we have neither an entry nor a kernel for, as in a newer onnx."""
    key = domain_of(node), node.op_type
    found: Any = None if entry_for(*key) or key in own_kernels() else schema(node.op_type, key[0], opset)
    if found is None or not all(isinstance(each, Tensor) or each is None for each in held):
        return None
    if fixed := [each for each in found.function_opset_versions if each <= opset]:
        function = found.get_function_with_opset_version(max(fixed))
    elif dependent := [each for each in found.context_dependent_function_opset_versions if each <= opset]:
        types = [TensorType(onnx_dtype(e.dtype), e.values.shape).proto() if e else onnx.TypeProto() for e in held]
        function = found.get_context_dependent_function_with_opset_version(
            max(dependent), node.SerializeToString(), [each.SerializeToString() for each in types]
        )
    else:
        return None
    return _instantiated(onnx.FunctionProto.FromString(function), node, found) if function else None


def _instantiated(function: onnx.FunctionProto, node: onnx.NodeProto, found: Any) -> onnx.GraphProto:
    inputs, outputs = (
        [onnx.ValueInfoProto(name=name) for name in names] for names in (function.input, function.output)
    )
    body = onnx.GraphProto(node=function.node, input=inputs, output=outputs[: len(node.output)])
    given = {name: each.default_value for name, each in found.attributes.items() if each.default_value.type}
    given |= {each.name: each for each in node.attribute}
    for inner in (each for graph in all_graphs(body) for each in graph.node):
        for attribute in [each for each in inner.attribute if each.ref_attr_name]:
            name, value = attribute.name, given.get(attribute.ref_attr_name)
            if value is None:
                inner.attribute.remove(attribute)
            else:
                attribute.CopyFrom(value)
                attribute.name = name
    return body
