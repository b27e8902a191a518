"""Runs a gate's campaign in empty stores, so that nothing saved earlier explains a finding away, and gathers it up."""

import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ortfuzz.fuzz.campaign import backlog
from ortfuzz.fuzz.campaign.campaign import Budget, Campaign
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.pool import LocalPool, closing
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.errors import Interrupted
from ortfuzz.fuzz.gate.driver import GateDriver
from ortfuzz.fuzz.gate.gate import Gate
from ortfuzz.fuzz.gate.lists import FIXED, INTRODUCED
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.store import Store

# For the sightings that the search had no time for, if nothing else fails the gate.
_LATE_SECONDS = 30
_TOTALS = "cases valid_cases seconds discarded internal_errors operators_tested optimizers_fired interrupted".split()


@dataclass
class Searched:
    """`bugs` are by heading. `reaches` has, by a finding's id, the other kernels in which its cause showed."""

    bugs: dict[str, list[Bug]] = field(default_factory=lambda: defaultdict(list))
    reaches: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    totals: dict[str, Any] = field(default_factory=lambda: {"cases": 0, "valid_cases": 0})
    tally: Tally = field(default_factory=Tally)
    blocks: dict[str, tuple[int, int]] = field(default_factory=dict)

    def saved(self, heading: str, store: Store) -> dict[Crasher, set[str]]:
        """Each cause once, with the kernels that it showed in."""
        bugs, causes = self.bugs[heading], dict[Crasher, set[str]]()
        for (crasher, _), bug in zip(store.add(bugs) if bugs else (), bugs, strict=True):
            causes.setdefault(crasher, set()).update([bug.finding.kernel or "", *self.reaches[bug.finding.id]])
        return causes

    def summary(self, crasher: Crasher, kernels: set[str]) -> dict[str, Any]:
        others = sorted(kernels - {"", crasher.finding.kernel}) if crasher.finding.kernel else []
        title = crasher.finding.title + (f" (also in {', '.join(others)})" if others else "")
        return {**crasher.summary(), "title": title, "also_in": others, "bytes": len(crasher.case.serialized)}


def search(plan: Plan, jobs: int, seconds: float, spent: float, run: Callable[[Campaign], None]) -> Searched:
    """Raises Interrupted if it is stopped with nothing introduced, since that is no pass."""
    with tempfile.TemporaryDirectory(prefix="ortfuzz-") as folder:
        stores = {each: Store(Path(folder, each)) for each in (INTRODUCED, FIXED)}
        with closing(LocalPool(plan, jobs, GateDriver)) as pool:
            run(gate := Gate(plan, stores[INTRODUCED], stores[FIXED], pool, Budget(seconds), spent))
        if backlog.waiting(stores[INTRODUCED]) and not (gate.entries or gate.interrupted):
            with closing(LocalPool(late := replace(plan, coverage=False), jobs)) as pool:
                Campaign(late, stores[INTRODUCED], pool, Budget(_LATE_SECONDS, cases=0)).run()
        searched, totals = Searched(tally=gate.progress.tally, blocks=gate.blocks_by_file()), gate.summary()
        for heading, store in stores.items():
            for each in store.read().crashers:
                searched.bugs[heading].append(Bug(each.finding, each.case, each.record, each.expected))
                searched.reaches[each.finding.id].update(variant.finding.kernel or "" for variant in each.variants)
    for cause, kernel in gate.reaches:
        searched.reaches[cause].add(kernel)
    for found in gate.found.values():
        searched.bugs[found.heading].append(found.bug)
    if gate.interrupted and not searched.bugs[INTRODUCED]:
        raise Interrupted
    searched.totals = {key: totals[key] for key in (*_TOTALS, "pending_sightings")} | {"timed_cases": dict(+gate.timed)}
    return searched
