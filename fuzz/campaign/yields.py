"""Shares out a campaign's budget by what each way of drawing a case has lately found."""

from collections import Counter
from collections.abc import Collection, MutableMapping, Sequence
from typing import NamedTuple

from ortfuzz.fuzz.reduce.problem import node_count
from ortfuzz.generators.case import Case
from ortfuzz.generators.value import tensors_of

# With each try, what an arm found before counts this much less.
_FADING = 0.98
# An arm is taken to have had this many tries, at the average yield of its group.
_ASSUMED_TRIES = 6
# The share of the budget that goes by the menus alone.
_UNSTEERED = 0.2
# The share of mutants, where they yield as much as fresh cases do.
_MUTANTS = 0.25
# What a try of one small node costs is the unit. Time itself would differ from run to run.
_NODE_COST, _BYTE_COST, _FAILURE_COST = 0.15, 1 / 100_000, 6


def cost_of(case: Case, *, failing: bool) -> float:
    nodes = node_count(case)
    size = len(case.serialized) + sum(array.nbytes for array in tensors_of(case.feeds).values())
    return 1 + _NODE_COST * (nodes - 1) + _BYTE_COST * size + _FAILURE_COST * failing


class Group(NamedTuple):
    """The fresh cases of one source, or its mutants. Each kind of case in it is an arm, with its share of the menus."""

    shares: dict[str, float]
    mutating: bool


def _arm(kind: str, mutating: bool) -> str:
    return f"mutants of {kind}" if mutating else kind


class Yields:
    """`record` has the recent finds and tries of each arm. A menu is in `menus` once for each unit of its share."""

    def __init__(self, record: MutableMapping[str, tuple[float, float]], menus: Sequence[Sequence[str]]) -> None:
        self._record = record
        self.groups = [
            Group({kind: part * turns * count / len(menu) for kind, count in Counter(menu).items()}, mutating)
            for menu, turns in Counter(map(tuple, menus)).items()
            for mutating, part in ((False, 1 - _MUTANTS), (True, _MUTANTS))
        ]

    def tried(self, kind: str, *, mutating: bool, found: float, cost: float) -> None:
        finds, tries = (_FADING * each for each in self._record.get(_arm(kind, mutating), (0, 0)))
        self._record[_arm(kind, mutating)] = finds + found, tries + cost

    def weights(self, with_parents: Collection[str]) -> list[dict[str, float]]:
        """For each group, those of its kinds. Squaring the yields moves the budget before an arm is spent."""
        shares = [
            {kind: share for kind, share in group.shares.items() if not group.mutating or kind in with_parents}
            for group in self.groups
        ]
        claims = [self._claims(own, group.mutating) for own, group in zip(shares, self.groups, strict=True)]
        by_share, by_claim = (sum(sum(each.values()) for each in table) for table in (shares, claims))
        return [
            {kind: _UNSTEERED * own[kind] / by_share + (1 - _UNSTEERED) * claim[kind] / by_claim for kind in own}
            for own, claim in zip(shares, claims, strict=True)
        ]

    def _claims(self, shares: dict[str, float], mutating: bool) -> dict[str, float]:
        record = {kind: self._record.get(_arm(kind, mutating), (0, 0)) for kind in shares}
        average = (sum(finds for finds, _ in record.values()) + 1) / (sum(tries for _, tries in record.values()) + 2)
        return {
            kind: shares[kind] * ((finds + _ASSUMED_TRIES * average) / (tries + _ASSUMED_TRIES)) ** 2
            for kind, (finds, tries) in record.items()
        }
