"""Adds one node to a graph: from its entry, and from its schema for whatever the entry does not mention."""

import onnx
from onnx import numpy_helper

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.drafting.choices import Choices
from ortfuzz.generators.drafting.kernels import Support
from ortfuzz.generators.drafting.node import Drafted
from ortfuzz.generators.drafting.scope import Held, Scope, tensor_held
from ortfuzz.generators.dtypes import dtype_name
from ortfuzz.generators.inference import standard_types
from ortfuzz.generators.operators import Key, entry_for
from ortfuzz.generators.operators.node import Operand, Undescribed
from ortfuzz.generators.operators.shapes import ANY_SHAPE
from ortfuzz.generators.signature import has_body, schema
from ortfuzz.generators.tensor_type import TensorType

# For an attribute that is required, and that nothing describes.
_GUESSES = {"INT": (1, 2, 0), "FLOAT": (1.0, 0.5), "INTS": ([1], [1, 1], [0]), "FLOATS": ([1.0], [1.0, 2.0])}
_INFERRED_FROM = 64


def place(scope: Scope, choices: Choices, key: Key, stem: str = "") -> list[Held]:
    """Returns the node's outputs. Raises InvalidGraph if the choices do not go together."""
    domain, op = key
    if domain not in scope.opsets:
        scope.opsets[domain] = choices.pick("opset", "opset", scope.kernels.opsets(key))
    signature, entry = scope.kernels.signature(key, scope.opsets[domain]), entry_for(*key)
    if signature is None:
        raise InvalidGraph(f"this opset has no {op}")
    draft = Drafted(scope, choices, key, signature, stem)
    try:
        if entry:
            entry.describe(draft)
        _fill_in(draft, guessing=entry is None)
    except (Undescribed, OverflowError) as error:
        raise InvalidGraph(f"the entry does not draw such a node: {error}") from None
    node = _proto(draft)
    results = _standard_results(draft, node) if schema(op, domain, draft.opset) else _own_results(draft, node)
    if not draft.types.listed:
        _probe(draft, node, results)
    scope.add(node, results)
    return results


def _fill_in(draft: Drafted, *, guessing: bool) -> None:
    for slot, formal in enumerate(draft.signature.input_slots):
        if slot not in draft.inputs and draft.has(slot, None if guessing else False):
            first = next((each.operand.shape for each in draft.inputs.values() if each.static), None)
            if any(each.startswith("tensor") for each in draft.types.options(formal.type)):
                draft.tensor(slot, *([ANY_SHAPE] if first is None else [first, *[first[-1:], (), (1,)] * guessing]))
            else:
                draft.value(slot)
    for name, spec in sorted(draft.signature.attribute_specs.items()):
        if spec.required and name not in draft.attributes:
            draft.argument(name, *_GUESSES.get(spec.type, ()))


def _proto(draft: Drafted) -> onnx.NodeProto:
    count = max(len(draft.signature.inputs), max(draft.inputs, default=0) + 1) if draft.signature.inputs else 0
    inputs = [draft.inputs[slot].name if slot in draft.inputs else "" for slot in range(count)]
    outputs = [
        draft.scope.name(f"{draft.stem}y{slot or ''}") if draft.wants(slot) else "" for slot in range(draft.outputs)
    ]
    trailing = not (all(inputs[-1:]) and outputs[-1])
    if not (trailing and draft.choices.pick("slot", "empty names", (False, False, False, True), "absent slot")):
        for names, least in ((inputs, 0), (outputs, draft.signature.min_outputs)):
            while len(names) > least and not names[-1]:
                names.pop()
    attributes = [draft.attributes[name] for name in sorted(draft.attributes)]
    return onnx.NodeProto(
        op_type=draft.op, domain=draft.domain or None, input=inputs, output=outputs, attribute=attributes
    )


def spelling(proto: onnx.TypeProto) -> str:
    if proto.HasField("sequence_type"):
        return f"seq({spelling(proto.sequence_type.elem_type)})"
    if proto.HasField("optional_type"):
        return f"optional({spelling(proto.optional_type.elem_type)})"
    if proto.HasField("map_type"):
        return f"map({dtype_name(proto.map_type.key_type)},{spelling(proto.map_type.value_type)})"
    return f"tensor({dtype_name(proto.tensor_type.elem_type)})"


def _standard_results(draft: Drafted, node: onnx.NodeProto) -> list[Held]:
    arrays = {each.name: each.operand.array for each in draft.inputs.values()}
    try:
        inferred = standard_types(
            schema(draft.op, draft.domain, draft.opset),
            node,
            {each.name: each.declared().type for each in draft.inputs.values()},
            {k: numpy_helper.from_array(v, k) for k, v in arrays.items() if v is not None and v.size <= _INFERRED_FROM},
            draft.scope.opsets,
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
        raise InvalidGraph(f"onnx refuses it: {error}") from None
    results = []
    for slot, name in enumerate(node.output):
        proto, stated = inferred.get(name, onnx.TypeProto()), draft.results.get(slot)
        tensor = TensorType.from_proto(proto)
        if name and proto.WhichOneof("value") not in (None, "tensor_type"):
            dtype = proto.sequence_type.elem_type.tensor_type.elem_type
            results.append(Held(name, spelling(proto), Operand(dtype, items=stated.items if stated else None)))
        elif name:
            shape = stated.shape if stated and not tensor.static else tensor.shape
            draft.require(shape is not None, "the rank of an output is unknown")
            results.append(tensor_held(name, tensor.dtype or (stated.dtype if stated else draft.dtype(0)), shape or ()))
    return results


def _own_results(draft: Drafted, node: onnx.NodeProto) -> list[Held]:
    """With no entry, an output is taken to have the rank of the first input."""
    results = []
    for slot, name in enumerate(node.output):
        formal, stated = min(slot, len(draft.signature.outputs) - 1), draft.results.get(slot)
        if name:
            first = draft.inputs[0].operand.shape if 0 in draft.inputs else ()
            dtype = draft.output_dtype(formal, *([stated.dtype] if stated else []))
            results.append(tensor_held(name, dtype, stated.shape if stated else (-1,) * len(first)))
    return results


def _probe(draft: Drafted, node: onnx.NodeProto, results: list[Held]) -> None:
    def alone() -> onnx.ModelProto:
        inputs = {each.name: each.declared() for each in draft.inputs.values()}
        outputs = [each.declared("unknown") for each in results]
        return draft.scope.model(onnx.GraphProto(name="g", node=[node], input=inputs.values(), output=outputs))

    # The body that ORT expands an operator into follows its attributes and slots.
    expands = has_body(draft.op, draft.domain, draft.opset)
    body = (draft.opset, str(node.attribute), *map(bool, node.input), *map(bool, node.output)) if expands else ()
    types = tuple(each.type for each in (*draft.inputs.values(), *results))
    identity = (
        node.domain,
        node.op_type,
        draft.signature.since,
        *sorted(draft.types.bound.items()),
        frozenset(types),
        body,
    )
    support = draft.scope.kernels.support(identity, alone)
    draft.require(support, "the build has no kernel for it")
    if support is Support.LOADS:
        draft.choices.hold_all()
