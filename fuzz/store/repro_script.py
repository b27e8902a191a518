"""Writes `repro.py`, which shows a bug with onnx, numpy and ORT alone."""

from pathlib import Path

from ortfuzz.fuzz.harness.harness import CUDA_OPTIONS
from ortfuzz.fuzz.harness.worker import LEVEL_NAMES, PROVIDERS
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.model_source import MAX_LITERAL_ELEMENTS, array_source, model_source
from ortfuzz.fuzz.store.templates import environment
from ortfuzz.generators.case import split_step
from ortfuzz.generators.dtypes import numpy_dtype
from ortfuzz.generators.protos import all_graphs

_MAX_LITERAL_NODES = 500


def repro_script(crasher: Crasher) -> str:
    case, finding, symptom = crasher.case, crasher.finding, crasher.finding.symptom
    graph, settings = case.model.graph, case.settings
    weights = sum(tensor.ByteSize() for each in all_graphs(graph) for tensor in each.initializer)
    literal_model = len(graph.node) <= _MAX_LITERAL_NODES and weights <= 8 * MAX_LITERAL_ELEMENTS
    literal_feeds = all(array.size <= MAX_LITERAL_ELEMENTS for array in (case.feeds or {}).values())
    steps = (
        [{name: array_source(array) for name, array in step.items()} for step in case.steps()]
        if literal_feeds
        else None
    )
    dtypes = filter(None, (value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)))
    expected, (output, step) = crasher.expected, split_step(symptom.output)
    # An optimized run is compared with the unoptimized one, and needs the reference only to know what is undefined.
    partly_undefined = expected is not None and expected.dtype != object and (expected != expected).any()
    embed = expected is not None and (not symptom.optimized or partly_undefined)
    return (
        environment(Path(__file__).parent)
        .get_template("repro.py.j2")
        .render(
            finding=finding,
            symptom=symptom,
            settings=settings,
            model=model_source(case.model) if literal_model else None,
            runs=not symptom.at_load and case.feeds is not None,
            steps=steps,
            bound=bool(settings.carries) or any(numpy_dtype(dtype).isbuiltin == 2 for dtype in dtypes),
            provider=PROVIDERS[symptom.target.provider],
            cuda_options={**CUDA_OPTIONS, **settings.cuda_options} if symptom.target.provider == "cuda" else {},
            level=LEVEL_NAMES[symptom.target.level],
            output=output,
            step=step,
            expected=array_source(expected) if embed and expected is not None else None,
        )
    )
