"""Writes a crasher as a test in the style of ORT's own: with OpTester, with TransformerTester, or as a session."""

import contextlib
import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.fuzz import providers
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.providers.provider import Provider
from ortfuzz.fuzz.report.templates import render
from ortfuzz.generators.attributes import Member, applied, attribute_text
from ortfuzz.generators.case import Case, InvalidGraph, Settings
from ortfuzz.generators.protos import domain_of, opsets, to_array
from ortfuzz.generators.signature import attribute_values
from ortfuzz.generators.steps import STEPS, steps_taken
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, Feeds, tensors_of
from ortfuzz.oracles.reference.interpreter import Interpreter
from ortfuzz.oracles.reference.kernel import Unevaluable
from ortfuzz.oracles.reference.tensor import rounded, why_arbitrary

_TYPES = {
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float32": "float",
    "float64": "double",
    "float16": "MLFloat16",
    "bfloat16": "BFloat16",
    "bool": "bool",
    "object": "std::string",
}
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
_WIDTH = 100


class CppTest(NamedTuple):
    """`style` is `OpTester`, `TransformerTester` or `session`. `notes` say what of the repro it cannot express."""

    text: str
    style: str
    notes: list[str]


def cpp_test(bug: Bug, crasher_id: str, case: Case) -> CppTest:
    """`case` is the crasher's, with inputs and with the outputs that are known to be right."""
    symptom, graph = bug.finding.symptom, case.model.graph
    feeds = case.runs()[0] if case.feeds is not None else {}
    weights = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    leaves, provider = weights | tensors_of(feeds), providers.described(symptom.target.provider)
    options = list(_options(case.settings))
    results = _results(case) if len(graph.node) == 1 and not symptom.optimized and not options else None
    style = "session"
    if _can_be_built(case, leaves):
        style = "TransformerTester" if symptom.optimized else "OpTester" if results else style
    runs = len(tensors_of(feeds)) == len(feeds) and case.feeds is not None
    notes = _left_out(case, runs=runs or symptom.at_load)
    names = dict.fromkeys(name for node in graph.node for name in (*node.input, *node.output) if name)
    text = render(
        Path(__file__).with_name("test.cc.j2"),
        style=style,
        comments=[_comment(each) for each in (bug.finding.title, *notes)],
        name=_test_name(bug, crasher_id),
        graph=graph,
        node=graph.node[0] if graph.node else None,
        opsets=opsets(case.model),
        domain_of=domain_of,
        options=options,
        disabled=case.settings.disabled,
        level=_LEVELS[symptom.target.level],
        provider=_in_factory(provider),
        tolerance=symptom.tolerance,
        leaves=leaves,
        weights=weights,
        results=results,
        shown=[value.name for value in graph.output],
        variables={
            name: f"{name}_arg" if re.fullmatch("[a-z]+", name) else f"arg{at}" for at, name in enumerate(names)
        },
        model=case.serialized,
        feeds=_protos(feeds) if runs else None,
        expected=_protos(case.expected or {}),
        quoted=quoted,
        bytes=_bytes,
        type_of=lambda array: _TYPES[array.dtype.name],
        values=lambda array: _listed(array.ravel().tolist(), _TYPES[array.dtype.name]),
        dims=lambda array: _listed(array.shape, "int64_t"),
        attributes=_attributes,
    )
    return CppTest(text, style, notes)


def _options(settings: Settings) -> Iterator[str]:
    """The statements that set up `options`."""
    for name, value in applied(settings.attributes).items():
        source = "::".join(value) if isinstance(value, Member) else attribute_text(value)
        yield f"options.{_FIELDS.get(name, name)} = {source}"
    for key, text in settings.config.items():
        yield f"ASSERT_STATUS_OK(options.config_options.AddConfigEntry({quoted(key)}, {quoted(text)}))"
    for name, size in settings.free_dimensions.items():
        override = f"{quoted(name)}, FreeDimensionOverrideType::Name, {int(size)}"
        yield f"options.free_dimension_overrides.push_back({{{override}}})"


def _test_name(bug: Bug, crasher_id: str) -> str:
    cause = re.sub(r"[^A-Za-z0-9]", "", bug.finding.culprit + bug.finding.symptom.kind.title())
    return cause + "_" + re.sub(r"\W", "", crasher_id, flags=re.ASCII)


def _in_factory(provider: Provider) -> str:
    """As in DefaultCudaExecutionProvider. A provider that ortfuzz has no file for is known by its short name alone."""
    if name := provider.ort_name.removesuffix("ExecutionProvider"):
        return name.title() if name.isupper() else name
    return {"openvino": "OpenVINO"}.get(provider.name, provider.name.title())


