"""Takes a case in which nothing has shown through each step that suits it, one step at a time."""

from collections.abc import Iterator

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.generators.steps import SAVED_FORMS, steps_for, with_step
from ortfuzz.generators.value import Feeds, fingerprint
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import Outcome, Status

_LEVELS = ("disable", "all")


def stepped(examiner: Examiner, plain: Evidence) -> Iterator[tuple[str, Evidence | None]]:
    """Each step that was taken, with its evidence. That is None if the step changed nothing, bit for bit."""
    working = [each for each in plain.outcomes.values() if each.status is Status.OK and each.target.level in _LEVELS]
    # Only a run shows a model to be valid, which a failure to load it again rests on.
    for name in steps_for(gpu=examiner.runtime.on_gpu) if plain.case.feeds is not None else ():
        # Where kernels do not run, all that can be tried is whether the optimized model loads again.
        outcomes = [
            each
            for each in working
            if examiner.runs_kernels(each.target) or (name in SAVED_FORMS and each.target.optimized)
        ]
        if outcomes and (case := with_step(plain.case, name)):
            evidence = examiner.evidence(case)
            unchanged = all(_stays(examiner, evidence, each) for each in outcomes)
            yield name, None if unchanged else examiner.examine(evidence, every_level=True)


def _stays(examiner: Examiner, evidence: Evidence, before: Outcome) -> bool:
    if not examiner.runs_kernels(before.target):
        return examiner.harness.session(evidence.case, before.target, run=False, severity=ERRORS).status is Status.OK
    after = examiner.observe(evidence, before.target)
    return after.status is Status.OK and _fingerprints(after.outputs) == _fingerprints(before.outputs)


def _fingerprints(outputs: Feeds | None) -> dict[str, object]:
    return {name: fingerprint(value) for name, value in (outputs or {}).items()}
