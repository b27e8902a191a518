"""Finds what two builds do differently where neither is known to be wrong."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.examine.dry_results import saved_graph
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.fuzz.investigate.comparison import differing_outputs
from ortfuzz.fuzz.investigate.differences import bug_of, main_piece, reduced
from ortfuzz.fuzz.regions.errors import relative_error
from ortfuzz.generators.case import Case
from ortfuzz.generators.protos import all_nodes
from ortfuzz.generators.steps import with_step
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.optimizers import code_of, is_enabler
from ortfuzz.oracles.outcome import Status, Target, Witness
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.symptom import Kind, Symptom

_REPEATS = 3


class Change(NamedTuple):
    """An `optimizer` that no longer fires, or else other results."""

    target: Target
    optimizer: str = ""


def changes(new: Evidence, old: Evidence) -> Iterator[Change]:
    """Results differ at the lowest level that shows it. What an oracle convicts is no mere change."""
    found = []
    for target, ours in sorted(new.outcomes.items(), key=lambda each: each[0].optimized):
        theirs = old.outcomes.get(target)
        if not (theirs and ours.status is theirs.status is Status.OK and target.level in ("disable", "all")):
            continue
        lost = {*map(code_of, theirs.fired)} - {*map(code_of, ours.fired)} if target.optimized else set()
        lost_ones = [name for name in theirs.fired if code_of(name) in lost]
        found += [Change(target, name) for name in sorted(lost_ones, key=is_enabler)[:1]]
        ran = ours.outputs and theirs.outputs and not (ours.evaluated_by or theirs.evaluated_by)
        is_news = ran and not lost and Change(target.baseline) not in found
        if is_news and differing_outputs(new.case, ours.outputs or {}, theirs.outputs or {}):
            found.append(Change(target))
    if found and not (new.meaningless or symptoms(new) or symptoms(old)):
        yield from found


class ChangeStudy:
    def __init__(self, new: Examiner, old: Examiner, change: Change) -> None:
        self._sides, self._change = (new, old), change

    def shows(self, case: Case) -> bool:
        """An optimizer that was renamed, or whose work another has taken over, leaves the graph as it was."""
        if self._change not in changes(*(each.examine(case) for each in self._sides)):
            return False
        return not self._change.optimizer or self._gone(case) is not None

    def is_steady(self, case: Case) -> bool:
        """Whether each build gives its own result again in fresh workers, and with poisoned memory."""
        for examiner in () if self._change.optimizer else self._sides:
            runs = []
            for each in (*[case] * (1 if examiner.runtime.on_gpu else _REPEATS), with_step(case, "poison") or case):
                examiner.harness.refresh(self._change.target.provider)
                runs.append(examiner.harness.session(each, self._change.target, severity=ERRORS).outputs)
            if any(each is None or differing_outputs(case, each, runs[0] or {}) for each in runs):
                return False
        return True

    def bug(self, case: Case, seconds: float) -> Bug | None:
        reduction = reduced(case, self.shows, seconds)
        case, (new, old), (target, optimizer) = reduction.case, self._sides, self._change
        if not (self.shows(case) and self.is_steady(case)):
            return None
        symptom = Symptom(Kind.CHANGE, target, "", bool(optimizer), (Witness.OLDER_BUILD,))
        if optimizer:
            symptom = replace(symptom, message=f"the optimized graph {self._gone(case)} on {old.runtime.name}")
            finding = Finding(symptom, (optimizer,))
        else:
            ours, theirs = (each.harness.session(case, target).outputs or {} for each in self._sides)
            name = next(iter(differing_outputs(case, ours, theirs)), "")
            gap = relative_error(ours.get(name), theirs.get(name))
            how = f"by {gap:.2g} of its size" if gap < float("inf") else "in its shape, or in which values are finite"
            symptom = replace(symptom, output=name, message=f"{name!r} differs from that of {old.runtime.name} {how}")
            fired = new.harness.session(case, target, run=False)
            optimizers = tuple(each for each in reversed(fired.fired) if each not in new.mandatory(fired))
            finding = Finding(symptom, optimizers[:1]) if optimizers else Finding(symptom, piece=main_piece(case))
        return bug_of(new, finding, reduction, {"against": f"on {old.runtime.name}"})

    def _gone(self, case: Case) -> str | None:
        """How the operators of the optimized graphs differ, if they do."""
        saved = [
            saved_graph(each.harness.session(case, self._change.target, run=False, save=True)) for each in self._sides
        ]
        if saved[0] is None or saved[1] is None:
            return None
        ours, theirs = (Counter(node.op_type for node in all_nodes(each)) for each in saved if each)
        more, fewer = (", ".join(sorted(each)) or "nothing" for each in (ours - theirs, theirs - ours))
        return None if ours == theirs else f"has {more}, where it had {fewer}"
