"""The steps that a session can be taken through on the way to its results, and the cases that each one suits."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx

from ortfuzz.generators import stretching
from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import STRING
from ortfuzz.generators.model_types import fed_types
from ortfuzz.generators.operators import is_random
from ortfuzz.generators.protos import all_nodes
from ortfuzz.generators.value import Feeds, tensors_of

SAVED_FORMS = ("onnx", "external", "ort")
FOR_LARGE_MODELS = ("again", "reshaped", "threads")
_TRIED_DIMENSIONS = 4


class Need(NamedTuple):
    """`lack` says why a case without it cannot take a step. It is empty if the step would have nothing to do there."""

    holds: Callable[[Case], object]
    lack: str = ""


@dataclass(frozen=True)
class SessionStep:
    """`words` is a clause for a finding's title. `procedure` tells a reader how to take the step, in Markdown."""

    words: str
    procedure: str
    needs: tuple[Need, ...] = ()
    needs_gpu: bool = False

    def unmet(self, case: Case) -> Need | None:
        return next((need for need in self.needs if not need.holds(case)), None)


def _has_only_numbers(case: Case) -> bool:
    types = (value.type.tensor_type.elem_type for value in (*case.model.graph.input, *case.model.graph.output))
    return all(dtype not in (onnx.TensorProto.UNDEFINED, STRING) for dtype in types)


def _has_arrays(case: Case) -> bool:
    """Strings are always copied, so they leave nothing to overwrite."""
    return any(array.size and array.dtype != object for array in tensors_of(case.feeds).values())


_RUNS = Need(lambda case: case.feeds is not None, "the model has no inputs")
# Each run must give what the first one gave.
_REPEATS = (
    _RUNS,
    Need(lambda case: not case.settings.carries, "its runs carry state"),
    Need(lambda case: not any(map(is_random, all_nodes(case.model))), "it draws random numbers"),
)
_BINDS = (*_REPEATS, Need(_has_only_numbers, "ORT's Python interface binds only tensors of numbers"))
_RESHAPES = (
    Need(lambda case: _free_axes(case)),
    *_REPEATS,
    Need(lambda case: other_feeds(case) is not None, "no other shape was found that suits it"),
)

# Poison comes first: what it shows every time, the others show by chance.
STEPS: Mapping[str, SessionStep] = {
    "poison": SessionStep(
        "the arena is off and fresh memory is not zero",
        "Turn off the CPU arena, memory patterns and memory reuse, and fill what `malloc` or `cudaMalloc` returns.",
        (_RUNS,),
    ),
    "again": SessionStep("the session is run again", "Run one session four times with the same inputs.", _REPEATS),
    "reshaped": SessionStep(
        "the session has run with other shapes",
        "Run with free dimensions doubled, and then with the first inputs. Do so in a used session and in a new one.",
        _RESHAPES,
    ),
    stretching.STEP: SessionStep(
        "the inputs are repeated to a large size",
        "Repeat the inputs along each dimension that the settings name as `stretched`, up to the size given there.",
        (Need(stretching.stays_valid), *_REPEATS),
    ),
    "threads": SessionStep(
        "it runs on several threads",
        "Set `intra_op_num_threads` to 4 and run many times, in turn and from four threads at once.",
        _REPEATS,
    ),
    "binding": SessionStep(
        "the outputs are bound to preallocated buffers",
        "Bind the inputs and outputs to buffers with guard bytes on both sides, and fill the outputs before the run.",
        _BINDS,
    ),
    "captured": SessionStep(
        "it is replayed as a CUDA graph",
        "Set `enable_cuda_graph`, bind buffers on the device, run three times, fill the outputs, and run again. "
        "If a dimension is free, a run with other shapes and a `gpu_graph_id` of -1 comes before the last.",
        _BINDS,
        needs_gpu=True,
    ),
    "in_place": SessionStep(
        "its state is bound in place and it is captured as a CUDA graph",
        "Set `enable_cuda_graph`, bind each output but the first to the buffer of an input of its shape, and run once.",
        (Need(lambda case: min(len(case.model.graph.input), len(case.model.graph.output)) > 1), *_BINDS),
        needs_gpu=True,
    ),
    "overwrite": SessionStep(
        "the inputs are overwritten after the run",
        "Run, overwrite the input arrays in place, and only then read the outputs.",
        (Need(_has_arrays), *_REPEATS),
    ),
    "onnx": SessionStep(
        "the model is saved and loaded again",
        "Set `optimized_model_filepath` to a `.onnx` file, and load that file with optimization off.",
    ),
    "external": SessionStep(
        "the model is saved with external data and loaded again",
        "Save the optimized model with its larger initializers in a second file, and load it with optimization off.",
    ),
    "ort": SessionStep(
        "the model is saved in ORT format and loaded again",
        "Set `optimized_model_filepath` to a `.ort` file, and load that file with optimization off.",
    ),
}


def steps_for(*, gpu: bool) -> list[str]:
    return [name for name, step in STEPS.items() if gpu or not step.needs_gpu]


def with_step(case: Case, name: str) -> Case | None:
    """None if the step does not suit the case, or adds nothing to those that it has."""
    present = case.settings.steps
    redundant = name in present or (name in SAVED_FORMS and any(each in SAVED_FORMS for each in present))
    if redundant or (case.path and name not in FOR_LARGE_MODELS) or STEPS[name].unmet(case):
        return None
    return replace(case, settings=replace(case.settings, steps=(*present, name)))


def without_steps(case: Case) -> Case:
    return replace(case, settings=replace(case.settings, steps=()))


def steps_taken(case: Case) -> list[str]:
    """A case that was edited, or has lost its feeds, may name steps that no longer suit it."""
    return [name for name in case.settings.steps if not STEPS[name].unmet(case)]


def other_feeds(case: Case) -> Feeds | None:
    """Feeds with free dimensions doubled by tiling: all of them if the model's rules allow that, or else one."""
    feeds, axes = case.feeds or {}, _free_axes(case)
    candidates = [list(axes), *([label] for label in axes)][: 1 + _TRIED_DIMENSIONS] if axes else []
    for labels in candidates:
        grown = tensors_of(feeds)
        for name, axis in (place for label in labels for place in axes[label]):
            grown[name] = np.concatenate([grown[name]] * 2, axis)
        if not fed_types(case.model, {**feeds, **grown}).broken_rule:
            return {**feeds, **grown}
    return None


def _free_axes(case: Case) -> dict[str | int, list[tuple[str, int]]]:
    """The inputs and axes of each free dimension. Those without a name are taken for one if their sizes agree."""
    axes: dict[str | int, list[tuple[str, int]]] = {}
    for label, name, axis in _open_dimensions(case):
        if label not in case.settings.free_dimensions:
            axes.setdefault(label, []).append((name, axis))
    return axes


def _open_dimensions(case: Case) -> Iterator[tuple[str | int, str, int]]:
    arrays = tensors_of(case.feeds)
    for value in case.model.graph.input:
        if value.name in arrays and arrays[value.name].size:
            dims = value.type.tensor_type.shape.dim
            for axis, size in enumerate(arrays[value.name].shape):
                if axis >= len(dims) or not dims[axis].HasField("dim_value"):
                    yield (dims[axis].dim_param if axis < len(dims) else "") or size, value.name, axis
