"""Says whether a model is fine, is itself at fault, or shows a bug in ORT."""

from __future__ import annotations

import contextlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.cutting import can_be_cut, unconnected_parts
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.fuzz.investigate.by_regions import Regional, by_regions, has_regions
from ortfuzz.fuzz.investigate.comparison import differing_outputs
from ortfuzz.fuzz.investigate.description import DESCRIBED_NODES
from ortfuzz.fuzz.investigate.investigator import NOT_AGAIN, Investigator
from ortfuzz.fuzz.investigate.peeling import is_repeat, peel
from ortfuzz.fuzz.investigate.stepping import Stepped, take_steps, take_steps_at_once
from ortfuzz.fuzz.investigate.verdict import in_words, loss_summary
from ortfuzz.fuzz.regions.branches import with_taken_branch
from ortfuzz.fuzz.regions.place import Place
from ortfuzz.fuzz.regions.randomness import fed_operators
from ortfuzz.fuzz.regions.survey import Inconclusive
from ortfuzz.generators.case import Case
from ortfuzz.generators.declared_shapes import misdeclared, undeclared
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.steps import FOR_LARGE_MODELS
from ortfuzz.generators.tensor_type import Shape
from ortfuzz.generators.value import tensors_of
from ortfuzz.oracles.assessment import Assessment, assess
from ortfuzz.oracles.grid import Grid, grid, merged
from ortfuzz.oracles.outcome import HOST, Verdict
from ortfuzz.oracles.reference.tensor import Tensor
from ortfuzz.oracles.untested import untested_parts

log = logging.getLogger(__name__)

_SMALL_BYTES, _SMALL_ELEMENTS, _FEW_NODES = 16 << 20, 1 << 22, 16
_MOST_PARTS = 32
_NO_STEPS = {"the steps, such as a second run and threads": "the model is too large for them"}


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
    It is `partial` if the reference could not follow every node. `skipped` says why steps were not taken.
    """

    assessment: Assessment
    grid: Grid = field(default_factory=dict)
    bugs: list[Bug] = field(default_factory=list)
    discarded: Counter[str] = field(default_factory=Counter)
    steps: list[str] = field(default_factory=list)
    places: dict[str, Place] = field(default_factory=dict)
    partial: bool = False
    skipped: dict[str, str] = field(default_factory=dict)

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
        return in_words(self.assessment)

    def summary(self) -> dict[str, Any]:
        evidence = {"witnesses": self.assessment.witnesses, "untested": self.assessment.untested, "grid": self.grid}
        return {
            "fault": self.fault.value,
            "verdict": self.verdict,
            **evidence,
            "intended_losses": [loss_summary(each) for each in self.assessment.lost],
            "steps": self.steps,
            "discarded": dict(self.discarded),
        }


def diagnose(
    investigator: Investigator, case: Case, *, invented: bool = False, steps: Sequence[str] = FOR_LARGE_MODELS
) -> Diagnosis:
    """`invented` says that the feeds are ours, so that a rule that they break is not the user's fault.

    A large model is taken through `steps` alone.
    """
    shapes = _real_shapes(investigator, case)
    rule = misdeclared(case.model.graph, shapes)
    diagnosis = _with_its_parts(investigator, case) if is_small(case) else _of_large(investigator, case, steps)
    if rule and diagnosis.fault is Fault.NONE:
        remark = f"{diagnosis.assessment.reason} The model breaks a rule, which did no harm here: {rule}.".strip()
        diagnosis.assessment = replace(diagnosis.assessment, reason=remark)
    elif rule and diagnosis.fault is not Fault.MODEL:
        # ORT may rely on what is declared. Only what it also does to a model that declares no such thing counts.
        truthful = (
            None
            if case.path
            else diagnose(investigator, replace(case, model=undeclared(case.model, shapes)), steps=steps)
        )
        if truthful and truthful.fault is not Fault.NONE and (truthful.bugs or not diagnosis.bugs):
            diagnosis = truthful
        elif truthful or not any(each.symptom.at_load for each in diagnosis.findings):
            diagnosis = Diagnosis(Assessment(Verdict.INVALID, rule), diagnosis.grid, discarded=diagnosis.discarded)
    loads = any(row.get("disable") not in ("load fails", "unsupported") for row in diagnosis.grid.values())
    if invented and loads and diagnosis.fault is Fault.MODEL:
        reason = f"invented inputs do not suit it; give --inputs. ({diagnosis.assessment.reason})"
        diagnosis.assessment = Assessment(Verdict.UNJUDGED, reason)
    return diagnosis


def is_small(case: Case) -> bool:
    """The reference goes through a whole model several times, which takes seconds where its inner values are large."""
    count = len(case.model.graph.node)
    if count > DESCRIBED_NODES or case.path or case.nbytes > _SMALL_BYTES:
        return False
    return count <= _FEW_NODES or sum(abs(each.size) for each in case_types(case).types.values()) <= _SMALL_ELEMENTS


def _real_shapes(investigator: Investigator, case: Case) -> dict[str, Shape]:
    """Of the inputs, and in a small model's one run, of the values that the reference is sure of."""
    shapes = {name: array.shape for name, array in tensors_of(case.runs()[0]).items()}
    arbiter = investigator.examiner.evidence(case).arbiter if is_small(case) and not case.settings.carries else None
    values = arbiter.evaluation.values if arbiter and not arbiter.evaluation.gaps else {}
    computed = (name for node in case.model.graph.node for name in node.output if name in values)
    sure = (name for name in computed if isinstance(values[name], Tensor) and not values[name].arbitrary)
    return {name: values[name].values.shape for name in sure} | shapes


