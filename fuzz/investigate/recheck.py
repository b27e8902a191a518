"""Asks another build, or the same one on another day, about a bug that is already known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ortfuzz.fuzz.cause.bug import CLEAN, CLEAN_UNFIRED, SAME_BUG, Bug, Setup
from ortfuzz.fuzz.cause.confirm import passes_needed
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.known import with_inputs
from ortfuzz.fuzz.examine.examiner import Answer, Examiner
from ortfuzz.fuzz.harness.processor import machine_of, processor
from ortfuzz.fuzz.investigate.control import setup_of, why_unproven
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.generators.case import Case
from ortfuzz.generators.refusals import why_refused
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.likeness import may_move_to_run_time, same_damage, same_symptom, same_words
from ortfuzz.oracles.optimizers import hosts
from ortfuzz.oracles.outcome import HOST, Status, Verdict, Witness
from ortfuzz.oracles.registry import screened, symptoms
from ortfuzz.oracles.signatures import signature
from ortfuzz.oracles.symptom import CONTRASTS, Kind, Symptom
from ortfuzz.oracles.witnesses import judged, witness_value
from ortfuzz.oracles.workspace import rulings


@dataclass(frozen=True)
class Recheck:
    """UNJUDGED means that another failure is in the way, and INVALID that the build is unusable.

    It is `unproven`, and UNSUPPORTED, if the bug does not show and nothing says that it could have shown.
    `shown_on` is where it failed.
    """

    verdict: Verdict
    detail: str = ""
    symptom: Symptom | None = None
    fires: bool = True
    unproven: bool = False
    shown_on: Setup | None = None

    @classmethod
    def of_result(cls, result: str) -> "Recheck | None":
        """From the words that a crasher stores. None for a build that was not tested."""
        answers = [cls(verdict, fires=fires) for verdict in Verdict for fires in (True, False)]
        answers.append(cls(Verdict.UNSUPPORTED, unproven=True))
        return next((each for each in answers if each.result == result), None)

    @property
    def result(self) -> str:
        return {
            Verdict.FAILS: SAME_BUG,
            Verdict.CLEAN: CLEAN if self.fires else CLEAN_UNFIRED,
            Verdict.UNJUDGED: "another failure",
            Verdict.UNSUPPORTED: "passes, but may not show here" if self.unproven else "unsupported",
            Verdict.INVALID: "unusable build",
        }[self.verdict]


def recheck(examiner: Examiner, bug: Bug, shown_on: Sequence[Setup] = ()) -> Recheck:
    """It is clean only where it could have failed. `shown_on` adds to the places that its record has."""
    answer = _in_fresh_workers(examiner, bug)
    if answer.verdict is Verdict.FAILS:
        return replace(answer, shown_on=setup_of(examiner.runtime, bug.finding.symptom.target.provider))
    if answer.verdict is not Verdict.CLEAN:
        return answer
    known = [bug.record.found_on, *shown_on, *_bad_releases(bug)]
    doubt = why_unproven(examiner.runtime, bug, known, lambda control: shows(control, bug), fires=answer.fires)
    return Recheck(Verdict.UNSUPPORTED, doubt, unproven=True) if doubt else answer


def shows_at_once(examiner: Examiner, bug: Bug) -> Recheck | None:
    """From the worker as it is, and the fewest sessions. None is no answer."""
    wanted = bug.finding.symptom
    if why_refused(bug.case) or not (answer := _asked(examiner, bug.case, bug.finding)[1]):
        return None
    return replace(answer, shown_on=setup_of(examiner.runtime, wanted.target.provider))


def shows(examiner: Examiner, bug: Bug) -> bool:
    return _in_fresh_workers(examiner, bug).verdict is Verdict.FAILS


def _bad_releases(bug: Bug) -> list[Setup]:
    """The newest first."""
    bad = (version for version, shown in reversed(bug.record.shown_by_release.items()) if shown)
    return [Setup(f"{bug.recorded_flavour}@{version}") for version in bad]


def _in_fresh_workers(examiner: Examiner, bug: Bug) -> Recheck:
    """Any answer but the same bug has to hold in several of them."""
    if reason := why_refused(bug.case):
        return Recheck(Verdict.UNSUPPORTED, f"it is not run: {reason}")
    runtime, wanted, found_with = examiner.runtime, bug.finding.symptom, bug.record.found_with
    if wanted.kind in CONTRASTS:
        return Recheck(Verdict.UNSUPPORTED, "it shows only against another session; `ortfuzz compare` tries that")
    if bug.record.emulated and machine_of(bug.record.processor) != machine_of(processor(runtime.build)):
        return Recheck(Verdict.UNSUPPORTED, f"it needs another kind of processor, or --processor {bug.record.emulated}")
    if wanted.target.provider not in runtime.providers:
        name = wanted.target.provider
        why = runtime.why_off if name == CUDA.name else f"--provider {name} was not given"
        return Recheck(Verdict.UNSUPPORTED, f"it needs {name.upper()}, and {why}")
    # A fused kernel can be at fault where the fused graph is right.
    may_need_gpu = not (examiner.runs_kernels(wanted.target) or wanted.at_load or found_with == "dry")
    if may_need_gpu and not wanted.optimized and wanted.kind is Kind.MISMATCH:
        return Recheck(Verdict.UNSUPPORTED, "it needs a GPU")
    answer = _once(examiner, bug.case, bug.finding)
    for _ in range(0 if may_need_gpu else passes_needed(runtime, bug.record)):
        if answer.verdict in (Verdict.FAILS, Verdict.UNSUPPORTED):
            break
        examiner.harness.refresh(wanted.target.provider)
        answer = _once(examiner, bug.case, bug.finding)
    if may_need_gpu and answer.verdict is not Verdict.FAILS and answer.fires:
        return Recheck(Verdict.UNSUPPORTED, "it does not show under dry CUDA; it needs a GPU")
    return answer


def _asked(examiner: Examiner, case: Case, finding: Finding) -> tuple[Answer, Recheck | None]:
    """Its own session goes first. Another would leave the right values in memory that it fails to write."""
    wanted = finding.symptom
    answer = examiner.ask(case if wanted.needs_inputs else replace(case, feeds=None, expected=None), wanted)
    if answer.symptom and _is_same(examiner, case, answer.symptom, finding):
        return answer, Recheck(Verdict.FAILS, answer.symptom.message, answer.symptom)
    return answer, None


def _once(examiner: Examiner, case: Case, finding: Finding) -> Recheck:
    wanted, culprits = finding.symptom, finding.optimizers
    answer, shown = _asked(examiner, case, finding)
    if shown:
        return shown
    # A session that was only loaded cannot stand in the whole matrix.
    only_loaded = wanted.at_load and answer.evidence.case.feeds is not None
    evidence = examiner.examine(answer.evidence.case if only_loaded else answer.evidence)
    own = [(each, excuse) for each, excuse in screened(evidence) if each.target.provider == wanted.target.provider]
    for symptom, excuse in own:
        # It may have taken a second provider to show that a refusal is a bug. It takes none to see it again.
        refused_alike = not wanted.optimized and same_symptom(symptom, wanted)
        if refused_alike or (not excuse and _is_same(examiner, case, symptom, finding)):
            return Recheck(Verdict.FAILS, symptom.message, symptom)
    if other := next((symptom for symptom, excuse in own if not excuse), None):
        return Recheck(Verdict.UNJUDGED, other.message, other)
    if reason := _untestable(evidence, wanted):
        return Recheck(Verdict.UNSUPPORTED, reason)
    if culprits and wanted.at_load and (later := _at_run_time(examiner, case, finding)):
        return later
    outcomes = (each for target, each in evidence.outcomes.items() if target.provider == wanted.target.provider)
    fired = {name for each in outcomes for name in each.fired}
    return Recheck(Verdict.CLEAN, fires=not culprits or not fired.isdisjoint(hosts(culprits[0])))


def _is_same(examiner: Examiner, case: Case, symptom: Symptom, finding: Finding) -> bool:
    alike = same_words(symptom, finding.symptom)
    # Optimizers are renamed and split between releases, so only a wrong result or a crash needs its culprit proved.
    if alike and not (finding.optimizers and symptom.kind in (Kind.MISMATCH, Kind.CRASH)):
        return True
    suspect = bool(finding.optimizers) and symptom.optimized and (alike or same_damage(symptom, finding.symptom))
    return suspect and examiner.ask(case, symptom, finding.optimizers).verdict is Verdict.CLEAN


def _at_run_time(examiner: Examiner, case: Case, finding: Finding) -> Recheck | None:
    """A graph that an optimizer has broken may load all the same, on a build that checks less."""
    fed, wanted = with_inputs(case), finding.symptom
    seen = [each for each in symptoms(examiner.examine(fed)) if each.target.provider == wanted.target.provider]
    may_move = may_move_to_run_time(wanted)
    for each in seen if may_move else ():
        if _is_same(examiner, fed, each, finding):
            return Recheck(Verdict.FAILS, each.message, each)
    others = (each for each in seen if each.optimized and (may_move or each.kind is Kind.CRASH))
    return next((Recheck(Verdict.UNJUDGED, each.message, each) for each in others), None)


def _untestable(evidence: Evidence, wanted: Symptom) -> str:
    provider, baseline = wanted.target.provider, evidence.baselines[wanted.target.provider]
    if wanted.kind is Kind.WORKSPACE:
        return "" if wanted.signature in rulings(evidence) else "this workspace rule is not applicable here"
    if baseline.status is not Status.OK:
        return signature(baseline.message) if baseline.loaded else baseline.message
    if provider != HOST and not baseline.placed:
        return f"this build places none of its nodes on {provider.upper()}"
    outcomes = [each for target, each in evidence.outcomes.items() if target.provider == provider]
    if failed := next((each for each in outcomes if each.status is not Status.OK), None):
        return failed.message
    judgements = [
        each for outcome in outcomes for name, each in judged(evidence, outcome).items() if name == wanted.output
    ]
    doubtful = any(each.witness and each.verdict is not Verdict.CLEAN for each in judgements)
    unwitnessed = judgements and not any(each.witness for each in judgements)
    # A witness from outside the build may be absent now.
    unwitnessed = unwitnessed or (
        wanted.rests_on in (Witness.OLDER_BUILD, Witness.GIVEN) and witness_value(evidence, wanted) is None
    )
    unevaluated = any(each.evaluated_by and each.outputs is None for each in outcomes)
    is_open = wanted.kind is Kind.MISMATCH and (doubtful or unwitnessed or unevaluated)
    return "its results cannot be judged" if is_open else ""
