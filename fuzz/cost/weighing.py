"""Measures two sides in turn, until it is sure that one costs more, or that neither does."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import median
from typing import Any, NamedTuple

from ortfuzz.fuzz.harness.canary import canary
from ortfuzz.fuzz.harness.harness import Cost, Harness
from ortfuzz.generators.case import Case
from ortfuzz.oracles.outcome import Outcome, Status, Target

_ROUNDS_FOR_SAME, _ROUNDS_FOR_MORE, _MOST_ROUNDS = 3, 5, 11


class Measure(StrEnum):
    LOAD = "load"
    RUN = "run"
    MEMORY = "memory"

    def spelled(self, amount: float) -> str:
        if self is Measure.MEMORY:
            return f"{amount / 2**20:,.0f} MiB"
        return f"{amount:.3g} s" if amount >= 1 else f"{amount * 1e3:.3g} ms"


# A smaller difference is none, whatever the ratio.
FLOORS = {Measure.LOAD: 0.025, Measure.RUN: 1e-4, Measure.MEMORY: 32 << 20}
# The least ratio that counts: in one model of a user's, and among the thousands of cases that a gate draws.
FOR_A_MODEL, FOR_A_GATE = 1.5, 2.0


class Ruling(StrEnum):
    MORE = "more"
    LESS = "less"
    SAME = "the same"
    UNSURE = "could not tell"


class Trial(NamedTuple):
    """One side. Its times are multiplied by `scale`, where it does so much less work than the other."""

    harness: Harness
    case: Case
    target: Target
    scale: float = 1.0

    def sample(self, *, fresh: bool = True) -> Cost | Outcome:
        """Only a `fresh` worker shows the whole peak of memory. A run that is cut off takes at least that long."""
        if fresh:
            self.harness.refresh(self.target.provider)
            self.harness.cost(canary(), Target(self.target.provider, "all"))
        cost = self.harness.cost(self.case, self.target)
        if isinstance(cost, Cost):
            return cost._replace(load=cost.load * self.scale, run=cost.run * self.scale)
        limits = self.harness.limits
        least = min(limits.seconds, limits.busy_seconds) / 2
        return Cost(math.nan, least, math.nan) if cost.status is Status.HANG and cost.loaded else cost


def exceeds(measure: Measure, ours: float, theirs: float, factor: float) -> bool:
    return ours >= factor * theirs and ours - theirs >= FLOORS[measure]


def ruling(measure: Measure, ours: Sequence[float], theirs: Sequence[float], factor: float) -> Ruling:
    """Noise only adds. So one side costs more if its best round is well above the other's usual one."""
    if len(ours) >= _ROUNDS_FOR_MORE:
        if exceeds(measure, min(ours), median(theirs), factor):
            return Ruling.MORE
        if exceeds(measure, min(theirs), median(ours), factor):
            return Ruling.LESS
    pairs = (ours, theirs), (theirs, ours)
    may_differ = any(exceeds(measure, median(one), min(other), factor) for one, other in pairs)
    return Ruling.UNSURE if may_differ or len(ours) < _ROUNDS_FOR_SAME else Ruling.SAME


@dataclass
class Weighing:
    """`rounds` has a cost of each side. `failure` is a session that gave none."""

    factor: float
    rounds: list[tuple[Cost, Cost]] = field(default_factory=list)
    failure: Outcome | None = None

    def swapped(self) -> "Weighing":
        return Weighing(self.factor, [(theirs, ours) for ours, theirs in self.rounds])

    def _amounts(self, measure: Measure) -> tuple[list[float], list[float]]:
        pairs = [(getattr(ours, measure), getattr(theirs, measure)) for ours, theirs in self.rounds]
        known = [each for each in pairs if not math.isnan(sum(each))]
        return [ours for ours, _ in known], [theirs for _, theirs in known]

    def least(self, measure: Measure) -> tuple[float, float]:
        ours, theirs = self._amounts(measure)
        return min(ours, default=0), min(theirs, default=0)

    def ratio(self, measure: Measure) -> float:
        """Of the first side to the second. A tenth of the floor stands in for less."""
        ours, theirs = (max(each, FLOORS[measure] / 10) for each in self.least(measure))
        return ours / theirs

    def ruling(self, measure: Measure) -> Ruling:
        ours, theirs = self._amounts(measure)
        return ruling(measure, ours, theirs, self.factor) if ours and not self.failure else Ruling.UNSURE

    def seems_to_differ(self, measure: Measure) -> bool:
        least = self.least(measure)
        return exceeds(measure, max(least), min(least), self.factor)

    def telling(self) -> list[Measure]:
        """Those that seem to differ. To fill more memory takes time, so that says nothing new of the load."""
        differing = [each for each in Measure if self.seems_to_differ(each)]
        follows = Measure.MEMORY in differing and (self.ratio(Measure.MEMORY) > 1) == (self.ratio(Measure.LOAD) > 1)
        return [each for each in differing if not (each is Measure.LOAD and follows)]

    def summary(self, measure: Measure) -> dict[str, Any]:
        ours, theirs = self.least(measure)
        ratio = round(ours / theirs, 3) if theirs else None
        return {"new": ours, "old": theirs, "ratio": ratio, "ruling": self.ruling(measure).value}


def weigh(
    ours: Trial, theirs: Trial, factor: float, measures: Sequence[Measure] = tuple(Measure), seconds: float = math.inf
) -> Weighing:
    """The sides take turns to go first. No round but the first starts after `seconds`."""
    weighing, deadline = Weighing(factor), time.monotonic() + seconds
    for at in range(_MOST_ROUNDS):
        if at % 2:
            second, first = theirs.sample(), ours.sample()
        else:
            first, second = ours.sample(), theirs.sample()
        if isinstance(first, Outcome) or isinstance(second, Outcome):
            weighing.failure = next(each for each in (first, second) if isinstance(each, Outcome))
            break
        weighing.rounds.append((first, second))
        if time.monotonic() > deadline or Ruling.UNSURE not in map(weighing.ruling, measures):
            break
    return weighing


def glance(ours: Trial, theirs: Trial, factor: float, *, fresh: bool = False) -> Weighing:
    """One round, which can only raise a suspicion."""
    if isinstance(first := ours.sample(fresh=fresh), Outcome):
        return Weighing(factor, failure=first)
    if isinstance(second := theirs.sample(fresh=fresh), Outcome):
        return Weighing(factor, failure=second)
    return Weighing(factor, [(first, second)])
