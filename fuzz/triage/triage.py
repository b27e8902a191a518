"""Finds each bug in a user's model in turn, reduces and saves it, and verifies a workaround on the original."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ortfuzz.fuzz.examine.blame import blame
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.reduce.finish import finish
from ortfuzz.fuzz.reduce.problem import node_count
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.store import Store, causes_of, shipped_corpus
from ortfuzz.fuzz.triage.diagnosis import Diagnosis, Fault, diagnose
from ortfuzz.fuzz.triage.parts import parts, with_weights, without_weights
from ortfuzz.fuzz.triage.subject import Subject
from ortfuzz.generators.case import Case
from ortfuzz.oracles import signatures
from ortfuzz.oracles.finding import Finding, Symptom
from ortfuzz.oracles.outcome import Status, Target
from ortfuzz.oracles.registry import distinct_bugs, symptoms

log = logging.getLogger(__name__)

MAX_BUGS = 8
_MAX_SIDE_BUGS = 3
_MAX_WHOLE_BYTES = 3 << 29
_PROGRESS_SECONDS = 2


@dataclass
class Bug:
    """`known_as` is the folder of a crasher that had this cause already. `saved` is None if it could not be reduced."""

    finding: Finding
    saved: Crasher | None = None
    known_as: str | None = None


@dataclass
class Triage:
    """`bugs` show in the user's model. `side_bugs` are others that were met on the way."""

    diagnosis: Diagnosis
    bugs: list[Bug] = field(default_factory=list)
    side_bugs: list[Bug] = field(default_factory=list)
    disabled: tuple[str, ...] = ()
    workaround_verified: bool = False


