"""What a campaign leaves in its store: where it stands, for `--resume`, and its corpus, for any later run."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ortfuzz.fuzz.campaign import feedback
from ortfuzz.fuzz.campaign.feedback import Feedback
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.files import write_atomically
from ortfuzz.fuzz.store import migration
from ortfuzz.fuzz.store.history import read_state
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.recipe import Recipe

_FORMAT = 1
_CORPUS, _STARTING_CORPUS = "corpus.json", "corpus-at-start.json"


@dataclass
class Progress:
    """Batches before `next_batch` are counted in `tally`, and so are that one's first cases, if it is `begun`.

    `states` has the crashers that this campaign found to be new or regressed. `pending` has the unsaved bugs of a
    checkpoint that holds them itself, for the backlog to take over.
    """

    seed: int
    next_batch: int = 0
    seconds: float = 0.0
    tally: Tally = field(default_factory=Tally)
    pending: list[Recipe] = field(default_factory=list)
    states: dict[str, str] = field(default_factory=dict)
    begun: int = 0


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
    size = data.get("batch_size", plan.batch_size if plan.runtime.on_gpu else migration.OLD_BATCH_SIZE)
    batch, begun = divmod(data["next_batch"] * size + data.get("begun", 0), plan.batch_size)
    tally = Tally.from_json(data["tally"])
    return Progress(data["seed"], batch, data["seconds"], tally, pending, data["states"], begun)


def save_progress(store: Store, plan: Plan, progress: Progress) -> None:
    data = {"format": _FORMAT, **vars(progress), "tally": progress.tally.to_json(), "pending": []}
    data["batch_size"] = plan.batch_size
    with store.writing():
        write_atomically(store.state / _file_name(plan), json.dumps(data).encode())


def discard_progress(store: Store, plan: Plan) -> None:
    with store.writing():
        (store.state / _file_name(plan)).unlink(missing_ok=True)


def _corpus(store: Store) -> dict[str, Any]:
    files = (read_state(store.state / name, feedback.FORMAT) or {} for name in (_CORPUS, migration.OLD_COVERAGE))
    return migration.corpus(*files)


def load_feedback(store: Store) -> Feedback:
    return Feedback(_corpus(store))


def starting_feedback(store: Store, plan: Plan) -> Feedback:
    """The store's corpus. A repeat of the last campaign, seed and all, gets the one that it had, and so its cases."""
    campaign, path = [_file_name(plan), plan.seed], store.state / _STARTING_CORPUS
    with store.writing():
        start = read_state(path, feedback.FORMAT) or {}
        if (start.get("campaign"), start.get("format")) != (campaign, feedback.FORMAT):
            start = {**load_feedback(store).to_json(), "campaign": campaign}
            write_atomically(path, json.dumps(start).encode())
    return Feedback(start)


def merge_feedback(sources: Sequence[Store], target: Store) -> None:
    with target.writing():
        merged = load_feedback(target)
        for source in sources:
            merged.absorb(load_feedback(source))
        if merged.parents:
            save_feedback(target, merged)


def save_feedback(store: Store, learned: Feedback) -> None:
    """A repeat that stops sooner, or another run on the same store, does not shrink the corpus."""
    with store.writing():
        if sum(map(len, learned.parents.values())) >= sum(map(len, _corpus(store)["parents"].values())):
            write_atomically(store.state / _CORPUS, json.dumps(learned.to_json()).encode())
            migration.retire_old_coverage(store.state)
