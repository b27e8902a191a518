"""Writes a crasher's README, ready to paste into a bug report."""

import shlex
from pathlib import Path

import onnx

from ortfuzz.fuzz import providers
from ortfuzz.fuzz.cause.severity import rated
from ortfuzz.fuzz.cause.titles import clauses
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.templates import render
from ortfuzz.generators.printing import graph_text
from ortfuzz.generators.protos import all_nodes, domain_of
from ortfuzz.generators.steps import STEPS, steps_taken
from ortfuzz.oracles.outcome import LEVEL_NAMES

_MAX_SPELLED_VALUES = 32
_CONTRIB_OPERATORS = "https://github.com/microsoft/onnxruntime/blob/main/docs/ContribOperators.md"


def _specs(crasher: Crasher) -> dict[str, str]:
    """Where the kernel at fault is specified."""
    nodes = (node for node in all_nodes(crasher.case.model) if node.op_type == crasher.finding.kernel)
    links = {
        "": "https://onnx.ai/onnx/operators/onnx__{}.html",
        "ai.onnx.ml": "https://onnx.ai/onnx/operators/onnx_aionnxml_{}.html",
        "com.microsoft": _CONTRIB_OPERATORS + "#com.microsoft.{}",
    }
    known = (n for n in nodes if n.domain == "com.microsoft" or onnx.defs.has(n.op_type, domain_of(n)))
    return {node.op_type: links[domain_of(node)].format(node.op_type) for node in known if domain_of(node) in links}


def _expected(crasher: Crasher) -> str | None:
    expected = crasher.expected
    return None if expected is None or not 0 < expected.size <= _MAX_SPELLED_VALUES else str(expected)


def readme(crasher: Crasher) -> str:
    finding = crasher.finding
    return render(
        Path(__file__).with_name("README.md.j2"),
        finding=finding,
        clauses=clauses(finding),
        symptom=finding.symptom,
        record=crasher.record,
        rating=rated(crasher),
        specs=_specs(crasher),
        expected=_expected(crasher),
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
