"""Drafts a test for ORT's own OpTester or TransformerTester. They build the model anew, and so suit only some bugs."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from ortfuzz.fuzz import providers
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.providers.provider import Provider
from ortfuzz.fuzz.report.cpp_draft import Draft
from ortfuzz.fuzz.report.cpp_literals import PLAIN_TYPES, listed, literal, quoted
from ortfuzz.generators.attributes import Member, applied, attribute_text
from ortfuzz.generators.case import Case, InvalidGraph, Settings
from ortfuzz.generators.dtypes import is_float, numpy_dtype
from ortfuzz.generators.protos import domain_of, opsets, to_array
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.steps import steps_taken
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, tensors_of
from ortfuzz.oracles.outcome import Witness
from ortfuzz.oracles.reference.interpreter import Interpreter
from ortfuzz.oracles.reference.kernel import Unevaluable
from ortfuzz.oracles.reference.tensor import rounded, why_arbitrary
from ortfuzz.oracles.symptom import REFUSALS, Kind

_TYPES = {**PLAIN_TYPES, "float16": "MLFloat16", "bfloat16": "BFloat16"}
_LEVELS = {"disable": "Default", "basic": "Level1", "extended": "Level2", "layout": "Level3", "all": "MaxLevel"}
_KINDS = onnx.AttributeProto
_ATTRIBUTE_TYPES = {
    _KINDS.INT: "int64_t",
    _KINDS.FLOAT: "float",
    _KINDS.STRING: "std::string",
    _KINDS.INTS: "int64_t",
    _KINDS.FLOATS: "float",
    _KINDS.STRINGS: "std::string",
}
_FIELDS = {f"{pool}_op_num_threads": f"{pool}_op_param.thread_pool_size" for pool in ("intra", "inter")}
_STRICT = "session.strict_shape_type_inference"
_FLOAT = np.finfo(np.float32)


def draft(bug: Bug, case: Case) -> Draft | None:
    """None if neither tester would fail for this bug alone."""
    symptom, graph = bug.finding.symptom, case.model.graph
    weights = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    leaves = weights | tensors_of(case.feeds)
    if symptom.kind not in (Kind.CRASH, Kind.MISMATCH, *REFUSALS) or not _can_be_built(case, leaves):
        return None
    results = None if symptom.optimized else _results(bug, case)
    if not (results or _suits_transformer_tester(bug, case)):
        return None
    names = dict.fromkeys(name for node in graph.node for name in (*node.input, *node.output) if name)
    shown = [value.name for value in graph.output]
    values = {
        "graph": graph,
        "opsets": opsets(case.model),
        "domain_of": domain_of,
        # Unlike a session, OpTester takes any error of shape inference for a refusal.
        "options": list(_options(case.settings, {_STRICT: "0"} if results else {})),
        "level": _LEVELS[symptom.target.level],
        "provider": _in_factory(providers.described(symptom.target.provider)),
        "leaves": leaves,
        "weights": weights,
        "results": results,
        "shown": shown,
        "variables": {
            name: f"{name}_arg" if re.fullmatch("[a-z]+", name) else f"arg{at}" for at, name in enumerate(names)
        },
        "literal": literal,
        "type_of": lambda array: _TYPES[array.dtype.name],
        "values": lambda array: listed(array.ravel().tolist(), _TYPES[array.dtype.name]),
        "dims": lambda array: listed(array.shape, "int64_t"),
        "attributes": _attributes,
    }
    style, witness = ("OpTester", Witness.REFERENCE) if results else ("TransformerTester", Witness.UNOPTIMIZED)
    return Draft(style, "test_tester.cc.j2", values, dict.fromkeys(results or shown, witness))


def _can_be_built(case: Case, leaves: Mapping[str, Array]) -> bool:
    """ORT's builders make one flat graph of plain tensors, for one run. They declare the inputs' sizes and no other."""
    graph, settings = case.model.graph, case.settings
    inputs, constants = {value.name for value in graph.input}, {tensor.name for tensor in graph.initializer}
    takes_more = settings.cuda_options or settings.environment or settings.carries or settings.disabled
    declared = (dim for value in graph.output for dim in value.type.tensor_type.shape.dim)
    return (
        not (case.model.functions or graph.value_info or graph.sparse_initializer)
        and not (takes_more or settings.refused or steps_taken(case))
        and not any(dim.WhichOneof("value") for dim in declared)
        and inputs.isdisjoint(constants)
        and all(value.name in leaves and TensorType.from_proto(value.type).static for value in graph.input)
        and all(value.type.HasField("tensor_type") and value.name not in leaves for value in graph.output)
        and all(array.dtype.name in _TYPES for array in leaves.values())
        and all(leaves[name].dtype != object for name in constants)
        and all(each.type in _ATTRIBUTE_TYPES for node in graph.node for each in node.attribute)
    )


def _suits_transformer_tester(bug: Bug, case: Case) -> bool:
    """It first runs the model unoptimized, and then holds every element of every output to that, at one tolerance.

    A bug at load has no inputs that are known to run.
    """
    symptom, graph = bug.finding.symptom, case.model.graph
    types = [TensorType.from_proto(value.type) for value in graph.output]
    return (
        symptom.optimized
        and not symptom.at_load
        and {domain_of(node) for node in graph.node} <= {"", "com.microsoft"}
        and all(each.dtype and numpy_dtype(each.dtype).name in _TYPES for each in types)
        and (
            symptom.kind is not Kind.MISMATCH or (len(types) == 1 and _is_comparable(bug, numpy_dtype(types[0].dtype)))
        )
    )


def _is_comparable(bug: Bug, dtype: np.dtype[Any]) -> bool:
    """The testers ignore no element, and take a tolerance only for floats."""
    tolerance = bug.finding.symptom.tolerance
    fits = is_float(dtype) and float(_FLOAT.tiny) <= tolerance <= float(_FLOAT.max)
    return not np.ma.is_masked(bug.expected) and (fits or not tolerance)


def _results(bug: Bug, case: Case) -> dict[str, Array] | None:
    """OpTester wants one node with the right value of each output, and gives each input a name of its own."""
    symptom, graph = bug.finding.symptom, case.model.graph
    if len(graph.node) != 1:
        return None
    named, read = list(filter(None, graph.node[0].output)), list(filter(None, graph.node[0].input))
    if len(set(read)) != len(read) or set(named) != {value.name for value in graph.output}:
        return None
    with contextlib.suppress(Unevaluable, InvalidGraph):
        evaluation = Interpreter(case).evaluate()
        if evaluation.gaps or why_arbitrary([evaluation.values.get(name) for name in named]):
            return None
        known = tensors_of(rounded(evaluation.values))
        if not all(name in known and known[name].dtype.name in _TYPES for name in named):
            return None
        by_reference = symptom.output in known and symptom.rests_on is Witness.REFERENCE
        if symptom.kind is not Kind.MISMATCH or (by_reference and _is_comparable(bug, known[symptom.output].dtype)):
            return {name: known[name] for name in named}
    return None


def _options(settings: Settings, config: Mapping[str, str]) -> Iterator[str]:
    """The statements that set up `options`."""
    for name, value in applied(settings.attributes).items():
        source = "::".join(value) if isinstance(value, Member) else attribute_text(value)
        yield f"options.{_FIELDS.get(name, name)} = {source}"
    for key, text in {**config, **settings.config}.items():
        yield f"ASSERT_STATUS_OK(options.config_options.AddConfigEntry({quoted(key)}, {quoted(text)}))"
    for name, size in settings.free_dimensions.items():
        override = f"{quoted(name)}, FreeDimensionOverrideType::Name, {int(size)}"
        yield f"options.free_dimension_overrides.push_back({{{override}}})"


def _in_factory(provider: Provider) -> str:
    """As in DefaultCudaExecutionProvider. A provider that ortfuzz has no file for is known by its short name alone."""
    if name := provider.ort_name.removesuffix("ExecutionProvider"):
        return name.title() if name.isupper() else name
    return {"openvino": "OpenVINO"}.get(provider.name, provider.name.title())


def _attributes(node: onnx.NodeProto) -> list[str]:
    """The arguments of each call of AddAttribute."""

    def value(attribute: onnx.AttributeProto) -> str:
        cpp_type, given = _ATTRIBUTE_TYPES[attribute.type], attribute_values(node)[attribute.name]
        if isinstance(given, list):
            return f"std::vector<{cpp_type}>{listed(given, cpp_type)}"
        return literal(given, cpp_type) if cpp_type == "float" else cpp_type + listed([given], cpp_type)

    return [f"{quoted(each.name)}, {value(each)}" for each in node.attribute]
