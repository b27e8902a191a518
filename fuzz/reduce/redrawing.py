"""Replaces a user's data with random data, as far as the bug allows."""

import contextlib
from collections import deque
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from ortfuzz.fuzz.reduce.data import data_of
from ortfuzz.fuzz.reduce.draws import Likenesses, unrelated
from ortfuzz.fuzz.reduce.problem import OutOfTime, Problem
from ortfuzz.generators.case import Case
from ortfuzz.generators.model_types import case_types
from ortfuzz.generators.protos import copy_of
from ortfuzz.generators.value import Array, fingerprint

_DRAWS, _REDRAWS = 6, 32
# Data can set a size, as the ends of a Range do. So many more elements may come of a draw.
_GROWTH = 1 << 20
# Of one array that the bug needs, so many parts are tried.
_PARTS = 24

# New arrays, by the position of their datum.
Drawn = Mapping[int, Array]


class Redrawing:
    """`kept` names the data of which some or all remain, and `likened` those of which only a likeness does.

    It is `complete` unless the problem's time ran out first.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, self._case = problem, problem.best
        self._data = data_of(copy_of(self._case.model), dict(self._case.feeds or {}))
        self._rng, self._drawn = np.random.default_rng(0), dict[int, Array]()
        self._kept, self._likened = set(range(len(self._data))), set[int]()
        self._most_elements = _elements(self._case) + _GROWTH
        self.complete = False

    @property
    def kept(self) -> list[str]:
        return self._names(self._kept)

    @property
    def likened(self) -> list[str]:
        return self._names(self._likened)

    def run(self) -> None:
        with contextlib.suppress(OutOfTime):
            self._redraw(sorted(self._kept))
            for at in sorted(self._kept):
                if at in self._kept and not self._liken(self._tied_to(at)):
                    self._liken([at])
            for at in sorted(self._kept):
                self._redraw_parts(at)
            self.complete = True

    def _redraw(self, group: list[int]) -> None:
        """Most data do not matter, so they are tried together, and then by halves."""
        attempts = range(_DRAWS if len(group) == 1 else 1)
        if redrawn := self._adopt({at: self._unrelated(at, attempt) for at in group} for attempt in attempts):
            self._kept -= redrawn
            group = [at for at in group if at not in redrawn]
            self._redraw(group)
        elif len(group) > 1:
            self._redraw(group[: len(group) // 2])
            self._redraw(group[len(group) // 2 :])

    def _liken(self, group: list[int]) -> bool:
        draws = map(Likenesses, range(_DRAWS))
        likened = self._adopt({at: each.of(self._data[at].array) for at in group} for each in draws)
        self._kept -= likened
        self._likened |= likened
        return bool(likened)

    def _tied_to(self, at: int) -> list[int]:
        """Those that share a value with it, as an input does with the table in which it is looked up."""
        values = set(self._data[at].array.ravel().tolist())
        others = (each for each in self._kept if not values.isdisjoint(self._data[each].array.ravel().tolist()))
        return sorted({at, *others})

    def _redraw_parts(self, at: int) -> None:
        """The bug may need one element of many."""
        fresh, spans = self._unrelated(at, 0).ravel(), deque([range(self._data[at].array.size)])
        for _ in range(_PARTS // 2):
            if not spans or len(span := spans.popleft()) < 2:
                return
            for half in (span[: len(span) // 2], span[len(span) // 2 :]):
                array = self._drawn.get(at, self._data[at].array).copy()
                array.reshape(-1)[half.start : half.stop] = fresh[half.start : half.stop]
                if not self._adopt([{at: array}]):
                    spans.append(half)

    def _unrelated(self, at: int, attempt: int) -> Array:
        """A few small integers can come out as they were, and are then drawn again."""
        array = self._data[at].array
        draws = (unrelated(array, self._rng, roomy=attempt + again >= _DRAWS // 2) for again in range(_REDRAWS))
        return next((each for each in draws if self._changes({at: each})), array)

    def _adopt(self, attempts: Iterable[Drawn]) -> set[int]:
        """Take the first with which the bug stays, and return the data that it changes."""
        for changes in filter(None, map(self._changes, attempts)):
            if self._problem.attempt(partial(self._with, {**self._drawn, **changes}), any_size=True):
                self._drawn.update(changes)
                return set(changes)
        return set()

    def _changes(self, drawn: Drawn) -> Drawn:
        return {at: array for at, array in drawn.items() if fingerprint(array) != fingerprint(self._data[at].array)}

    def _with(self, drawn: Drawn) -> Case | None:
        model, feeds = copy_of(self._case.model), dict(self._case.feeds or {})
        for at, datum in enumerate(data_of(model, feeds)):
            if at in drawn:
                datum.put(drawn[at])
        case = Case(model, None if self._case.feeds is None else feeds, self._case.settings)
        return case if _elements(case) <= self._most_elements else None

    def _names(self, positions: Iterable[int]) -> list[str]:
        return list(dict.fromkeys(self._data[at].name for at in sorted(positions)))


def _elements(case: Case) -> int:
    return sum(abs(each.size) for each in case_types(case).types.values())
