"""Says whose code a bug is in: a file of ORT's, or ONNX's own."""

import json
from functools import cache
from pathlib import Path

from ortfuzz.fuzz.cause.finding import Finding, Role
from ortfuzz.generators.operators import name_of
from ortfuzz.oracles.frames import Frame, is_generic


@cache
def _files() -> dict[str, str]:
    """tools/owners.py writes them."""
    return dict(json.loads(Path(__file__).with_name("owners.json").read_bytes()))


def source_of(finding: Finding) -> Frame | None:
    """Where its stack or its message points, unless that is shared code. Else its kernel's or optimizer's file."""
    source = finding.symptom.source
    if source and not is_generic(source.file or ""):
        return source
    piece, provider = finding.piece, finding.symptom.target.provider
    # A kernel that an optimizer brought in is known by its name alone.
    kernels = [f"{provider} {name_of((domain, piece.name))}" for domain in (piece.domain, "com.microsoft")]
    keys = [] if piece.expanded else [*(kernels if finding.kernel else ()), piece.name, *finding.optimizers]
    return next((Frame(file=f"onnxruntime/{_files()[key]}") for key in keys if key in _files()), source)


def part_of_onnx(finding: Finding) -> str:
    """The part of ONNX itself that may be at fault, if any."""
    if finding.piece.expanded:
        return "function body"
    symptom, piece = finding.symptom, finding.piece
    is_standard = piece.role is Role.KERNEL and not (finding.optimizers or piece.domain.startswith("com.microsoft"))
    return "shape inference" if is_standard and symptom.at_load and "InferenceError" in symptom.message else ""
