"""Merges stores, such as those of the shards of one campaign."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ortfuzz.fuzz.store.coverage import Coverage, add_coverage, load_coverage
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.history import Entry, State
from ortfuzz.fuzz.store.reading import Damaged
from ortfuzz.fuzz.store.store import Store

# When shards disagree, the state that asks for attention wins.
_URGENCY = (State.REGRESSED, State.NEW, State.KNOWN, State.FIXED)


def merge_stores(sources: Sequence[Store], target: Store) -> tuple[list[Entry], list[Damaged]]:
    """The sources are left as they are. Merging the same ones again changes nothing."""
    with target.changing_history() as history:
        incoming: list[tuple[Crasher, State]] = []
        latest_runs, damaged = [], []
        for source in sources:
            theirs, contents = source.history(), source.read()
            latest_runs += [run for run in theirs.runs[-1:] if run not in history.runs]
            if source.root.resolve() != target.root.resolve():
                damaged += contents.damaged
                for crasher in contents.crashers:
                    state = theirs.latest(crasher.id) or State.NEW
                    incoming += [(each, state) for each in (crasher, *crasher.variants)]
        merged: dict[str, Entry] = {}
        saved = target.add([each for each, _ in incoming], to_report=True)
        for (_, state), (stored, is_new) in zip(incoming, saved, strict=True):
            state = history.state_after(stored.id, shows=True) if state is State.NEW and not is_new else state
            entry = merged.setdefault(stored.id, Entry(stored, state))
            entry.state = min(state, entry.state, key=_URGENCY.index)
        run = _one_run(latest_runs, [entry.state for entry in merged.values()]) if latest_runs else None
        if (coverage := _merge_coverage(sources, target)) and run and run.get("blocks_known"):
            run["blocks_reached"] = coverage.count
        repeated = run and history.runs and history.runs[-1].get("cases_digest") == run["cases_digest"]
        history.record(run["build"] if run else "merged", merged.values(), None if repeated else run)
        contents = target.read()
    return history.entries(contents.crashers), damaged + contents.damaged


def _merge_coverage(sources: Sequence[Store], target: Store) -> Coverage | None:
    """It is of the code that the first source ran."""
    theirs = [*filter(None, map(load_coverage, sources))]
    return add_coverage(target, reduce(Coverage.plus, theirs)) if theirs else None


def _one_run(runs: list[dict[str, Any]], states: list[State]) -> dict[str, Any]:
    fired = sorted({name for run in runs for name in run["optimizers_fired"]})
    return {
        **runs[0],
        **{key: sum(run.get(key, 0) for run in runs) for key in runs[0] if key.endswith(("cases", "sessions"))},
        **{
            key: dict(sum((Counter(run.get(key)) for run in runs), Counter[str]()))
            for key in ("gqa_backends", "workspace_rules", "discarded")
        },
        "seconds": max(run["seconds"] for run in runs),
        "cases_digest": f"{sum(int(run['cases_digest'], 16) for run in runs) % 2**64:016x}",
        "optimizers_fired": fired,
        "optimizers_known": sorted({name for run in runs for name in run["optimizers_known"]}),
        "optimizers_missed": [name for name in runs[0]["optimizers_missed"] if name not in fired],
        "states": {state.value: states.count(state) for state in State},
    }
