"""Reads inputs from one file: numpy's .npz or .npy, or the JSON that Polygraphy saves."""

import base64
import io
import json
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.store.npz import MAX_BYTES, NPZ_ERRORS, load_npz, read_npy
from ortfuzz.fuzz.store.value_protos import content_type
from ortfuzz.fuzz.triage.literals import map_of, tensor_of
from ortfuzz.generators.protos import fed_inputs
from ortfuzz.generators.value import Value

UNREADABLE = (*NPZ_ERRORS, OSError, TypeError, KeyError)


def read_feeds(path: Path, model: onnx.ModelProto) -> list[dict[str, Value]]:
    """One for each run that the file holds. A folder has a NAME.npy for each input."""
    types = {value.name: content_type(value.type) for value in model.graph.input}
    suffix = path.suffix.lower()
    form = {".npy": "an .npy file", ".json": "JSON"}.get(suffix, "an .npz file")
    try:
        if path.is_dir():
            form, files = ".npy files", sorted(path.glob("[!.]*.npy"))
            return [{file.stem: _from_npy(file, types.get(file.stem, onnx.TypeProto())) for file in files}]
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is past the limit of {MAX_BYTES >> 30} GiB")
        if suffix == ".json":
            return _from_json(json.loads(path.read_bytes(), parse_float=Decimal), types)
        if suffix == ".npy":
            name = _only_input(path, model.graph)
            return [{name: _from_npy(path, types[name])}]
        return [{name: _as_declared(each, types.get(name)) for name, each in load_npz(path, model).items()}]
    except (*UNREADABLE, RecursionError, OverflowError) as error:
        raise BadInput(f"cannot read the inputs in {path} as {form}: {error}") from error


def _only_input(path: Path, graph: onnx.GraphProto) -> str:
    names = [value.name for value in fed_inputs(graph)]
    if len(names) != 1:
        raise BadInput(
            f"{path} holds one array, and the model has the inputs {names[:12]}. "
            "Give an .npz file, or a folder with a NAME.npy for each"
        )
    return str(names[0])


def _from_npy(path: Path, declared: onnx.TypeProto) -> Value:
    with path.open("rb") as file:
        return _as_declared(read_npy(file, path.name, path.stat().st_size, declared), declared)


def _as_declared(value: Value, declared: onnx.TypeProto | None) -> Value:
    """numpy saves a list of arrays stacked along a new first axis."""
    if isinstance(value, np.ndarray) and value.ndim and declared and declared.HasField("sequence_type"):
        return [np.asarray(item, value.dtype) for item in value]
    return value


def _from_json(data: Any, types: dict[str, onnx.TypeProto]) -> list[dict[str, Value]]:
    runs = data if isinstance(data, list) else [data]
    if not (runs and all(isinstance(run, dict) for run in runs)):
        raise ValueError("it holds no table of inputs")
    if any(run.get("polygraphy_class") == "RunResults" for run in runs):
        raise ValueError("it holds Polygraphy's outputs. Save the inputs with --save-inputs")
    tables = (run["outputs"] if run.get("polygraphy_class") == "IterationResult" else run for run in runs)
    return [{name: _named_value(name, each, types.get(name)) for name, each in dict(run).items()} for run in tables]


def _named_value(name: str, data: Any, declared: onnx.TypeProto | None) -> Value:
    """The caller refuses a name that is no input."""
    try:
        return None if declared is None else _value(data, declared)
    except (ValueError, TypeError) as error:
        raise ValueError(f"in {name!r}, {error}") from error


def _value(data: Any, declared: onnx.TypeProto) -> Value:
    if isinstance(data, dict) and "polygraphy_class" in data:
        if "values" in data:
            return _value(data["values"], declared)
        content = base64.b64decode(data["array"])
        return _as_declared(read_npy(io.BytesIO(content), "an array", len(content), declared), declared)
    if data is None:
        return None
    if declared.HasField("sequence_type"):
        if not isinstance(data, list):
            raise TypeError("a sequence has to be a list")
        return [_value(item, declared.sequence_type.elem_type) for item in data]
    if declared.HasField("map_type"):
        return map_of(dict(data), declared.map_type)
    # Plain numbers have no type of their own.
    return tensor_of(data, declared.tensor_type.elem_type or onnx.TensorProto.FLOAT)
