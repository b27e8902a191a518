"""Infers the output types of one node. Results are cached, so a repeated block costs a look-up per node."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.dtypes import INT64
from ortfuzz.generators.operators import entry_for
from ortfuzz.generators.operators.checking import Given, static_operand
from ortfuzz.generators.signature import attribute_values, schema
from ortfuzz.generators.tensor_type import MAX_TRACKED_ELEMENTS, TensorType

# onnx reads some operands as int64 alone, though their schemas allow other types.
UNREADABLE_VALUES = "ParseData type mismatch"
_PASSING_ON = frozenset(["Cast", "Expand", "Identity", "Reshape", "Transpose"])
_SHAPE_ARITHMETIC = frozenset(
    "Add Cast Concat Constant ConstantOfShape Div Equal Expand Gather Identity Max Min Mul Range Reshape Slice Squeeze "
    "Sub Transpose Unsqueeze Where".split()
)


class Call(NamedTuple):
    """A node without its names. `attributes` are serialized; an absent input is None, an absent output False."""

    op: str
    domain: str
    opset: int
    attributes: tuple[bytes, ...]
    inputs: tuple[TensorType | None, ...]
    outputs: tuple[bool, ...]

    def node(self) -> onnx.NodeProto:
        return onnx.NodeProto(
            op_type=self.op,
            domain=self.domain,
            input=[f"i{slot}" if present else "" for slot, present in enumerate(self.inputs)],
            output=[f"o{slot}" if present else "" for slot, present in enumerate(self.outputs)],
            attribute=map(onnx.AttributeProto.FromString, self.attributes),
        )

    def named_inputs(self) -> dict[str, TensorType]:
        return {f"i{slot}": tensor for slot, tensor in enumerate(self.inputs) if tensor}


class UnknownOperator(InvalidGraph):
    """Neither onnx nor ortfuzz has a type rule for an operator."""


def evaluator(node: onnx.NodeProto, opset: int) -> Any:
    """onnx's evaluator for one node. Given the bare node, it would ignore the opset."""
    from onnx.reference import ReferenceEvaluator

    inputs, outputs = (
        [onnx.ValueInfoProto(name=name) for name in names if name] for names in (node.input, node.output)
    )
    return ReferenceEvaluator(
        onnx.GraphProto(node=[node], input=inputs, output=outputs), opsets={"": opset, node.domain: opset}
    )


def standard_types(
    standard: Any,
    node: onnx.NodeProto,
    inputs: dict[str, onnx.TypeProto],
    values: dict[str, onnx.TensorProto],
    opsets: dict[str, int],
) -> dict[str, onnx.TypeProto]:
    """By onnx's inference, whose errors it raises."""
    imports = [helper.make_opsetid(*item) for item in opsets.items()]
    try:
        return onnx.shape_inference.infer_node_outputs(standard, node, inputs, values, opset_imports=imports)
    except onnx.shape_inference.InferenceError as error:
        if UNREADABLE_VALUES not in str(error):
            raise
        return onnx.shape_inference.infer_node_outputs(standard, node, inputs, opset_imports=imports)


def infer(call: Call) -> tuple[TensorType | None, ...]:
    """The type of each output. Raises InvalidGraph if the node breaks the spec or a kernel's shape rules."""
    result = _cached(call)
    if isinstance(result[0], type):
        raise result[0](result[1])
    return result


@lru_cache(maxsize=5000)
def _cached(call: Call) -> tuple[Any, ...]:
    try:
        return _infer(call)
    except InvalidGraph as error:
        return type(error), f"{call.op}: {str(error).removeprefix(f'{call.op}: ')}"
    except (
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
        ValueError,
        RuntimeError,
        ArithmeticError,
        IndexError,
    ) as error:
        return InvalidGraph, f"{call.op}: {error}"


def _infer(call: Call) -> tuple[TensorType | None, ...]:
    node = call.node()
    attributes = attribute_values(node)
    standard = schema(call.op, call.domain, call.opset)
    if any(tensor and not tensor.dtype for tensor in call.inputs):
        raise UnknownOperator("type rules are known for tensors alone")
    given = Given(call.op, call.domain, call.opset, attributes, list(map(static_operand, call.inputs)), call.outputs)
    static = all(tensor is None or tensor.static for tensor in call.inputs)
    if static:
        given.check()
    if standard is None:
        return _stated_types(call, given, static)
    inputs = call.named_inputs()
    known = {name: numpy_helper.from_array(t.array(), name) for name, t in inputs.items() if t.values is not None}
    protos = {name: tensor.proto() for name, tensor in inputs.items()}
    inferred = standard_types(standard, node, protos, known, {call.domain: call.opset})
    outputs = [TensorType.from_proto(inferred[name]) if name in inferred else None for name in node.output]
    if outputs[0]:
        outputs[0] = _with_values(call, node, attributes, outputs[0])
    return tuple(outputs)


def _stated_types(call: Call, given: Given, static: bool) -> tuple[TensorType | None, ...]:
    """Those of one of ORT's own operators, which only its entry tells."""
    if entry_for(call.domain, call.op) is None:
        raise UnknownOperator("no type rule is known")
    first = next(filter(None, call.inputs), None)
    if first and not static:
        like_the_first = TensorType(first.dtype, None if first.shape is None else (-1,) * len(first.shape))
        return (like_the_first, *[None] * (len(call.outputs) - 1))
    if not given.results:
        raise UnknownOperator("its entry does not describe this form")
    stated = (given.results.get(slot) if used else None for slot, used in enumerate(call.outputs))
    return tuple(TensorType(each.dtype, each.shape) if each else None for each in stated)


def _are_like_scalars(a: TensorType, b: TensorType) -> bool:
    """Whether they have one type and one shape, of a single element."""
    return a.dtype == b.dtype and a.dims == b.dims == (1,) * len(a.dims)


def _with_values(call: Call, node: onnx.NodeProto, attributes: dict[str, Any], output: TensorType) -> TensorType:
    inputs = call.named_inputs()
    if call.op == "Shape" and inputs["i0"].static:
        return TensorType.of(np.array(inputs["i0"].dims[attributes.get("start") : attributes.get("end")], np.int64))
    first = call.inputs[0] if call.inputs else None
    if first and call.op in _PASSING_ON and _are_like_scalars(first, output):
        # A scalar that only passes through must still obey the rules of the node that it reaches.
        return output._replace(values=first.values)
    small = output.static and output.size <= MAX_TRACKED_ELEMENTS
    known = all(tensor.values is not None for tensor in inputs.values())
    about_shapes = call.op == "Constant" or INT64 in (output.dtype, *(tensor.dtype for tensor in inputs.values()))
    if "sparse_value" in attributes or not (small and known and about_shapes and call.op in _SHAPE_ARITHMETIC):
        return output
    try:
        with np.errstate(all="raise"):
            (values,) = evaluator(node, call.opset).run(None, {name: tensor.array() for name, tensor in inputs.items()})
    except Exception as error:  # onnx's evaluator wraps errors in several types
        raise InvalidGraph(str(error)) from None
    return TensorType.of(np.asarray(values))
