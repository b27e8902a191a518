"""Says whether a model is fine, is itself at fault, or shows a bug in ORT."""

from __future__ import annotations

import contextlib
import logging
from collections import Counter
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from ortfuzz.fuzz.bug import Bug
from ortfuzz.fuzz.investigate.by_regions import Regional, by_regions, has_regions
from ortfuzz.fuzz.investigate.description import outline
from ortfuzz.fuzz.investigate.investigator import DESCRIBED_NODES, NOT_AGAIN, Investigator
from ortfuzz.fuzz.investigate.isolate import Sighting
from ortfuzz.fuzz.investigate.stepping import stepped
from ortfuzz.fuzz.regions.place import Place
from ortfuzz.fuzz.regions.randomness import fed_operators
from ortfuzz.fuzz.regions.survey import Inconclusive
from ortfuzz.generators.case import Case
from ortfuzz.oracles.assessment import Assessment, assess, grid
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import Finding, Symptom
from ortfuzz.oracles.identity import same_symptom
from ortfuzz.oracles.outcome import HOST, Status, Verdict
from ortfuzz.oracles.registry import sightings

log = logging.getLogger(__name__)

_LISTED_OUTPUTS = 4
_SMALL_BYTES = 16 << 20


class Fault(StrEnum):
    """A verdict, as the public interface spells it."""

    NONE = "none"
    ORT = "ort"
    MODEL = "model"
    UNKNOWN = "unknown"

    @classmethod
    def of(cls, verdict: Verdict) -> Fault:
        return {Verdict.CLEAN: cls.NONE, Verdict.FAILS: cls.ORT, Verdict.INVALID: cls.MODEL}.get(verdict, cls.UNKNOWN)

    @property
    def exit_status(self) -> int:
        return {Fault.NONE: 0, Fault.ORT: 1, Fault.MODEL: 2, Fault.UNKNOWN: 125}[self]


@dataclass
class Diagnosis:
    """`bugs` are not shrunk. `discarded` counts the symptoms that were let go, by reason.

    `steps` names those that the model was taken through, each on its own. `places` are by the id of a finding.
    """

    assessment: Assessment
    grid: dict[str, dict[str, str]] = field(default_factory=dict)
    bugs: list[Bug] = field(default_factory=list)
    discarded: Counter[str] = field(default_factory=Counter)
    steps: list[str] = field(default_factory=list)
    places: dict[str, Place] = field(default_factory=dict)

    @property
    def fault(self) -> Fault:
        return Fault.of(self.assessment.verdict)

    @property
    def findings(self) -> list[Finding]:
        return [bug.finding for bug in self.bugs]

    @property
    def fails_to_load(self) -> bool:
        """Whether other inputs would make no difference."""
        refused = self.grid.get(HOST, {}).get("disable") in ("load fails", "unsupported")
        return refused or any(each.symptom.at_load for each in self.findings)

    @property
    def verdict(self) -> str:
        """In words."""
        reason, untested = self.assessment.reason, self.assessment.untested
        witnesses = "; ".join(f"{who} on {_listed(names)}" for who, names in self.assessment.witnesses.items())
        gaps = "".join(f" Untested: {what} ({why[:200]})." for what, why in list(untested.items())[:_LISTED_OUTPUTS])
        return {
            Verdict.FAILS: "ONNX Runtime is at fault.",
            Verdict.CLEAN: f"Clean: every level agrees with {witnesses}.{f' {reason}' * bool(reason)}{gaps}",
            Verdict.INVALID: f"The model, its inputs or its options are at fault: {reason}",
            Verdict.UNSUPPORTED: f"Unsupported by this build, so it can't tell: {reason}",
            Verdict.UNJUDGED: f"Unjudged: {reason}",
        }[self.assessment.verdict]

    def summary(self) -> dict[str, Any]:
        evidence = {"witnesses": self.assessment.witnesses, "untested": self.assessment.untested, "grid": self.grid}
        return {
            "fault": self.fault.value,
            "verdict": self.verdict,
            **evidence,
            "steps": self.steps,
            "discarded": dict(self.discarded),
        }


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names)) if len(names) <= _LISTED_OUTPUTS else f"{len(names)} outputs"


