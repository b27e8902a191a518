"""ONNX's test layout: a folder with `model.onnx` and `test_data_set_N/input_K.pb` and `output_K.pb`."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

import onnx

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.files import json_bytes
from ortfuzz.fuzz.store.npz import NPZ_ERRORS, load_npz, npz_bytes
from ortfuzz.fuzz.store.value_protos import value_bytes
from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.protos import fed_inputs
from ortfuzz.generators.value import Feeds
from ortfuzz.oracles.given import GivenOutputs, Tolerance

DATA_SET = "test_data_set_"
TOLERANCES = "data.json"
# The layout has no place for these two, and other runners pass them by.
SETTINGS, LATER_RUNS = "ortfuzz-settings.json", "ortfuzz-later-runs.npz"


def data_sets(folder: Path) -> list[Path]:
    """In the order of their numbers."""
    found = (path for path in folder.glob(f"{DATA_SET}*") if path.is_dir())
    return sorted(found, key=lambda path: (len(path.name), path.name))


def numbered_files(data_set: Path, role: str) -> dict[int, str]:
    """The names of its `input` or `output` files."""
    matches = (re.fullmatch(rf"{role}_(\d+)\.pb", path.name) for path in data_set.iterdir())
    return dict(sorted((int(match[1]), match[0]) for match in matches if match))


def stated_tolerance(folder: Path) -> Tolerance | None:
    path = folder / TOLERANCES
    if not path.is_file():
        return None
    try:
        data = dict(json.loads(path.read_bytes()))
        stated = {key: float(data[key]) for key in Tolerance._fields if key in data}
    except (ValueError, TypeError) as error:
        raise BadInput(f"cannot read the tolerances in {path}: {error}") from error
    if not all(0 <= each < math.inf for each in stated.values()):
        raise BadInput(f"in {path}, rtol and atol have to be finite and not negative")
    return Tolerance(**stated) if stated else None


def read_settings(folder: Path) -> Settings:
    try:
        return Settings.from_json(json.loads((folder / SETTINGS).read_bytes()))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise BadInput(f"cannot read the settings in {folder / SETTINGS}: {error}") from error


def later_runs(folder: Path, model: onnx.ModelProto) -> Feeds:
    path = folder / LATER_RUNS
    try:
        return load_npz(path, model) if path.is_file() else {}
    except NPZ_ERRORS as error:
        raise BadInput(f"cannot read the inputs in {path}: {error}") from error


def files_of(case: Case) -> dict[str, bytes]:
    """The content of each file, by its path in the folder. The data set is the case's first run."""
    graph, files = case.model.graph, {"model.onnx": case.serialized}
    if case.feeds is not None:
        first, required = case.runs()[0], fed_inputs(graph)
        overridden = [each for each in graph.input if each.name in first and each not in required]
        files |= _values("input", [*required, *overridden], first)
        files |= _values("output", graph.output, case.expected or {})
        if later := {key: value for key, value in case.feeds.items() if key not in first}:
            files[LATER_RUNS] = npz_bytes(later)
    if isinstance(case.expected, GivenOutputs) and case.expected.tolerance:
        files[TOLERANCES] = json_bytes(case.expected.tolerance._asdict())
    if settings := case.settings.to_json():
        files[SETTINGS] = json_bytes(settings)
    return files


def _values(role: str, declared: Sequence[onnx.ValueInfoProto], values: Feeds) -> dict[str, bytes]:
    return {
        f"{DATA_SET}0/{role}_{number}.pb": value_bytes(values[each.name], each)
        for number, each in enumerate(declared)
        if each.name in values
    }
