"""A session that passes its deadline."""

from collections.abc import Iterator

from ortfuzz.oracles.crash import deaths
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import Kind, Symptom
from ortfuzz.oracles.outcome import Status


def hangs(evidence: Evidence) -> Iterator[Symptom]:
    return deaths(evidence, Status.HANG, Kind.HANG)
