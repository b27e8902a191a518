"""A model as text for a reader."""

import re

import onnx

_MAX_GRAPH_BYTES = 20_000


def graph_text(model: onnx.ModelProto) -> str:
    """The model in ONNX's text form, with long tensors left out."""
    if model.ByteSize() > _MAX_GRAPH_BYTES:
        return "(too large to show; see model.onnx)"
    try:
        return re.sub(r"\{[-+\d.,e ]{60,}\}", "{...}", onnx.printer.to_text(model)).strip()
    except (RuntimeError, ValueError):
        return "(not printable; see model.onnx)"


def size_in_words(nodes: int, size: int) -> str:
    return f"{nodes:,} {'node' if nodes == 1 else 'nodes'}, {size:,} bytes"
