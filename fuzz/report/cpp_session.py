"""Drafts a test that loads the crasher's own model through ORT's public C++ interface, and takes its steps."""

import math
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.fuzz import providers
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.report.cpp_draft import Draft
from ortfuzz.fuzz.report.cpp_literals import PLAIN_TYPES, byte_string, comment, listed, literal, quoted
from ortfuzz.generators import stretching
from ortfuzz.generators.attributes import Member, applied
from ortfuzz.generators.case import Case, Settings, split_step
from ortfuzz.generators.dtypes import dtype_name, is_float, numpy_dtype, onnx_dtype
from ortfuzz.generators.printing import graph_text
from ortfuzz.generators.protos import all_nodes
from ortfuzz.generators.steps import SAVED_FORMS, STEPS, other_feeds, steps_taken
from ortfuzz.generators.value import Array, Feeds, Value, parts
from ortfuzz.oracles.outcome import HOST, LEVEL_NAMES, Witness
from ortfuzz.oracles.symptom import CONTRASTS, Kind

_TYPES = {**PLAIN_TYPES, "float16": "Ort::Float16_t", "bfloat16": "Ort::BFloat16_t"}
_SETTERS = {
    "intra_op_num_threads": "SetIntraOpNumThreads",
    "inter_op_num_threads": "SetInterOpNumThreads",
    "execution_mode": "SetExecutionMode",
    "use_deterministic_compute": "SetDeterministicCompute",
}
_SWITCHES = {"enable_cpu_mem_arena": "CpuMemArena", "enable_mem_pattern": "MemPattern"}
_DISABLED = "optimization.disable_specified_optimizers"
# A test can run these for itself.
_SESSIONS = (Witness.UNOPTIMIZED, Witness.ON_THE_HOST, Witness.WITHOUT_STEPS)
# These work on the provider's own memory, and the test reaches only the host's.
_IN_MEMORY = ("poison", "binding")


def gaps(bug: Bug, case: Case) -> Iterator[str]:
    """Why the test could not show the bug."""
    symptom, settings = bug.finding.symptom, case.settings
    provider, runs = providers.described(symptom.target.provider), _runs(bug, case)
    if symptom.kind in CONTRASTS:
        yield "the bug shows only when two sessions are measured against each other. Use repro.py."
    if symptom.kind is Kind.WORKSPACE:
        yield "it does not read ORT's account of its workspace. Use repro.py."
    if symptom.kind is Kind.MISMATCH and bug.expected is None and symptom.rests_on not in _SESSIONS:
        yield f"the right value of output {symptom.output!r} is not known."
    if not provider.ort_name:
        yield f"it does not add the provider {provider.name}."
    for name in steps_taken(case):
        if STEPS[name].needs_gpu or (name in _IN_MEMORY and provider.memory != HOST):
            yield f"it lacks a step. {STEPS[name].procedure}"
    if runs and provider.memory != HOST and any(carry.shared for carry in settings.carries):
        yield "it does not bind an input and an output to one buffer on the device."
    if runs and "poison" in steps_taken(case) and len(list(all_nodes(case.model))) > 1:
        yield "ORT's C++ interface cannot keep one node from reusing another's memory, which is then not poisoned."
    for name in settings.attributes:
        if name not in _SETTERS | _SWITCHES:
            yield f"ORT's C++ interface cannot set {name}."
    for entry in settings.refused:
        yield f"the bug needs the option {entry.key}, which is not stored."
    for name, value in (each for feeds in runs for each in feeds.items()):
        if isinstance(value, list) and not value:
            yield f"ORT's C++ interface cannot make the empty sequence {name!r}."
        elif isinstance(value, list) and "overwrite" in steps_taken(case):
            yield f"ORT's C++ interface does not reach the memory of the sequence {name!r}, to overwrite it."


def draft(bug: Bug, case: Case) -> Draft:
    symptom, settings, taken = bug.finding.symptom, case.settings, steps_taken(case)
    provider, runs = providers.described(symptom.target.provider), _runs(bug, case)
    check = _check(bug, case) if symptom.kind is Kind.MISMATCH else None
    values = {
        "text": [comment(line) for line in graph_text(case.model).splitlines()],
        "model": byte_string(case.serialized),
        "settings": settings,
        "options": list(_options(settings)),
        "level": LEVEL_NAMES[symptom.target.level],
        "provider": provider,
        "provider_options": ", ".join(
            f"{{{quoted(key)}, {quoted(value)}}}" for key, value in provider.options_for(settings).items()
        ),
        "runs": [_feeds(case, each) for each in runs],
        "other_feeds": _feeds(case, other_feeds(case) or {}) if "reshaped" in taken else None,
        "stretched": stretching.stretched_axes(case),
        "taken": taken,
        "saved": next((name for name in taken if name in SAVED_FORMS), None),
        "deadline": math.ceil(Limits.seconds) if symptom.kind is Kind.HANG else None,
        "check": check,
    }
    return Draft("session", "test_session.cc.j2", values, {symptom.output: check["witness"]} if check else {})


def _runs(bug: Bug, case: Case) -> list[dict[str, Value]]:
    """Up to the one that goes wrong. A bug at load gets none, since its inputs may be invented."""
    symptom = bug.finding.symptom
    if symptom.at_load or case.feeds is None:
        return []
    return case.runs()[: split_step(symptom.output)[1] + 1 if symptom.output else None]


