"""A model and its inputs as text for a reader."""

import difflib
import re

import numpy as np
import onnx

from ortfuzz.generators.case import Case
from ortfuzz.generators.value import Value

_MAX_GRAPH_BYTES, _SPELLED_VALUES, _WIDTH = 20_000, 48, 110


def graph_text(model: onnx.ModelProto) -> str:
    """The model in ONNX's text form, with long tensors left out."""
    if model.ByteSize() > _MAX_GRAPH_BYTES:
        return "(too large to show; see model.onnx)"
    try:
        return re.sub(r"\{[-+\d.,e ]{60,}\}", "{...}", onnx.printer.to_text(model)).strip()
    except (RuntimeError, ValueError):
        return "(not printable; see model.onnx)"


def _value_text(value: Value) -> str:
    if isinstance(value, np.ndarray):
        items = np.array2string(value.ravel(), _WIDTH, separator=", ", threshold=_SPELLED_VALUES, edgeitems=6)
        return f"{value.dtype}{list(value.shape)} {items}"
    return f"[{'; '.join(map(_value_text, value))}]" if isinstance(value, list) else repr(value)


def _lines(case: Case) -> list[str]:
    inputs = (f"{name} = {_value_text(value)}" for name, value in (case.feeds or {}).items())
    return "\n".join([graph_text(case.model), *inputs]).splitlines()


def difference(first: Case, second: Case) -> str:
    """The lines of their graphs and inputs that differ, as in a diff. Settings are left out: they may be secret."""
    lines = list(difflib.unified_diff(_lines(first), _lines(second), n=0, lineterm=""))[2:]
    return "\n".join(each for each in lines if not each.startswith("@@"))


def size_in_words(nodes: int, size: int) -> str:
    return f"{nodes:,} {'node' if nodes == 1 else 'nodes'}, {size:,} bytes"
