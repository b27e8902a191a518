"""Keeps in the store each case that went wrong, until its bug is saved or it is found to have none."""

import base64
import io
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from ortfuzz.fuzz.cause.bug import Setup
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.files import write_atomically
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.fuzz.investigate.control import setup_of
from ortfuzz.fuzz.store.history import read_state
from ortfuzz.fuzz.store.npz import NPZ_ERRORS, load_npz, npz_bytes
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.recipe import Recipe

_FORMAT = 1
_FILES = "sighting-*.json"


class Pending(NamedTuple):
    """A sighting that waits. Without a `case`, only the source of its `recipe` can make it."""

    case: Case | None
    recipe: Recipe | None
    setup: Setup
    providers: tuple[str, ...]

    @classmethod
    def on(cls, runtime: Runtime, case: Case | None, recipe: Recipe | None) -> "Pending":
        return cls(case, recipe, setup_of(runtime, runtime.providers[-1]), runtime.providers)

    def could_show_on(self, runtime: Runtime) -> bool:
        """Whether it is gone, should it not show there."""
        here, there = setup_of(runtime, runtime.providers[-1]), self.setup
        alike = (here.flavour, here.processor, here.device) == (there.flavour, there.processor, there.device)
        return alike and {*self.providers} <= {*runtime.providers}


def waiting(store: Store) -> list[Path]:
    """The oldest first. Each has a file of its own, so that runs can share a store."""
    return sorted(store.state.glob(_FILES))


def keep(store: Store, pending: Pending) -> Path:
    case, recipe = pending.case, pending.recipe
    data = {
        "format": _FORMAT,
        **pending._asdict(),
        "case": case and _packed(case),
        "recipe": recipe and recipe.to_json(),
    }
    with store.writing():
        path = store.state / _FILES.replace("*", f"{time.time_ns()}-{os.urandom(4).hex()}")
        write_atomically(path, json.dumps(data).encode())
    return path


def load(path: Path) -> Pending | None:
    """None if another run has settled it."""
    if (data := read_state(path, _FORMAT)) is None:
        return None
    try:
        case, recipe = data["case"] and _unpacked(data["case"]), data["recipe"] and Recipe.from_json(data["recipe"])
        return Pending(case, recipe, Setup(*data["setup"]), tuple(data["providers"]))
    except (*NPZ_ERRORS, KeyError, TypeError) as error:
        raise BadInput(f"{path} is unreadable ({error!r}). Delete it to go on; no crasher depends on it") from error


def settle(store: Store, path: Path) -> None:
    with store.writing():
        path.unlink(missing_ok=True)


def merge(sources: Sequence[Store], target: Store) -> None:
    with target.writing():
        for path in (each for source in sources for each in waiting(source)):
            write_atomically(target.state / path.name, path.read_bytes())


def _packed(case: Case) -> dict[str, Any]:
    feeds = None if case.feeds is None else base64.b64encode(npz_bytes(case.feeds)).decode()
    return {"model": base64.b64encode(case.serialized).decode(), "feeds": feeds, "settings": case.settings.to_json()}


def _unpacked(data: dict[str, Any]) -> Case:
    model = onnx.ModelProto.FromString(base64.b64decode(data["model"]))
    feeds = data["feeds"] and load_npz(io.BytesIO(base64.b64decode(data["feeds"])), model)
    return Case(model, feeds, Settings.from_json(data["settings"]))
