"""Takes a model with state through several runs, so that each can be judged on the inputs that it really had."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.fuzz.investigate.comparison import differing_outputs
from ortfuzz.fuzz.triage.state import Pairs, next_feeds
from ortfuzz.generators.case import Carry, Case, at_step
from ortfuzz.generators.value import Feeds
from ortfuzz.oracles.outcome import Target

DEFAULT_RUNS = 3


class Unrolled(NamedTuple):
    """`cases` are the runs after the first, by number from 2. Any run that fails is the last.

    `as_one` is the case of all the runs in one session, if that session gives other results than fresh ones do.
    """

    cases: dict[int, Case]
    as_one: Case | None = None


@dataclass(frozen=True)
class Runs:
    """`asked` says that the user gave their `count`."""

    pairs: Pairs
    count: int = 1
    asked: bool = False

    def unrolled(self, examiner: Examiner, first: Case) -> Unrolled:
        """Each later run gets what a fully optimized session gave before it. Without state, it repeats the first."""
        if first.feeds is None or first.settings.carries or self.count < 2:
            return Unrolled({})
        target, cases, results = Target(examiner.runtime.runner, "all"), [first], list[Feeds]()
        while (outputs := examiner.harness.session(cases[-1], target, severity=ERRORS).outputs) is not None:
            results.append(outputs)
            if len(results) == self.count:
                break
            feeds = next_feeds(first.model.graph, self.pairs, first.feeds, cases[-1].feeds or {}, outputs, len(cases))
            cases.append(replace(first, feeds=feeds, expected=None))
        later = dict(enumerate(cases[1:], 2))
        if len(results) < 2:
            return Unrolled(later)
        together = examiner.harness.session(first, target, severity=ERRORS, then=cases[1 : len(results)]).outputs or {}
        for run, alone in enumerate(results):
            if differing_outputs(first, {name: together.get(at_step(name, run)) for name in alone}, alone):
                return Unrolled(later, self._in_one_session(cases[: run + 1]) if self.pairs else None)
        return Unrolled(later)

    def _in_one_session(self, cases: list[Case]) -> Case:
        feeds = {
            at_step(name, run): value
            for run, case in enumerate(cases)
            for name, value in (case.feeds or {}).items()
            if not (run and name in self.pairs.values())
        }
        carries = tuple(Carry(name, output, shared=False) for output, name in self.pairs.items())
        return replace(cases[0], feeds=feeds, settings=replace(cases[0].settings, carries=carries), expected=None)