def _with_its_parts(investigator: Investigator, case: Case) -> Diagnosis:
    """Nodes that are not connected are judged apart too, so that nothing about one can hide a bug in another."""
    whole = _of_one(investigator, case)
    parts = unconnected_parts(case) if can_be_cut(case) else []
    quiet = replace(investigator, discarded=Counter())
    failing = [each for part in parts[:_MOST_PARTS] if (each := _of_one(quiet, part)).bugs]
    if not failing:
        return whole
    bugs: list[Bug] = []
    for bug in (bug for each in failing for bug in each.bugs):
        if not any(is_repeat(bug, earlier) for earlier in bugs):
            bugs.append(bug)
    bugs += [bug for bug in whole.bugs if all(bug.finding.place != each.finding.place for each in bugs)]
    places = {key: place for each in (whole, *failing) for key, place in each.places.items()}
    cells = merged(each.grid for each in (whole, *failing))
    return replace(whole, assessment=Assessment(Verdict.FAILS), grid=cells, bugs=bugs, places=places)


def _of_large(investigator: Investigator, case: Case, steps: Sequence[str]) -> Diagnosis:
    log.info("the model is large, so it is judged region by region")
    try:
        regional = (_by_its_branch(investigator, case) or by_regions(investigator, case)) if has_regions(case) else None
    except Inconclusive as reason:
        log.info("%s, so it is judged as a whole", reason)
        regional = None
    if regional is None:
        return _as_a_whole(investigator, case)
    if regional.bugs or regional.optimized is None or fed_operators(case):
        return _of_regions(investigator, regional, _NO_STEPS)
    stepped = take_steps_at_once(investigator, case, regional.optimized, steps)
    if stepped.bugs:
        cells = merged([regional.grid, *stepped.grids])
        return Diagnosis(Assessment(Verdict.FAILS), cells, stepped.bugs, investigator.discarded, stepped.taken)
    return replace(_of_regions(investigator, regional, stepped.skipped), steps=stepped.taken)


def _by_its_branch(investigator: Investigator, case: Case) -> Regional | None:
    """An If that holds a whole decoder would be one region. Its branch stands for it if the two give the same."""
    if (flat := with_taken_branch(case)) is None:
        return None
    with contextlib.suppress(Inconclusive):
        found = by_regions(investigator, flat[0])
        if found.optimized and found.optimized.outputs:
            real = investigator.examiner.harness.session(case, found.optimized.target, severity=ERRORS)
            if real.outputs and not differing_outputs(case, real.outputs, found.optimized.outputs):
                untested = {**found.assessment.untested, flat[1]: "no input is known to lead there"}
                return replace(found, assessment=replace(found.assessment, untested=untested), optimized=real)
    return None


def _of_one(investigator: Investigator, case: Case) -> Diagnosis:
    missed = investigator.discarded[NOT_AGAIN]
    whole = _as_a_whole(investigator, case)
    unjudged = whole.assessment.verdict is Verdict.UNJUDGED
    has_losses = whole.assessment.lost and len(case.model.graph.node) > _FEW_NODES
    in_doubt = unjudged or whole.partial or has_losses or fed_operators(case)
    if in_doubt and investigator.discarded[NOT_AGAIN] == missed and has_regions(case) and not whole.bugs:
        # A model that amplifies rounding, draws random numbers or has a node without a reference has other parts.
        with contextlib.suppress(Inconclusive):
            regional = by_regions(investigator, case)
            tells_more = unjudged or (has_losses and regional.assessment.lost)
            if regional.bugs or (tells_more and (regional.complete or whole.assessment.witnesses)):
                return replace(_of_regions(investigator, regional, whole.skipped), steps=whole.steps)
    return whole


def _of_regions(investigator: Investigator, found: Regional, skipped: dict[str, str]) -> Diagnosis:
    assessment = replace(found.assessment, untested=found.assessment.untested | skipped)
    return Diagnosis(assessment, found.grid, found.bugs, investigator.discarded, places=found.places)


def _as_a_whole(investigator: Investigator, case: Case) -> Diagnosis:
    small, missed = is_small(case), investigator.discarded[NOT_AGAIN]
    evidence = investigator.examiner.examine(case, every_level=small)
    peeled = peel(investigator, evidence)
    stepped = take_steps(investigator, evidence) if small and not peeled.seen else Stepped(skipped=_NO_STEPS)
    bugs, seen = peeled.bugs + stepped.bugs, peeled.seen + stepped.seen
    if bugs:
        assessment = Assessment(Verdict.FAILS)
    elif investigator.discarded[NOT_AGAIN] > missed:
        assessment = Assessment(Verdict.UNJUDGED, f"a failure did not come back in fresh workers: {seen[0].message}")
    else:
        assessment = Assessment(Verdict.UNSUPPORTED, seen[0].message) if seen else assess(peeled.telling)
    if assessment.verdict is Verdict.CLEAN:
        assessment = replace(assessment, untested=untested_parts(evidence) | assessment.untested | stepped.skipped)
    cells, partial = merged([grid(evidence), *stepped.grids]), not evidence.sound
    return Diagnosis(assessment, cells, bugs, investigator.discarded, stepped.taken, {}, partial, stepped.skipped)
