"""Runs the sessions that every case of a batch needs, and as few of them as the log allows."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from ortfuzz.fuzz.examine import dry_runs
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import INFO, VERBOSE
from ortfuzz.generators.case import Settings, at_step
from ortfuzz.generators.value import parts
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import HOST, Outcome, Status, Target, Verdict


def open_matrix(examiner: Examiner, batch: Sequence[Evidence], should_stop: Callable[[], bool]) -> set[Evidence]:
    """Run the sessions that `examine` always needs, one target after another.

    With nothing else between them they stay in the processor's caches, and take a quarter less time.
    Returns the cases that went wrong in a session that had run on other inputs.
    """
    suspects: set[Evidence] = set()
    for provider in examiner.runtime.providers:
        baseline, highest = Target(provider, "disable"), Target(provider, "all")
        plain = [each for each in batch if replace(each.case.settings, steps=(), stretched={}) == Settings()]
        for first, *refed in itertools.takewhile(lambda _: not should_stop(), _by_model(plain)):
            if refed and examiner.runs_kernels(highest):
                suspects.update(_feed_in_turn(examiner, [first, *refed], highest))
            _try_for_all_levels(examiner, [first, *refed], highest)
        for evidence in plain:
            _adopt_as_baseline(examiner, evidence, highest)
        for target, (first, *refed) in itertools.product((baseline, highest), _by_model(batch)):
            for evidence in itertools.takewhile(lambda _: not should_stop(), (first, *refed)):
                if (shared := first.outcomes.get(target)) and _stands_for(shared, first, evidence):
                    evidence.outcomes.setdefault(target, shared)
                if target is baseline or not evidence.outcomes[baseline].refused:
                    examiner.observe(evidence, target)
    return suspects


def _by_model(batch: Sequence[Evidence]) -> list[list[Evidence]]:
    """The runs of cases that differ only in their inputs."""
    runs = itertools.groupby(batch, lambda each: (each.case.serialized, each.case.settings, each.case.path))
    return [list(run) for _, run in runs]


def _needs_a_dry_run(refed: Evidence, first: Evidence, target: Target) -> bool:
    """Host code goes by sizes and by arguments such as axes, and reads no other values."""
    outcome = first.outcomes.get(target)
    return outcome is not None and outcome.placed and _for_host_code(refed) != _for_host_code(first)


def _for_host_code(evidence: Evidence) -> list[object]:
    feeds = parts([*(evidence.case.feeds or {}).values()])
    return [
        (each.shape, at and each.ndim < 2 and each.dtype == "int64" and each.tolist()) for at, each in enumerate(feeds)
    ]


def _stands_for(outcome: Outcome, first: Evidence, refed: Evidence) -> bool:
    """Whether it ended at load, or is a dry session that went well, and that other inputs would only repeat."""
    is_dry = outcome.status is Status.OK and outcome.outputs is None and not outcome.evaluated_by
    return outcome.refused or (is_dry and not _needs_a_dry_run(refed, first, outcome.target.baseline))


def _feed_in_turn(examiner: Examiner, group: Sequence[Evidence], highest: Target) -> list[Evidence]:
    """One session runs them all. A later case that goes wrong there is left to sessions of its own, and returned."""
    first, severity = group[0].case, INFO if highest.provider == HOST else VERBOSE
    if first.settings != Settings():
        return []
    outcome = examiner.harness.session(first, highest, severity=severity, then=[each.case for each in group[1:]])
    if outcome.refused and highest.provider == HOST:
        for evidence in group:
            evidence.outcomes[highest] = outcome
    if outcome.outputs is None:
        passing = (examiner.observe(each, highest).status is Status.OK for each in group)
        return [group[-1]] if highest.provider == HOST and all(passing) else []
    names, suspects = [each.name for each in first.model.graph.output if each.name in outcome.outputs], []
    for run, evidence in enumerate(group if highest.provider == HOST or not outcome.fired else ()):
        own = replace(outcome, outputs={name: outcome.outputs[at_step(name, run)] for name in names})
        if run and _verdict(evidence, own) is Verdict.FAILS:
            suspects.append(evidence)
        else:
            evidence.outcomes[highest] = own
    return suspects


def _try_for_all_levels(examiner: Examiner, group: list[Evidence], highest: Target) -> None:
    """A device's session needs a longer log for that, which is worth it where the host's optimizers did nothing."""
    left, on_host = [e for e in group if highest not in e.outcomes], group[0].outcomes.get(Target(HOST, "all"))
    while left and highest.provider == HOST:
        examiner.observe(left.pop(0), highest)
    while left and (on_host is None or _is_unoptimized(examiner, on_host)):
        if examiner.runs_kernels(highest):
            outcome, alike = examiner.harness.session(left[0].case, highest, severity=VERBOSE), left[:1]
        else:
            outcome, alike = dry_runs.in_turn(examiner.harness, left, highest)
        if (
            outcome.status is not Status.OK
            or not _is_unoptimized(examiner, outcome)
            or examiner.needs_evaluating(outcome)
        ):
            return
        for evidence in alike:
            evidence.outcomes[highest] = outcome
            left.remove(evidence)


def _adopt_as_baseline(examiner: Examiner, evidence: Evidence, highest: Target) -> None:
    """Where the log shows that no optimizer changed the graph, one session stands for every level.

    A pass can change a graph without saying so. So outputs that the reference does not clear get a real baseline.
    """
    if (outcome := evidence.outcomes.get(highest)) is None:
        return
    evidence.outcomes[highest] = replace(outcome, placement={})
    if (
        outcome.status is Status.OK
        and _is_unoptimized(examiner, outcome)
        and _verdict(evidence, outcome) is Verdict.CLEAN
    ):
        log = "" if highest.provider == HOST else outcome.log
        evidence.outcomes[highest.baseline] = replace(outcome, target=highest.baseline, log=log)


def _is_unoptimized(examiner: Examiner, outcome: Outcome) -> bool:
    return len(examiner.mandatory(outcome)) == len(outcome.fired)


def _verdict(evidence: Evidence, outcome: Outcome) -> Verdict:
    if outcome.outputs is None:
        return Verdict.CLEAN
    arbiter = None if evidence.gaps else evidence.arbiter
    return arbiter.judge_all(outcome.outputs, outcome.actors).verdict if arbiter else Verdict.UNJUDGED
