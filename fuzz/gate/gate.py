"""The campaign of a gate. Beside what the new build alone shows, it keeps what the old one alone does."""

from collections import Counter
from concurrent.futures import Future
from typing import Any

from ortfuzz.fuzz.campaign.batch import Batch, BatchResult
from ortfuzz.fuzz.campaign.campaign import Budget, Campaign
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.pool import Pool
from ortfuzz.fuzz.gate.driver import Contrast, mirrored
from ortfuzz.fuzz.gate.lists import Found
from ortfuzz.fuzz.store.store import Store


class _OnTheMirror:
    def __init__(self, pool: Pool) -> None:
        self._pool, self.jobs, self.close = pool, pool.jobs, pool.close

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        return self._pool.submit("on_the_mirror", method, *arguments)


class Gate(Campaign):
    """`store` takes what is introduced, and `fixes` what is fixed. `found` has the changes and the costs."""

    winding_seconds = 8

    def __init__(self, plan: Plan, store: Store, fixes: Store, pool: Pool, budget: Budget, spent: float = 0) -> None:
        super().__init__(plan, store, pool, budget, spent=spent)
        self.found: dict[tuple[str, ...], Found] = {}
        self.reaches: set[tuple[str, str]] = set()
        self.timed = Counter[str]()
        self._fixes = self.open_casebook(mirrored(plan), fixes, _OnTheMirror(pool))

    def explore(self, batch: Batch) -> Future[BatchResult]:
        return self.pool.submit("contrast", batch, self._fixes.causes, set(self.found), self.deadline)

    def merge(self, result: BatchResult) -> None:
        super().merge(result)
        if isinstance(result, Contrast):
            self.timed.update(result.timed)
            self.reaches |= result.reaches | result.mirrored.reaches
            self.found = {each.key: each for each in result.found} | self.found
            self._fixes.take_result(result.mirrored, self.deadline)
