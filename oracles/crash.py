"""A signal, an exit or a memory blow-up in ORT, and its cousin the hang."""

from collections.abc import Iterator

from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import Kind, Symptom
from ortfuzz.oracles.outcome import Status

_SMALL_BYTES = 1 << 16


def deaths(evidence: Evidence, status: Status, kind: Kind) -> Iterator[Symptom]:
    for target, outcome in evidence.outcomes.items():
        baseline = evidence.outcomes.get(target.baseline)
        if outcome.status is not status or baseline is None:
            continue
        if outcome is not baseline:
            # Optimizing must not kill the process even where the unoptimized model is refused.
            counts = baseline.status is not status and (not outcome.loaded or evidence.should_run(baseline))
        else:
            # Kernels trust some of their inputs, so a death in a run counts only if the feeds are known to be good.
            counts = not outcome.loaded or evidence.arbiter is not None
            # A large model may simply need more time or memory than it was given.
            exhausted = status is Status.HANG or outcome.message.startswith("memory")
            counts = counts and not (exhausted and (evidence.case.path or len(evidence.case.serialized) > _SMALL_BYTES))
        if counts:
            yield Symptom(kind, target, outcome.message, at_load=not outcome.loaded)


def crashes(evidence: Evidence) -> Iterator[Symptom]:
    return deaths(evidence, Status.CRASH, Kind.CRASH)
