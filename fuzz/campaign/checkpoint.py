"""Saves where a campaign stands, so that `--resume` can go on from there."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ortfuzz.fuzz.campaign import feedback
from ortfuzz.fuzz.campaign.feedback import Feedback
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.files import write_atomically
from ortfuzz.fuzz.store import coverage
from ortfuzz.fuzz.store.coverage import Coverage
from ortfuzz.fuzz.store.history import read_state
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.recipe import Recipe

_FORMAT = 1
_CORPUS, _STARTING_CORPUS = "corpus.json", "corpus-at-start.json"
_STARTING_COVERAGE = "coverage-at-start.json"


@dataclass
class Progress:
    """Batches before `next_batch` are counted in `tally`.

    `states` has the crashers that this campaign found to be new or regressed. `pending` has the unsaved bugs of a
    checkpoint that holds them itself, for the backlog to take over.
    """

    seed: int
    next_batch: int = 0
    seconds: float = 0.0
    tally: Tally = field(default_factory=Tally)
    pending: list[Recipe] = field(default_factory=list)
    states: dict[str, str] = field(default_factory=dict)


def _file_name(plan: Plan) -> str:
    """Campaigns that draw different cases share a store without sharing a checkpoint."""
    extracted = [pattern.name for pattern in plan.extracted]
    identity = (
        plan.runtime.name,
        plan.runtime.cuda,
        plan.generators,
        plan.optimizers,
        extracted,
        plan.feedback,
        plan.shard,
    )
    named = [each.name for each in plan.runtime.named]
    # Format 1 fixes the name of a campaign that has none of these.
    more = filter(None, (plan.operators, [pattern.name for pattern in plan.seeds], plan.files, named))
    return f"campaign-{feedback.feature(*identity, plan.baseline and plan.baseline.name, *more):08x}.json"


def load_progress(store: Store, plan: Plan) -> Progress | None:
    data = read_state(store.state / _file_name(plan), _FORMAT)
    if data is None:
        return None
    pending = [Recipe.from_json(each["recipe"]) for each in data["pending"]]
    return Progress(
        data["seed"], data["next_batch"], data["seconds"], Tally.from_json(data["tally"]), pending, data["states"]
    )


def save_progress(store: Store, plan: Plan, progress: Progress) -> None:
    data = {"format": _FORMAT, **vars(progress), "tally": progress.tally.to_json(), "pending": []}
    with store.writing():
        write_atomically(store.state / _file_name(plan), json.dumps(data).encode())


def discard_progress(store: Store, plan: Plan) -> None:
    with store.writing():
        (store.state / _file_name(plan)).unlink(missing_ok=True)


def load_feedback(store: Store) -> Feedback:
    return Feedback(read_state(store.state / _CORPUS, feedback.FORMAT))


def starting_feedback(store: Store, plan: Plan) -> Feedback:
    """The store's corpus. A repeat of the last campaign, seed and all, gets the one that it had, and so its cases."""
    return Feedback(_start(store, plan, _STARTING_CORPUS, lambda: load_feedback(store).to_json()))


def _start(store: Store, plan: Plan, name: str, current: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    campaign = [_file_name(plan), plan.seed]
    with store.writing():
        start = read_state(store.state / name, _FORMAT)
        if start is None or start.get("campaign") != campaign:
            start = {"format": _FORMAT, **current(), "campaign": campaign}
            write_atomically(store.state / name, json.dumps(start).encode())
    return start


def merge_feedback(sources: Sequence[Store], target: Store) -> None:
    with target.writing():
        merged = load_feedback(target)
        for source in sources:
            merged.absorb(load_feedback(source))
        if merged.parents:
            save_feedback(target, merged)


def save_feedback(store: Store, learned: Feedback) -> None:
    """A repeat that stops sooner, or another run on the same store, does not shrink the corpus."""
    data = learned.to_json()
    with store.writing():
        saved = read_state(store.state / _CORPUS, feedback.FORMAT) or {}
        if len(data["recipes"]) >= len(saved.get("recipes", ())):
            write_atomically(store.state / _CORPUS, json.dumps(data).encode())


class CoverageFile:
    """The store's coverage, as one campaign reads and writes it. What another has saved meanwhile is kept."""

    def __init__(self, store: Store) -> None:
        self._store, self._path = store, store.state / coverage.FILE
        self._others: Coverage | None = None
        self._stamp: object = None

    def load(self) -> Coverage | None:
        with self._store.writing():
            self._stamp = self._current_stamp()
            return coverage.load_coverage(self._store)

    def load_start(self, plan: Plan) -> Coverage | None:
        """As with the corpus, a repeat of the last campaign gets what that one started from."""
        start = _start(
            self._store, plan, _STARTING_COVERAGE, lambda: {"coverage": (now := self.load()) and now.to_json()}
        )
        return Coverage.from_json(start["coverage"]) if start["coverage"] else None

    def save(self, ours: Coverage) -> None:
        with self._store.writing():
            if self._current_stamp() != self._stamp:
                self._others = coverage.load_coverage(self._store)
            coverage.save_coverage(self._store, ours.plus(self._others) if self._others else ours)
            self._stamp = self._current_stamp()

    def _current_stamp(self) -> object:
        return self._path.exists() and (self._path.stat().st_ino, self._path.stat().st_mtime_ns)
