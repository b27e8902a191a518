"""Remembers what each build said of each crasher, so that a run can tell new, known, fixed and regressed apart."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.files import json_bytes, write_atomically
from ortfuzz.fuzz.store.crasher import Crasher, now
from ortfuzz.fuzz.store.store import Store

_FORMAT = 1
_BUILDS_KEPT = 50
_RUNS_KEPT = 400


class State(StrEnum):
    NEW = "new"
    KNOWN = "known"
    FIXED = "fixed"
    REGRESSED = "regressed"
    SKIPPED = "skipped"


LISTING_ORDER = (State.NEW, State.REGRESSED, State.KNOWN, State.FIXED, State.SKIPPED)


@dataclass
class Entry:
    """A crasher, and where it stands on one build."""

    crasher: Crasher
    state: State
    detail: str = ""

    @property
    def alarming(self) -> bool:
        return self.state in (State.NEW, State.REGRESSED) and not self.crasher.record.muted

    def summary(self) -> dict[str, Any]:
        record = self.crasher.record
        return {
            **self.crasher.summary(),
            "state": self.state.value,
            "detail": self.detail,
            "muted": record.muted,
            "upstream": record.upstream,
        }


def read_state(store: Store, name: str, format_: int) -> dict[str, Any] | None:
    """One of the JSON files under `.state`, or None if there is none."""
    path = store.state / name
    try:
        data: dict[str, Any] = json.loads(path.read_bytes())
        if data["format"] > format_:
            raise BadInput(
                f"{path} has format {data['format']}, and this ortfuzz reads up to {format_}. Upgrade ortfuzz"
            )
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{path} is unreadable ({error}). Delete it to go on; no crasher depends on it") from error
    return data


class History:
    """`crashers` maps an id to its states by build, the latest last. `runs` has a summary of each campaign."""

    def __init__(self, store: Store) -> None:
        self._store = store
        data = read_state(store, "history.json", _FORMAT) or {}
        self.crashers: dict[str, dict[str, str]] = data.get("crashers", {})
        self.runs: list[dict[str, Any]] = data.get("runs", [])

    def latest(self, crasher: str) -> State | None:
        return next((State(state) for state in reversed(self.crashers.get(crasher, {}).values())), None)

    def state_after(self, crasher: str, shows: bool) -> State:
        if not shows:
            return State.FIXED
        return State.REGRESSED if self.latest(crasher) is State.FIXED else State.KNOWN

    def record(self, build: str, states: Iterable[tuple[str, State]], run: dict[str, Any] | None = None) -> None:
        with self._store.writing():
            current = History(self._store)
            for crasher, state in states:
                if state is not State.SKIPPED:
                    others = [item for item in current.crashers.get(crasher, {}).items() if item[0] != build]
                    current.crashers[crasher] = dict([*others, (build, state.value)][-_BUILDS_KEPT:])
            if run:
                current.runs = [*current.runs, {"ended": now(), **run}][-_RUNS_KEPT:]
            self.crashers, self.runs = current.crashers, current.runs
            self.save()

    def save(self) -> None:
        with self._store.writing():
            data = {"format": _FORMAT, "crashers": self.crashers, "runs": self.runs}
            write_atomically(self._store.state / "history.json", json_bytes(data))
