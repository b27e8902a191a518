"""Writes a crasher's README, ready to paste into a bug report."""

import shlex
from pathlib import Path

import onnx

from ortfuzz.fuzz import providers
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.owners import part_of_onnx, source_of
from ortfuzz.fuzz.cause.severity import rated
from ortfuzz.fuzz.cause.titles import clauses
from ortfuzz.fuzz.report.templates import render
from ortfuzz.generators.printing import graph_text
from ortfuzz.generators.protos import all_nodes, domain_of
from ortfuzz.generators.steps import STEPS, steps_taken
from ortfuzz.oracles.outcome import LEVEL_NAMES

MAX_SPELLED_VALUES = 32
_CONTRIB_OPERATORS = "https://github.com/microsoft/onnxruntime/blob/main/docs/ContribOperators.md"


def _specs(bug: Bug) -> dict[str, str]:
    """Where the kernel at fault is specified."""
    nodes = (node for node in all_nodes(bug.case.model) if node.op_type == bug.finding.kernel)
    links = {
        "": "https://onnx.ai/onnx/operators/onnx__{}.html",
        "ai.onnx.ml": "https://onnx.ai/onnx/operators/onnx_aionnxml_{}.html",
        "com.microsoft": _CONTRIB_OPERATORS + "#com.microsoft.{}",
    }
    known = (n for n in nodes if n.domain == "com.microsoft" or onnx.defs.has(n.op_type, domain_of(n)))
    return {node.op_type: links[domain_of(node)].format(node.op_type) for node in known if domain_of(node) in links}


def _expected(bug: Bug) -> str | None:
    expected = bug.expected
    return None if expected is None or not 0 < expected.size <= MAX_SPELLED_VALUES else str(expected)


def readme(bug: Bug) -> str:
    finding = bug.finding
    return render(
        Path(__file__).with_name("README.md.j2"),
        finding=finding,
        clauses=clauses(finding),
        symptom=finding.symptom,
        source=source_of(finding),
        onnx_part=part_of_onnx(finding),
        record=bug.record,
        rating=rated(bug),
        specs=_specs(bug),
        expected=_expected(bug),
        provider=providers.described(finding.symptom.target.provider),
        settings=bug.case.settings,
        steps=[STEPS[name].procedure for name in steps_taken(bug.case)],
        level=LEVEL_NAMES[finding.symptom.target.level],
        levels=list(dict.fromkeys(level for row in bug.record.grid.values() for level in row)),
        nodes=sum(1 for _ in all_nodes(bug.case.model)),
        size=len(bug.case.serialized),
        graph=graph_text(bug.case.model),
        emulated=shlex.quote(bug.record.emulated or ""),
        build=shlex.quote(bug.record.build),
    )
