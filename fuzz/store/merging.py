"""Merges stores, such as those of the shards of one campaign."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.history import Entry, History, State
from ortfuzz.fuzz.store.store import Store

# When shards disagree, the state that asks for attention wins.
_URGENCY = (State.REGRESSED, State.NEW, State.KNOWN, State.FIXED)
_SUMMED = (
    "cases",
    "valid_cases",
    "unjudged_cases",
    "unsupported_cases",
    "invalid_cases",
    "redrawn_cases",
    "loaded_only_cases",
    "cuda_cases",
    "sessions",
)


def merge_stores(sources: Sequence[Store], target: Store) -> list[Entry]:
    """The sources are left as they are. Merging the same ones again changes nothing."""
    states: dict[str, State] = {}
    latest_runs = []
    with target.writing():
        before, history = {crasher.id for crasher in target.crashers()}, History(target)
        incoming = []
        for source in sources:
            theirs = History(source)
            latest_runs += [run for run in theirs.runs[-1:] if run not in history.runs]
            if source.root.resolve() != target.root.resolve():
                incoming += [(crasher, theirs.latest(crasher.id) or State.NEW) for crasher in source.crashers()]
        # The plainest form of a cause comes first, and takes in those that only add twists to it.
        for crasher, state in sorted(incoming, key=lambda each: _plainness(each[0])):
            stored, _ = target.add(crasher)
            if state is State.NEW and stored.id in before:
                state = history.state_after(stored.id, shows=True)
            states[stored.id] = min(state, states.get(stored.id, state), key=_URGENCY.index)
        run = _one_run(latest_runs, states) if latest_runs else None
        repeated = run and history.runs and history.runs[-1].get("cases_digest") == run["cases_digest"]
        history.record(run["build"] if run else "merged", states.items(), None if repeated else run)
        return [
            Entry(crasher, states.get(crasher.id) or history.latest(crasher.id) or State.KNOWN)
            for crasher in target.crashers()
        ]


def _plainness(crasher: Crasher) -> tuple[bool, int, int]:
    return crasher.finding.stray, len(crasher.finding.twists), len(crasher.case.serialized)


def _one_run(runs: list[dict[str, Any]], states: dict[str, State]) -> dict[str, Any]:
    fired = sorted({name for run in runs for name in run["optimizers_fired"]})
    return {
        **runs[0],
        **{key: sum(run[key] for run in runs) for key in _SUMMED},
        **{
            key: dict(sum((Counter(run[key]) for run in runs), Counter[str]()))
            for key in ("gqa_backends", "workspace_rules")
        },
        "seconds": max(run["seconds"] for run in runs),
        "cases_digest": f"{sum(int(run['cases_digest'], 16) for run in runs) % 2**64:016x}",
        "optimizers_fired": fired,
        "optimizers_known": sorted({name for run in runs for name in run["optimizers_known"]}),
        "optimizers_missed": [name for name in runs[0]["optimizers_missed"] if name not in fired],
        "states": {state.value: list(states.values()).count(state) for state in State},
    }
