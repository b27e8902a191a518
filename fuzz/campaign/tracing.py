"""A driver's part in coverage: which blocks a batch meets, and which of them each case meets every time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from ortfuzz.fuzz.errors import Unavailable
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.breakpoints import Breakpoints
from ortfuzz.fuzz.harness.canary import canary
from ortfuzz.fuzz.harness.harness import Traced
from ortfuzz.fuzz.store.coverage import unpacked
from ortfuzz.generators.case import Case
from ortfuzz.generators.steps import without_steps
from ortfuzz.generators.value import Array
from ortfuzz.oracles.outcome import Status, Target

# A case with few new blocks in kernels and optimizers may owe them to chance, so it has to meet them more often.
_RERUNS, _RERUNS_IF_FEW, _FEW = 1, 3, 8


class Sought(NamedTuple):
    """The blocks to put breakpoints on, packed, of the code that has this `digest`."""

    digest: str
    blocks: bytes


class Tracer:
    """`met` has the blocks that the last batch met in any session. Raises Unavailable."""

    def __init__(self, examiners: Sequence[Examiner]) -> None:
        self._examiners, self._code = examiners, examiners[0].runtime.code_map()
        self._breakpoints = Breakpoints(self._code)
        self._sessions: list[Traced] = []
        self.met = set[int]()
        try:
            self._start_up = self._met_by_any_worker()
        except Unavailable:
            self.close()
            raise

    def close(self) -> None:
        self._breakpoints.close()

    def fits(self, sought: Sought) -> bool:
        return sought.digest == self._code.digest

    @contextmanager
    def seeking(self, sought: Sought) -> Iterator[None]:
        """Trace the sessions within."""
        wanted = unpacked(sought.blocks, self._code.size)
        # The first batch answers for what the worker met as it started.
        self.met, self._sessions = set() if self._sessions else {*self._start_up.tolist()}, []
        wanted[self._start_up] = False
        self._breakpoints.seek(wanted)
        with self._tracing(self._sessions):
            yield
        self.met.update(*(each.blocks for each in self._sessions))

    def steady(self, cases: Sequence[Case | None]) -> list[list[int]]:
        """For each of the last batch's cases, the sought blocks that it meets every time, and no earlier one does."""
        by_case: dict[int, list[Traced]] = defaultdict(list)
        for session in self._sessions:
            if self._telling(session.blocks):
                by_case[id(session.case)].append(session)
        trials = [by_case[id(case)] if case else [] for case in cases]
        found: list[set[int]] = [set() for _ in cases]
        self._breakpoints.arm(self._telling(frozenset().union(*(each.blocks for each in self._sessions))))
        with self._tracing([]):
            # The cases take turns, so that each finds the heap in another state.
            for rerun in range(_RERUNS_IF_FEW):
                for at, sessions in enumerate(trials):
                    if sessions and (rerun < _RERUNS or 0 < self._code.specific[list(found[at])].sum() < _FEW):
                        self._breakpoints.arm(found[at])
                        found[at], trials[at] = self._again(sessions, found[at] if rerun else None)
        return list(map(sorted, found))

    def _again(self, sessions: Sequence[Traced], expected: set[int] | None) -> tuple[set[int], list[Traced]]:
        """The `expected` blocks that they meet again, or with None any new ones, and the sessions that meet some."""
        steady, useful = set[int](), []
        for session in sessions:
            case = session.case
            met = session.again(without_steps(case) if "threads" in case.settings.steps else case).blocks
            self.met |= met
            if own := self._telling(met) if expected is None else met & expected:
                steady |= own
                useful.append(session)
            self._breakpoints.arm(self._telling(met - own))
        return steady, useful

    def _telling(self, blocks: frozenset[int]) -> frozenset[int]:
        return frozenset(block for block in blocks if not self._code.hashing[block])

    @contextmanager
    def _tracing(self, sessions: list[Traced]) -> Iterator[None]:
        with ExitStack() as stack:
            for examiner in self._examiners:
                stack.enter_context(examiner.harness.tracing(self._breakpoints, sessions))
            yield

    def _met_by_any_worker(self) -> Array:
        """Each new worker would meet these again as it starts, though they tell nothing of a case."""
        sessions: list[Traced] = []
        self._breakpoints.seek(~self._code.none())
        for examiner in self._examiners:
            examiner.harness.refresh()
            with examiner.impatient(False), self._tracing(sessions):
                for provider in examiner.runtime.loaded:
                    target = Target(provider.name, "all")
                    outcome = examiner.harness.session(canary(), target, run=provider.runs_kernels)
                    if outcome.status is not Status.OK:
                        raise Unavailable(f"a known-good model fails under breakpoints: {outcome.message}")
        if not (met := [block for each in sessions for block in each.blocks]):
            raise Unavailable("a known-good model meets no breakpoint")
        return np.array(met)
