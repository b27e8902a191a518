"""Tries a case across providers and levels, and answers the one question: does it show this symptom here?"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import onnx
from packaging.version import Version

from ortfuzz.fuzz.examine import dry_results, dry_runs, witnessing
from ortfuzz.fuzz.harness.canary import canary
from ortfuzz.fuzz.harness.harness import ERRORS, INFO, VERBOSE
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.generators import workspace_keys
from ortfuzz.generators.case import Case
from ortfuzz.generators.steps import without_steps
from ortfuzz.generators.value import fingerprint
from ortfuzz.oracles import intended
from ortfuzz.oracles.allowance import Loss
from ortfuzz.oracles.declarations import is_absent, is_unsupported
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.judgement import RIGHT
from ortfuzz.oracles.likeness import same_symptom
from ortfuzz.oracles.optimizers import runtime_fusions
from ortfuzz.oracles.outcome import HOST, LEVELS, ON_HOST, Outcome, Status, Target, Verdict, Witness
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.symptom import Kind, Symptom
from ortfuzz.oracles.witnesses import judged, peer_of, verdict_of

_BUSY_SECONDS = 0.15


@dataclass(frozen=True)
class Answer:
    """If it fails, `symptom` is the symptom as it showed this time."""

    verdict: Verdict
    evidence: Evidence
    symptom: Symptom | None = None

    def __bool__(self) -> bool:
        return self.verdict is Verdict.FAILS


def severity_for(target: Target) -> int:
    """Placement is logged only at verbose severity, and the host's is never in doubt."""
    return INFO if target.optimized else ERRORS if target.provider == HOST else VERBOSE


def _is_alike(optimized: Outcome, baseline: Outcome) -> bool:
    """Whether it goes wrong just as the unoptimized session does."""
    ours, theirs = (
        (each.status, each.loaded, each.message, [*map(fingerprint, (each.outputs or {}).values())])
        for each in (optimized, baseline)
    )
    return ours == theirs


def _dies_alike(lower: Outcome, highest: Outcome) -> bool:
    """Then the levels between the two would only cost a worker each."""
    return bool(lower.stack) and (lower.stack, lower.fired) == (highest.stack, highest.fired)


