"""Repeats a symptom in fresh workers, so that no finding owes anything to an earlier case."""

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.case import Case
from ortfuzz.oracles.finding import Kind, Symptom

TRIES = 5


def reproductions(examiner: Examiner, case: Case, symptom: Symptom, tries: int = TRIES) -> tuple[int, int]:
    """How often the symptom showed, and out of how many tries. A hang costs a deadline each time, so it gets two."""
    tries = min(tries, 2) if symptom.kind is Kind.HANG else tries
    shown = 0
    for _ in range(tries):
        examiner.harness.refresh()
        shown += bool(examiner.ask(case, symptom))
    return shown, tries
