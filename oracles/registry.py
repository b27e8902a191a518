"""Every oracle, and the symptoms that they see together."""

from collections.abc import Callable, Iterator

from ortfuzz.oracles.crash import crashes
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import Symptom
from ortfuzz.oracles.hang import hangs
from ortfuzz.oracles.load_failure import load_failures
from ortfuzz.oracles.mismatch import mismatches
from ortfuzz.oracles.outcome import LEVELS
from ortfuzz.oracles.run_failure import run_failures
from ortfuzz.oracles.workspace import broken_promises

ORACLES: tuple[Callable[[Evidence], Iterator[Symptom]], ...] = (
    crashes,
    hangs,
    load_failures,
    run_failures,
    mismatches,
    broken_promises,
)


def symptoms(evidence: Evidence) -> list[Symptom]:
    """Each distinct symptom of each provider, at the lowest level that shows it. The CPU's come first."""
    seen = [symptom for oracle in ORACLES for symptom in oracle(evidence)]
    distinct: list[Symptom] = []
    for symptom in sorted(seen, key=lambda each: (each.target.provider, LEVELS.index(each.target.level))):
        if not any(symptom.target.provider == other.target.provider and symptom.resembles(other) for other in distinct):
            distinct.append(symptom)
    return distinct


def distinct_bugs(seen: list[Symptom]) -> list[Symptom]:
    """An optimizer that serves both providers fails alike on each, and one look at it is enough."""
    return [
        symptom
        for at, symptom in enumerate(seen)
        if not any(
            other.optimized and (other.kind, other.target.level) == (symptom.kind, symptom.target.level)
            for other in seen[:at]
        )
    ]
