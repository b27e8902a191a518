"""Judges a model on each of its data sets, and gives one diagnosis for them all."""

from collections.abc import Sequence
from dataclasses import replace

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.investigate.by_regions import place_of
from ortfuzz.fuzz.investigate.diagnosis import Diagnosis, Fault, diagnose, is_small
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.triage.subject import Subject
from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.steps import FOR_LARGE_MODELS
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
    (first_name, first), has_runs = next(iter(cases.items())), subject.runs.count > 1
    if has_runs and subject.invented and not is_small(first):
        cases = {first_name: first}
    for name, case in cases.items():
        # Runs with state are a second run and a second shape already.
        steps = () if each else ("threads",) if subject.runs.pairs and has_runs else FOR_LARGE_MODELS
        each[name] = diagnose(investigator, case, invented=subject.invented, steps=steps)
        # A large model's bug is worth more now than what further guesses at its shapes may add in minutes.
        if subject.invented and (each[name].fails_to_load or (each[name].bugs and not is_small(case))):
            break
    later, passed_over = _later_runs(investigator, subject, first) if each[first_name].fault is Fault.NONE else ({}, {})
    for name, case in later.items():
        each[name], cases[name] = diagnose(investigator, case, invented=True, steps=()), case
        if each[name].bugs:
            break
    order = _GRAVEST_IF_INVENTED if subject.invented else _GRAVEST_FIRST
    # The inputs of later runs are ours, so only a bug there counts against the model's own verdict.
    counting = (name for name in each if name not in later or each[name].bugs)
    gravest = min(counting, key=lambda name: order.index(each[name].assessment.verdict))
    assessment = each[gravest].assessment
    if assessment.verdict is Verdict.CLEAN:
        assessment = _if_all_were_tested(_together(each), investigator.examiner.runtime.asked)
        assessment = replace(assessment, untested=assessment.untested | passed_over)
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
    return whole, {name: each[name] for name in each if name in subject.data_sets or name in later}


def _later_runs(investigator: Investigator, subject: Subject, first: Case) -> tuple[dict[str, Case], dict[str, str]]:
    """Those to judge, by name, and what that leaves untested. A large model has its last, unless all are asked."""
    runs, as_one = subject.runs.unrolled(investigator.examiner, first)
    judged = list(runs) if subject.runs.asked or is_small(first) else list(runs)[-1:]
    cases = {f"run {number}": runs[number] for number in judged} | (
        {"all runs in one session": as_one} if as_one else {}
    )
    why = "it was run, and only --runs has it judged"
    return cases, {f"run {number}": why for number in runs if number not in judged}


def _together(each: dict[str, Diagnosis]) -> Assessment:
    """Of the clean data sets, which may each have tested what another has not. The rest are named as untested."""
    clean = [one.assessment for one in each.values() if one.fault is Fault.NONE]
    untested = {what: why for what, why in clean[0].untested.items() if all(what in one.untested for one in clean)}
    untested |= {name: one.verdict for name, one in each.items() if one.fault is not Fault.NONE}
    providers = frozenset(name for one in clean for name in one.providers)
    lost = largest_losses(loss for one in each.values() for loss in one.assessment.lost)
    return replace(clean[0], untested=untested, providers=providers, lost=lost)


def _if_all_were_tested(clean: Assessment, asked: Sequence[str]) -> Assessment:
    name = next((name.upper() for name in asked if name not in clean.providers), None)
    if name is None:
        return clean
    why = clean.untested.get(name, "it did not run the model")
    return replace(clean, verdict=Verdict.UNSUPPORTED, reason=f"{name} was asked for, and could not be tested: {why}")
