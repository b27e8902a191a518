"""Prepares batches ahead of the results, at distances that depend only on how many results are in."""

from collections.abc import Iterator, Sequence

from ortfuzz.fuzz.campaign.batch import Batch
from ortfuzz.fuzz.campaign.feedback import Feedback
from ortfuzz.fuzz.campaign.guide import Guide, Hand
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.generators.mixed_source import Rota


def _planned_ahead(merged: int) -> int:
    """Few at first, when there is most to learn. A short run is settled before a flaky result can steer it."""
    return min(24 + merged // 4, 160)


class Dealer:
    def __init__(self, plan: Plan, cases: int | None, first: int) -> None:
        self._plan, self._cases, self._next = plan, cases, first

    def deal(self, merged: int, menus: Rota[Sequence[str]], feedback: Feedback, guide: Guide | None) -> Iterator[Batch]:
        plan = self._plan
        while self._next < merged + _planned_ahead(merged) and (indices := self._indices(self._next)):
            seed = f"{plan.seed} {indices.start}"
            hand = guide.hand(self._next, indices, f"{seed} guided") if guide else Hand()
            parents = hand.parents or feedback.sample(hand.kinds or menus.at(indices.start), plan.batch_size, seed)
            tried = bytes(feedback.tried.bits) if plan.feedback else b""
            self._next += 1
            yield Batch(indices, hand=hand._replace(parents=parents), tried=tried)

    def _indices(self, batch: int) -> range:
        (shard, shards), size = self._plan.shard, self._plan.batch_size
        start = (batch * shards + shard - 1) * size
        return range(start, start + size if self._cases is None else min(start + size, self._cases))
