"""Judges a model on each of its data sets, and gives one diagnosis for them all."""

from dataclasses import replace

from ortfuzz.fuzz.investigate.by_regions import place_of
from ortfuzz.fuzz.investigate.diagnosis import Diagnosis, diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.triage.subject import Subject
from ortfuzz.oracles.outcome import Verdict

_GRAVEST_FIRST = (Verdict.FAILS, Verdict.INVALID, Verdict.UNJUDGED, Verdict.UNSUPPORTED, Verdict.CLEAN)
# That a shape which we chose does not suit the model says nothing against it.
_GRAVEST_IF_INVENTED = (Verdict.FAILS, Verdict.CLEAN, Verdict.INVALID, Verdict.UNJUDGED, Verdict.UNSUPPORTED)


def diagnose_each(
    investigator: Investigator, subject: Subject, disabled: tuple[str, ...] = ()
) -> tuple[Diagnosis, dict[str, Diagnosis]]:
    """The gravest diagnosis with the bugs of all, and each data set's own."""
    each: dict[str, Diagnosis] = {}
    for name, case in subject.cases(disabled).items():
        each[name] = diagnose(investigator, case, invented=subject.invented)
        if subject.invented and each[name].fails_to_load:
            break
    order = _GRAVEST_IF_INVENTED if subject.invented else _GRAVEST_FIRST
    gravest = min(each, key=lambda name: order.index(each[name].assessment.verdict))
    assessment = each[gravest].assessment
    if assessment.verdict is Verdict.CLEAN:
        unjudged = {name: one.verdict for name, one in each.items() if one.assessment.verdict is not Verdict.CLEAN}
        assessment = replace(assessment, untested={**assessment.untested, **unjudged})
    elif assessment.reason and len(each) > 1:
        assessment = replace(assessment, reason=f"in {gravest}, {assessment.reason}")
    bugs = {bug.finding.id: bug for diagnosis in reversed(each.values()) for bug in diagnosis.bugs}
    places = {key: place for diagnosis in reversed(each.values()) for key, place in diagnosis.places.items()}
    for key in bugs.keys() - places.keys():
        if place := place_of(investigator.examiner, bugs[key]):
            places[key] = place
    whole = replace(each[gravest], assessment=assessment, bugs=list(bugs.values()), places=places)
    return whole, {name: each[name] for name in each if name in subject.data_sets}
