"""Sessions that crash, hang, or fail to load or to run. Which of these are no bug is for the excuses to say."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ortfuzz.oracles import doubt
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import Outcome, Status, Witness
from ortfuzz.oracles.signatures import same
from ortfuzz.oracles.symptom import Kind, Symptom


def failures(evidence: Evidence) -> Iterator[Symptom]:
    for target, outcome in evidence.outcomes.items():
        baseline = evidence.outcomes.get(target.baseline)
        if outcome.status is Status.OK or not baseline or not (outcome is baseline or differs(outcome, baseline)):
            continue
        symptom = symptom_of(outcome)
        if _is_due_to_steps(evidence, outcome):
            yield replace(symptom, witnesses=(Witness.WITHOUT_STEPS,))
        elif not is_worse(outcome, baseline) and _never_ran(evidence) and not _dies_at_load(outcome):
            yield replace(symptom, doubt=doubt.about_failure(evidence, symptom))
        else:
            yield symptom


def symptom_of(failed: Outcome) -> Symptom:
    refusal = Kind.RUN_FAILURE if failed.loaded else Kind.LOAD_FAILURE
    kind = {Status.CRASH: Kind.CRASH, Status.HANG: Kind.HANG}.get(failed.status, refusal)
    symptom = partial(Symptom, kind, failed.target, failed.message, at_load=not failed.loaded)
    return symptom(stack=failed.stack, report=failed.report, fatal=failed.lost_worker)


def is_worse(optimized: Outcome, baseline: Outcome) -> bool:
    """Whether optimizing made things worse. It must not kill the process even where the model is refused."""
    if optimized.status is not Status.ERROR:
        return optimized.status is not baseline.status
    return baseline.status is Status.OK or (baseline.loaded and not optimized.loaded)


def differs(optimized: Outcome, baseline: Outcome) -> bool:
    return is_worse(optimized, baseline) or not same(symptom_of(optimized).words, symptom_of(baseline).words)


def _is_due_to_steps(evidence: Evidence, failed: Outcome) -> bool:
    plain = evidence.without_steps.get(failed.target)
    return plain is not None and (plain.status is Status.OK or (plain.loaded and not failed.loaded))


def _dies_at_load(failed: Outcome) -> bool:
    """No model gives ORT leave to do that."""
    return not (failed.loaded or failed.refused)


def _never_ran(evidence: Evidence) -> bool:
    sessions = [*evidence.outcomes.values(), *evidence.previous.values()]
    return all(each.outputs is None or each.evaluated_by for each in sessions)
