"""Runs the sessions that every case of a batch needs, and as few of them as the log allows."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from ortfuzz.fuzz.examine import dry_runs
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import VERBOSE
from ortfuzz.generators.case import Settings
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import HOST, Outcome, Status, Target, Verdict


def open_matrix(examiner: Examiner, batch: Sequence[Evidence], should_stop: Callable[[], bool]) -> None:
    """Run the sessions that `examine` always needs, one target after another.

    With nothing else between them they stay in the processor's caches, and take a quarter less time.
    """
    for provider in examiner.runtime.providers:
        baseline, highest = Target(provider, "disable"), Target(provider, "all")
        plain = [each for each in batch if each.case.settings == Settings()]
        for evidence in itertools.takewhile(lambda _: not should_stop(), plain):
            _try_for_all_levels(examiner, evidence, highest)
        for evidence in plain:
            _adopt_as_baseline(examiner, evidence, highest)
        for target, evidence in itertools.product((baseline, highest), batch):
            if not should_stop() and (target is baseline or not evidence.outcomes[baseline].refused):
                examiner.observe(evidence, target)


def _try_for_all_levels(examiner: Examiner, evidence: Evidence, highest: Target) -> None:
    """A device's session needs a longer log for that, which is worth it where the host's optimizers did nothing."""
    on_host = evidence.outcomes.get(Target(HOST, "all"))
    if highest.provider == HOST:
        examiner.observe(evidence, highest)
    elif on_host is None or _is_unoptimized(examiner, on_host):
        if examiner.runs_kernels(highest):
            outcome = examiner.harness.session(evidence.case, highest, severity=VERBOSE)
        else:
            outcome = dry_runs.session(examiner.harness, evidence, highest, VERBOSE)
        if outcome.status is Status.OK and not outcome.fired:
            evidence.outcomes[highest] = outcome


def _adopt_as_baseline(examiner: Examiner, evidence: Evidence, highest: Target) -> None:
    """Where the log shows that no optimizer changed the graph, one session stands for every level.

    A pass can change a graph without saying so. So outputs that the reference does not clear get a real baseline.
    """
    if (outcome := evidence.outcomes.get(highest)) is None:
        return
    evidence.outcomes[highest] = replace(outcome, placement={})
    if outcome.status is Status.OK and _is_unoptimized(examiner, outcome) and _is_cleared(evidence, outcome):
        log = "" if highest.provider == HOST else outcome.log
        evidence.outcomes[highest.baseline] = replace(outcome, target=highest.baseline, log=log)


def _is_unoptimized(examiner: Examiner, outcome: Outcome) -> bool:
    return len(examiner.mandatory(outcome)) == len(outcome.fired)


def _is_cleared(evidence: Evidence, outcome: Outcome) -> bool:
    if outcome.outputs is None:
        return True
    arbiter = None if evidence.gaps else evidence.arbiter
    return arbiter is not None and arbiter.judge_all(outcome.outputs, outcome.actors).verdict is Verdict.CLEAN
