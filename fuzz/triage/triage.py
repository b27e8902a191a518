"""Finds each bug in a user's model in turn, reduces and saves it, and verifies a workaround on the original."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.known import Known
from ortfuzz.fuzz.cause.likeness import agree
from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.errors import Interrupted
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.diagnosis import Diagnosis, Fault
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.investigate.peeling import is_repeat
from ortfuzz.fuzz.reduce.problem import node_count
from ortfuzz.fuzz.regions.place import Place
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.store import Store, shipped_records
from ortfuzz.fuzz.triage.data_sets import diagnose_each
from ortfuzz.fuzz.triage.parts import MAX_WHOLE_BYTES, parts, with_weights, without_weights
from ortfuzz.fuzz.triage.rewriting import Rewrite, rewrites
from ortfuzz.fuzz.triage.subject import Subject
from ortfuzz.fuzz.triage.workaround import Workaround
from ortfuzz.generators.case import Case
from ortfuzz.generators.printing import size_in_words
from ortfuzz.oracles.assessment import Assessment
from ortfuzz.oracles.failure import symptom_of
from ortfuzz.oracles.likeness import same_symptom
from ortfuzz.oracles.outcome import ON_HOST, Status, Target, Verdict
from ortfuzz.oracles.registry import sightings
from ortfuzz.oracles.signatures import is_shape_conflict

log = logging.getLogger(__name__)

MAX_BUGS = 8
_MAX_SIDE_BUGS = 3
_PROGRESS_SECONDS = 2
_BY_PRODUCT = "it was met while reducing another bug of its optimizer"
_TOO_MANY = "it is another bug, past the most that are listed"
_NOT_FOLLOWED = "it was met while reducing, and not followed up"


@dataclass
class Saved:
    """`known_as` is a crasher that had this cause already. `crasher` is None if it cannot be saved.

    `related` crashers have its place and effect, and another cause.
    """

    finding: Finding
    crasher: Crasher | None = None
    known_as: Crasher | None = None
    place: Place | None = None
    related: Sequence[Crasher] = ()


class Triage:
    """`bugs` show in the user's model. `side_bugs` are others that were met on the way."""

    def __init__(
        self, subject: Subject, examiners: Sequence[Examiner], store: Store, should_stop: Callable[[], bool], limit: int
    ) -> None:
        self._subject, self._examiner, self._store = subject, examiners[0], store
        self._should_stop, self._limit, self._logged_at = should_stop, limit, 0.0
        self._others: dict[tuple[str, str], Sighting] = {}
        self._investigator = Investigator(
            examiners, should_stop=should_stop, on_progress=self._progress, on_other=self._remember
        )
        self.diagnosis = Diagnosis(Assessment(Verdict.FAILS), discarded=self._investigator.discarded)
        self.bugs: list[Saved] = []
        self.side_bugs: list[Saved] = []
        self.workaround = Workaround()
        self.rewrite: Rewrite | None = None
        self._met: list[Bug] = []
        self._loads_at_last = False

    def run(self, favoured: frozenset[str] = frozenset()) -> None:
        """`favoured` are operators to look around first in a large model. Ctrl-C keeps what is saved by then."""
        try:
            if self._subject.is_large:
                self._from_parts(favoured)
                self._confirm_on_whole()
            while not self._loads_at_last and self._wants_more() and self._from_whole():
                pass
            self._rewrite()
            self._follow_others()
        except Interrupted:
            if not (self.bugs or self.side_bugs):
                raise

    def _rewrite(self) -> None:
        """It counts only if the whole model is then clean, with the workaround's settings."""
        whole, subject = Rewrite(self._subject.case), self._subject
        for bug in () if self.workaround.verified or subject.why_not_run or self._should_stop() else self._met:
            whole = next(rewrites(self._examiner, whole, bug), whole)
        if whole.changes:
            log.info("trying the model rewritten: %s", "; ".join(whole.changes))
            quiet, rewritten = replace(self._investigator, discarded=Counter()), replace(subject, case=whole.case)
            if diagnose_each(quiet, rewritten, self.workaround.settings)[0].fault is Fault.NONE:
                self.rewrite = whole

    def _wants_more(self) -> bool:
        return len(self.bugs) < self._limit and not (self.bugs and self._should_stop())

    def _from_whole(self) -> bool:
        """Examine the model with the workaround so far. Returns whether that has grown, and needs another round."""
        if self.workaround:
            log.info("trying the whole model with the workaround")
        diagnosis, data_sets = diagnose_each(self._investigator, self._subject, self.workaround.settings)
        for name, each in data_sets.items() if len(data_sets) > 1 or self._subject.invented else ():
            log.info("%s: %s", name, each.verdict[:300])
        self.diagnosis = self.diagnosis if self.bugs else diagnosis
        self.workaround.judged_by(diagnosis)
        # A pass that takes over from its disabled twin belongs in the workaround, and is no second bug.
        blamed, grown = {each.finding.place for each in self.bugs if each.finding.optimizers}, False
        for bug in diagnosis.bugs:
            is_new = bug.finding.place not in blamed and not any(is_repeat(bug, each) for each in self._met)
            if is_new and len(self.bugs) >= self._limit:
                self._investigator.discarded[_TOO_MANY] += 1
                continue
            if is_new or bug.finding.optimizers:
                grown |= self.workaround.extend(self._examiner, bug)
            if is_new:
                self._list(bug, diagnosis.places.get(bug.finding.id))
        return grown

    def _list(self, bug: Bug, place: Place | None) -> None:
        log.info("found: %s", bug.finding.title)
        self._met.append(bug)
        if small := self._in_memory(bug):
            self._save(small, self.bugs, place)
        else:
            self.bugs.append(Saved(bug.finding))

    def _in_memory(self, bug: Bug) -> Bug | None:
        if bug.case.path is None:
            return bug
        for make in (without_weights, lambda each: with_weights(self._subject, each, MAX_WHOLE_BYTES)):
            candidate = make(bug.case)
            if candidate and self._examiner.ask(candidate, bug.finding.symptom):
                return replace(bug, case=candidate)
        return None

    def _from_parts(self, favoured: frozenset[str]) -> None:
        """Loading a large model takes minutes and a small part milliseconds, so the repro comes first."""
        log.info("the model is large, so small parts of it are tried first")
        # Most bugs need no weights, and parts without them are far quicker to try.
        for weightless in (True, False) if self._subject.case.path else (False,):
            for part in parts(self._subject, favoured) if not self.side_bugs else ():
                if self._should_stop() or len(self.side_bugs) >= self._limit:
                    break
                if case := (without_weights(part) if weightless else None) or with_weights(self._subject, part):
                    self._save_load_failures(case)

    def _save_load_failures(self, case: Case) -> None:
        """Only a failure to load can be matched with the whole model's, by its message."""
        disabled = tuple(name for each in self.side_bugs for name in each.finding.to_disable)
        evidence = self._examiner.examine(replace(case, feeds=None), disabled=disabled)
        for symptom in (each for each in sightings(evidence, self._investigator.discarded) if each.optimized):
            # The shapes at a part's edges are guesses, and may be what conflicts. Only a run proves that they fit.
            if is_shape_conflict(symptom.message) and self._examiner.harness.session(case, ON_HOST).outputs is None:
                self._investigator.discarded["a part's guessed shapes conflict"] += 1
            elif bug := self._investigator.locate(
                Sighting(case, replace(symptom, target=symptom.target._replace(disabled=())))
            ):
                self._save(bug, self.side_bugs)

    def _confirm_on_whole(self) -> None:
        """A part's bug is the model's if the whole fails in its way."""
        for provider in dict.fromkeys(each.finding.symptom.target.provider for each in self.side_bugs):
            while len(self.bugs) < self._limit and not self._should_stop():
                how = " with the workaround" if self.workaround else ""
                log.info("loading the whole model on %s%s", provider.upper(), how)
                whole = self.workaround.applied_to(self._subject.case)
                outcome = self._examiner.harness.session(whole, Target(provider, "all"), run=False)
                loads = outcome.status is Status.OK
                alike = (each for each in self.side_bugs if same_symptom(each.finding.symptom, symptom_of(outcome)))
                if loads or (found := next(alike, None)) is None:
                    # A model that fits in memory can also be run, which is a better proof.
                    self._loads_at_last = loads and bool(self.bugs and self._subject.why_not_run)
                    if self._loads_at_last:
                        self.workaround.outcome = f"It loads. Its outputs are untested: {self._subject.why_not_run}."
                    break
                self.side_bugs.remove(found)
                self.bugs.append(found)
                assert found.crasher
                self.workaround.extend(self._examiner, replace(found.crasher, finding=found.finding))

    def _save(self, bug: Bug, into: list[Saved], place: Place | None = None) -> None:
        """Two sightings that turn out to have one cause are listed once."""
        shrunk = self._investigator.shrink(bug, private=self._subject.is_private)
        if shrunk is None:
            return
        before = self._store.read().all
        own, shipped = (self._cause_of(shrunk, among) for among in (before, shipped_records()))
        ((stored, is_new),) = self._store.add([replace(shrunk, cause=own.id if own else None)])
        log.info("saved %s: %s", stored.path, size_in_words(node_count(stored.case), len(stored.case.serialized)))
        leader = next((each for each in shipped_records() if shipped and each.id == shipped.cause), None)
        known = filter(None, [None if is_new else stored, leader, shipped])
        known_as = min(known, key=lambda each: (not each.record.upstream, not each.record.ranges), default=None)
        if all(not each.crasher or each.crasher.id != stored.id for each in (*self.bugs, *self.side_bugs)):
            causes = {each.id for each in (stored, *stored.variants, leader, shipped) if each}
            related = _related(shrunk.finding, [*shipped_records(), *before], causes)
            into.append(Saved(shrunk.finding, stored, known_as, place, related))

    def _cause_of(self, bug: Bug, among: Sequence[Crasher]) -> Crasher | None:
        """A reduction that was stopped leaves no time for trials."""
        with contextlib.suppress(Interrupted):
            return Known(self._examiner).cause_of(bug, among) if bug.record.minimized else None
        return None

    def _remember(self, sighting: Sighting) -> None:
        self._others[sighting.symptom.kind, sighting.symptom.signature] = sighting

    def _follow_others(self) -> None:
        for position, sighting in enumerate(list(self._others.values())):
            if position >= _MAX_SIDE_BUGS or self._should_stop():
                self._investigator.discarded[_NOT_FOLLOWED] += 1
            elif bug := self._investigator.locate(sighting):
                # With the same culprit it is nearly always the same bug, failing in another way.
                blamed = {name for each in (*self.bugs, *self.side_bugs) for name in each.finding.optimizers}
                if blamed.isdisjoint(bug.finding.optimizers):
                    self._save(bug, self.side_bugs)
                else:
                    self._investigator.discarded[_BY_PRODUCT] += 1

    def _progress(self, case: Case) -> None:
        if time.monotonic() - self._logged_at > _PROGRESS_SECONDS:
            self._logged_at = time.monotonic()
            log.info("reducing: %s", size_in_words(node_count(case), case.model.ByteSize()))


def _related(finding: Finding, known: Sequence[Crasher], causes: Collection[str]) -> list[Crasher]:
    """One for each cause but its own. Those that share the most conditions with it come first."""
    leaders = {each.id: each for each in known if not each.cause and each.id not in causes}
    near = (each for each in leaders.values() if agree(each.finding, finding))
    return sorted(near, key=lambda each: -len({*each.finding.needs} & {*finding.needs}))
