"""Tries a case across providers and levels, and answers the one question: does it show this symptom here?"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Self

import numpy as np
import onnx
from packaging.version import Version

from ortfuzz.fuzz.examine import dry_results
from ortfuzz.fuzz.harness.harness import ERRORS, INFO, VERBOSE
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.generators import workspace_keys
from ortfuzz.generators.case import Case
from ortfuzz.generators.dtypes import is_float
from ortfuzz.oracles import intended, signatures
from ortfuzz.oracles.arbiter import RIGHT, Ruling, nudge
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import Kind, Symptom
from ortfuzz.oracles.mismatch import judged
from ortfuzz.oracles.optimizers import COPIER, runtime_fusions
from ortfuzz.oracles.outcome import LEVELS, Outcome, Status, Target
from ortfuzz.oracles.registry import symptoms

_NUDGED_RUNS = 3


class Verdict(Enum):
    YES = "yes"
    NO = "no"
    UNKNOWN = "can't tell"


@dataclass(frozen=True)
class Answer:
    """With YES, `symptom` is the symptom as it showed this time."""

    verdict: Verdict
    evidence: Evidence
    symptom: Symptom | None = None

    def __bool__(self) -> bool:
        return self.verdict is Verdict.YES


def _is_refused(outcome: Outcome) -> bool:
    return outcome.status is Status.ERROR and not outcome.loaded


class Examiner:
    """Owns one warm worker. With an `older` build's examiner, what works there unoptimized must work here too."""

    def __init__(
        self, runtime: Runtime, limits: Limits | None = None, slot: int = 0, older: Examiner | None = None
    ) -> None:
        self.runtime, self.older = runtime, older
        self.harness = runtime.harness(limits, slot)
        self._ranks = {name: LEVELS.index(level) for name, level in runtime.transformer_levels.items()}
        self._version = Version(runtime.version)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.harness.close()

    def evidence(self, case: Case) -> Evidence:
        return Evidence(case, self._version)

    def has_kernel(self, model: onnx.ModelProto) -> bool:
        target = Target(self.runtime.providers[-1], "disable")
        outcome = self.harness.session(Case(model), target, severity=ERRORS)
        # An operator without a kernel is expanded into its function body, which can fail in other words.
        return outcome.loaded or not (
            signatures.lacks_kernel(outcome.message) or signatures.is_unsupported(outcome.message)
        )

    def examine(self, case: Case | Evidence, *, every_level: bool = False, disabled: tuple[str, ...] = ()) -> Evidence:
        """Fill in the matrix. Unless `every_level` is set, skip a level whose graph the log shows to be another's."""
        evidence = case if isinstance(case, Evidence) else self.evidence(case)
        for provider in self.runtime.providers:
            baseline = self.observe(evidence, Target(provider, "disable"))
            if _is_refused(baseline) and not every_level:
                continue
            highest = self.observe(evidence, Target(provider, "all", disabled))
            between = self.runtime.levels[1:-1]
            if not every_level and highest.status is Status.OK and not self._is_wrong(evidence, highest):
                between = self._levels_that_fired(highest)[:-1]
            for level in between:
                self.observe(evidence, Target(provider, level, disabled))
        self._complete(evidence)
        return evidence

    def open_matrix(self, batch: Sequence[Evidence], should_stop: Callable[[], bool]) -> None:
        """Run the sessions that `examine` always needs, one target after another.

        With nothing else between them they stay in the processor's caches, and take a quarter less time.
        """
        for provider, level in itertools.product(self.runtime.providers, ("disable", "all")):
            for evidence in itertools.takewhile(lambda _: not should_stop(), batch):
                if level == "disable" or not _is_refused(evidence.baselines[provider]):
                    self.observe(evidence, Target(provider, level))

    def ask(self, case: Case, symptom: Symptom, disabled: tuple[str, ...] = ()) -> Answer:
        """Try only the sessions that bear on the symptom, the likeliest to say no first."""
        evidence, target = self.evidence(case), replace(symptom.target, disabled=disabled)
        if target.provider not in self.runtime.providers or target.level not in self.runtime.levels:
            return Answer(Verdict.UNKNOWN, evidence)
        about_values = symptom.kind in (Kind.MISMATCH, Kind.WORKSPACE)
        outcome = self.observe(evidence, target, run=not symptom.at_load)
        if outcome.status is Status.OK and not about_values and (symptom.at_load or outcome.outputs is not None):
            return Answer(Verdict.NO, evidence)
        self.observe(evidence, target.baseline)
        if not symptom.optimized and symptom.kind not in (Kind.CRASH, Kind.HANG):
            # Whether the unoptimized session is at fault depends on what the others do.
            for provider in self.runtime.providers:
                self.observe(evidence, Target(provider, "disable"))
            self.observe(evidence, Target("cpu", "all"))
        elif self.is_dry(target) and not symptom.at_load:
            self.observe(evidence, Target("cpu", "disable"))
        self._complete(evidence)
        for seen in symptoms(evidence):
            if seen.target.provider == target.provider and seen.resembles(symptom):
                return Answer(Verdict.YES, evidence, replace(seen, target=replace(seen.target, disabled=())))
        return Answer(Verdict.NO if evidence.baselines[target.provider].loaded else Verdict.UNKNOWN, evidence)

    def is_dry(self, target: Target) -> bool:
        return target.provider == "cuda" and self.runtime.cuda == "dry"

    def observe(self, evidence: Evidence, target: Target, *, run: bool = True) -> Outcome:
        """The outcome on one target, from a new session unless the evidence has it."""
        if target not in evidence.outcomes:
            case, unoptimized = evidence.case, target.level == "disable"
            # Placement is logged only at verbose severity, and the CPU provider's is never in doubt.
            severity = (VERBOSE if target.provider == "cuda" else ERRORS) if unoptimized else INFO
            if not self.is_dry(target):
                outcome = self.harness.session(case, target, run=run, severity=severity)
            elif not run or case.feeds is None or case.path or (unoptimized and not case.overrides_initializers):
                outcome = self.harness.session(case, target, run=False, severity=severity)
            else:
                outcome = self._dry_with_results(evidence, target, severity)
            evidence.outcomes[target] = outcome
        return evidence.outcomes[target]

    def _dry_with_results(self, evidence: Evidence, target: Target, severity: int) -> Outcome:
        outcome = self.harness.session(evidence.case, target, run=False, save=True, severity=severity)
        if outcome.status is not Status.OK:
            # Saving has failures of its own, which a user who does not save never meets.
            return self.harness.session(evidence.case, target, run=False, severity=severity)
        levels = self._levels_that_fired(outcome)
        # Basic optimizers ignore providers, so the CPU's own optimized run has judged their work, if there was one.
        on_cpu = [baseline for each, baseline in evidence.optimized() if each.target.provider == "cpu"]
        judged_on_cpu = levels == ["basic"] and any(baseline.outputs is not None for baseline in on_cpu)
        fuses_itself = runtime_fusions(evidence.case.settings.config)
        # Placing copies between devices leaves values alone, unless it duplicates an initializer that is also fed.
        copies_defaults = COPIER in outcome.fired and evidence.case.overrides_initializers
        optimized = target.level != "disable" and (fuses_itself or (levels and not judged_on_cpu))
        changed = optimized or copies_defaults
        return dry_results.with_results(self.harness, evidence, outcome) if changed else outcome

    def _levels_that_fired(self, outcome: Outcome) -> list[str]:
        """The levels whose own transformers changed the graph, by their position in the log."""
        known, fired, reached = self._ranks, set(), 1
        for name, modified in outcome.passes if any(known.get(name, 1) for name in outcome.fired) else ():
            level = known.get(name, 1)
            reached = level if level > reached else reached
            if modified and level:
                fired.add(reached)
        return [LEVELS[index] for index in sorted(fired)]

    def _is_wrong(self, evidence: Evidence, outcome: Outcome) -> bool:
        self._nudge_if_needed(evidence, outcome)
        judgement = judged(evidence, outcome)
        if judgement and judgement.ruling is Ruling.WRONG and self._is_intended(evidence, outcome):
            judgement = evidence.judgements[outcome.target] = RIGHT
        return judgement is not None and judgement.ruling is Ruling.WRONG

    def _is_intended(self, evidence: Evidence, wrong: Outcome) -> bool:
        settings = evidence.case.settings
        for row in intended.switches(wrong.fired, settings.config) if wrong.target.level != "disable" else ():
            exact = self.evidence(
                replace(evidence.case, settings=replace(settings, config={**settings.config, row.key: row.exact}))
            )
            exact.outcomes.update({outcome.target: outcome for outcome in evidence.baselines.values()})
            outcome = self.observe(exact, wrong.target)
            if outcome.status is Status.OK and not self._is_wrong(exact, outcome):
                return True
        return False

    def _complete(self, evidence: Evidence) -> None:
        """Run the extra sessions that some oracles need."""
        for outcome in list(evidence.outcomes.values()):
            self._is_wrong(evidence, outcome)
        for provider, baseline in evidence.baselines.items() if self.older else ():
            suspicious = baseline.status is Status.ERROR or self._is_wrong(evidence, baseline)
            if suspicious and self.older and provider in self.older.runtime.providers:
                evidence.previous[provider] = self.older.observe(self.older.evidence(evidence.case), baseline.target)
        case, target = evidence.case, Target("cuda", "disable")
        if workspace_keys.BOUND in case.settings.config and target in evidence.outcomes and evidence.unbounded is None:
            config = {key: value for key, value in case.settings.config.items() if key != workspace_keys.BOUND}
            unbounded = replace(case, settings=replace(case.settings, config=config))
            evidence.unbounded = self.harness.session(unbounded, target, run=not self.is_dry(target), severity=VERBOSE)

    def _nudge_if_needed(self, evidence: Evidence, outcome: Outcome) -> None:
        """Without a reference, stability is measured on the unoptimized session itself."""
        provider = "cpu" if outcome.evaluated_by else outcome.target.provider
        if outcome.outputs is None or outcome.target.level == "disable" or provider in evidence.nudged:
            return
        if evidence.arbiter or evidence.meaningless:
            return
        rng, case, runs = np.random.default_rng(0), evidence.case, []
        for _ in range(_NUDGED_RUNS):
            feeds = {
                name: nudge(array.astype(np.float64), array.dtype, rng).astype(array.dtype)
                if is_float(array.dtype)
                else array
                for name, array in (case.feeds or {}).items()
            }
            runs.append(
                self.harness.session(replace(case, feeds=feeds), Target(provider, "disable"), severity=ERRORS).outputs
            )
        evidence.nudged[provider] = [run for run in runs if run is not None]
