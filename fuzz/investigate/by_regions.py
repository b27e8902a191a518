"""Makes a survey of a model's regions into bugs, or into a verdict that says what was tested."""

import contextlib
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.investigate.peeling import explained, is_repeat
from ortfuzz.fuzz.regions.errors import relative_error
from ortfuzz.fuzz.regions.place import Place
from ortfuzz.fuzz.regions.randomness import fed_operators, with_fed_randomness
from ortfuzz.fuzz.regions.survey import Inconclusive, Survey
from ortfuzz.generators.case import Case
from ortfuzz.oracles import given
from ortfuzz.oracles.assessment import Assessment, tested_providers, untested_providers
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.grid import LOADS, LOSSY, OK, WRONG, Grid, grid
from ortfuzz.oracles.outcome import HOST, ON_HOST, Outcome, Status, Target, Verdict, Witness
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.symptom import Kind

BY_REGIONS = f"{Witness.REFERENCE}, region by region,"
# A user would notice outputs that move this far.
_NOTICEABLE = 1e-3


@dataclass
class Regional:
    """`places` are by the id of a finding. It is `complete` if no region went unjudged.

    `optimized` is the fully optimized session of the last provider that runs kernels.
    """

    assessment: Assessment
    grid: Grid
    bugs: list[Bug] = field(default_factory=list)
    places: dict[str, Place] = field(default_factory=dict)
    complete: bool = False
    optimized: Outcome | None = None


def has_regions(case: Case) -> bool:
    """A trace is of one plain run."""
    return case.feeds is not None and not (case.settings.carries or case.settings.steps)


@contextlib.contextmanager
def _survey(examiner: Examiner, case: Case, discarded: Counter[str], only: Target | None = None) -> Iterator[Survey]:
    with tempfile.TemporaryDirectory(prefix="ortfuzz-") as folder:
        survey = Survey(examiner, with_fed_randomness(case), Path(folder), discarded)
        survey.run(only)
        yield survey


def by_regions(investigator: Investigator, case: Case) -> Regional:
    """Raises Inconclusive."""
    examiner = investigator.examiner
    for provider in examiner.runtime.providers if fed_operators(case) else ():
        target = Target(provider, "all")
        outcome = examiner.harness.session(case, target, run=examiner.runs_kernels(target))
        if outcome.status is not Status.OK:
            raise Inconclusive("a session fails with the model's own random nodes")
    with _survey(examiner, case, investigator.discarded) as survey:
        loads = {target: replace(outcome, outputs=None) for target, outcome in survey.outcomes.items()}
        evidence = Evidence(replace(case, feeds=None), examiner.runtime.capabilities.version, loads)
        if symptoms(evidence):
            raise Inconclusive("it has a fault that is not in its values")
        result = Regional(Assessment(Verdict.FAILS), grid(evidence))
        result.optimized = survey.outcomes.get(Target(examiner.runtime.runner, "all"))
        for target, found in survey.findings.items():
            if result.grid[target.provider][target.level] == LOADS:
                right = LOSSY if found.lost else OK
                result.grid[target.provider][target.level] = WRONG if found.wrong or found.wrong_again else right
            for place, shown in found.wrong:
                bug = explained(investigator, Sighting(*shown))
                if bug is None:
                    raise Inconclusive(f"{place.output!r} was wrong, and not again in a fresh worker")
                # A wrong kernel shows again in each larger region that an optimizer makes around it.
                again = not bug.finding.optimizers and any(is_repeat(bug, each) for each in result.bugs)
                if not again and result.places.setdefault(bug.finding.id, place) is place:
                    result.bugs.append(bug)
        if not result.bugs:
            result.assessment = _assessment(survey, evidence, case)
            result.complete = not any(each.untested for each in survey.findings.values())
        return result


def _assessment(survey: Survey, loads: Evidence, case: Case) -> Assessment:
    baseline, fed = survey.findings[ON_HOST], fed_operators(case)
    outputs = baseline.outcome.outputs or {}
    if not baseline.right:
        raise Inconclusive("no region has a witness")
    stated = [name for name in case.expected or () if name in outputs and not fed]
    if any(given.judge(case.expected or {}, name, outputs[name]).verdict is not Verdict.CLEAN for name in stated):
        raise Inconclusive("it differs from the given outputs")
    untested = dict.fromkeys(fed, "its values are random, so others were fed in their place")
    said: set[tuple[str, str, str]] = set()
    for target, found in survey.findings.items():
        for (operator, reason), count in found.untested.items():
            if (target.provider, operator, reason) not in said:
                said.add((target.provider, operator, reason))
                untested.setdefault(f"{count} × {operator} on {target.provider.upper()}", reason)
    ran = replace(loads, outcomes=survey.outcomes)
    untested |= {what: why for what, why in untested_providers(ran).items() if why} | baseline.left_out
    lost = survey.ranked_losses()
    witnesses: dict[str, list[str]] = {BY_REGIONS: list(outputs), **({Witness.GIVEN: stated} if stated else {})}
    optimized = survey.outcomes[Target(HOST, "all")].outputs or {}
    moved = max(relative_error(optimized.get(name), value) for name, value in outputs.items())
    remark = (
        f"Optimizing moves the outputs by {moved:.2g} of their size{'' if lost else ': the model amplifies rounding'}."
    )
    return Assessment(
        Verdict.CLEAN, remark if moved > _NOTICEABLE else "", witnesses, untested, tested_providers(ran), lost
    )


def place_of(examiner: Examiner, bug: Bug, whole: Case) -> Place | None:
    """Of a wrong result that was not found by regions. The bug's case may be a part of the `whole`."""
    finding = bug.finding
    if finding.symptom.kind is not Kind.MISMATCH or not has_regions(bug.case):
        return None
    target, written = finding.symptom.target, {name for node in bug.case.model.graph.node for name in node.output}
    for case in [whole] if whole.model is bug.case.model else [whole, bug.case]:
        with contextlib.suppress(Inconclusive), _survey(examiner, case, Counter(), target) as survey:
            for place, shown in (each for each in survey.findings[target].wrong if each[0].output in written):
                if not finding.optimizers or examiner.ask(*shown, finding.to_disable).verdict is Verdict.CLEAN:
                    return place
    return None
