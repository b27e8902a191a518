"""A user's model with its inputs and options, made into a case. The user's files are only ever read."""

import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx
import psutil

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.external_data import byte_size, external_tensors
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.store import onnx_layout
from ortfuzz.fuzz.store.crasher import Crasher, is_crasher, load_crasher
from ortfuzz.fuzz.triage.branches import other_branches
from ortfuzz.fuzz.triage.inputs import DataSet, check_free_dimensions, read_data_sets
from ortfuzz.fuzz.triage.locating import locate_model
from ortfuzz.fuzz.triage.parsing import parse_model
from ortfuzz.fuzz.triage.runs import DEFAULT_RUNS, Runs
from ortfuzz.fuzz.triage.state import state_pairs
from ortfuzz.fuzz.triage.typed_options import parse_shapes, typed_settings
from ortfuzz.fuzz.triage.weights import Weights
from ortfuzz.generators.case import Case, InvalidGraph, Settings
from ortfuzz.generators.feeds import invent_feeds, other_shapes
from ortfuzz.generators.refusals import why_refused
from ortfuzz.generators.tensor_type import Shape, TensorType
from ortfuzz.generators.value import Feeds, tensors_of

# With more external data than this a model stays on disk.
MAX_EMBEDDED_BYTES = 256 << 20
# With more nodes than this, small parts of a model are tried before the whole.
MANY_NODES = 2000
# External tensors this small hold shapes, axes and scalars, which inference needs.
_TINY_BYTES = 256
# ORT may hold a weight twice, as it was and packed, and a worker has 60% of the memory.
_MEMORY_PER_WEIGHT_BYTE = 3
_LISTED_INPUTS = 4


@dataclass(frozen=True)
class Request:
    """What the command line says about a model. Options are KEY=VALUE."""

    path: Path
    inputs: Path | None = None
    shapes: list[str] = field(default_factory=list)
    session_options: list[str] = field(default_factory=list)
    provider_options: list[str] = field(default_factory=list)
    free_dimensions: list[str] = field(default_factory=list)
    state: list[str] = field(default_factory=list)
    runs: int | None = None


@dataclass(eq=False)
class Subject:
    """`crasher` is set if the path was one. `types` is filled when it came as a by-product of inventing inputs.

    `data_sets` are those that the user gave, by name, or those that were invented, by their shapes. `case` has the
    first. If the model can only be loaded, `why_not_run` says why. `typed` has the settings of the command line.
    """

    case: Case
    weights: Weights | None = None
    crasher: Crasher | None = None
    invented: bool = False
    types: Mapping[str, TensorType] | None = None
    notes: list[str] = field(default_factory=list)
    data_sets: dict[str, DataSet] = field(default_factory=dict)
    why_not_run: str = ""
    typed: Settings = field(default_factory=Settings)
    runs: Runs = field(default_factory=lambda: Runs({}))

    def take_options(self, request: Request, stored: Settings) -> None:
        options = request.session_options, request.provider_options, request.free_dimensions
        self.typed = typed_settings(*options, self.case.model.graph)
        self.case = replace(self.case, settings=stored.overridden(self.typed))
        if reason := why_refused(self.case):
            advice = ". If you trust an option, give it yourself" if self.case.settings.refused else ""
            raise BadInput(f"refusing to run {request.path}: {reason}{advice}")

    def take_data_sets(self, path: Path) -> None:
        self.data_sets = read_data_sets(path, self.case.model)
        feeds, outputs = next(iter(self.data_sets.values()))
        self.case = replace(self.case, feeds=feeds, expected=outputs)

    @property
    def is_private(self) -> bool:
        """Whether any of its data is a user's own."""
        return self.crasher is None or bool(self.data_sets)

    def cases(self) -> dict[str, Case]:
        """One for each data set."""
        first = self.case
        if self.why_not_run:
            return {"": replace(first, feeds=None)}
        cases = {name: replace(first, feeds=each.feeds, expected=each.outputs) for name, each in self.data_sets.items()}
        return cases | {next(iter(cases), "its inputs"): first}

    def cases_to_run(self) -> dict[str, Case]:
        if self.why_not_run or self.case.feeds is None:
            raise BadInput(f"the model cannot be run: {self.why_not_run or 'it has no inputs'}")
        return self.cases()

    @property
    def is_large(self) -> bool:
        return self.case.path is not None or len(self.case.model.graph.node) > MANY_NODES

    def limits(self, seconds: float | None = None, mebibytes: int | None = None) -> Limits:
        """Generous enough that a large model is not taken for a hung one."""
        size = self.case.nbytes + (self.weights.size if self.weights and self.case.path else 0)
        allowed = 20 + len(self.case.model.graph.node) / 100 + size / 5e6
        memory = int(psutil.virtual_memory().total * 0.6) if size > 1 << 20 else Limits().memory
        return Limits(allowed, memory).overridden(seconds, mebibytes)


@contextmanager
def open_subject(request: Request) -> Iterator[Subject]:
    with tempfile.TemporaryDirectory(prefix="ortfuzz-") as scratch:
        try:
            subject = _crasher(request) if is_crasher(request.path) else _model(request, Path(scratch))
        except OSError as error:
            raise BadInput(f"cannot read {error.filename or request.path}: {error.strerror}") from error
        for name, case in subject.cases().items():
            check_free_dimensions(name, case)
        yield subject


