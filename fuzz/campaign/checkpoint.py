"""Saves where a campaign stands, so that `--resume` can go on from there."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from ortfuzz.fuzz.campaign import feedback
from ortfuzz.fuzz.campaign.feedback import Feedback
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.files import write_atomically
from ortfuzz.fuzz.store.history import read_state
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.recipe import Recipe
from ortfuzz.oracles.finding import Kind, Symptom
from ortfuzz.oracles.frames import Frame
from ortfuzz.oracles.outcome import Target

_FORMAT = 1
_CORPUS, _STARTING_CORPUS = "corpus.json", "corpus-at-start.json"


@dataclass
class Progress:
    """Batches before `next_batch` are counted in `tally`. `pending` has the bugs that are not in the store yet.

    `states` has the crashers that this campaign found to be new or regressed.
    """

    seed: int
    next_batch: int = 0
    seconds: float = 0.0
    tally: Tally = field(default_factory=Tally)
    pending: list[tuple[Recipe, Symptom]] = field(default_factory=list)
    states: dict[str, str] = field(default_factory=dict)


def _file_name(plan: Plan) -> str:
    """Campaigns that draw different cases share a store without sharing a checkpoint."""
    carved = [pattern.name for pattern in plan.carved]
    identity = plan.runtime.name, plan.runtime.cuda, plan.generators, plan.optimizers, carved, plan.feedback, plan.shard
    # Format 1 fixes the name of a campaign that has neither.
    more = filter(None, (plan.operators, [pattern.name for pattern in plan.seeds]))
    return f"campaign-{feedback.feature(*identity, plan.baseline and plan.baseline.name, *more):08x}.json"


def load_progress(store: Store, plan: Plan) -> Progress | None:
    data = read_state(store.state / _file_name(plan), _FORMAT)
    if data is None:
        return None
    pending = [(Recipe.from_json(each["recipe"]), _symptom(each["finding"]["symptom"])) for each in data["pending"]]
    return Progress(
        data["seed"], data["next_batch"], data["seconds"], Tally.from_json(data["tally"]), pending, data["states"]
    )


def _symptom(data: dict[str, Any]) -> Symptom:
    target, stack = Target(**{**data["target"], "disabled": ()}), tuple(map(Frame.from_json, data.get("stack", ())))
    return Symptom(**{**data, "kind": Kind(data["kind"]), "target": target, "stack": stack})


def save_progress(store: Store, plan: Plan, progress: Progress) -> None:
    pending = [{"recipe": recipe.to_json(), "finding": {"symptom": asdict(seen)}} for recipe, seen in progress.pending]
    data = {"format": _FORMAT, **vars(progress), "tally": progress.tally.to_json(), "pending": pending}
    with store.writing():
        write_atomically(store.state / _file_name(plan), json.dumps(data).encode())


def discard_progress(store: Store, plan: Plan) -> None:
    with store.writing():
        (store.state / _file_name(plan)).unlink(missing_ok=True)


def load_feedback(store: Store) -> Feedback:
    return Feedback(read_state(store.state / _CORPUS, feedback.FORMAT))


def starting_feedback(store: Store, plan: Plan) -> Feedback:
    """The store's corpus. A repeat of the last campaign, seed and all, gets the one that it had, and so its cases."""
    campaign = [_file_name(plan), plan.seed]
    with store.writing():
        start = read_state(store.state / _STARTING_CORPUS, feedback.FORMAT)
        if start is None or start.get("campaign") != campaign:
            start = {**load_feedback(store).to_json(), "campaign": campaign}
            write_atomically(store.state / _STARTING_CORPUS, json.dumps(start).encode())
    return Feedback(start)


def save_feedback(store: Store, learned: Feedback) -> None:
    """A repeat that stops sooner, or another run on the same store, does not shrink the corpus."""
    data = learned.to_json()
    with store.writing():
        saved = read_state(store.state / _CORPUS, feedback.FORMAT) or {}
        if len(data["recipes"]) >= len(saved.get("recipes", ())):
            write_atomically(store.state / _CORPUS, json.dumps(data).encode())
