"""Repeats a symptom in fresh workers, so that no finding owes anything to an earlier case."""

import math
from contextlib import AbstractContextManager, nullcontext

from ortfuzz.fuzz.cause.bug import Record
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.processor import processor
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.generators.case import Case
from ortfuzz.oracles.symptom import Kind, Symptom

TRIES = 5
_CONFIRMING_TRIES = 3
_MISS_RATE = 0.001
_MAX_TRIES = 40


def patient_with_races(examiner: Examiner, case: Case) -> AbstractContextManager[None]:
    """A campaign gives threads a few runs. It takes many more to see a race again, or to trust that it is gone."""
    return examiner.impatient(False) if "threads" in case.settings.steps else nullcontext()


def seen_afresh(examiner: Examiner, case: Case, symptom: Symptom, tries: int = 1) -> Symptom | None:
    """The symptom as the first fresh worker to show it does."""
    for _ in range(tries):
        examiner.harness.refresh(symptom.target.provider)
        if seen := examiner.ask(case, symptom).symptom:
            return seen
    return None


def confirmed(examiner: Examiner, case: Case, symptom: Symptom) -> bool:
    with patient_with_races(examiner, case):
        return bool(seen_afresh(examiner, case, symptom, _CONFIRMING_TRIES))


def reproductions(examiner: Examiner, case: Case, symptom: Symptom) -> tuple[int, int]:
    """How often the symptom showed, and out of how many tries. Where a try takes seconds, there are fewer."""
    tries = 1 if symptom.kind is Kind.HANG or examiner.runtime.on_gpu else TRIES
    with examiner.impatient(False):
        return sum(bool(seen_afresh(examiner, case, symptom)) for _ in range(tries)), tries


def passes_needed(runtime: Runtime, record: Record) -> int:
    """In how many fresh workers a case has to pass, for it to be unlikely that its bug was missed.

    A bug that showed 5 times out of 5 may still hide one time in 7. On the release and processor that it came from, a
    pass is hard to believe, and there it takes the most.
    """
    shown, tries = record.reproduced
    if runtime.on_gpu:
        return 2
    if record.build == runtime.name and record.processor in (None, processor(runtime.build)):
        return _MAX_TRIES
    miss = 1 - (shown + 1) / (tries + 2)
    return min(max(math.ceil(math.log(_MISS_RATE, miss)), 3), _MAX_TRIES)