def _crasher(request: Request) -> Subject:
    crasher = load_crasher(request.path)
    subject = Subject(crasher.case, crasher=crasher)
    subject.take_options(request, crasher.case.settings)
    if request.inputs:
        subject.take_data_sets(request.inputs)
    return subject


def _model(request: Request, scratch: Path) -> Subject:
    path = locate_model(request.path, scratch)
    model, folder = parse_model(path), path.parent
    has_data_sets = path != request.path and any(any(each.iterdir()) for each in onnx_layout.data_sets(folder))
    subject, shapes = _with_its_weights(model, path, scratch), parse_shapes(request.shapes, model.graph)
    # As with a crasher, settings are taken only from a folder that is named.
    exported = folder == request.path and (folder / onnx_layout.SETTINGS).is_file()
    subject.take_options(request, onnx_layout.read_settings(folder) if exported else Settings())
    if source := request.inputs or (folder if has_data_sets else None):
        subject.take_data_sets(source)
    else:
        _invent(subject, shapes)
    if is_crasher(folder) and not source:
        subject.notes.append(f"this is a crasher's model alone. Give its folder, {folder}, for its inputs and settings")
    pairs = state_pairs(model.graph, request.state)
    subject.runs = Runs(pairs, request.runs or (DEFAULT_RUNS if pairs else 1), asked=request.runs is not None)
    if pairs and subject.runs.count > 1:
        (output, name), more = next(iter(pairs.items())), f", and {len(pairs) - 1} more" if len(pairs) > 1 else ""
        subject.notes.append(f"{subject.runs.count} runs feed {output!r} back as {name!r}{more}. --state corrects that")
    if subject.why_not_run:
        subject.notes.append(f"{subject.why_not_run}, so the model is loaded and not run")
    if exported:
        if subject.case.feeds is not None and not request.inputs:
            subject.case = replace(subject.case, feeds={**subject.case.feeds, **onnx_layout.later_runs(folder, model)})
        subject.notes.append(f"the settings in {onnx_layout.SETTINGS} apply")
    return subject


def _with_its_weights(model: onnx.ModelProto, path: Path, scratch: Path) -> Subject:
    """External data is embedded if it is small. Otherwise it stays on disk, where a missing file gets a stand-in."""
    weights = Weights(model, path)
    on_disk = weights.size > MAX_EMBEDDED_BYTES
    for tensor in external_tensors(model) if weights.size else ():
        if not on_disk or byte_size(tensor) <= _TINY_BYTES:
            weights.embed(tensor)
    subject = Subject(Case(model), weights)
    if weights.missing:
        subject.notes.append(
            f"{weights.missing[0]!r} is missing, so {weights.size / 1e6:,.0f} MB of weights are made up"
        )
    if on_disk and (weights.missing or path.suffix != ".onnx"):
        subject.why_not_run = "its weights are too many to make up" if weights.missing else "it is in text form"
        (scratch / "model").mkdir()
        weights.write_stand_ins(scratch / "model")
        path = scratch / "model" / f"{uuid.uuid4().hex}.onnx"
        path.write_bytes(model.SerializeToString())
    elif weights.size * _MEMORY_PER_WEIGHT_BYTE > psutil.virtual_memory().total:
        subject.why_not_run = "its weights take over a third of this machine's memory"
    subject.case = Case(model, path=path if on_disk else None)
    return subject


def _invent(subject: Subject, shapes: Mapping[str, Shape]) -> None:
    model, dimensions = subject.case.model, subject.case.settings.free_dimensions
    for name, size in dimensions.items():
        if name in shapes and shapes[name] != (int(size),):
            raise BadInput(f"--shape has the size {shapes[name][0]} for {name!r}, which is set to {size}")
    try:
        feeds, inferred = invent_feeds(model, shapes, dimensions)
    except InvalidGraph as error:
        subject.why_not_run = f"no inputs could be invented ({error})"
        return
    subject.case, subject.invented, subject.types = replace(subject.case, feeds=feeds), True, inferred.types
    if subject.why_not_run:
        return
    usual = [feeds, *other_shapes(model, shapes, feeds, dimensions)]
    for each in usual:
        subject.data_sets.setdefault(_shapes_of(each, model.graph), DataSet(each))
    for each, changes in other_branches(model, usual, shapes, dimensions):
        subject.data_sets.setdefault(f"{_shapes_of(each, model.graph)}, with {' and '.join(changes)}", DataSet(each))


def _shapes_of(feeds: Feeds, graph: onnx.GraphProto) -> str:
    """Those that the model leaves open come first."""
    fixed = {value.name for value in graph.input if TensorType.from_proto(value.type).static}
    arrays = sorted(tensors_of(feeds).items(), key=lambda each: each[0] in fixed)
    shapes = [f"{name} {list(array.shape)}" for name, array in arrays[:_LISTED_INPUTS]]
    return f"invented {', '.join(shapes) or 'inputs'}{', ...' if len(arrays) > _LISTED_INPUTS else ''}"
