"""Judges a model on each of its data sets, and gives one diagnosis for them all."""

from dataclasses import replace

from ortfuzz.fuzz.investigate.diagnosis import Diagnosis, diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.triage.subject import Subject
from ortfuzz.oracles.outcome import Verdict

_GRAVEST_FIRST = (Verdict.FAILS, Verdict.INVALID, Verdict.UNJUDGED, Verdict.UNSUPPORTED, Verdict.CLEAN)


def diagnose_each(investigator: Investigator, subject: Subject) -> tuple[Diagnosis, dict[str, Diagnosis]]:
    """The gravest diagnosis with the bugs of all, and each data set's own."""
    if len(subject.data_sets) < 2:
        whole = diagnose(investigator, subject.case, invented=subject.invented)
        return whole, dict.fromkeys(subject.data_sets, whole)
    each = {
        name: diagnose(investigator, replace(subject.case, feeds=data.feeds, expected=data.outputs))
        for name, data in subject.data_sets.items()
    }
    name = min(each, key=lambda name: _GRAVEST_FIRST.index(each[name].assessment.verdict))
    assessment = each[name].assessment
    if assessment.reason:
        assessment = replace(assessment, reason=f"in {name}, {assessment.reason}")
    bugs = {bug.finding.id: bug for diagnosis in reversed(each.values()) for bug in diagnosis.bugs}
    return replace(each[name], assessment=assessment, bugs=list(bugs.values())), each
