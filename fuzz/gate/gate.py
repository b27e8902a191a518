"""The campaign of a gate. Beside what the new build alone shows, it keeps what the old one alone does."""

from collections import Counter
from concurrent.futures import Future
from typing import Any

from ortfuzz.fuzz.campaign import backlog
from ortfuzz.fuzz.campaign.batch import Batch, BatchResult
from ortfuzz.fuzz.campaign.campaign import Budget, Campaign
from ortfuzz.fuzz.campaign.casebook import Casebook
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.pool import Pool
from ortfuzz.fuzz.gate.costs import Found
from ortfuzz.fuzz.gate.driver import Contrast, mirrored
from ortfuzz.fuzz.store.store import Store

# Reducing what was found last may go on for so long after the search.
_FINISHING_SECONDS = 8


class _OnTheMirror:
    def __init__(self, pool: Pool) -> None:
        self._pool, self.jobs, self.close = pool, pool.jobs, pool.close

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        return self._pool.submit("on_the_mirror", method, *arguments)


class Gate(Campaign):
    """`store` takes what is introduced, and `fixes` what is fixed. `found` has the changes and the costs."""

    winding_seconds = _FINISHING_SECONDS

    def __init__(self, plan: Plan, store: Store, fixes: Store, pool: Pool, budget: Budget, spent: float = 0) -> None:
        super().__init__(plan, store, pool, budget, spent=spent)
        self.found: dict[tuple[str, ...], Found] = {}
        self.reaches: set[tuple[str, str]] = set()
        self.timed, self._fixes_store = Counter[str](), fixes
        self._fixes = Casebook(mirrored(plan), fixes, _OnTheMirror(pool), self._survived)

    def blocks_by_file(self) -> dict[str, tuple[int, int]]:
        return self._blocks.by_file() if self._blocks else {}

    def _explore(self, batch: Batch) -> Future[BatchResult]:
        return self._pool.submit("contrast", batch, self._fixes.causes, set(self.found), self._deadline)

    def _submit(self) -> bool:
        return super()._submit() or bool(self._fixes.under_way)

    def _collect(self) -> None:
        super()._collect()
        self._fixes.advance()

    def _merge(self, result: BatchResult) -> None:
        super()._merge(result)
        if isinstance(result, Contrast):
            self.timed.update(result.timed)
            self.reaches |= result.reaches | result.mirrored.reaches
            self.found = {each.key: each for each in result.found} | self.found
            for bug in result.mirrored.bugs:
                self._fixes.take(bug, self._deadline)
            for pending in result.mirrored.cut_off:
                backlog.keep(self._fixes_store, pending)

    def _wind_up(self) -> None:
        self._fixes.abandon()
        self._fixes.save(now=True)
        super()._wind_up()
