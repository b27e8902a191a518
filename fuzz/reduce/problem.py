"""The state of a reduction: the best case so far, and the test that a smaller one has to pass."""

import itertools
import math
import operator
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.pool import ThreadPool

from ortfuzz.fuzz.reduce.values import Values
from ortfuzz.generators.case import Case, InvalidGraph
from ortfuzz.generators.protos import all_nodes
from ortfuzz.generators.value import parts

Test = Callable[[Case], bool]
Edit = Callable[[], Case | None]


class OutOfTime(Exception):
    """The reduction was told to stop."""


def node_count(case: Case) -> int:
    return sum(1 for _ in all_nodes(case.model))


def size(case: Case) -> tuple[int, ...]:
    """The one order of "simpler". Nodes cost a reader the most; inlining a function may add some, so it comes first."""
    arrays = list(parts(list((case.feeds or {}).values())))
    fed = sum(array.size for array in arrays)
    # Empty tensors have no elements to count.
    axes = sum(sum(array.shape) for array in arrays)
    settings = sum(map(len, case.settings.to_json().values()))
    return len(case.model.functions), node_count(case), settings, case.model.ByteSize(), fed, axes


class Problem:
    """`tests` are equivalent, and each is used by one thread at a time. The result does not depend on their number."""

    def __init__(
        self,
        case: Case,
        tests: Sequence[Test],
        observe: Callable[[Case], Values],
        should_stop: Callable[[], bool] = lambda: False,
        on_progress: Callable[[Case], None] = lambda case: None,
    ) -> None:
        self.best, self.size = case, size(case)
        self._tests, self._observe = tests, observe
        self._should_stop, self._on_progress = should_stop, on_progress
        self._rejected: set[bytes] = set()
        self._values: Values | None = None

    @property
    def values(self) -> Values:
        """Types and contents for the best case's values."""
        if self._values is None:
            self._values = self._observe(self.best)
        return self._values

    def go_on(self, seconds: float = math.inf) -> None:
        """Ignore any request to stop, for so long."""
        deadline = time.monotonic() + seconds
        self._should_stop = lambda: time.monotonic() > deadline

    def attempt(self, edit: Edit, *, any_size: bool = False) -> bool:
        return self.first_of([edit], any_size=any_size) is not None

    def first_of(self, edits: Iterable[Edit], *, any_size: bool = False, same_values: bool = False) -> int | None:
        """Adopt the first edit that gives a smaller case and passes the test, and return its position.

        `same_values` promises that the values which remain keep their names and contents.
        """
        candidates = self._candidates(edits, any_size)
        while batch := list(itertools.islice(candidates, len(self._tests))):
            cases = [case for _, case in batch]
            if len(batch) == 1:
                verdicts = [self._tests[0](cases[0])]
            else:
                # Unlike an executor, this pool does not wait for its threads after Ctrl-C.
                with ThreadPool(len(batch)) as pool:
                    verdicts = pool.starmap(operator.call, zip(self._tests, cases, strict=False))
            for (position, case), passed in zip(batch, verdicts, strict=True):
                if passed:
                    self.best, self.size = case, size(case)
                    self._values = self._values if same_values else None
                    self._on_progress(case)
                    return position
                self._rejected.add(case.digest)
        return None

    def exhaust(self, edits: Callable[[Case], Iterable[Edit]]) -> None:
        """Try each edit of the best case in turn. After a success, go on from the same position in the new list."""
        start = 0
        while (position := self.first_of(itertools.islice(edits(self.best), start, None))) is not None:
            start += position

    def _candidates(self, edits: Iterable[Edit], any_size: bool) -> Iterator[tuple[int, Case]]:
        for position, edit in enumerate(edits):
            if self._should_stop():
                raise OutOfTime
            try:
                case = edit()
            except InvalidGraph:
                continue
            is_smaller = case is not None and case.model.graph.output and (any_size or size(case) < self.size)
            if case and is_smaller and case.digest not in self._rejected:
                yield position, case