def diagnose(investigator: Investigator, case: Case, *, invented: bool = False) -> Diagnosis:
    """`invented` says that the feeds are ours, so that a rule that they break is not the user's fault."""
    small = len(case.model.graph.node) <= DESCRIBED_NODES and case.path is None and case.nbytes <= _SMALL_BYTES
    if not small and has_regions(case):
        log.info("the model is large, so it is judged region by region")
        try:
            return _of_regions(investigator, by_regions(investigator, case))
        except Inconclusive as reason:
            log.info("%s, so it is judged as a whole", reason)
    whole = _as_a_whole(investigator, case, small, invented)
    unjudged = whole.assessment.verdict is Verdict.UNJUDGED and not investigator.discarded[NOT_AGAIN]
    if small and has_regions(case) and not whole.bugs and (unjudged or fed_operators(case)):
        # A model that amplifies rounding, or draws random numbers, can still be judged in its parts.
        with contextlib.suppress(Inconclusive):
            regional = by_regions(investigator, case)
            if regional.bugs or (unjudged and regional.complete):
                return replace(_of_regions(investigator, regional), steps=whole.steps)
    return whole


def _of_regions(investigator: Investigator, found: Regional) -> Diagnosis:
    return Diagnosis(found.assessment, found.grid, found.bugs, investigator.discarded, places=found.places)


def _as_a_whole(investigator: Investigator, case: Case, small: bool, invented: bool) -> Diagnosis:
    evidence = investigator.examiner.examine(case, every_level=small)
    diagnosis = Diagnosis(Assessment(Verdict.FAILS), grid(evidence), discarded=investigator.discarded)
    missed, seen = investigator.discarded[NOT_AGAIN], sightings(evidence, investigator.discarded)
    _explain(investigator, diagnosis, evidence, seen, small)
    refused: dict[str, str] = {}
    if small and not seen:
        seen, refused = _take_steps(investigator, diagnosis, evidence)
    if diagnosis.bugs:
        return diagnosis
    if investigator.discarded[NOT_AGAIN] > missed:
        assessment = Assessment(Verdict.UNJUDGED, f"a failure did not come back in fresh workers: {seen[0].message}")
    else:
        assessment = Assessment(Verdict.UNSUPPORTED, seen[0].message) if seen else assess(evidence)
    if invented and assessment.verdict is Verdict.INVALID and any(each.loaded for each in evidence.baselines.values()):
        assessment = Assessment(
            Verdict.UNJUDGED, f"invented inputs do not suit it; give --inputs. ({assessment.reason})"
        )
    return replace(diagnosis, assessment=replace(assessment, untested={**assessment.untested, **refused}))


def _explain(
    investigator: Investigator, diagnosis: Diagnosis, evidence: Evidence, seen: list[Symptom], small: bool
) -> None:
    for bug in filter(None, (investigator.explain(Sighting(evidence.case, each)) for each in seen)):
        bug.finding = replace(bug.finding, outline=outline(evidence.case.model) if small else "")
        if not diagnosis.bugs:
            diagnosis.grid = grid(evidence)
        if all(bug.finding.id != each.id for each in diagnosis.findings):
            diagnosis.bugs.append(bug)


def _take_steps(
    investigator: Investigator, diagnosis: Diagnosis, plain: Evidence
) -> tuple[list[Symptom], dict[str, str]]:
    """Returns the symptoms that were seen, and why ORT refused the steps that it did, where that is no bug."""
    seen: list[Symptom] = []
    refused: dict[str, str] = {}
    for name, evidence in stepped(investigator.examiner, plain):
        diagnosis.steps.append(name)
        if evidence is None:
            continue
        symptoms = sightings(evidence, investigator.discarded)
        # Steps overlap: an output that is never written shows under several, and is one bug.
        fresh = [each for each in symptoms if not any(_alike(each, known.symptom) for known in diagnosis.findings)]
        _explain(investigator, diagnosis, evidence, fresh, True)
        seen += symptoms
        if not symptoms and (reason := _refusal(plain, evidence)):
            refused[f"the step {name!r}"] = reason
    return seen, refused


def _alike(first: Symptom, second: Symptom) -> bool:
    return same_symptom(first, second) and (first.output, first.target.provider) == (
        second.output,
        second.target.provider,
    )


def _refusal(plain: Evidence, after: Evidence) -> str:
    worked = {target for target, each in plain.outcomes.items() if each.status is Status.OK}
    failed = (each for target, each in after.outcomes.items() if target in worked and each.status is not Status.OK)
    return next((each.message for each in failed), "")
