"""Examines a batch of cases: one by one, or on a GPU after a screen under dry CUDA."""

from collections.abc import Sequence
from dataclasses import replace

from ortfuzz.fuzz.campaign import gpu_batch
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.examine.standing import reached_cuda
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import Outcome, Status, Target
from ortfuzz.oracles.registry import symptoms


def examine_all(examiner: Examiner, screen: Examiner | None, batch: Sequence[Evidence]) -> None:
    """Fill in each case's evidence. With a `screen`, the cases that pass it share their GPU sessions.

    Whatever fails the screen or the shared session is examined by itself on the GPU, so no finding rests on either.
    """
    if screen is None:
        for evidence in batch:
            examiner.examine(evidence)
        return
    survivors: list[tuple[Evidence, dict[Target, Outcome]]] = []
    for evidence in batch:
        screen.examine(evidence)
        passed = not symptoms(evidence) and gpu_batch.can_share_a_session(evidence.case)
        if passed and not reached_cuda(evidence):
            continue
        dry = _forget_cuda(evidence)
        if passed and all(outcome.status is Status.OK for outcome in dry.values()):
            survivors.append((evidence, dry))
        else:
            examiner.examine(evidence)
    for level in examiner.runtime.levels:
        target = Target("cuda", level)
        members = [
            (evidence, dry)
            for evidence, dry in survivors
            if target in dry and (level == "disable" or target.baseline in evidence.outcomes)
        ]
        outcomes = gpu_batch.run_together(examiner.harness, [evidence.case for evidence, _ in members], target)
        for (evidence, dry), outcome in zip(members, outcomes, strict=True):
            if outcome:
                evidence.outcomes[target] = replace(
                    outcome, log=dry[target].log + outcome.log, placement=dry[target].placement
                )
    for evidence, dry in survivors:
        if not dry.keys() <= evidence.outcomes.keys() or symptoms(evidence):
            _forget_cuda(evidence)
            examiner.examine(evidence)


def _forget_cuda(evidence: Evidence) -> dict[Target, Outcome]:
    targets = [target for target in evidence.outcomes if target.provider == "cuda"]
    evidence.unbounded = None
    for target in targets:
        evidence.judgements.pop(target, None)
    return {target: evidence.outcomes.pop(target) for target in targets}
