"""Examines a batch of cases: one by one, or on a GPU after a screen under dry CUDA."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ortfuzz.fuzz.campaign import gpu_batch
from ortfuzz.fuzz.errors import UnusableBuild
from ortfuzz.fuzz.examine.dry_runs import A_LIMIT
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.examine.opening import open_matrix
from ortfuzz.fuzz.harness.runtime import Runtime, open_runtime
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.likeness import gist
from ortfuzz.oracles.outcome import Outcome, Status, Target
from ortfuzz.oracles.registry import symptoms

_ONLY_SHARED = "it showed only in a session that it shared with other cases"

Sessions = dict[Target, Outcome]
# A case, and its sessions under dry CUDA.
Screened = tuple[Evidence, Sessions]


def examine_all(
    examiner: Examiner,
    screen: Examiner | None,
    batch: Sequence[Evidence],
    should_stop: Callable[[], bool] = lambda: False,
    discarded: Counter[str] | None = None,
) -> bool:
    """Fill in each case's evidence. Returns False if it was stopped first.

    With a `screen`, a case that fails there goes no further, and those that pass share their GPU sessions.
    Whatever looks wrong in a shared session is examined again by itself.
    """
    suspects = open_matrix(screen or examiner, batch, should_stop)
    if should_stop():
        return False
    alone = [(each, {}) for each in batch] if screen is None else _screen_and_share(examiner, screen, batch, suspects)
    fatal = None
    for evidence, dry in alone:
        if should_stop():
            return False
        if dry and evidence.case.serialized == fatal:
            # The same model on other inputs would most likely cost another CUDA context, and tell nothing new.
            evidence.outcomes.update(dry)
            continue
        lost = examiner.harness.workers_lost
        _run_alone(examiner, evidence, dry)
        fatal = evidence.case.serialized if examiner.harness.workers_lost > lost else None
        if discarded is not None and evidence in suspects and not symptoms(evidence):
            discarded[_ONLY_SHARED] += 1
    return True


def went_wrong(evidence: Evidence) -> bool:
    """As far as its sessions have come. Without its baseline, any failure may be a bug."""
    if all(target.baseline in evidence.outcomes for target in evidence.outcomes):
        return bool(evidence.outcomes and symptoms(evidence))
    return any(each.status is not Status.OK for each in evidence.outcomes.values())


def _run_alone(examiner: Examiner, evidence: Evidence, dry: Sessions) -> None:
    highest = Target(CUDA.name, "all")
    if highest in dry and dry[highest].status is Status.OK and not _needs_a_run(dry, highest, evidence):
        baseline = examiner.observe(evidence, highest.baseline)
        for level in examiner.runtime.levels[1:] if baseline.status is Status.OK else ():
            evidence.outcomes[Target(CUDA.name, level)] = replace(baseline, target=Target(CUDA.name, level))
    examiner.examine(evidence)


def _screen_and_share(
    examiner: Examiner, screen: Examiner, batch: Sequence[Evidence], suspects: set[Evidence]
) -> list[Screened]:
    """Returns the cases that still need GPU sessions of their own. Those that looked wrong are added to `suspects`.

    One that only repeats its model's first symptoms on other inputs is not followed up, and so needs none.
    """
    alone, sharing = list[Screened](), list[Screened]()
    for evidence in batch:
        if not symptoms(screen.examine(evidence)) and evidence.device and evidence.device.placed:
            if evidence.device.status is Status.ERROR or evidence.device.dry_run == A_LIMIT:
                # It is excused, and a GPU would refuse it in the same words.
                continue
            dry = evidence.forget(CUDA.name)
            shares = gpu_batch.can_share_a_session(evidence.case) and all(e.status is Status.OK for e in dry.values())
            (sharing if shares else alone).append((evidence, dry))
    _share(examiner, sharing)
    firsts: dict[bytes, set[object]] = {}
    for evidence, dry in sharing:
        ran = dry.keys() <= evidence.outcomes.keys()
        seen = {*map(gist, symptoms(evidence))} if ran else set()
        first = firsts.setdefault(evidence.case.serialized, seen)
        if seen and (seen is first or seen - first):
            suspects.add(evidence)
        if not ran or evidence in suspects:
            evidence.forget(CUDA.name)
            alone.append((evidence, dry))
    return alone


def _share(examiner: Examiner, sharing: Sequence[Screened]) -> None:
    declined: set[gpu_batch.Form] = set()
    for level in examiner.runtime.levels:
        target = Target(CUDA.name, level)
        members = [(evidence, dry) for evidence, dry in sharing if target in dry]
        members = [each for each in members if level == "disable" or target.baseline in each[0].outcomes]
        changed = [evidence for evidence, dry in members if _needs_a_run(dry, target, evidence)]
        together = gpu_batch.run_together(examiner.harness, [each.case for each in changed], target, declined)
        outcomes = dict(zip(changed, together, strict=True))
        for evidence, dry in members:
            if outcome := outcomes.get(evidence, evidence.outcomes.get(target.baseline)):
                log = dry[target].log + (outcome.log if evidence in outcomes else "")
                evidence.outcomes[target] = replace(outcome, target=target, log=log, placement=dry[target].placement)


def _needs_a_run(dry: Sessions, target: Target, evidence: Evidence) -> bool:
    """Not if the log shows that the graph is the unoptimized one. NHWC changes it without a word."""
    same = target.optimized and dry[target].fired == dry[target.baseline].fired
    return not same or "prefer_nhwc" in evidence.case.settings.cuda_options or bool(evidence.case.settings.config)


def screen_of(runtime: Runtime) -> Runtime | None:
    """The same build under dry CUDA, if this one is on a GPU."""
    try:
        return open_runtime(runtime.build, "dry", runtime.named) if runtime.on_gpu else None
    except UnusableBuild:
        return None
