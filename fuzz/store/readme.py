"""Writes a crasher's README, ready to paste into a bug report."""

import re
import shlex
from pathlib import Path

import onnx

from ortfuzz.fuzz import providers
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.templates import environment
from ortfuzz.generators.protos import all_nodes
from ortfuzz.generators.steps import STEPS, steps_taken
from ortfuzz.oracles.outcome import LEVEL_NAMES

_MAX_GRAPH_BYTES = 20_000


def graph_text(model: onnx.ModelProto) -> str:
    """The model in ONNX's text form, with long tensors left out."""
    if model.ByteSize() > _MAX_GRAPH_BYTES:
        return "(too large to show; see model.onnx)"
    try:
        return re.sub(r"\{[-+\d.,e ]{60,}\}", "{...}", onnx.printer.to_text(model)).strip()
    except (RuntimeError, ValueError):
        return "(not printable; see model.onnx)"


def readme(crasher: Crasher) -> str:
    finding = crasher.finding
    return (
        environment(Path(__file__).parent)
        .get_template("README.md.j2")
        .render(
            finding=finding,
            symptom=finding.symptom,
            record=crasher.record,
            provider=providers.described(finding.symptom.target.provider),
            settings=crasher.case.settings,
            steps=[STEPS[name].procedure for name in steps_taken(crasher.case)],
            level=LEVEL_NAMES[finding.symptom.target.level],
            levels=list(dict.fromkeys(level for row in crasher.record.grid.values() for level in row)),
            nodes=sum(1 for _ in all_nodes(crasher.case.model)),
            size=len(crasher.case.serialized),
            graph=graph_text(crasher.case.model),
            build=shlex.quote(crasher.record.build),
        )
    )
