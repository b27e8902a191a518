"""Sessions that crash, hang, or fail to load or to run. Which of these are no bug is for the excuses to say."""

from collections.abc import Iterator
from dataclasses import replace

from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import REFERENCE_ALONE, Kind, Symptom
from ortfuzz.oracles.outcome import Outcome, Status


def failures(evidence: Evidence) -> Iterator[Symptom]:
    sessions = [*evidence.outcomes.values(), *evidence.previous.values()]
    for target, outcome in evidence.outcomes.items():
        baseline = evidence.outcomes.get(target.baseline)
        if outcome.status is not Status.OK and baseline and (outcome is baseline or _differs(outcome, baseline)):
            refused = outcome is baseline and outcome.status is Status.ERROR
            # That the model is valid then rests on our own reading of the spec.
            alone = refused and all(each.outputs is None or each.evaluated_by for each in sessions)
            yield replace(symptom_of(outcome), witness=REFERENCE_ALONE * alone)


def symptom_of(failed: Outcome) -> Symptom:
    refusal = Kind.RUN_FAILURE if failed.loaded else Kind.LOAD_FAILURE
    kind = {Status.CRASH: Kind.CRASH, Status.HANG: Kind.HANG}.get(failed.status, refusal)
    return Symptom(kind, failed.target, failed.message, at_load=not failed.loaded)


def _differs(optimized: Outcome, baseline: Outcome) -> bool:
    """Whether optimizing made things worse. It must not kill the process even where the model is refused."""
    if optimized.status is not Status.ERROR:
        return optimized.status is not baseline.status
    return baseline.status is Status.OK or (baseline.loaded and not optimized.loaded)
