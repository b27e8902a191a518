"""Remembers what each build said of each crasher, so that a run can tell new, known, fixed and regressed apart."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from ortfuzz.fuzz.cause import severity
from ortfuzz.fuzz.cause.bug import Setup, now
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.files import json_bytes, write_atomically
from ortfuzz.fuzz.store import migration
from ortfuzz.fuzz.store.crasher import Crasher, refuse_newer_format

_FORMAT = 1
_BUILDS_KEPT = 50
_RUNS_KEPT = 400
_SETUPS_KEPT = 12


class State(StrEnum):
    NEW = "new"
    KNOWN = "known"
    FIXED = "fixed"
    REGRESSED = "regressed"
    SKIPPED = "skipped"


LISTING_ORDER = (State.NEW, State.REGRESSED, State.KNOWN, State.FIXED, State.SKIPPED)


@dataclass
class Entry:
    """A crasher, and where it stands on one build. It was `met` if this run has taken it from the catalogue."""

    crasher: Crasher
    state: State
    detail: str = ""
    shown_on: Setup | None = None
    met: bool = False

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


def read_state(path: Path, format_: int) -> dict[str, Any] | None:
    """One of the JSON files under `.state`, or None if there is none."""
    try:
        data: dict[str, Any] = json.loads(path.read_bytes())
        refuse_newer_format(path, data["format"], format_)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{path} is unreadable ({error}). Delete it to go on; no crasher depends on it") from error
    return data


class History:
    """`crashers` maps an id to its states by build, the latest last. `runs` has a summary of each campaign.

    `unreported` has the ids that a campaign saved as new, and that no run has yet ended with. `shown_on` has
    the latest build that showed each crasher, for each kind of wheel and machine.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / "history.json"
        data = read_state(self._path, _FORMAT) or {}
        self.crashers: dict[str, dict[str, str]] = data.get("crashers", {})
        self.runs: list[dict[str, Any]] = data.get("runs", [])
        self.shown_on = {name: [Setup(*each) for each in setups] for name, setups in data.get("shown_on", {}).items()}
        checkpoints = (read_state(path, _FORMAT) or {} for path in folder.glob("campaign-*.json"))
        self.unreported = migration.unreported(data, checkpoints)

    def latest(self, crasher: str) -> State | None:
        states = ["new"] if crasher in self.unreported else self.crashers.get(crasher, {}).values()
        return next(map(State, reversed(states)), None)

    def entries(self, crashers: Iterable[Crasher]) -> list[Entry]:
        """Each in its latest state. One that no run has judged is known."""
        return [Entry(crasher, self.latest(crasher.id) or State.KNOWN) for crasher in crashers]

    def state_after(self, crasher: str, shows: bool, build: str = "") -> State:
        """A pass on another wheel of a release that has the bug was no fix, so nothing regresses from it."""
        if not shows:
            return State.FIXED
        if crasher in self.unreported:
            return State.NEW
        states = self.crashers.get(crasher, {})
        bad = {build, *(name for name, state in states.items() if state != State.FIXED)}
        passed, before = next(reversed(states.items()), ("", None))
        sibling = f"{Setup(build).flavour}@{Setup(passed).version}"
        return State.REGRESSED if before == State.FIXED and (sibling == passed or sibling not in bad) else State.KNOWN

    def record(self, build: str, entries: Iterable[Entry], run: dict[str, Any] | None = None) -> None:
        for entry in (each for each in entries if each.state is not State.SKIPPED):
            name = entry.crasher.id
            others = [item for item in self.crashers.get(name, {}).items() if item[0] != build]
            self.crashers[name] = dict([*others, (build, entry.state.value)][-_BUILDS_KEPT:])
            self.unreported.discard(name)
            if entry.shown_on:
                self._note_setup(name, entry.shown_on)
        if run:
            self.runs = [*self.runs, {"ended": now(), **run}][-_RUNS_KEPT:]

    def _note_setup(self, crasher: str, setup: Setup) -> None:
        setups = (*self.shown_on.get(crasher, ()), setup)
        latest = {(each.flavour, each.processor, each.device): each for each in setups}
        self.shown_on[crasher] = [*latest.values()][-_SETUPS_KEPT:]

    def save(self) -> None:
        data = {"format": _FORMAT, "crashers": self.crashers, "runs": self.runs, "unreported": sorted(self.unreported)}
        write_atomically(self._path, json_bytes({**data, "shown_on": self.shown_on}))


def in_order(entries: Iterable[Entry]) -> list[Entry]:
    """What needs attention comes first, and within each state what matters most."""

    def key(entry: Entry) -> tuple[object, ...]:
        rank = severity.rated(entry.crasher).rank
        return not entry.alarming, LISTING_ORDER.index(entry.state), rank, entry.crasher.finding.title

    return sorted(entries, key=key)