class Investigation:
    def __init__(
        self, subject: Subject, examiners: Sequence[Examiner], store: Store, should_stop: Callable[[], bool]
    ) -> None:
        self._subject, self._examiners, self._examiner = subject, examiners, examiners[0]
        self._store, self._should_stop = store, should_stop
        self._others: dict[tuple[str, str], tuple[Case, Symptom]] = {}
        self._logged_at = 0.0

    def triage(self, favoured: frozenset[str] = frozenset(), *, limit: int = MAX_BUGS) -> Triage:
        """`favoured` are operators to look around first in a large model."""
        result = Triage(Diagnosis(Fault.ORT, "ONNX Runtime is at fault."))
        if self._subject.is_large:
            self._confirm_on_whole(result, self._from_parts(favoured, limit), limit)
        while not result.workaround_verified and len(result.bugs) < limit and not (result.bugs and self._should_stop()):
            if not self._from_whole(result, limit):
                break
        self._side_bugs(result)
        return result

    def _case(self, result: Triage) -> Case:
        case = self._subject.case
        return replace(case, settings=replace(case.settings, disabled=case.settings.disabled + result.disabled))

    def _from_whole(self, result: Triage, limit: int) -> bool:
        """Examine the model with the known culprits disabled. Returns whether to go round again."""
        case = self._case(result)
        diagnosis = diagnose(self._examiner, case, invented=self._subject.invented)
        if not result.bugs:
            result.diagnosis = diagnosis
        fresh = [each for each in diagnosis.findings if each.optimizers or not result.bugs]
        result.workaround_verified = bool(result.disabled) and not fresh and diagnosis.fault is not Fault.MODEL
        for finding in fresh[: limit - len(result.bugs)]:
            log.info("found: %s", finding.title)
            if set(finding.optimizers).isdisjoint(result.disabled):
                # A pass that takes over from its disabled twin belongs in the workaround, and is no second bug.
                if not any(bug.finding.code == finding.code for bug in result.bugs):
                    result.bugs.append(self._save(self._in_memory(case, finding), finding))
                result.disabled += finding.to_disable
        return any(each.optimizers for each in fresh)

    def _in_memory(self, case: Case, finding: Finding) -> Case | None:
        if case.path is None:
            return case
        for make in (without_weights, lambda each: with_weights(self._subject, each, _MAX_WHOLE_BYTES)):
            candidate = make(case)
            if candidate and self._examiner.ask(candidate, finding.symptom):
                return candidate
        return None

    def _from_parts(self, favoured: frozenset[str], limit: int) -> list[Bug]:
        """Loading a large model takes minutes and a small part milliseconds, so the repro comes first."""
        log.info("the model is large, so small parts of it are tried first")
        subject, found = self._subject, list[Bug]()
        # Most bugs need no weights, and parts without them are far quicker to try.
        for weightless in (True, False) if subject.case.path else (False,):
            for part in parts(subject, favoured) if not found else ():
                if self._should_stop() or len(found) >= limit:
                    break
                case = (without_weights(part) if weightless else None) or with_weights(subject, part)
                found += self._load_failures(case, found) if case else []
        return found

    def _load_failures(self, case: Case, found: list[Bug]) -> list[Bug]:
        """Only a failure to load can be matched with the whole model's, by its message."""
        disabled = tuple(name for bug in found for name in bug.finding.to_disable)
        seen = distinct_bugs(symptoms(self._examiner.examine(replace(case, feeds=None), disabled=disabled)))
        plain = [replace(each, target=replace(each.target, disabled=())) for each in seen if each.optimized]
        # The shapes at a part's edges are guesses, and may be what conflicts. Only a run proves that they fit.
        if any(signatures.is_shape_conflict(each.message) for each in plain) and not self._runs(case):
            return []
        findings = [blame(self._examiner, case, symptom) for symptom in plain]
        return [self._save(case, finding) for finding in findings if finding.optimizers]

    def _runs(self, case: Case) -> bool:
        return self._examiner.harness.session(case, Target("cpu", "disable")).outputs is not None

    def _confirm_on_whole(self, result: Triage, found: list[Bug], limit: int) -> None:
        """A part's bug is the model's if the whole fails in its way."""
        for provider in dict.fromkeys(bug.finding.symptom.target.provider for bug in found):
            while len(result.bugs) < limit and not self._should_stop():
                log.info(
                    "loading the whole model on %s%s", provider.upper(), " with the workaround" * bool(result.disabled)
                )
                outcome = self._examiner.harness.session(self._case(result), Target(provider, "all"), run=False)
                message = signatures.signature(outcome.message)
                alike = [
                    bug
                    for bug in found
                    if bug not in result.bugs and signatures.same(bug.finding.symptom.signature, message)
                ]
                if not alike:
                    # A model that fits in memory can also be run, which is a better proof.
                    result.workaround_verified = outcome.status is Status.OK and bool(
                        result.bugs and self._subject.case.path
                    )
                    break
                result.bugs.append(alike[0])
                result.disabled += alike[0].finding.to_disable
        result.side_bugs += [bug for bug in found if bug not in result.bugs]

    def _save(self, case: Case | None, finding: Finding) -> Bug:
        crasher = case and finish(
            self._examiners,
            case,
            finding,
            private=self._subject.crasher is None,
            should_stop=self._should_stop,
            on_progress=self._progress,
            on_other=self._remember,
        )
        if not crasher:
            return Bug(finding)
        shipped = shipped_corpus()
        twin = next((each for each in shipped if each.id == causes_of(shipped).match(crasher.finding)), None)
        stored, is_new = self._store.add(crasher)
        log.info("saved %s: %d nodes, %d bytes", stored.path, node_count(stored.case), len(stored.case.serialized))
        known_as = stored if not is_new else twin
        return Bug(crasher.finding, stored, str(known_as.path) if known_as else None)

    def _remember(self, case: Case, symptom: Symptom) -> None:
        self._others[symptom.kind, symptom.signature] = case, symptom

    def _side_bugs(self, result: Triage) -> None:
        for case, symptom in list(self._others.values())[:_MAX_SIDE_BUGS]:
            finding = None if self._should_stop() else blame(self._examiner, case, symptom)
            # With the same culprit it is nearly always the same bug, failing in another way.
            if (
                finding
                and finding.optimizers
                and not any(
                    set(finding.optimizers) & set(bug.finding.optimizers) for bug in (*result.bugs, *result.side_bugs)
                )
            ):
                result.side_bugs.append(self._save(case, finding))

    def _progress(self, case: Case) -> None:
        if time.monotonic() - self._logged_at > _PROGRESS_SECONDS:
            self._logged_at = time.monotonic()
            log.info("reducing: %s nodes, %s bytes", f"{node_count(case):,}", f"{case.model.ByteSize():,}")
