"""Writes `repro.py`, which shows a bug with onnx, numpy and ORT alone."""

import re
from pathlib import Path

import numpy as np

from ortfuzz.fuzz import providers
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.report.model_source import MAX_LITERAL_ELEMENTS, array_source, model_source, suits_numpy, value_source
from ortfuzz.fuzz.report.templates import render
from ortfuzz.generators import stretching
from ortfuzz.generators.attributes import applied, python_source
from ortfuzz.generators.case import Case, split_step
from ortfuzz.generators.dtypes import numpy_dtype
from ortfuzz.generators.protos import all_graphs
from ortfuzz.generators.steps import SAVED_FORMS, other_feeds, steps_taken
from ortfuzz.generators.value import tensors_of
from ortfuzz.oracles.outcome import HOST, LEVEL_NAMES
from ortfuzz.oracles.symptom import CONTRASTS, Kind

_MAX_LITERAL_NODES = 500
_LACKS_A_CALL = ("has no attribute", "incompatible function arguments", "valid numpy type")
_LACKS_THE_MODEL = (
    "Unsupported model IR version",
    "official released onnx opset",
    "not a registered function/op",
    "This is an invalid model",
    "Invalid tensor data type",
    "NOT_IMPLEMENTED",
    "Failed to find kernel",
    "Provider type for",
)


def repro_script(bug: Bug) -> str:
    case, finding, symptom = bug.case, bug.finding, bug.finding.symptom
    graph, settings = case.model.graph, case.settings
    weights = sum(tensor.ByteSize() for each in all_graphs(graph) for tensor in each.initializer)
    literal_model = len(graph.node) <= _MAX_LITERAL_NODES and weights <= 8 * MAX_LITERAL_ELEMENTS
    literal_feeds = all(array.size <= MAX_LITERAL_ELEMENTS for array in tensors_of(case.feeds).values())
    literal_feeds |= not all(map(suits_numpy, (case.feeds or {}).values()))
    runs = case.runs() if literal_feeds else []
    steps = [{name: value_source(value) for name, value in feeds.items()} for feeds in runs]
    provider = providers.described(symptom.target.provider)
    dtypes = filter(None, (value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)))
    expected, (output, step) = bug.expected, split_step(symptom.output)
    # An optimized run is compared with the unoptimized one, and needs the reference only to know what is undefined.
    partly_undefined = expected is not None and np.ma.is_masked(expected)
    embed = expected is not None and (not symptom.optimized or partly_undefined)
    taken, is_run = steps_taken(case), not symptom.at_load and case.feeds is not None
    bound = bool(settings.carries) or any(numpy_dtype(dtype).isbuiltin == 2 for dtype in dtypes)
    saved = next((name for name in taken if name in SAVED_FORMS), None)
    waited = re.search(r"within (\d+(\.\d+)?) s", symptom.message) if symptom.kind is Kind.HANG else None
    poisons_device = "poison" in taken and provider.memory != HOST
    # For an optimizer's bug, the unoptimized session tells whether a release takes the model.
    too_old = _LACKS_A_CALL if symptom.optimized else (*_LACKS_A_CALL, *_LACKS_THE_MODEL)
    contrast = bug.record.contrast if symptom.kind in CONTRASTS else None
    imports = {
        "import copy": is_run and "overwrite" in taken,
        "import ctypes": (is_run and bound) or "poison" in taken,
        "import faulthandler": waited,
        "import json": contrast,
        "import resource": symptom.kind is Kind.MEMORY,
        "import subprocess": contrast,
        "import tempfile": saved or (symptom.kind is Kind.CHANGE and not symptom.output),
        "import time": symptom.kind is Kind.SLOW,
        "import timeit": symptom.kind is Kind.SLOW,
        "from concurrent.futures import ThreadPoolExecutor": is_run and "threads" in taken,
    }
    return render(
        Path(__file__).with_name("repro.py.j2"),
        finding=finding,
        symptom=symptom,
        settings=settings,
        attributes={name: python_source(value) for name, value in applied(settings.attributes).items()},
        model=model_source(case.model) if literal_model else None,
        too_old=[phrase for phrase in too_old if phrase not in symptom.message],
        runs=is_run,
        steps=steps,
        taken=taken,
        saved=saved,
        poisons_device=poisons_device,
        more_options=poisons_device or bool({"captured", "in_place"} & {*taken}),
        deadline=waited and float(waited[1]),
        repeats=_repeats(case) if {"reshaped", "captured"} & {*taken} and other_feeds(case) else None,
        contrast=contrast,
        stretched=stretching.stretched_axes(case),
        imports=[line for line, needed in imports.items() if needed],
        bound=bound,
        provider=provider,
        pluggable=provider.plugin or not provider.ort_name,
        provider_options=provider.options_for(settings),
        nested=any(value.name == output and not value.type.HasField("tensor_type") for value in graph.output),
        level=LEVEL_NAMES[symptom.target.level],
        output=output,
        step=step,
        expected=array_source(np.ma.getdata(expected)) if embed and expected is not None else None,
        defined=array_source(~np.ma.getmaskarray(expected)) if expected is not None and partly_undefined else None,
    )


def _repeats(case: Case) -> dict[str, list[int]]:
    """How often each input is tiled along each axis, for the run with other shapes."""
    first, other = tensors_of(case.feeds), tensors_of(other_feeds(case))
    return {
        name: [grown // size for grown, size in zip(other[name].shape, array.shape, strict=True)]
        for name, array in first.items()
        if other[name].shape != array.shape
    }
