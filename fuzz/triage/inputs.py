"""Reads the inputs and outputs that a user gives, and checks them against the model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.store.onnx_layout import data_sets, numbered_files, stated_tolerance
from ortfuzz.fuzz.store.value_protos import content_type, parse_value
from ortfuzz.fuzz.triage.input_files import UNREADABLE, read_feeds
from ortfuzz.fuzz.triage.literals import check_held
from ortfuzz.fuzz.triage.locating import inside
from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import dtype_name, numpy_dtype
from ortfuzz.generators.protos import dimension_names, fed_inputs
from ortfuzz.generators.tensor_type import TensorType
from ortfuzz.generators.value import Array, Value, fingerprint, tensors_of
from ortfuzz.oracles.given import GivenOutputs, Tolerance


class DataSet(NamedTuple):
    feeds: dict[str, Value]
    outputs: GivenOutputs | None = None


def read_data_sets(path: Path, model: onnx.ModelProto) -> dict[str, DataSet]:
    """By name, from a file, a folder of .npy files, a test_data_set folder, or a folder that holds some."""
    if not path.exists():
        raise BadInput(f"{path} does not exist")
    if path.suffix.lower() == ".pb" and path.is_file():
        feeds = _read_values(path, {0: path}, "input", fed_inputs(model.graph), model.graph.input)
        _check(path, feeds, model.graph)
        return {path.name: DataSet(feeds)}
    if not path.is_dir() or (any(path.glob("*.npy")) and not (any(path.glob("*.pb")) or data_sets(path))):
        runs = read_feeds(path, model)
        for feeds in runs:
            _check(path, feeds, model.graph)
        return {f"{path.name}, run {at}" if len(runs) > 1 else path.name: DataSet(each) for at, each in enumerate(runs)}
    inner = [inside(path, each.name, "the data set") for each in data_sets(path)]
    tolerance = stated_tolerance(path if inner else path.absolute().parent)
    return {each.absolute().name: _read_data_set(each, model.graph, tolerance) for each in inner or [path]}


def _read_data_set(folder: Path, graph: onnx.GraphProto, tolerance: Tolerance | None) -> DataSet:
    feeds = _read_values(folder, _files(folder, "input"), "input", fed_inputs(graph), graph.input)
    if not feeds and fed_inputs(graph):
        raise BadInput(f"{folder} holds no input_N.pb files")
    _check(folder, feeds, graph)
    outputs = _read_values(folder, _files(folder, "output"), "output", graph.output, graph.output)
    declared = {value.name: value for value in graph.output}
    for name, value in outputs.items():
        if name not in declared:
            raise BadInput(f"{folder} has {name!r}, which is no output. The model's outputs are {list(declared)[:12]}")
        _check_output(folder, value, declared[name])
    return DataSet(feeds, GivenOutputs(outputs, tolerance) if outputs else None)


def _files(folder: Path, role: str) -> dict[int, Path]:
    return {number: inside(folder, name, f"the {role}") for number, name in numbered_files(folder, role).items()}


def _read_values(
    folder: Path,
    files: Mapping[int, Path],
    role: str,
    in_order: Sequence[onnx.ValueInfoProto],
    declared: Sequence[onnx.ValueInfoProto],
) -> dict[str, Value]:
    by_name, values = {value.name: value for value in declared}, dict[str, Value]()
    for number, path in files.items():
        placed = in_order[number] if number < len(in_order) else None
        try:
            content = path.read_bytes()
            is_tensor = placed is None or placed.type.WhichOneof("value") in ("tensor_type", None)
            # Many data sets leave their values unnamed, and rely on the order.
            name = (onnx.TensorProto.FromString(content).name if is_tensor else "") or (placed.name if placed else "")
            value = parse_value(content, by_name.get(name, placed or onnx.ValueInfoProto()).type)
        except UNREADABLE as error:
            raise BadInput(f"cannot read the {role} in {path}: {error}") from error
        if not name:
            roles = role if len(in_order) == 1 else f"{role}s"
            raise BadInput(f"{path} is one too many: the model has {len(in_order)} {roles}")
        # A model may list one output twice.
        if name in values and not (placed and placed.name == name and fingerprint(value) == fingerprint(values[name])):
            raise BadInput(f"{folder} has two values for the {role} {name!r}")
        values[name] = value
    return values


def _check_output(folder: Path, value: Value, declared: onnx.ValueInfoProto) -> None:
    if isinstance(value, np.ndarray) and declared.type.tensor_type.elem_type:
        _check_tensor(folder, f"the output {declared.name!r}", value, TensorType.from_proto(declared.type))
    else:
        _check_items(folder, "the output ", declared.name, value, declared.type)


def _check(path: Path, feeds: dict[str, Value], graph: onnx.GraphProto) -> None:
    declared = {value.name: value for value in graph.input}
    missing = [value.name for value in fed_inputs(graph) if value.name not in feeds]
    unknown = [name for name in feeds if name not in declared]
    if missing or unknown:
        problems = [
            f"lacks the input {missing[0]!r}" if missing else "",
            f"has {unknown[0]!r}, which is no input" if unknown else "",
        ]
        raise BadInput(f"{path} {' and '.join(filter(None, problems))}. The model's inputs are {list(declared)[:12]}")
    for name, value in feeds.items():
        if value is None and not declared[name].type.HasField("optional_type"):
            raise BadInput(f"in {path}, {name!r} has no value, but it is no optional")
        _check_items(path, "", name, value, content_type(declared[name].type))
        try:
            check_held(value, content_type(declared[name].type))
        except ValueError as error:
            raise BadInput(f"in {path}, {name!r} is wrong: {error}") from error
    for name, array in tensors_of(feeds).items():
        wanted = TensorType.from_proto(content_type(declared[name].type))
        if not wanted.dtype:
            raise BadInput(f"in {path}, {name!r} is a tensor, but the model wants none. Give a test_data_set folder")
        _check_tensor(path, repr(name), array, wanted)


def _check_items(path: Path, role: str, name: str, value: Value, declared: onnx.TypeProto) -> None:
    """Those of a sequence of tensors. Any other value passes."""
    dtype = declared.sequence_type.elem_type.tensor_type.elem_type
    for each in value if isinstance(value, list) and dtype else ():
        if not isinstance(each, np.ndarray):
            raise BadInput(f"in {path}, {role}{name!r} is no sequence of tensors")
        _check_tensor(path, f"an item of {name!r}", each, TensorType(dtype, None))


def _check_tensor(path: Path, what: str, array: Array, wanted: TensorType) -> None:
    if array.dtype != numpy_dtype(wanted.dtype):
        raise BadInput(f"in {path}, {what} is {array.dtype}, but the model wants {dtype_name(wanted.dtype)}")
    if not wanted.fits(TensorType(0, array.shape)):
        raise BadInput(
            f"in {path}, {what} has shape {list(array.shape)}, but the model wants {list(wanted.dims)} (-1 is any size)"
        )


def check_free_dimensions(source: str, case: Case) -> None:
    sizes = case.settings.free_dimensions
    for feeds in map(tensors_of, case.runs() if sizes else ()):
        for value in (each for each in case.model.graph.input if each.name in feeds):
            for name, size in zip(dimension_names(value), feeds[value.name].shape, strict=False):
                if int(sizes.get(name, size)) != size:
                    raise BadInput(
                        f"in {source}, {value.name!r} has the size {size} for {name!r}, "
                        f"but that free dimension is set to {sizes[name]}"
                    )
