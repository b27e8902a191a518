"""Sets a bug against those that are stored, each as this build shows it."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.conditions import studied
from ortfuzz.fuzz.cause.explaining import explain
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.likeness import agree, conditions_for, die_alike, same_cause
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.feeds import invent_feeds
from ortfuzz.generators.refusals import why_refused
from ortfuzz.oracles.outcome import Verdict

B = TypeVar("B", bound=Bug)


def with_inputs(case: Case) -> Case:
    """A bug at load is stored without inputs. It takes some to tell that a changed model is still one that runs."""
    if case.feeds is None:
        with contextlib.suppress(InvalidGraph):
            return replace(case, feeds=invent_feeds(case.model, {}, case.settings.free_dimensions)[0])
    return case


def is_near(stored: Finding, finding: Finding) -> bool:
    """Whether it is worth a trial."""
    return agree(stored, finding) or die_alike(stored, finding)


class Known(Generic[B]):
    """A stored bug explains nothing on a build that passes its repro. Each is tried once, when it is first near."""

    def __init__(self, examiner: Examiner, stored: Sequence[B]) -> None:
        self._examiner, self._stored = examiner, stored
        self._here: dict[B, Finding | None] = {}

    def cause_of(self, bug: Bug) -> B | None:
        """A stored one may also be a narrower form of a reduced bug. Then each has to explain the other."""
        near = {
            each: here for each in self._stored if is_near(each.finding, bug.finding) and (here := self._as_here(each))
        }
        cause = explain(self._examiner, bug.case, bug.finding, list(near.values())).cause
        if cause is None and bug.finding.conditions is not None:
            alike = (
                here for each, here in near.items() if same_cause(here, bug.finding) or self._mutual(each, here, bug)
            )
            cause = next(alike, None)
        return next((each for each, here in near.items() if here is cause), None)

    def _mutual(self, stored: B, here: Finding, bug: Bug) -> bool:
        """By the conditions that they share, where one of them has no other."""
        ours, theirs = set(bug.finding.conditions or ()), set(conditions_for(here, bug.finding))
        if not (ours and theirs and ours <= theirs):
            return False
        shared = tuple(
            each
            for each, read in zip(here.conditions or (), conditions_for(here, bug.finding), strict=True)
            if read in ours
        )
        pairs = (
            (bug.case, bug.finding, replace(here, conditions=shared)),
            (with_inputs(stored.case), here, bug.finding),
        )
        return all(explain(self._examiner, case, finding, [cause]).cause for case, finding, cause in pairs)

    def _as_here(self, stored: B) -> Finding | None:
        if stored not in self._here:
            case, finding = with_inputs(stored.case), stored.finding
            answer = None if why_refused(case) else self._examiner.ask(case, finding.symptom)
            if answer and answer.symptom:
                finding = replace(finding, symptom=answer.symptom)
                finding = finding if finding.conditions is not None else studied(self._examiner, case, finding)[0]
            self._here[stored] = None if answer is not None and answer.verdict is Verdict.CLEAN else finding
        return self._here[stored]
