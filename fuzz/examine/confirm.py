"""Repeats a symptom in fresh workers, so that no finding owes anything to an earlier case."""

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.case import Case
from ortfuzz.oracles.finding import Kind, Symptom

TRIES = 5
_MISS_RATE = 0.001
_MAX_TRIES = 40


def reproductions(examiner: Examiner, case: Case, symptom: Symptom, tries: int = TRIES) -> tuple[int, int]:
    """How often the symptom showed, and out of how many tries. Where a try takes seconds, there are two."""
    tries = min(tries, 2) if symptom.kind is Kind.HANG or examiner.runtime.cuda == "gpu" else tries
    shown = 0
    for _ in range(tries):
        examiner.harness.refresh()
        shown += bool(examiner.ask(case, symptom))
    return shown, tries


def tries_for(shown: int, tries: int) -> int:
    """How many clean tries make it unlikely that a bug with this record was missed."""
    if shown >= tries:
        return 1
    miss = 1 - max(shown, 1) / (tries + 1)
    return next((count for count in range(1, _MAX_TRIES) if miss**count < _MISS_RATE), _MAX_TRIES)
