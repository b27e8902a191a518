"""Asks another build, or the same one on another day, about a finding that is already known."""

from dataclasses import dataclass, replace
from enum import StrEnum

from ortfuzz.fuzz.examine.confirm import tries_for
from ortfuzz.fuzz.examine.examiner import Examiner, Verdict
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.feeds import invent_feeds
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import Finding, Kind, Symptom
from ortfuzz.oracles.mismatch import judged
from ortfuzz.oracles.optimizers import hosts
from ortfuzz.oracles.outcome import Status
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.signatures import is_shape_conflict, loses_value, same, signature
from ortfuzz.oracles.workspace import rulings


class Result(StrEnum):
    SAME = "same bug"
    OTHER = "another failure"
    CLEAN = "clean"
    NOT_FIRED = "clean, the optimizer does not fire"
    UNSUPPORTED = "unsupported"
    UNUSABLE = "unusable build"

    @property
    def verdict(self) -> Verdict:
        if self is Result.SAME:
            return Verdict.YES
        return Verdict.NO if self in (Result.CLEAN, Result.NOT_FIRED) else Verdict.UNKNOWN


@dataclass(frozen=True)
class Recheck:
    result: Result
    detail: str = ""
    symptom: Symptom | None = None


def recheck(examiner: Examiner, case: Case, finding: Finding, found_with: str | None = None, tries: int = 1) -> Recheck:
    """`found_with` is the CUDA mode that showed the finding. A clean result has to hold `tries` times."""
    runtime, wanted = examiner.runtime, finding.symptom
    if wanted.target.provider not in runtime.providers:
        return Recheck(Result.UNSUPPORTED, f"it needs CUDA, and {runtime.why_off}")
    in_a_kernel = not wanted.optimized and not wanted.at_load and wanted.kind is not Kind.WORKSPACE
    if examiner.is_dry(wanted.target) and in_a_kernel and found_with != "dry":
        return Recheck(Result.UNSUPPORTED, "it needs a GPU")
    answer = _once(examiner, case, finding)
    for _ in range(tries - 1):
        if answer.result.verdict is not Verdict.NO:
            break
        examiner.harness.refresh()
        answer = _once(examiner, case, finding)
    if (
        examiner.is_dry(wanted.target)
        and found_with == "gpu"
        and not wanted.at_load
        and answer.result is not Result.SAME
    ):
        # A fused CUDA kernel can be at fault where the fused graph is right.
        known_to_dry = answer.result is Result.NOT_FIRED
        return (
            answer if known_to_dry else Recheck(Result.UNSUPPORTED, "it does not show under dry CUDA; it needs a GPU")
        )
    return answer


def recheck_crasher(examiner: Examiner, crasher: Crasher) -> Recheck:
    return recheck(
        examiner, crasher.case, crasher.finding, crasher.record.found_with, tries_for(*crasher.record.reproduced)
    )


def _once(examiner: Examiner, case: Case, finding: Finding) -> Recheck:
    wanted = finding.symptom
    evidence = examiner.examine(case if wanted.needs_inputs else replace(case, feeds=None))
    seen = [each for each in symptoms(evidence) if each.target.provider == wanted.target.provider]
    culprits = finding.optimizers
    for symptom in seen:
        alike = symptom.resembles(wanted, loosely=True)
        # Optimizers are renamed and split between releases, so only a wrong result or a crash needs its culprit proved.
        worded = alike and wanted.kind not in (Kind.MISMATCH, Kind.CRASH)
        if (
            worded
            or (alike and not culprits)
            or (symptom.optimized and culprits and _avoided(examiner, case, symptom, finding, alike))
        ):
            return Recheck(Result.SAME, symptom.message, symptom)
    if seen:
        return Recheck(Result.OTHER, seen[0].message, seen[0])
    if _fails_alone_as_before(evidence, wanted):
        return Recheck(Result.SAME, evidence.baselines[wanted.target.provider].message, wanted)
    if reason := _untestable(evidence, wanted):
        return Recheck(Result.UNSUPPORTED, reason)
    if later := _at_run_time(examiner, case, finding):
        return Recheck(Result.SAME, later.message, later)
    fired = {
        name
        for target, each in evidence.outcomes.items()
        if target.provider == wanted.target.provider
        for name in each.fired
    }
    silent = culprits and fired.isdisjoint(hosts(culprits[0]))
    return Recheck(Result.NOT_FIRED if silent else Result.CLEAN)


def _fails_alone_as_before(evidence: Evidence, wanted: Symptom) -> bool:
    """It took a second provider to show that the model should run. It takes none to see the same error again."""
    baseline = evidence.baselines[wanted.target.provider]
    unoptimized = wanted.kind is Kind.RUN_FAILURE and not wanted.optimized
    return unoptimized and baseline.status is Status.ERROR and same(signature(baseline.message), wanted.signature)


def _at_run_time(examiner: Examiner, case: Case, finding: Finding) -> Symptom | None:
    """A broken graph that one release refuses to load, another may load and then fail on."""
    wanted = finding.symptom
    if not (
        wanted.at_load and finding.optimizers and (is_shape_conflict(wanted.message) or loses_value(wanted.message))
    ):
        return None
    try:
        fed = case if case.feeds is not None else replace(case, feeds=invent_feeds(case.model, {})[0])
    except InvalidGraph:
        return None
    seen = (each for each in symptoms(examiner.examine(fed)) if each.target.provider == wanted.target.provider)
    return next((each for each in seen if each.optimized and _avoided(examiner, fed, each, finding, False)), None)


def _avoided(examiner: Examiner, case: Case, symptom: Symptom, finding: Finding, alike: bool) -> bool:
    """Whether the finding's optimizers are behind a symptom.

    A bug can be a wrong shape in one release, an error in the next.
    """
    both = symptom, finding.symptom
    related = (
        not any(each.at_load for each in both)
        or all(each.effect == "miscomputes" for each in both)
        or all(loses_value(each.message) for each in both)
    )
    return (alike or related) and examiner.ask(case, symptom, finding.optimizers).verdict is Verdict.NO


def _untestable(evidence: Evidence, wanted: Symptom) -> str:
    baseline = evidence.baselines[wanted.target.provider]
    if wanted.kind is Kind.WORKSPACE:
        return "" if wanted.signature in rulings(evidence) else "this workspace rule is not applicable here"
    if baseline.status is not Status.OK:
        return signature(baseline.message) if baseline.loaded else baseline.message
    if wanted.target.provider == "cuda" and "cuda" not in baseline.placement:
        return "this build places none of its nodes on CUDA"
    outcomes = [each for each in evidence.outcomes.values() if each.target.provider == wanted.target.provider]
    ran = [each for each in outcomes if each.outputs is not None or each.evaluated_by]
    if wanted.kind is Kind.MISMATCH and any(
        judged(evidence, each) is None for each in ran if evidence.arbiter or each is not baseline
    ):
        return "its results cannot be judged"
    return ""


def is_new_since(old: Examiner, case: Case, finding: Finding) -> bool:
    """Whether an older build is free of a finding. One that cannot load the case is free of it too."""
    return recheck(old, case, finding).result is not Result.SAME
