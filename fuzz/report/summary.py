"""A finding as `--json` prints it."""

from dataclasses import asdict
from typing import Any

from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.owners import part_of_onnx, source_of
from ortfuzz.fuzz.cause.severity import of_symptom
from ortfuzz.fuzz.cause.titles import clauses
from ortfuzz.fuzz.providers.cuda import CUDA


def summary(finding: Finding, cuda: str | None) -> dict[str, Any]:
    symptom = finding.symptom
    return {
        "id": finding.id,
        "title": finding.title,
        "kind": symptom.kind.value,
        "message": symptom.named or symptom.message,
        "optimizers": list(finding.optimizers),
        "provider": symptom.target.provider,
        "level": symptom.target.level,
        "cuda": cuda if symptom.target.provider == CUDA.name else None,
        "confidence": symptom.confidence,
        "doubt": symptom.doubt or None,
        "operator": finding.kernel,
        "conditions": None if finding.conditions is None else clauses(finding),
        "severity": of_symptom(symptom).value,
        "frames": [asdict(each) for each in symptom.frames],
        "source": source.file if (source := source_of(finding)) else None,
        "onnx_part": part_of_onnx(finding) or None,
        "sanitizer_report": symptom.report or None,
        "path": None,
    }
