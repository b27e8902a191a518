"""One process's share of a campaign: it draws cases, examines them, and has their symptoms investigated."""

import contextlib
import gc
import itertools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

from ortfuzz.fuzz.campaign import catalogue, reach
from ortfuzz.fuzz.campaign.backlog import Pending
from ortfuzz.fuzz.campaign.batch import Batch, BatchResult, Parcel
from ortfuzz.fuzz.campaign.drawing import draw, without_repeats
from ortfuzz.fuzz.campaign.examiners import Examiners
from ortfuzz.fuzz.campaign.features import features_of
from ortfuzz.fuzz.campaign.feedback import Reached
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.screening import examine_all, went_wrong
from ortfuzz.fuzz.campaign.sources import source_for
from ortfuzz.fuzz.campaign.studying import home_of, studied_on
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.campaign.tracing import Tracer
from ortfuzz.fuzz.cause.bug import Bug, Setup
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.known import Known, with_inputs
from ortfuzz.fuzz.cause.likeness import adds_nothing
from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.errors import Interrupted, Unavailable
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import OutOfTime
from ortfuzz.fuzz.investigate.investigator import NOT_AGAIN, Investigator
from ortfuzz.fuzz.investigate.recheck import Recheck, recheck, shows, shows_at_once
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.system import collect_seldom, return_free_memory
from ortfuzz.generators.case import Case
from ortfuzz.generators.mixed_source import MixedSource, Rota
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.refusals import why_refused
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import HOST
from ortfuzz.oracles.registry import sightings
from ortfuzz.oracles.symptom import REFUSALS, Symptom

# How long after the deadline a sighting is still looked into.
_GRACE_SECONDS = 1
_BATCHES_PER_TRIM, _BATCHES_PER_COLLECTION = 16, 192
_IN_BASELINE = "the baseline build has it too"
_MET_ON_THE_WAY = "it was met while reducing another bug, and not followed up"


class Shrunk(NamedTuple):
    """`bug` is None if it is gone, or if `cause` explains it as it was. That has its finding as it shows here."""

    bug: Bug | None
    discarded: Counter[str]
    cause: Crasher | None = None