def _options(settings: Settings) -> Iterator[str]:
    """The calls on `options`. Like ortfuzz's own sessions, it has one thread."""
    for name, value in {"intra_op_num_threads": 1, **applied(settings.attributes)}.items():
        if name in _SWITCHES:
            yield f"{'Enable' if value else 'Disable'}{_SWITCHES[name]}()"
        elif name in _SETTERS:
            yield f"{_SETTERS[name]}({value.name if isinstance(value, Member) else str(value).lower()})"
    disabled = ";".join(filter(None, (settings.config.get(_DISABLED), *settings.disabled)))
    for key, text in {**settings.config, **({_DISABLED: disabled} if disabled else {})}.items():
        yield f"AddConfigEntry({quoted(key)}, {quoted(text)})"
    for name, size in settings.free_dimensions.items():
        yield f"AddFreeDimensionOverrideByName({quoted(name)}, {int(size)})"


def _check(bug: Bug, case: Case) -> dict[str, Any] | None:
    """What the wrong tensor is held to. Without a `right` value, the witness is a session."""
    symptom, expected = bug.finding.symptom, bug.expected
    if expected is None and symptom.rests_on not in _SESSIONS:
        return None
    output = split_step(symptom.output)[0]
    declared = next(value.type for value in case.model.graph.output if value.name == output)
    nested, dtype = not declared.HasField("tensor_type"), _element_type(declared)
    # The reference holds every float as a double, so only the model has its type.
    if nested and expected is not None and expected.dtype != np.float64:
        dtype = expected.dtype
    # Floats have no tolerance where the shape or the type is wrong, since their values were never compared.
    by_form = symptom.misshapen or (is_float(dtype) and not symptom.tolerance)
    subject = f"output {symptom.output!r}"
    return {
        "output": output,
        "nested": nested,
        "subject": f"{f'part {symptom.part}' if symptom.part else 'the length'} of {subject}" if nested else subject,
        "witness": symptom.rests_on or Witness.REFERENCE,
        "right": None if expected is None else _tensor(_widened(np.ma.getdata(expected))),
        "type": None if expected is None else _enumerator(dtype),
        "tolerance": literal(math.inf if by_form else symptom.tolerance, "double"),
        "open": listed([] if expected is None else np.flatnonzero(np.ma.getmaskarray(expected)).tolist(), "int"),
        "codes": listed(_codes(dtype), "double"),
    }


def _element_type(declared: onnx.TypeProto) -> np.dtype[Any]:
    """Of the innermost tensors, or of a map's values."""
    if declared.HasField("map_type"):
        return _element_type(declared.map_type.value_type)
    for wrapper in ("sequence_type", "optional_type"):
        if declared.WhichOneof("value") == wrapper:
            return _element_type(getattr(declared, wrapper).elem_type)
    return numpy_dtype(declared.tensor_type.elem_type or onnx.TensorProto.FLOAT)


def _widened(array: Array) -> Array:
    return array if array.dtype.name in PLAIN_TYPES else array.astype(np.float64)


def _codes(dtype: np.dtype[Any]) -> list[float]:
    """The number that each pattern of bits stands for, in a type that C++ lacks."""
    if dtype.name in _TYPES:
        return []
    bits = (ml_dtypes.iinfo(dtype) if "int" in dtype.name else ml_dtypes.finfo(dtype)).bits
    return [float(each) for each in np.arange(1 << bits, dtype=np.uint8).view(dtype)]


def _enumerator(dtype: np.dtype[Any]) -> str:
    return f"ONNX_TENSOR_ELEMENT_DATA_TYPE_{dtype_name(onnx_dtype(dtype)).upper()}"


def _feeds(case: Case, feeds: Feeds) -> dict[str, str]:
    """An empty optional is fed by leaving it out."""
    declared = {value.name: value.type for value in case.model.graph.input}
    return {name: _value(value, declared[name]) for name, value in feeds.items() if value is not None}


def _value(value: Value, declared: onnx.TypeProto) -> str:
    if isinstance(value, list):
        return f"Sequence({', '.join(_value(item, declared) for item in value)})"
    if isinstance(value, dict):
        while not declared.HasField("map_type"):
            declared = getattr(declared, declared.WhichOneof("value") or "").elem_type
        keys = parts(value)[0].astype(numpy_dtype(declared.map_type.key_type))
        values = np.array([value[key] for key in sorted(value)], _element_type(declared))
        return f"Ort::Value::CreateMap({_tensor(keys)}, {_tensor(values)})"
    return _tensor(np.asarray(value))


def _tensor(array: Array) -> str:
    shape, cpp_type = listed(array.shape, "int64_t"), _TYPES.get(array.dtype.name)
    if cpp_type is None:
        content = listed(numpy_helper.from_array(array).raw_data, "uint8_t")
        return f"Tensor<uint8_t>({shape}, {content}, {_enumerator(array.dtype)})"
    maker = "Strings" if array.dtype == object else f"Tensor<{cpp_type}>"
    return f"{maker}({shape}, {listed(array.ravel().tolist(), cpp_type)})"
