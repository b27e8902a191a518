"""Examines a batch of cases: one by one, or on a GPU after a screen under dry CUDA."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ortfuzz.fuzz.campaign import gpu_batch
from ortfuzz.fuzz.errors import UnusableBuild
from ortfuzz.fuzz.examine.dry_runs import A_LIMIT
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.runtime import Runtime, open_runtime
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import Outcome, Status, Target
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
    alone, sharing, device = [], [], CUDA.name
    for evidence in batch:
        if not symptoms(screen.examine(evidence)) and evidence.device and evidence.device.placed:
            if evidence.device.status is Status.ERROR or evidence.device.dry_run == A_LIMIT:
                # It is excused, and a GPU would refuse it in the same words.
                continue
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
        changed = [evidence for evidence, dry in members if _needs_a_run(dry, target, evidence)]
        together = gpu_batch.run_together(examiner.harness, [each.case for each in changed], target, declined)
        outcomes = dict(zip(changed, together, strict=True))
        for evidence, dry in members:
            if outcome := outcomes.get(evidence, evidence.outcomes.get(target.baseline)):
                evidence.outcomes[target] = replace(
                    outcome,
                    target=target,
                    log=dry[target].log + outcome.log * (evidence in outcomes),
                    placement=dry[target].placement,
                )
    for evidence, dry in sharing:
        if not dry.keys() <= evidence.outcomes.keys() or symptoms(evidence):
            evidence.forget(device)
            alone.append(evidence)
    return alone


def _needs_a_run(dry: dict[Target, Outcome], target: Target, evidence: Evidence) -> bool:
    """Not if the log shows that the graph is the unoptimized one. An option may change it without a word."""
    same = target.optimized and dry[target].fired == dry[target.baseline].fired
    return not same or bool(evidence.case.settings.cuda_options)


def screen_of(runtime: Runtime) -> Runtime | None:
    """The same build under dry CUDA, if this one is on a GPU."""
    try:
        return open_runtime(runtime.build, "dry", runtime.named) if runtime.on_gpu else None
    except UnusableBuild:
        return None
