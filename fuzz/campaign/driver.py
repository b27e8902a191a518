"""One process's share of a campaign: it draws cases, examines them, and works out what their symptoms mean."""

from __future__ import annotations

import contextlib
import functools
import gc
import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import onnx

from ortfuzz.fuzz.campaign.failures import Failures
from ortfuzz.fuzz.campaign.feedback import BitSet, feature, tried_feature
from ortfuzz.fuzz.campaign.gpu_batch import aligned
from ortfuzz.fuzz.campaign.isolate import Suspect, is_sound, isolate
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.resizing import resized
from ortfuzz.fuzz.campaign.screening import examine_all
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.errors import UnusableBuild
from ortfuzz.fuzz.examine.confirm import reproductions
from ortfuzz.fuzz.examine.dry_results import saved_graph
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.examine.recheck import Recheck, Result, is_new_since, recheck_crasher
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.reduce.finish import finish
from ortfuzz.fuzz.reduce.same_finding import SameFinding
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.generators.case import Case
from ortfuzz.generators.catalog import Catalog
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.strategies import Menu, Sampler, recipes
from ortfuzz.oracles.causes import Causes
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import Symptom
from ortfuzz.oracles.outcome import Target
from ortfuzz.oracles.registry import distinct_bugs, symptoms

# One case in this many costs an extra load, to see which operators the CPU's optimizers leave.
_INSPECT = 4


@dataclass(frozen=True)
class Batch:
    """Cases to try, with all that the campaign knew when it dealt them. The result depends on nothing else."""

    indices: range
    causes: Causes
    parents: Sequence[Recipe] = ()
    tried: bytes = b""
    failures: Failures = field(default_factory=Failures)


@dataclass
class BatchResult:
    """`reached` has each recipe with the features that it reached."""

    tally: Tally = field(default_factory=Tally)
    reached: list[tuple[Recipe, list[int]]] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    complete: bool = True


