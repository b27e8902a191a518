"""ONNX's own node tests, as cases with their expected outputs. onnx makes them in 15 s, so they are cached."""

import pickle
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.fuzz.builds import cache as build_cache
from ortfuzz.generators.case import Case
from ortfuzz.generators.value import Array, mapped

_FILE = "cases.pickle"


def _array(value: Any) -> Array:
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    return array.astype(object) if array.dtype.kind in "US" else array


def _collect(folder: Path) -> None:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        tests: Any = collect_testcases(None)
    cases = {}
    for test in tests:
        feeds, expected = (
            {formal.name: mapped(value, _array) for formal, value in zip(formals, values, strict=False)}
            for formals, values in zip(
                (test.model.graph.input, test.model.graph.output), test.data_sets[0], strict=True
            )
        )
        cases[test.name] = test.model.SerializeToString(), feeds, expected
    (folder / _FILE).write_bytes(pickle.dumps(cases))


def node_tests_folder() -> Path:
    return build_cache.entry("node-tests", f"{onnx.__version__}-{np.__version__}", _collect)


@cache
def node_tests() -> dict[str, Case]:
    """By name. One whose name has `expanded` is another's function body."""
    stored = pickle.loads((node_tests_folder() / _FILE).read_bytes())
    return {
        name: Case(onnx.ModelProto.FromString(model), feeds, expected=expected)
        for name, (model, feeds, expected) in sorted(stored.items())
    }
