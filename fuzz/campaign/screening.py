"""Examines a batch of cases: one by one, or on a GPU after a screen under dry CUDA."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ortfuzz.fuzz.campaign import gpu_batch
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import Status, Target
from ortfuzz.oracles.registry import symptoms


def examine_all(
    examiner: Examiner,
    screen: Examiner | None,
    batch: Sequence[Evidence],
    should_stop: Callable[[], bool] = lambda: False,
) -> bool:
    """Fill in each case's evidence. Returns False if it was stopped first.

    With a `screen`, a case that fails there goes no further, and those that pass share their GPU sessions.
    Whatever looks wrong in a shared session is examined again by itself.
    """
    (screen or examiner).open_matrix(batch, should_stop)
    if should_stop():
        return False
    alone = list(batch) if screen is None else _screen_and_share(examiner, screen, batch)
    for evidence in alone:
        if should_stop():
            return False
        examiner.examine(evidence)
    return True


def _screen_and_share(examiner: Examiner, screen: Examiner, batch: Sequence[Evidence]) -> list[Evidence]:
    """Returns the cases that still need GPU sessions of their own."""
    alone, sharing, device = [], [], examiner.runtime.providers[-1]
    for evidence in batch:
        if not symptoms(screen.examine(evidence)) and evidence.device and evidence.device.placed:
            dry = evidence.forget(device)
            if gpu_batch.can_share_a_session(evidence.case) and all(each.status is Status.OK for each in dry.values()):
                sharing.append((evidence, dry))
            else:
                alone.append(evidence)
    declined: set[gpu_batch.Form] = set()
    for level in examiner.runtime.levels:
        target = Target(device, level)
        members = [(evidence, dry) for evidence, dry in sharing if target in dry]
        members = [each for each in members if level == "disable" or target.baseline in each[0].outcomes]
        outcomes = gpu_batch.run_together(
            examiner.harness, [evidence.case for evidence, _ in members], target, declined
        )
        for (evidence, dry), outcome in zip(members, outcomes, strict=True):
            if outcome:
                evidence.outcomes[target] = replace(
                    outcome, log=dry[target].log + outcome.log, placement=dry[target].placement
                )
    for evidence, dry in sharing:
        if not dry.keys() <= evidence.outcomes.keys() or symptoms(evidence):
            evidence.forget(device)
            alone.append(evidence)
    return alone
