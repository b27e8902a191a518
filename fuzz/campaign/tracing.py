"""A driver's part in coverage: which blocks its workers meet for the first time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ortfuzz.fuzz.errors import Unavailable
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.breakpoints import Breakpoints
from ortfuzz.fuzz.harness.canary import canary
from ortfuzz.fuzz.harness.harness import Traced
from ortfuzz.generators.case import Case
from ortfuzz.oracles.outcome import Status, Target


class Trace(NamedTuple):
    """The `blocks` of a batch's sessions, and those of each case's own, in the code that has this `digest`."""

    digest: str
    blocks: list[int]
    by_case: list[list[int]]


class Tracer:
    """Raises Unavailable."""

    def __init__(self, examiners: Sequence[Examiner]) -> None:
        self._examiners, self._code = examiners, examiners[0].runtime.code_map()
        self._breakpoints = Breakpoints(self._code)
        self._sessions: list[Traced] = []
        self._breakpoints.seek(~self._code.none())
        try:
            self._prove()
        except Unavailable:
            self.close()
            raise

    def close(self) -> None:
        self._breakpoints.close()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        with ExitStack() as stack:
            for examiner in self._examiners:
                stack.enter_context(examiner.harness.tracing(self._breakpoints, self._sessions))
            yield

    def take(self, cases: Sequence[Case]) -> Trace:
        """What the sessions have met since the last call."""
        by_case: dict[Case, list[int]] = defaultdict(list)
        for session in self._sessions:
            by_case[session.case] += session.blocks
        self._sessions.clear()
        blocks = [block for own in by_case.values() for block in own]
        return Trace(self._code.digest, blocks, [by_case[case] for case in cases])

    def _prove(self) -> None:
        """This also meets what any model would, which tells nothing of a case."""
        for examiner in self._examiners:
            with examiner.impatient(False), self.tracing():
                for provider in examiner.runtime.loaded:
                    target = Target(provider.name, "all")
                    outcome = examiner.harness.session(canary(), target, run=provider.runs_kernels)
                    if outcome.status is not Status.OK:
                        raise Unavailable(f"a known-good model fails under breakpoints: {outcome.message}")
        if not any(each.blocks for each in self._sessions):
            raise Unavailable("a known-good model meets no breakpoint")