class Examiner:
    """Owns one warm worker. With an `older` build's examiner, what works there unoptimized must work here too."""

    def __init__(
        self, runtime: Runtime, limits: Limits | None = None, slot: int = 0, older: Examiner | None = None
    ) -> None:
        self.runtime, self.older = runtime, older
        self.harness = runtime.harness(limits, slot)
        self._ranks = {name: LEVELS.index(level) for name, level in runtime.transformer_levels.items()}
        self._version = Version(runtime.version)
        self._last: Evidence | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.harness.close()

    @contextmanager
    def impatient(self, when: bool = True, busy_seconds: float = _BUSY_SECONDS) -> Iterator[None]:
        """Take a busy session for hung long before its deadline. A generated or shrunk case needs milliseconds."""
        limits = self.harness.limits
        self.harness.limits = replace(limits, busy_seconds=busy_seconds if when else math.inf)
        try:
            yield
        finally:
            self.harness.limits = limits

    def evidence(self, case: Case) -> Evidence:
        """Blame asks about one case many times, and its reference is evaluated once."""
        evidence, last = Evidence(case, self._version, signatures=self.runtime.capabilities.signatures), self._last
        if last and last.case is case and "reference" in vars(last):
            evidence.reference = last.reference
        self._last = evidence
        return evidence

    def has_kernel(self, model: onnx.ModelProto) -> bool:
        target = Target(self.runtime.providers[-1], "disable")
        outcome = self.harness.session(Case(model), target, severity=ERRORS)
        # An operator without a kernel is expanded into its function body, which can fail in other words.
        return outcome.loaded or not is_unsupported(outcome.message)

    def examine(self, case: Case | Evidence, *, every_level: bool = False, disabled: tuple[str, ...] = ()) -> Evidence:
        """Fill in the matrix. Unless `every_level` is set, skip a level whose graph the log shows to be another's."""
        evidence = case if isinstance(case, Evidence) else self.evidence(case)
        for provider in self.runtime.providers:
            baseline = self.observe(evidence, Target(provider, "disable"))
            # A worker that is lost on a GPU takes seconds to replace.
            died = provider != HOST and self.runtime.on_gpu and baseline.lost_worker
            if (baseline.refused or died) and not every_level:
                continue
            highest = self.observe(evidence, Target(provider, "all", disabled))
            between = self.runtime.levels[1:-1]
            if not every_level and highest.status is Status.OK and not self._is_wrong(evidence, highest):
                between = self.levels_that_fired(highest)[:-1]
            elif not every_level and _is_alike(highest, baseline):
                between = self.levels_that_fired(highest)
            for level in between:
                outcome = self.observe(evidence, Target(provider, level, disabled), may_die=highest.lost_worker)
                if outcome.lost_worker and not every_level and _dies_alike(outcome, highest):
                    break
        self._complete(evidence)
        return evidence

    def ask(self, case: Case, symptom: Symptom, disabled: tuple[str, ...] = ()) -> Answer:
        """Try only the sessions that bear on the symptom, the likeliest to say no first."""
        evidence, target = self.evidence(case), symptom.target._replace(disabled=disabled)
        if target.provider not in self.runtime.providers or target.level not in self.runtime.levels:
            return Answer(Verdict.UNSUPPORTED, evidence)
        about_values = symptom.kind in (Kind.MISMATCH, Kind.WORKSPACE)
        run = not symptom.at_load or symptom.rests_on == Witness.WITHOUT_STEPS
        outcome = self.observe(evidence, target, run=run, may_die=symptom.fatal)
        if outcome.status is Status.OK and not about_values and (symptom.at_load or outcome.outputs is not None):
            return Answer(Verdict.CLEAN, evidence)
        self.observe(evidence, target.baseline)
        if not symptom.optimized and symptom.kind not in (Kind.CRASH, Kind.HANG):
            if target == ON_HOST and (answer := self._by_the_host_alone(evidence, symptom)) is not None:
                return answer
            # Whether the unoptimized session is at fault depends on what the others do.
            others = [*(Target(each, "disable") for each in self.runtime.providers), Target(HOST, "all")]
            if case.settings.stretched and not about_values and target.provider != HOST:
                # The rules vouch for the large size. To run it on the host takes far longer than to be refused.
                small = self.evidence(without_steps(case))
                evidence.outcomes |= {each: self.observe(small, each) for each in others if each.provider == HOST}
            for each in others:
                self.observe(evidence, each)
        elif not self.runs_kernels(target) and not symptom.at_load:
            self.observe(evidence, ON_HOST)
        return self._answer(evidence, symptom, target)

    def _by_the_host_alone(self, evidence: Evidence, symptom: Symptom) -> Answer | None:
        """Other sessions could only remove a doubt, unless they have to stand in for the reference."""
        is_a_mismatch = symptom.kind is Kind.MISMATCH
        if evidence.given or (is_a_mismatch and evidence.gaps):
            return None
        answer = self._answer(evidence, symptom, ON_HOST)
        is_right = is_a_mismatch and verdict_of(evidence, evidence.outcomes[ON_HOST]) is Verdict.CLEAN
        return answer if is_right or (answer.symptom and not answer.symptom.doubt) else None

    def _answer(self, evidence: Evidence, symptom: Symptom, target: Target) -> Answer:
        self._complete(evidence)
        outputs = evidence.outcomes[target].outputs or ()
        for seen in symptoms(evidence):
            # With an optimizer disabled, another output may still be wrong for a reason of its own.
            elsewhere = target.disabled and seen.output != symptom.output and symptom.output in outputs
            if seen.target.provider == target.provider and same_symptom(seen, symptom) and not elsewhere:
                return Answer(Verdict.FAILS, evidence, replace(seen, target=seen.target._replace(disabled=())))
        return Answer(Verdict.CLEAN if evidence.baselines[target.provider].loaded else Verdict.UNSUPPORTED, evidence)

    def runs_kernels(self, target: Target) -> bool:
        return self.runtime.provider(target.provider).runs_kernels

    def mandatory(self, outcome: Outcome) -> list[str]:
        """The passes that changed the graph, of those that run at every level and cannot be disabled."""
        return [name for name in outcome.fired if self._ranks.get(name) == 0]

    def observe(self, evidence: Evidence, target: Target, *, run: bool = True, may_die: bool = False) -> Outcome:
        """The outcome on one target, from a new session unless the evidence has it."""
        if target not in evidence.outcomes:
            case, severity = evidence.case, severity_for(target)
            if self.runs_kernels(target) or not run or case.feeds is None or case.path:
                outcome = self.harness.session(case, target, run=run and self.runs_kernels(target), severity=severity)
            else:
                outcome = self._evaluated(evidence, target, severity, may_die=may_die)
            evidence.outcomes[target] = dry_runs.with_own_limit(outcome)
        return evidence.outcomes[target]

    def _evaluated(self, evidence: Evidence, target: Target, severity: int, *, may_die: bool) -> Outcome:
        """Where kernels do not run, their host code does. A graph that was changed is saved and evaluated."""
        load = partial(dry_runs.session, self.harness, evidence, target, severity)
        if not target.optimized and not self.needs_evaluating(plain := load()):
            return plain
        if may_die and target.optimized:
            self.observe(evidence, target.baseline)
            if (plain := load()).lost_worker:
                return plain
        outcome = load(save=True)
        if outcome.status is not Status.OK:
            if target.optimized and outcome.dry_run:
                # Whether a kernel's refusal counts depends on how far the unoptimized run gets.
                self.observe(evidence, target.baseline)
            # Saving has failures of its own, which a user who does not save never meets.
            return load()
        levels, baseline = self.levels_that_fired(outcome), evidence.outcomes.get(target.baseline)
        if baseline and baseline.evaluated_by and baseline.optimized == outcome.optimized:
            return replace(baseline, target=target, log=outcome.log, placement={})
        # Basic optimizers ignore providers, so the host's own optimized run has judged their work, if there was one.
        on_host = evidence.runs_elsewhere(target.provider) and Target(HOST, "all", target.disabled) in evidence.outcomes
        by_optimizers = levels and not (levels == ["basic"] and on_host)
        by_provider = target.optimized and runtime_fusions(evidence.case.settings.config)
        changed = by_optimizers or by_provider or (self.mandatory(outcome) and (baseline or outcome).placed)
        return dry_results.with_results(self.harness, evidence, outcome) if changed else outcome

    def needs_evaluating(self, unoptimized: Outcome) -> bool:
        """Of a dry session. One that has left every node to the host has the graph that the host's own has run."""
        return bool(unoptimized.fired) and unoptimized.placed

    def levels_that_fired(self, outcome: Outcome) -> list[str]:
        """The levels whose own transformers changed the graph, by their position in the log."""
        known, fired, reached = self._ranks, set(), 1
        for name, modified in outcome.passes if any(known.get(name, 1) for name in outcome.fired) else ():
            level = known.get(name, 1)
            reached = max(reached, level)
            if modified and level:
                fired.add(reached)
        return [LEVELS[index] for index in sorted(fired)]

    def _is_wrong(self, evidence: Evidence, outcome: Outcome) -> bool:
        """Judging an output may take more sessions: nudged ones, and ones in which ORT is told to be exact."""
        if outcome.outputs is not None and outcome.target not in evidence.judgements:
            # Judging a session judges its peer, whose own witnesses have to be there by then.
            if peer := peer_of(evidence, outcome):
                self._is_wrong(evidence, peer)
            if witnessing.unreferenced(evidence, outcome):
                self._run_without_steps(evidence, outcome.target)
                if outcome.target == ON_HOST:
                    self._run_older(evidence, HOST)
                witnessing.nudge_if_needed(self.harness, evidence, outcome)
            self._excuse_intended(evidence, outcome)
        return verdict_of(evidence, outcome) is Verdict.FAILS

    def _run_without_steps(self, evidence: Evidence, target: Target) -> None:
        witnessing.run_without_steps(self.harness, evidence, target, run=self.runs_kernels(target))

    def _run_older(self, evidence: Evidence, provider: str) -> None:
        if self.older and provider in self.older.runtime.providers and provider not in evidence.previous:
            before = self.older.evidence(evidence.case)
            evidence.previous[provider] = self.older.observe(before, Target(provider, "disable"))

    def _excuse_intended(self, evidence: Evidence, outcome: Outcome) -> None:
        judgements, case, target = judged(evidence, outcome), evidence.case, outcome.target

        def adopt(names: list[str], exact: Case, where: Target, acceptable: tuple[Verdict, ...], *loss: Loss) -> None:
            other = self.evidence(exact)
            other.outcomes.update({each.target: each for each in evidence.baselines.values()})
            self._is_wrong(other, again := self.observe(other, where))
            # A dry session has no outputs if it leaves the graph as it was.
            for name in names if again.status is Status.OK else ():
                if (each := judged(other, again).get(name, RIGHT)).verdict in acceptable:
                    first = judgements[name]
                    losses = (*each.losses, *(loss or first.losses))
                    judgements[name] = replace(each, intended=True, losses=losses, error=first.error)

        for row in intended.switches(outcome.fired, case.settings.config) if target.optimized else ():
            if wrong := [name for name, each in judgements.items() if each.verdict is Verdict.FAILS]:
                settings = replace(case.settings, config={**case.settings.config, row.key: row.exact})
                adopt(wrong, replace(case, settings=settings), target, (Verdict.CLEAN, Verdict.UNJUDGED), row.loss)
        # An allowance so wide that it proves nothing excuses its own optimizers alone. The rest must be right.
        vague = [name for name, each in judgements.items() if each.intended and each.verdict is Verdict.UNJUDGED]
        if vague and (lossy := tuple(name for name in intended.lossy(outcome.fired) if name not in target.disabled)):
            adopt(vague, case, target._replace(disabled=target.disabled + lossy), (Verdict.CLEAN,))

    def _complete(self, evidence: Evidence) -> None:
        """Run the extra sessions that some oracles need."""
        case, device = evidence.case, evidence.device
        for outcome in list(evidence.outcomes.values()):
            if self._is_wrong(evidence, outcome) or outcome.status is not Status.OK:
                self._run_without_steps(evidence, outcome.target)
        for provider, baseline in evidence.baselines.items():
            if baseline.status is Status.ERROR or self._is_wrong(evidence, baseline):
                self._run_older(evidence, provider)
            has_options = case.settings.config or case.settings.cuda_options
            if baseline.refused and has_options and not is_absent(baseline.message):
                harmless = Case(canary().model, None, case.settings)
                evidence.bad_options |= self.harness.session(harmless, baseline.target, severity=ERRORS).refused
        if workspace_keys.BOUND in case.settings.config and device and evidence.unbounded is None:
            config = {key: value for key, value in case.settings.config.items() if key != workspace_keys.BOUND}
            unbounded = replace(case, settings=replace(case.settings, config=config))
            run = self.runs_kernels(device.target)
            evidence.unbounded = self.harness.session(unbounded, device.target, run=run, severity=VERBOSE)
