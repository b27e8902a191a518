"""Says whether a model is fine, is itself at fault, or shows a bug in ORT."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import StrEnum

from ortfuzz.fuzz.examine.blame import blame
from ortfuzz.fuzz.examine.confirm import reproductions
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.examine.grid import grid
from ortfuzz.fuzz.examine.standing import Standing, reached_cuda, standing
from ortfuzz.fuzz.reduce.description import outline
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.oracles import signatures
from ortfuzz.oracles.arbiter import Ruling
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import Finding
from ortfuzz.oracles.outcome import Status
from ortfuzz.oracles.registry import distinct_bugs, symptoms

_SMALL_NODES = 200


class Fault(StrEnum):
    NONE = "none"
    ORT = "ort"
    MODEL = "model"
    UNKNOWN = "unknown"

    @property
    def exit_status(self) -> int:
        return {Fault.NONE: 0, Fault.ORT: 1, Fault.MODEL: 2, Fault.UNKNOWN: 125}[self]


@dataclass
class Diagnosis:
    fault: Fault
    verdict: str
    grid: dict[str, dict[str, str]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def diagnose(examiner: Examiner, case: Case, *, invented: bool = False) -> Diagnosis:
    """`invented` says that the feeds are ours, so that a failure to run is not the user's fault."""
    small = len(case.model.graph.node) <= _SMALL_NODES and case.path is None
    evidence = examiner.examine(replace(case, feeds=None) if case.path else case, every_level=small)
    seen = distinct_bugs(symptoms(evidence))
    confirmed = [each for each in seen if any(reproductions(examiner, evidence.case, each, 1)[0] for _ in range(3))]
    findings = [
        replace(blame(examiner, evidence.case, each), outline=outline(case.model) if small else "")
        for each in confirmed
    ]
    if findings:
        return Diagnosis(Fault.ORT, "ONNX Runtime is at fault.", grid(evidence), findings)
    if seen:
        return Diagnosis(
            Fault.UNKNOWN, f"A failure did not come back in fresh workers: {seen[0].message}", grid(evidence)
        )
    return Diagnosis(*_without_findings(evidence, invented), grid(evidence))


def _without_findings(evidence: Evidence, invented: bool) -> tuple[Fault, str]:
    failures = [each for each in evidence.baselines.values() if each.status is not Status.OK]
    failure = failures[0].message if failures else ""
    unsupported = all(each.status is not Status.ERROR or signatures.is_unsupported(each.message) for each in failures)
    if not any(each.loaded for each in evidence.baselines.values()):
        if unsupported:
            return Fault.UNKNOWN, f"This build cannot load the model even unoptimized, so it can't tell: {failure}"
        return Fault.MODEL, f"The model or its options are at fault; it does not load even unoptimized: {failure}"
    off_cuda = "cuda" in evidence.baselines and not reached_cuda(evidence)
    cuda = " None of its nodes was placed on CUDA." * off_cuda
    state, broken = standing(evidence), evidence.reference_error
    if evidence.case.feeds is None or state is Standing.LOADED:
        return Fault.NONE, f"It loads at every level. It was not run, so its results are untested.{cuda}"
    if invented and (not state.valid or evidence.meaningless):
        return _without_inputs(evidence, failure)
    if isinstance(broken, InvalidGraph) or (state is Standing.INVALID and not unsupported):
        breach = broken if isinstance(broken, InvalidGraph) else failure
        return Fault.MODEL, f"The model or its inputs are at fault: {breach}"
    if not state.valid:
        return Fault.UNKNOWN, f"This build cannot run the model even unoptimized, so it can't tell: {failure}"
    if state is Standing.UNJUDGED:
        unstable = any(each and each.ruling is Ruling.UNSTABLE for each in evidence.judgements.values())
        reason = "they change with the last bit of the inputs" if unstable or not broken else broken
        return Fault.UNKNOWN, f"It loads and runs at every level, but its results cannot be judged: {reason}."
    return Fault.NONE, f"Clean: every level gives the right result.{cuda}"


def _without_inputs(evidence: Evidence, failure: str) -> tuple[Fault, str]:
    """The inputs that were invented give no result, or none that is defined."""
    if refused := next((each for each, _ in evidence.optimized() if not each.loaded), None):
        doubt = "It does not load optimized, nor run unoptimized with invented inputs, so it may be invalid"
        return Fault.UNKNOWN, f"{doubt}; give --inputs. ({refused.message})"
    if failure or isinstance(evidence.reference_error, InvalidGraph):
        reason = f"invented inputs do not suit it; give --inputs. ({failure or evidence.reference_error})"
        return Fault.NONE, f"It loads at every level. Its results are untested, since {reason}"
    return Fault.NONE, f"It loads and runs at every level. Its results are untested: {evidence.reference_error}."