class Driver:
    """Its `resources` are closed with it. A subclass may `draw` in its own way, and add tasks."""

    def __init__(self, plan: Plan, slot: int = 0) -> None:
        self.plan, self.examiners = plan, Examiners(plan, slot)
        self.examiner, self.resources = self.examiners.searching, contextlib.ExitStack()
        for each in self.examiners.distinct:
            self.resources.enter_context(each)
        self._tracer: Tracer | None = None
        self._untraced = ""
        self._known, self._batches = cache(Known), itertools.count(1)
        collect_seldom()

    def close(self) -> None:
        self.resources.close()

    def start_tracing(self) -> str:
        """Returns why this driver cannot, or nothing."""
        if not (self._tracer or self._untraced):
            try:
                self._tracer = Tracer(self.examiners.exploring)
                self.resources.callback(self._tracer.close)
            except Unavailable as error:
                self._untraced = str(error)
        return self._untraced

    @cached_property
    def source(self) -> MixedSource:
        return source_for(self.plan, [self.examiners.cheapest, *filter(None, [self.examiners.baseline])])

    def menus(self) -> Rota[Sequence[str]]:
        return self.source.rota.mapped(lambda source: source.menu)

    def draw(self, batch: Batch, tally: Tally) -> list[tuple[Recipe, Evidence]]:
        return draw(self.plan, self.source, self.examiner, batch, tally)

    def explore(self, batch: Batch, deadline: float) -> BatchResult:
        """Whatever ends it early, the result has each case that went wrong and was not looked into."""
        if (count := next(self._batches)) % _BATCHES_PER_COLLECTION == 0:
            # Python would wait for the heap to grow by a quarter.
            gc.collect()
        if count % _BATCHES_PER_TRIM == 0:
            return_free_memory()
        result = BatchResult(complete=False, untraced=self.start_tracing() if batch.traced else "")
        unsettled: dict[Evidence, Recipe] = {}
        with contextlib.suppress(Interrupted), self.examiners.impatient():
            self._explore(batch, deadline, result, unsettled)
        suspects = ((each.case, recipe) for each, recipe in unsettled.items() if went_wrong(each))
        result.cut_off = [Pending.on(self.plan.runtime, *each) for each in suspects]
        return result

    def _explore(self, batch: Batch, deadline: float, result: BatchResult, unsettled: dict[Evidence, Recipe]) -> None:
        sessions, is_late = self.examiners.sessions, _after(deadline)
        if not (drawn := self._examined(batch, is_late, result, unsettled)):
            return
        sighted = [sightings(evidence, result.tally.discarded) for _, evidence in drawn]
        for index, (recipe, evidence), seen in zip(batch.indices, drawn, sighted, strict=True):
            self._count(result.tally, recipe, evidence, failing=bool(seen))
            steers = self.plan.feedback and not seen
            features = features_of(self.source, self.examiners.cheapest, index, recipe, evidence) if steers else []
            result.reached.append(Reached(recipe, features, self.source.seeks_edges(recipe)))
        # Isolating can be slow on a GPU, so there it stops at the deadline itself.
        is_over = is_late if self.examiners.screen else _after(deadline + _GRACE_SECONDS)
        for (recipe, evidence), seen in zip(drawn, without_repeats(drawn, sighted, result.tally), strict=True):
            with contextlib.suppress(OutOfTime), self.examiners.until(is_over):
                for symptom in seen:
                    self._follow_up(evidence, Sighting(evidence.case, symptom, recipe), batch, result)
                del unsettled[evidence]
        result.tally.counts["sessions"] += self.examiners.sessions - sessions
        result.complete = not unsettled

    def _examined(
        self, batch: Batch, is_late: Callable[[], bool], result: BatchResult, unsettled: dict[Evidence, Recipe]
    ) -> list[tuple[Recipe, Evidence]]:
        """The batch's cases with their sessions, or none if the time ran out first."""
        tracer, screen, tally = self._tracer if batch.traced else None, self.examiners.screen, Tally()
        drawn = [] if is_late() else self.draw(batch, tally)
        unsettled.update((evidence, recipe) for recipe, evidence in drawn)
        with tracer.tracing() if tracer else contextlib.nullcontext():
            if not (drawn and examine_all(self.examiner, screen, [*unsettled], is_late, tally.discarded)):
                return []
        result.tally.add(tally)
        result.trace = tracer.take([each.case for _, each in drawn]) if tracer else None
        return drawn

    def take_up(self, pending: Pending, known: Parcel[Finding], deadline: float) -> BatchResult:
        """Look into what an earlier run left. The result is not `complete` if that has to wait still."""
        result, recipe = BatchResult(), pending.recipe
        made = self.source.case(recipe) if recipe and recipe.pattern in self.source.menu else None
        case = pending.case or made
        if case is None or why_refused(case) or _after(deadline)():
            return BatchResult(complete=False)
        # Another campaign's sources may not make this case, and then it is shrunk as a user's model is.
        recipe = recipe if made and made.serialized == case.serialized else None
        with self.examiners.impatient():
            evidence = self.examiner.evidence(made if made and recipe else case)
            examine_all(self.examiner, self.examiners.screen, [evidence])
            seen = sightings(evidence, result.tally.discarded)
            for symptom in seen:
                self._follow_up(evidence, Sighting(evidence.case, symptom, recipe), Batch(range(0), known), result)
        if not (seen or pending.could_show_on(self.plan.runtime)):
            return BatchResult(complete=False)
        if not (seen or result.tally.discarded):
            result.tally.discarded[NOT_AGAIN] += 1
        return result

    def shrink(self, bug: Bug, deadline: float, stored: Parcel[Crasher] | None = None) -> Shrunk:
        """If it is given the `stored` crashers, it is set against them and the catalogue before and after reduction."""
        others: set[tuple[str, str]] = set()
        own = {each.id: each for each in stored.items} if stored else {}
        shipped = [each for name, each in catalogue.records(self.plan).items() if name not in own] if stored else []
        with self.examiners.impatient(_is_generated(bug)):
            investigator = self._investigator(bug.case, bug.finding.symptom)
            investigator.should_stop = _after(deadline)
            investigator.on_other = lambda other: others.add((other.symptom.kind, other.symptom.signature))

            known, among = self._known(investigator.examiner), [*own.values(), *shipped]

            @cache
            def cause_of(bug: Bug) -> Crasher | None:
                with investigator.examiner.harness.until(_after(deadline + _GRACE_SECONDS)):
                    cause = known.cause_of(bug, among)
                    investigator.other_causes = list(known.near(bug, among).values())
                    return cause and replace(cause.bare(), finding=known.as_here(cause) or cause.finding)

            def is_a_repeat(bug: Bug) -> bool:
                cause = cause_of(bug) if bug.record.minimized else None
                return cause is not None and adds_nothing(bug.finding, cause.finding)

            investigator.is_a_repeat = is_a_repeat
            try:
                cause = cause_of(bug)
                shrunk = None if cause else investigator.shrink(bug)
                if shrunk and self._is_an_old_bug_in_a_new_form(shrunk, deadline):
                    return Shrunk(None, Counter([_IN_BASELINE]))
                if shrunk and shrunk.record.minimized:
                    cause = cause_of(shrunk)
            except OutOfTime:
                return Shrunk(bug, Counter())
        from_screen = shrunk and shrunk.record.cuda and investigator.examiner is self.examiners.screen
        will_be_saved = shrunk and shrunk.record.minimized and not is_a_repeat(shrunk)
        if shrunk and from_screen and will_be_saved and self._shows_on_the_gpu(shrunk):
            shrunk.record.confirm(self.plan.runtime.device)
        discarded = investigator.discarded + Counter({_MET_ON_THE_WAY: len(others)})
        return Shrunk(shrunk, discarded, cause)

    def _shows_on_the_gpu(self, bug: Bug) -> bool:
        """Of one that fresh workers have shown under dry CUDA. A refusal needs no new context for that."""
        with self.examiner.impatient(_is_generated(bug)):
            is_refusal = bug.finding.symptom.kind in REFUSALS and not self.examiners.baseline
            return bool(is_refusal and shows_at_once(self.examiner, bug)) or self.shows(bug)

    def _is_an_old_bug_in_a_new_form(self, bug: Bug, deadline: float) -> bool:
        """A case that the baseline cannot load may owe that to a part which the bug does not need."""
        contrast = self.examiners.contrast
        if not (contrast and contrast.lacks(bug.case, bug.finding.symptom)):
            return False
        # Without an origin, its attributes and slots may go too.
        free = replace(bug, finding=replace(bug.finding, origin=None), record=replace(bug.record, recipe=None))
        least = Investigator([self.examiners.rechecking], should_stop=_after(deadline)).shrink(free)
        return least is not None and not contrast.is_surely_spared(least.case, least.finding.symptom)

    def study(self, bug: Bug, deadline: float) -> Bug | None:
        """A stored bug with its conditions, unless it does not show or the time is up."""
        bug = replace(bug, case=with_inputs(bug.case))
        if why_refused(bug.case) or _after(deadline)():
            return None
        if home := home_of(bug, self.plan.runtime):
            with Examiner(home, self.plan.limits) as there, there.impatient(_is_generated(bug)):
                if studied := studied_on(there, bug):
                    return studied
        with self.examiners.impatient(_is_generated(bug)):
            if self.examiners.baseline:
                return studied_on(self.examiners.rechecking, bug)
            return studied_on(self._investigator(bug.case, bug.finding.symptom).examiner, bug)

    def shows(self, bug: Bug) -> bool:
        with self.examiners.impatient(_is_generated(bug)):
            return shows(self.examiners.rechecking, bug)

    def recheck(self, bug: Bug, shown_on: Sequence[Setup]) -> Recheck:
        """On a GPU, most show under dry CUDA or in the warm worker, and so need no new context."""
        is_dry = bug.record.shows_dry or bug.finding.symptom.target.provider == HOST
        if screen := self.examiners.screen:
            warm = screen if is_dry else self.examiner
            with warm.impatient(_is_generated(bug)):
                if shown := shows_at_once(warm, bug):
                    return shown
        with self.examiners.impatient(_is_generated(bug)):
            return recheck(self.examiners.rechecking, bug, shown_on)

    def _count(self, tally: Tally, recipe: Recipe, evidence: Evidence, *, failing: bool) -> None:
        if tally.count(evidence, failing=failing) in ("invalid", "unsupported") and self.source.seeks_edges(recipe):
            tally.not_valid[recipe.pattern] += 1
        nodes = reach.tested_nodes(evidence, failing=failing)
        tally.operators.update({reach.operator_of(node) for node in nodes})
        tally.placed.update(reach.placed(evidence, nodes))
        tally.forms.update(reach.forms(evidence, nodes, self.plan.operators, self.plan.runtime.capabilities))

    def _investigator(self, case: Case, symptom: Symptom) -> Investigator:
        """What shows without the GPU, or without emulation, is worked out there, in a fraction of the time."""
        quicker = self.examiners.quicker
        if quicker and quicker.ask(case, symptom):
            return Investigator([quicker], self.source, confirming=quicker)
        # The searching worker has loaded kernels for seconds, and a fatal case would cost it those at every try.
        examiner = self.examiners.confirming if symptom.fatal else self.examiner
        return Investigator([examiner], self.source, confirming=self.examiners.confirming)

    def _follow_up(self, evidence: Evidence, sighting: Sighting, batch: Batch, result: BatchResult) -> None:
        contrast = self.examiners.contrast
        if contrast and not contrast.is_spared(evidence, sighting.symptom):
            result.tally.discarded[_IN_BASELINE] += 1
            return
        investigator = self._investigator(sighting.case, sighting.symptom)
        investigator.on_known = lambda cause, finding: result.reaches.add((cause.id, finding.kernel or ""))
        bug = investigator.unexplained(sighting, batch.known.items)
        result.tally.discarded.update(investigator.discarded)
        if bug and contrast and not contrast.is_surely_spared(bug.case, bug.finding.symptom):
            result.tally.discarded[_IN_BASELINE] += 1
        elif bug:
            result.bugs.append(bug)


def _is_generated(bug: Bug) -> bool:
    return bug.record.recipe is not None


def _after(deadline: float) -> Callable[[], bool]:
    return lambda: time.time() >= deadline
