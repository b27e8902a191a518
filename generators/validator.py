"""Decides whether a generated graph is valid for the build under test."""

from collections.abc import Callable

import onnx
from onnx import helper

from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.generators.case import Case, InvalidGraph, require
from ortfuzz.generators.dtypes import dtype_name
from ortfuzz.generators.graph import DOMAIN_VERSIONS, Graph, Node
from ortfuzz.generators.inference import UNREADABLE_VALUES
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import IR_VERSION, all_graphs, all_nodes, copy_of, domain_of, opsets, reads, subgraphs
from ortfuzz.generators.signature import standard_signature

# Says whether some provider of the build has a kernel for a model's only node.
KernelProbe = Callable[[onnx.ModelProto], bool]

_MAX_ELEMENTS = 1 << 18
# How the checker says that it has no schema for an operator.
_NO_SCHEMA = "No Op registered"
# ORT still knows these. onnx's checker has no schema for them, and would say so on our standard output.
_RETIRED = {
    op: onnx.NodeProto(op_type=op).SerializeToString()
    for op in (
        *("Affine", "ATen", "ConstantFill", "Crop", "DynamicSlice", "GivenTensorFill", "GRUUnit", "ImageScaler"),
        *("ParametricSoftplus", "Scale", "ScaledTanh"),
    )
}


class Validator:
    """Beyond the types of the graph: the build's schemas for its own operators, and its kernels."""

    def __init__(self, capabilities: Capabilities, probe: KernelProbe) -> None:
        self._capabilities, self._probe = capabilities, probe
        self._has_kernel: dict[tuple[object, ...], bool] = {}

    def check(self, graph: Graph) -> None:
        """Raises InvalidGraph."""
        types = graph.types
        require(graph.outputs and all(name in graph.producers for name in graph.outputs), "outputs must be computed")
        require(all(abs(tensor.size) <= _MAX_ELEMENTS for tensor in types.values()), "tensors must be small")
        for node in graph.nodes:
            schema = graph.schema(node)
            if schema is None:
                self._check_signature(graph, node)
            dtypes = tuple([types[name].dtype if name else 0 for name in (*node.inputs, *node.outputs)])
            key = (node.op, node.domain, schema.since if schema else 0, len(node.inputs), dtypes)
            if key not in self._has_kernel:
                self._has_kernel[key] = self._probe(_alone(graph, node))
            require(self._has_kernel[key], "the build has no kernel for a node")

    def _check_signature(self, graph: Graph, node: Node) -> None:
        signature = self._capabilities.signatures.get((node.domain, node.op))
        if signature is None:
            raise InvalidGraph(f"this build has no {node.op}")
        require(len(node.inputs) <= len(signature.inputs), "too many inputs")
        require(signature.min_outputs <= len(node.outputs) <= len(signature.outputs), "wrong number of outputs")
        require(all(name in signature.attributes for name, _ in node.attributes), "unknown attribute")
        bound: dict[str, int] = {}
        for name, variable in zip(node.inputs, signature.input_types, strict=False):
            if name:
                dtype = graph.types[name].dtype
                require(bound.setdefault(variable, dtype) == dtype, "one type variable has two types")


def _alone(graph: Graph, node: Node) -> onnx.ModelProto:
    call = node.call(graph.opset, graph.types)
    inputs = [tensor.declare(name) for name, tensor in call.named_inputs().items()]
    outputs = [graph.types[name].declare(f"o{slot}", sizes=False) for slot, name in enumerate(node.outputs) if name]
    imports = [helper.make_opsetid(*item) for item in {"": graph.opset, **DOMAIN_VERSIONS}.items()]
    return helper.make_model(
        helper.make_graph([call.node()], "g", inputs, outputs), opset_imports=imports, ir_version=IR_VERSION
    )


def checker_error(model: onnx.ModelProto | bytes) -> str | None:
    """Why onnx's full checker rejects a model, or None if it accepts it."""
    content = model if isinstance(model, bytes) else model.SerializeToString()
    # The bytes rule out most models without parsing them.
    if suspects := [op for op, field in _RETIRED.items() if field in content]:
        used = {node.op_type for node in all_nodes(onnx.ModelProto.FromString(content))}
        if retired := next((op for op in suspects if op in used), None):
            return f"{_NO_SCHEMA} for {retired}"
    try:
        onnx.checker.check_model(content, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
        return None if UNREADABLE_VALUES in str(error) else str(error).strip() or type(error).__name__
    return None


def known_part_error(case: Case) -> str | None:
    """As `checker_error`, for a model that may have operators of ORT's own.

    The checker stops at one in the default domain, and after any other it lets errors pass. So it is asked again
    without them and what is computed from them.
    """
    model, error = case.model, checker_error(case.serialized)
    mixed = not error and len(model.graph.node) > 1 and b"com.microsoft" in case.serialized
    if mixed or _NO_SCHEMA in (error or ""):
        part = _known_part(model)
        error = checker_error(part) if part.graph.node else None
        error = None if _NO_SCHEMA in (error or "") else error
    return error or _forbidden_type(model)


def _known_part(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without its outputs, the nodes that onnx has no schema for, and what is computed from those."""
    part, lost = copy_of(model), set[str]()
    del part.graph.node[:], part.graph.output[:], part.functions[:]
    unknown, opset = set[str](), opsets(model).get("", 1)

    def is_known(node: onnx.NodeProto) -> bool:
        inner = [each for graph in subgraphs(node) for scope in all_graphs(graph) for each in scope.node]
        return all(_is_known(each, opset) and each.op_type not in unknown for each in (node, *inner))

    for function in model.functions:
        if all(map(is_known, function.node)):
            part.functions.append(function)
        else:
            unknown.add(function.name)
    for node in model.graph.node:
        if lost.isdisjoint(reads(node)) and is_known(node):
            part.graph.node.append(node)
        else:
            lost.update(node.output)
    return part


def _forbidden_type(model: onnx.ModelProto) -> str | None:
    """The checker passes any tensor through an If, Loop or Scan once one of ORT's own operators has hidden a type."""
    opset = opsets(model).get("", 1)
    for node in all_nodes(model):
        for graph in subgraphs(node):
            signature = standard_signature(node.op_type, domain_of(node), opset)
            dtypes = filter(None, (value.type.tensor_type.elem_type for value in graph.output))
            allowed = signature.constraints.get("V") if signature else None
            for name in (f"tensor({dtype_name(each)})" for each in dtypes):
                if allowed and name not in allowed:
                    return f"{node.op_type} takes no {name} in opset {opset}"
    return None


def _is_known(node: onnx.NodeProto, opset: int) -> bool:
    return not node.domain.startswith("com.microsoft") if domain_of(node) else onnx.defs.has(node.op_type, opset)


def static_promises(original: Case) -> list[Callable[[Case], bool]]:
    """Those of onnx's checker and the kernels' shape rules that the original passes."""
    checks: list[Callable[[Case], bool]] = [
        lambda case: checker_error(case.serialized) is None,
        lambda case: known_part_error(case) is None,
        lambda case: case_types(case).broken_rule is None,
    ]
    return [holds for holds in checks if holds(original)]
