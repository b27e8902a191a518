"""A model that runs unoptimized, or on the other provider, and fails to run otherwise."""

from collections.abc import Iterator

from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import Kind, Symptom
from ortfuzz.oracles.outcome import Outcome, Status
from ortfuzz.oracles.signatures import is_unsupported


def _failed(outcome: Outcome) -> bool:
    return outcome.status is Status.ERROR and outcome.loaded


def run_failures(evidence: Evidence) -> Iterator[Symptom]:
    for provider, baseline in evidence.baselines.items():
        # INVALID_ARGUMENT is how a kernel declares a limit of its own.
        declined = is_unsupported(baseline.message) or "INVALID_ARGUMENT" in baseline.message
        unexplained = _failed(baseline) and not declined
        ran_before = provider in evidence.previous and evidence.previous[provider].outputs is not None
        if evidence.arbiter and (
            (unexplained and evidence.runs_elsewhere(provider)) or (ran_before and _failed(baseline))
        ):
            yield Symptom(Kind.RUN_FAILURE, baseline.target, baseline.message)
    for outcome, baseline in evidence.optimized():
        if _failed(outcome) and evidence.should_run(baseline):
            yield Symptom(Kind.RUN_FAILURE, outcome.target, outcome.message)