class Driver:
    def __init__(self, plan: Plan, slot: int = 0, interrupted: Callable[[], bool] = lambda: False) -> None:
        self.plan, self._interrupted = plan, interrupted
        self._old = Examiner(plan.baseline, plan.limits, slot) if plan.baseline else None
        self.examiner = Examiner(plan.runtime, plan.limits, slot, self._old)
        self._screen = None
        if plan.runtime.cuda == "gpu":
            with contextlib.suppress(UnusableBuild):
                self._screen = Examiner(open_runtime(plan.runtime.build, "dry"), plan.limits)
        self.catalog = Catalog(plan.runtime.capabilities, self._has_kernel, plan.library())
        self._menu = Menu(())
        self._sampler = Sampler(recipes(self.catalog, self._menu))
        # The caches hold many small objects and no cycles; collecting at the default pace costs a tenth of the time.
        gc.set_threshold(50_000, 20, 50)

    def close(self) -> None:
        for examiner in filter(None, (self.examiner, self._old, self._screen)):
            examiner.harness.close()

    def menu(self) -> Sequence[str]:
        self._menu.patterns = self._menu.patterns or self.plan.menu(self.catalog)
        return self._menu.patterns

    def draw(self, batch: Batch, tally: Tally) -> list[tuple[Recipe, Evidence]]:
        """The cases of a batch. One whose result is undefined or overflows would test nothing, and is drawn again."""
        self.menu()
        tried = BitSet(1, batch.tried)
        self._menu.parents, self._menu.is_stale = batch.parents, lambda name, twist: tried_feature(name, twist) in tried
        sampled = zip(batch.indices, self._sampler.samples(self.plan.seed, batch.indices), strict=True)
        drawn = [self._built(index, recipe, batch.failures) for index, recipe in sampled]
        sound = []
        for index, (recipe, evidence) in zip(batch.indices, drawn, strict=True):
            attempt = 0
            # A user's own pattern may hold operators that the reference lacks.
            while not (evidence and (is_sound(evidence) or attempt >= 8)):
                if (attempt := attempt + 1) > 200:
                    raise UnusableBuild(f"no valid case could be drawn for {self.plan.runtime.name}")
                tally.counts["redrawn"] += 1
                recipe, evidence = self._built(
                    index, self._sampler.sample(self.plan.seed, index, attempt), batch.failures
                )
            sound.append((recipe, evidence))
        return sound

    def explore(self, batch: Batch, deadline: float) -> BatchResult:
        result, sessions, causes = BatchResult(), self._sessions(), batch.causes.copy()
        drawn = [] if self._should_stop(deadline) else self.draw(batch, result.tally)
        cases = [evidence for _, evidence in drawn]
        if not drawn or not examine_all(self.examiner, self._screen, cases, lambda: self._should_stop(deadline)):
            return BatchResult(complete=False)
        for index, (recipe, evidence) in zip(batch.indices, drawn, strict=True):
            result.tally.count(evidence)
            result.tally.digest += int.from_bytes(hashlib.sha256(evidence.case.serialized).digest()[:8])
            seen = distinct_bugs(symptoms(evidence))
            features = [] if seen or not self.plan.feedback else self._features(index, recipe, evidence)
            result.reached.append((recipe, features))
            for symptom in seen:
                # Isolating can be slow on a GPU. There, a batch that is out of time is left to a resumed run.
                if self._screen and self._should_stop(deadline):
                    return BatchResult(suspects=result.suspects, complete=False)
                examiner = self._cheapest(evidence.case, symptom)
                failures = functools.reduce(Failures.plus, (each.recipe for each in result.suspects), batch.failures)
                # Where twists that are known to fail explain the symptom, isolating it again would only cost time.
                rest = self._avoiding(recipe, failures)
                case = self.catalog.case(rest) if rest != recipe else None
                if case is None or examiner.ask(case, symptom):
                    result.suspects += self._investigate(examiner, rest if case else recipe, symptom, causes)
        result.tally.counts["sessions"] = self._sessions() - sessions
        return result

    def finish(self, suspect: Suspect | Crasher, deadline: float) -> Crasher | None:
        """Reduce a new suspect, or a crasher that an earlier run left unminimized."""
        case = suspect.case if isinstance(suspect, Crasher) else self.catalog.case(suspect.recipe)
        if case is None:
            return None
        examiner = self._cheapest(case, suspect.finding.symptom)
        if isinstance(suspect, Suspect) and not self._should_stop(deadline):
            case = resized(self.catalog, suspect.recipe, case, SameFinding(examiner, case, suspect.finding))
        crasher = finish([examiner], case, suspect.finding, should_stop=lambda: self._should_stop(deadline))
        if crasher:
            record = crasher.record
            record.recipe = suspect.record.recipe if isinstance(suspect, Crasher) else suspect.recipe.to_json()
            if examiner is self._screen and record.cuda and self.recheck(crasher).result is Result.SAME:
                record.confirm(self.plan.runtime.device)
        return crasher

    def _built(self, index: int, recipe: Recipe, failures: Failures) -> tuple[Recipe, Evidence | None]:
        if self.plan.runtime.cuda == "gpu":
            recipe = aligned(self.catalog, recipe, self.plan.seed, index)
        recipe = self._avoiding(recipe, failures)
        case = self.catalog.case(recipe)
        return recipe, self.examiner.evidence(case) if case else None

    def _cheapest(self, case: Case, symptom: Symptom) -> Examiner:
        """A crash costs seconds on a GPU and milliseconds under dry CUDA, so what shows there is worked out there."""
        return self._screen if self._screen and self._screen.ask(case, symptom) else self.examiner

    def recheck(self, crasher: Crasher) -> Recheck:
        return recheck_crasher(self.examiner, crasher)

    def _has_kernel(self, model: onnx.ModelProto) -> bool:
        """A kernel that only the older build has is tried too: losing it is a regression."""
        return any(each.has_kernel(model) for each in filter(None, (self._screen or self.examiner, self._old)))

    def _sessions(self) -> int:
        return sum(examiner.harness.sessions for examiner in filter(None, (self.examiner, self._screen)))

    def _should_stop(self, deadline: float) -> bool:
        return time.time() >= deadline or self._interrupted()

    def _investigate(self, examiner: Examiner, recipe: Recipe, symptom: Symptom, causes: Causes) -> list[Suspect]:
        """The cause of a symptom and, if that is a known one, what the case does without it."""
        suspect = isolate(examiner, self.catalog, recipe, symptom)
        if suspect and causes.match(suspect.finding) is None:
            suspect = isolate(examiner, self.catalog, suspect.recipe, symptom, thorough=True)
        case = self.catalog.case(suspect.recipe) if suspect else None
        if not (suspect and case) or (self._old and not is_new_since(self._old, case, suspect.finding)):
            return []
        known = causes.match(suspect.finding)
        if known is None and not reproductions(examiner, case, suspect.finding.symptom, 1)[0]:
            return []
        causes.add(known or suspect.finding.id, suspect.finding)
        rest = recipe.without(suspect.recipe.twists)
        remainder = self.catalog.case(rest) if rest.twists and rest != recipe else None
        hidden = distinct_bugs(symptoms(examiner.examine(remainder))) if remainder else []
        return [suspect, *(found for each in hidden[:1] for found in self._investigate(examiner, rest, each, causes))]

    def _avoiding(self, recipe: Recipe, failures: Failures) -> Recipe:
        """The recipe without one twist of each set that is known to fail."""
        for known in failures.of(recipe.pattern) if self.plan.feedback else ():
            if all(twist in recipe.twists for twist in known):
                rest = self.catalog.draft(recipe.without([known[recipe.seed % len(known)]]))
                recipe = rest.recipe(recipe.seed) if rest else recipe
        return recipe

    def _features(self, index: int, recipe: Recipe, evidence: Evidence) -> list[int]:
        """Each twist together with the optimizers that fired despite it, and what those left of the graph."""
        levels = self.plan.runtime.transformer_levels
        fired = sorted(
            {name for each in evidence.outcomes.values() for name in each.fired if levels.get(name) != "disable"}
        )
        if not fired and self.catalog.library[recipe.pattern].optimizers:
            return []
        saving = next((outcome for outcome in evidence.outcomes.values() if outcome.optimized), None)
        if saving is None and fired and index % _INSPECT == 0:
            harness = (self._screen or self.examiner).harness
            saving = harness.session(evidence.case, Target("cpu", "all"), run=False, save=True)
        saved = saved_graph(saving) if saving and fired else None
        left = sorted({node.op_type for node in saved.graph.node}) if saved else []
        features = [feature(recipe.pattern, *twist, fired) for twist in recipe.twists]
        return features + [feature(recipe.pattern, name, op) for name in fired for op in left]
