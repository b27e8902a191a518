"""Takes a case in which nothing has shown through each step that suits it, one step at a time."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.investigate.peeling import explained
from ortfuzz.fuzz.regions.errors import agree
from ortfuzz.generators.case import Case
from ortfuzz.generators.steps import FOR_LARGE_MODELS, SAVED_FORMS, STEPS, steps_for, with_step
from ortfuzz.generators.stretching import STEP
from ortfuzz.generators.value import Feeds, fingerprint
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.grid import Grid, grid
from ortfuzz.oracles.likeness import same_symptom
from ortfuzz.oracles.outcome import Outcome, Status
from ortfuzz.oracles.registry import sightings
from ortfuzz.oracles.symptom import Symptom

log = logging.getLogger(__name__)

_TOO_LARGE, _ROUNDINGS = "the model is too large for them", 8
_LEVELS = ("disable", "all")


@dataclass
class Stepped:
    """`skipped` says why steps were not taken, or were refused where that is no bug. Each bug brings a grid."""

    taken: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    seen: list[Symptom] = field(default_factory=list)
    bugs: list[Bug] = field(default_factory=list)
    grids: list[Grid] = field(default_factory=list)


def take_steps(investigator: Investigator, plain: Evidence) -> Stepped:
    examiner, stepped, lacks = investigator.examiner, Stepped(), dict[str, list[str]]()
    working = [each for each in plain.outcomes.values() if each.status is Status.OK and each.target.level in _LEVELS]
    # Only a run shows a model to be valid, which a failure to load it again rests on.
    for name in steps_for(gpu=examiner.runtime.on_gpu) if plain.case.feeds is not None else ():
        # Where kernels do not run, all that can be tried is whether the optimized model loads again.
        outcomes = [
            each
            for each in working
            if examiner.runs_kernels(each.target) or (name in SAVED_FORMS and each.target.optimized)
        ]
        if (need := STEPS[name].unmet(plain.case)) and need.lack:
            lacks.setdefault(need.lack, []).append(name)
        elif outcomes and (case := with_step(plain.case, name)):
            stepped.taken.append(name)
            evidence = examiner.evidence(case)
            if not all(_stays(examiner, evidence, each) for each in outcomes):
                _look_into(investigator, name, plain, examiner.examine(evidence, every_level=True), stepped)
    stepped.skipped |= {_named(names): lack for lack, names in lacks.items()}
    return stepped


def take_steps_at_once(investigator: Investigator, case: Case, plain: Outcome, names: Sequence[str]) -> Stepped:
    """For a large model, in one session. Only one that moves the outputs is looked into, on the whole model."""
    examiner, stepped, together = investigator.examiner, Stepped(), case
    stepped.skipped[_named([name for name in steps_for(gpu=False) if name not in (*FOR_LARGE_MODELS, STEP)])] = (
        _TOO_LARGE
    )
    for name in names:
        if (need := STEPS[name].unmet(case)) and need.lack:
            stepped.skipped[_named([name])] = need.lack
        together = with_step(together, name) or together
    stepped.taken = list(together.settings.steps)

    def moves(each: Case) -> bool:
        # That keeps the threaded runs few.
        with examiner.impatient(busy_seconds=examiner.harness.limits.seconds):
            outputs = examiner.harness.session(each, plain.target, severity=ERRORS).outputs or {}
        return not all(agree(outputs.get(name), value, _ROUNDINGS) for name, value in (plain.outputs or {}).items())

    for name in stepped.taken if stepped.taken and moves(together) else ():
        if (alone := with_step(case, name)) and moves(alone):
            log.info("the step %r moves the outputs, so the model is judged with it as a whole", name)
            _look_into(investigator, name, examiner.examine(case), examiner.examine(alone), stepped)
            if not stepped.bugs:
                stepped.skipped.setdefault(_named([name]), "it moves the outputs, but no further than rounding may")
    return stepped


def _named(steps: list[str]) -> str:
    return f"the {'step' if len(steps) == 1 else 'steps'} {', '.join(map(repr, steps))}"


def _look_into(investigator: Investigator, name: str, plain: Evidence, after: Evidence, stepped: Stepped) -> None:
    symptoms = sightings(after, investigator.discarded)
    stepped.seen += symptoms
    # Steps overlap: an output that is never written shows under several, and is one bug.
    fresh = [each for each in symptoms if not any(_alike(each, bug.finding.symptom) for bug in stepped.bugs)]
    for bug in filter(None, (explained(investigator, Sighting(after.case, each)) for each in fresh)):
        if all(bug.finding.id != each.finding.id for each in stepped.bugs):
            stepped.bugs.append(bug)
            stepped.grids.append(grid(after))
    if not symptoms and (reason := _refusal(plain, after)):
        stepped.skipped[_named([name])] = reason


def _alike(first: Symptom, second: Symptom) -> bool:
    in_one_place = first.output == second.output and first.target.provider == second.target.provider
    return in_one_place and same_symptom(first, second)


def _refusal(plain: Evidence, after: Evidence) -> str:
    worked = {target for target, each in plain.outcomes.items() if each.status is Status.OK}
    failed = (each for target, each in after.outcomes.items() if target in worked and each.status is not Status.OK)
    return next((each.message for each in failed), "")


def _stays(examiner: Examiner, evidence: Evidence, before: Outcome) -> bool:
    if not examiner.runs_kernels(before.target):
        return examiner.harness.session(evidence.case, before.target, run=False, severity=ERRORS).status is Status.OK
    after = examiner.observe(evidence, before.target)
    return after.status is Status.OK and _fingerprints(after.outputs) == _fingerprints(before.outputs)


def _fingerprints(outputs: Feeds | None) -> dict[str, object]:
    return {name: fingerprint(value) for name, value in (outputs or {}).items()}
