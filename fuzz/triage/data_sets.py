"""Judges a model on each of its data sets, and gives one diagnosis for them all."""

from collections.abc import Sequence
from dataclasses import replace

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.investigate.by_regions import place_of
from ortfuzz.fuzz.investigate.diagnosis import Diagnosis, Fault, diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.triage.subject import Subject
from ortfuzz.generators.case import Settings
from ortfuzz.oracles.assessment import Assessment, largest_losses
from ortfuzz.oracles.grid import merged
from ortfuzz.oracles.outcome import Verdict

_GRAVEST_FIRST = (Verdict.FAILS, Verdict.INVALID, Verdict.UNJUDGED, Verdict.UNSUPPORTED, Verdict.CLEAN)
# That a shape which we chose does not suit the model says nothing against it.
_GRAVEST_IF_INVENTED = (Verdict.FAILS, Verdict.CLEAN, Verdict.INVALID, Verdict.UNJUDGED, Verdict.UNSUPPORTED)
_NOTHING = Settings()


def diagnose_each(
    investigator: Investigator, subject: Subject, more: Settings = _NOTHING
) -> tuple[Diagnosis, dict[str, Diagnosis]]:
    """The gravest diagnosis with the bugs of all, and each data set's own. `more` adds to the subject's settings."""
    each: dict[str, Diagnosis] = {}
    cases = {name: replace(case, settings=case.settings.overridden(more)) for name, case in subject.cases().items()}
    for name, case in cases.items():
        each[name] = diagnose(investigator, case, invented=subject.invented)
        if subject.invented and each[name].fails_to_load:
            break
    order = _GRAVEST_IF_INVENTED if subject.invented else _GRAVEST_FIRST
    gravest = min(each, key=lambda name: order.index(each[name].assessment.verdict))
    assessment = each[gravest].assessment
    if assessment.verdict is Verdict.CLEAN:
        assessment = _if_all_were_tested(_together(each), investigator.examiner.runtime.asked)
    elif assessment.reason and len(each) > 1:
        assessment = replace(assessment, reason=f"in {gravest}, {assessment.reason}")
    bugs: list[Bug] = []
    places = {key: place for diagnosis in reversed(each.values()) for key, place in diagnosis.places.items()}
    for name, bug in ((name, bug) for name, diagnosis in each.items() for bug in diagnosis.bugs):
        if all(bug.finding.id != earlier.finding.id for earlier in bugs):
            bugs.append(bug)
            if bug.finding.id not in places and (place := place_of(investigator.examiner, bug, cases[name])):
                places[bug.finding.id] = place
    # Inputs that do not suit the model say nothing of a level.
    cells = merged(one.grid for one in each.values() if one.assessment.verdict.decisive or one is each[gravest])
    whole = replace(each[gravest], assessment=assessment, grid=cells, bugs=bugs, places=places)
    return whole, {name: each[name] for name in each if name in subject.data_sets}


def _together(each: dict[str, Diagnosis]) -> Assessment:
    """Of the clean data sets, which may each have tested what another has not. The rest are named as untested."""
    clean = [one.assessment for one in each.values() if one.fault is Fault.NONE]
    untested = {what: why for what, why in clean[0].untested.items() if all(what in one.untested for one in clean)}
    untested |= {name: one.verdict for name, one in each.items() if one.fault is not Fault.NONE}
    providers = frozenset(name for one in clean for name in one.providers)
    lost = largest_losses(loss for one in each.values() for loss in one.assessment.lost)
    return replace(clean[0], untested=untested, providers=providers, lost=lost)


def _if_all_were_tested(clean: Assessment, asked: Sequence[str]) -> Assessment:
    for name in (name.upper() for name in asked if name not in clean.providers):
        reason = (
            f"{name} was asked for, and could not be tested: {clean.untested.get(name, 'it did not run the model')}"
        )
        return replace(clean, verdict=Verdict.UNSUPPORTED, reason=reason)
    return clean