def _can_be_built(case: Case, leaves: Mapping[str, Array]) -> bool:
    """ORT's builders make one flat graph of plain tensors with fixed sizes, for one run on default options."""
    graph, settings = case.model.graph, case.settings
    inputs, constants = {value.name for value in graph.input}, {tensor.name for tensor in graph.initializer}
    return (
        not (case.model.functions or settings.cuda_options or settings.carries or settings.disabled)
        and inputs.isdisjoint(constants)
        and all(value.name in leaves and TensorType.from_proto(value.type).static for value in graph.input)
        and all(value.type.HasField("tensor_type") and value.name not in leaves for value in graph.output)
        and all(array.dtype.name in _TYPES for array in leaves.values())
        and all(leaves[name].dtype != object for name in constants)
        and all(each.type in _ATTRIBUTE_TYPES for node in graph.node for each in node.attribute)
    )


def _results(case: Case) -> dict[str, Array] | None:
    """OpTester wants the right value of each of the node's outputs, and gives each input a name of its own."""
    (node,) = case.model.graph.node
    named, read = list(filter(None, node.output)), list(filter(None, node.input))
    with contextlib.suppress(Unevaluable, InvalidGraph):
        evaluation = Interpreter(case).evaluate()
        if not (evaluation.gaps or why_arbitrary([evaluation.values.get(name) for name in named])):
            known = tensors_of(rounded(evaluation.values))
            plain = all(name in known and known[name].dtype.name in _TYPES for name in named)
            return {name: known[name] for name in named} if plain and len(set(read)) == len(read) else None
    return None


def _left_out(case: Case, *, runs: bool) -> list[str]:
    settings = case.settings
    notes = [f"The bug also takes a step that the test lacks. {STEPS[name].procedure}" for name in steps_taken(case)]
    notes += [f"Set the provider option {key} to {value}." for key, value in settings.cuda_options.items()]
    notes += [f"Set the variable {key} to {value}." for key, value in settings.environment.items()]
    notes += ["The test makes only the first of the repro's runs."] * bool(settings.carries)
    return notes + ["The test only loads the model, since an input is no tensor."] * (not runs)


def _protos(values: Feeds) -> dict[str, bytes]:
    return {name: numpy_helper.from_array(array).SerializeToString() for name, array in tensors_of(values).items()}


def _comment(text: str) -> str:
    """A backslash, spelled out or as a trigraph, would carry the comment on into the next line."""
    return re.sub(r"[^ -~]|\\|\?\?", " ", text).rstrip()


def _escaped(content: bytes) -> list[str]:
    return [chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in content]


def quoted(text: str) -> str:
    return f'"{"".join(_escaped(text.encode(errors="replace")))}"'


def _bytes(content: bytes) -> str:
    escaped = _escaped(content)
    lines = (f'"{"".join(escaped[at : at + _WIDTH // 3])}"' for at in range(0, len(escaped) or 1, _WIDTH // 3))
    return "std::string(\n      " + "\n      ".join(lines) + f",\n      {len(content)})"


def _literal(value: Any, cpp_type: str) -> str:
    if cpp_type == "std::string":
        return f"std::string({quoted(value)}, {len(value.encode())})" if "\0" in value else quoted(value)
    if cpp_type == "bool":
        return str(value).lower()
    if "int" in cpp_type:
        return "std::numeric_limits<int64_t>::min()" if value == -(2**63) else f"{value}{'ULL' * (value >= 2**63)}"
    if cpp_type in ("MLFloat16", "BFloat16"):
        return f"{cpp_type}({_literal(value, 'float')})"
    if not math.isfinite(value):
        special = "quiet_NaN" if math.isnan(value) else "infinity"
        return f"{'-' * (value < 0)}std::numeric_limits<{cpp_type}>::{special}()"
    return repr(float(value)) if cpp_type == "double" else f"{np.float32(value)!s}f"


def _listed(values: Iterable[Any], cpp_type: str) -> str:
    joined = ", ".join(_literal(each, cpp_type) for each in values)
    lines = [joined] if cpp_type == "std::string" else textwrap.wrap(joined, _WIDTH, break_on_hyphens=False)
    return "{" + "\n      ".join(lines) + "}"


def _attributes(node: onnx.NodeProto) -> list[str]:
    """The arguments of each call of AddAttribute."""

    def value(attribute: onnx.AttributeProto) -> str:
        cpp_type, given = _ATTRIBUTE_TYPES[attribute.type], attribute_values(node)[attribute.name]
        if isinstance(given, list):
            return f"std::vector<{cpp_type}>{_listed(given, cpp_type)}"
        return _literal(given, cpp_type) if cpp_type == "float" else cpp_type + _listed([given], cpp_type)

    return [f"{quoted(each.name)}, {value(each)}" for each in node.attribute]
