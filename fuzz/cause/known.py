"""Sets a bug against those that are stored, each as this build shows it."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.conditions import studied
from ortfuzz.fuzz.cause.explaining import explain
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.likeness import agree, conditions_for, die_alike, effects_agree, refuse_alike, same_cause
from ortfuzz.fuzz.cause.shared_code import share_code
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.conditions.condition import Weight
from ortfuzz.generators.feeds import invent_feeds
from ortfuzz.generators.refusals import why_refused
from ortfuzz.oracles.outcome import HOST, Verdict
from ortfuzz.oracles.symptom import Effect, Kind

B = TypeVar("B", bound=Bug)


def with_inputs(case: Case) -> Case:
    """A bug at load is stored without inputs. It takes some to tell that a changed model is still one that runs."""
    if case.feeds is None:
        with contextlib.suppress(InvalidGraph):
            return replace(case, feeds=invent_feeds(case.model, {}, case.settings.free_dimensions)[0])
    return case


def is_near(stored: Finding, finding: Finding) -> bool:
    """Whether it is worth a trial. Addresses differ between builds, so for a crash the file is enough."""
    ours, theirs = stored.symptom, finding.symptom
    files = {each.source and each.source.file for each in (ours, theirs)}
    die_nearby = ours.effect is theirs.effect is Effect.CRASH and len(files) == 1 and all(files)
    return agree(stored, finding) or die_alike(stored, finding) or die_nearby


def _moved(cause: Finding, other: Finding) -> Finding:
    """As if it were at the other's place."""
    return replace(cause, piece=other.piece, conditions=tuple(conditions_for(cause, other)))


def may_share_a_fault(stored: Finding, finding: Finding) -> bool:
    """Whether two kernels refuse in the same words, or are wrong for the same telling reason.

    Only the host's blocks are measured. What two kernels of a device share there is the copying of their tensors.
    """
    both = stored, finding
    if any(each.optimizers or not each.kernel or each.symptom.target.provider != HOST for each in both):
        return False
    common = set(conditions_for(stored, finding)) & set(finding.needs)
    if finding.symptom.kind is not Kind.MISMATCH:
        # Two function bodies can each misuse one kernel.
        return bool(common) and refuse_alike(stored, finding) and not any(each.piece.expanded for each in both)
    # An empty tensor passes by the loops that they share, and each kernel sees to it on its own.
    is_telling = any(each.weight is Weight.TELLING and each.kind != "empty" for each in common)
    return is_telling and effects_agree(stored, finding)


class Known:
    """A stored bug explains nothing on a build that passes its repro. Each is tried once, when it is first near."""

    def __init__(self, examiner: Examiner) -> None:
        self._examiner = examiner
        self._here: dict[Bug, Finding | None] = {}

    def cause_of(self, bug: Bug, among: Sequence[B]) -> B | None:
        """A stored one may also be a narrower form of a reduced bug, or lie in code that both their kernels run."""
        near = self.near(bug, among)
        cause = explain(self._examiner, bug.case, bug.finding, list(near.values())).cause
        if cause or bug.finding.conditions is None:
            return next((each for each, here in near.items() if here is cause), None)
        alike = (each for each, here in near.items() if same_cause(here, bug.finding) or self._narrows(each, here, bug))
        kin = (each for each in among if each not in near and self._shares_its_fault(each, bug))
        return next(alike, None) or next(kin, None)

    def near(self, bug: Bug, among: Sequence[B]) -> dict[B, Finding]:
        return {each: here for each in among if is_near(each.finding, bug.finding) and (here := self.as_here(each))}

    def as_here(self, stored: Bug) -> Finding | None:
        """With this build's symptom, and with conditions. None if it passes here."""
        if stored not in self._here:
            case, finding = with_inputs(stored.case), stored.finding
            answer = None if why_refused(case) else self._examiner.ask(case, finding.symptom)
            if answer and answer.symptom:
                finding = replace(finding, symptom=answer.symptom)
                finding = finding if finding.conditions is not None else studied(self._examiner, case, finding)[0]
            self._here[stored] = None if answer is not None and answer.verdict is Verdict.CLEAN else finding
        return self._here[stored]

    def _narrows(self, stored: Bug, here: Finding, bug: Bug) -> bool:
        """Whether it has the bug's firmest conditions, and by those each explains the other.

        Its repro must still need its other conditions. If not, a broader bug has come since it was stored.
        """
        ours, moved = bug.finding.firm_needs or bug.finding.needs, _moved(here, bug.finding)
        shared = replace(moved, conditions=tuple(each for each in moved.needs if each in ours))
        if not ours or set(ours) != set(shared.conditions or ()):
            return False
        more = (own for own, each in zip(here.needs, moved.needs, strict=False) if each not in ours)
        causes = [replace(here, conditions=(each,)) for each in more if each in here.firm_needs]
        broad = replace(bug, finding=replace(bug.finding, conditions=ours))
        is_unchanged = (explain(self._examiner, with_inputs(stored.case), here, [each]).cause for each in causes)
        return self._mutual(stored, here, broad, shared) and all(is_unchanged)

    def _shares_its_fault(self, stored: Bug, bug: Bug) -> bool:
        """Where ORT's words agree, a condition that only one of the two operators can have is no objection."""
        if not (may_share_a_fault(stored.finding, bug.finding) and (here := self.as_here(stored))):
            return False
        cause, own = _moved(here, bug.finding), bug.finding
        if refuse_alike(here, own):
            common = set(cause.needs) & set(own.needs)
            cause, own = (
                replace(one, conditions=tuple(filter(common.__contains__, one.needs))) for one in (cause, own)
            )
        is_mutual = self._mutual(stored, here, replace(bug, finding=own), cause)
        return is_mutual and share_code(self._examiner.runtime, stored, bug)

    def _mutual(self, stored: Bug, here: Finding, bug: Bug, cause: Finding) -> bool:
        pairs = (bug.case, bug.finding, cause), (with_inputs(stored.case), here, _moved(bug.finding, here))
        return all(explain(self._examiner, case, finding, [each]).cause for case, finding, each in pairs)
