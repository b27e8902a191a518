"""Chooses what each batch is to try. That depends only on the seed, and on the results that are in."""

import random
from collections.abc import Iterator, Sequence

from ortfuzz.fuzz.campaign.batch import Batch
from ortfuzz.fuzz.campaign.feedback import Feedback
from ortfuzz.fuzz.campaign.focus import Focus
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.generators.mixed_source import Rota


def _planned_ahead(merged: int, *, on_gpu: bool) -> int:
    """Few at first, when there is most to learn. A short run is settled before a flaky result can steer it.

    On a GPU one batch can take a minute, and the other drivers must not run out of work meanwhile.
    """
    return 320 if on_gpu else min(12 + merged // 4, 160)


class Dealer:
    def __init__(self, plan: Plan, cases: int | None, first: int, begun: int = 0) -> None:
        self._plan, self._cases, self._next, self._begun = plan, cases, first, begun

    def deal(self, merged: int, menus: Rota[Sequence[str]], feedback: Feedback, focus: Focus | None) -> Iterator[Batch]:
        """A batch takes its kinds of case from the source whose turn it is, or from the focus. Some are mutants."""
        ahead = _planned_ahead(merged, on_gpu=self._plan.runtime.on_gpu)
        while self._next < merged + ahead and (indices := self._indices(self._next)):
            self._next, self._begun = self._next + 1, 0
            if not self._plan.feedback:
                yield Batch(indices)
                continue
            rng, count = random.Random(f"{self._plan.seed} {indices.start}"), self._plan.batch_size
            kinds = focus.kinds(menus.cycle, self._next - 1, count, rng) if focus else []
            parents = feedback.sample(kinds or menus.at(indices.start), count, rng)
            yield Batch(indices, kinds=kinds, parents=parents, tried=bytes(feedback.tried.bits))

    def _indices(self, batch: int) -> range:
        (shard, shards), size = self._plan.shard, self._plan.batch_size
        start = (batch * shards + shard - 1) * size
        return range(start + self._begun, start + size if self._cases is None else min(start + size, self._cases))
