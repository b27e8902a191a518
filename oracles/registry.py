"""Every oracle, and the symptoms that they see together."""

from collections import Counter
from collections.abc import Callable, Iterator

from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.excuses import INTENDED, OVERRULED, Excuse, excuse_for
from ortfuzz.oracles.failure import failures
from ortfuzz.oracles.likeness import same_symptom
from ortfuzz.oracles.mismatch import mismatches
from ortfuzz.oracles.outcome import HOST, LEVELS, Verdict
from ortfuzz.oracles.symptom import REFUSALS, Symptom
from ortfuzz.oracles.witnesses import judged, overrules_reference
from ortfuzz.oracles.workspace import broken_promises

ORACLES: tuple[Callable[[Evidence], Iterator[Symptom]], ...] = (failures, mismatches, broken_promises)


def screened(evidence: Evidence) -> list[tuple[Symptom, Excuse | None]]:
    """Each distinct symptom of each provider, at the lowest level that shows it. The host's come first."""

    def order(symptom: Symptom) -> tuple[bool, int]:
        return symptom.target.provider != HOST, LEVELS.index(symptom.target.level)

    distinct: list[tuple[Symptom, Excuse | None]] = []
    for symptom in sorted((symptom for oracle in ORACLES for symptom in oracle(evidence)), key=order):
        earlier = (other for other, _ in distinct if other.target.provider == symptom.target.provider)
        if not any(same_symptom(symptom, other) and symptom.output == other.output for other in earlier):
            distinct.append((symptom, excuse_for(symptom, evidence)))
    return distinct


def symptoms(evidence: Evidence) -> list[Symptom]:
    return [symptom for symptom, excuse in screened(evidence) if excuse is None]


def sightings(evidence: Evidence, discarded: Counter[str]) -> list[Symptom]:
    """The symptoms to investigate. Those that are excused are counted in `discarded`."""
    seen: list[Symptom] = []
    for symptom, excuse in screened(evidence):
        if excuse:
            discarded[excuse.name] += 1
        # Code that serves two providers fails alike on each, and one look at it is enough.
        elif not any(_repeats(symptom, other) for other in seen):
            seen.append(symptom)
    judgements = (each for outcome in evidence.outcomes.values() for each in judged(evidence, outcome).values())
    if any(each.intended and each.verdict is Verdict.CLEAN for each in judgements):
        discarded[INTENDED.name] += 1
    if evidence.given and any(overrules_reference(evidence, outcome) for outcome in evidence.outcomes.values()):
        discarded[OVERRULED.name] += 1
    return seen


def _repeats(symptom: Symptom, other: Symptom) -> bool:
    at_one_level = other.optimized and other.target.level == symptom.target.level
    word_for_word = symptom.kind in REFUSALS and other.message == symptom.message
    return same_symptom(symptom, other) and (at_one_level or word_for_word or other.target == symptom.target)
