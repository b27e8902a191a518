"""Reads a folder of crashers. What is damaged is set apart as such, and never read as something else."""

import contextlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ortfuzz.fuzz.cause.likeness import agree, same_cause
from ortfuzz.fuzz.errors import DamagedCrasher
from ortfuzz.fuzz.store.crasher import MANIFEST, VARIANTS, Crasher, finding_in, is_crasher, load_crasher, root_of
from ortfuzz.fuzz.store.migration import upgraded


@dataclass
class Damaged:
    """`remains` is its `finding.json`, if that can be read."""

    path: Path
    reason: str
    remains: dict[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return str(self.remains.get("id") or self.path.name.rpartition("-")[2])

    @property
    def marks(self) -> dict[str, Any]:
        return {name: self.remains[name] for name in ("upstream", "muted", "same_as") if name in self.remains}

    def was(self, crasher: Crasher) -> bool:
        """Whether a crasher has its cause, by its id or by the record that remains."""
        with contextlib.suppress(KeyError, TypeError, ValueError):
            before = finding_in(upgraded(self.remains, crasher.case.model))
            unstudied = before.conditions is None and agree(before, crasher.finding)
            return same_cause(before, crasher.finding) or (
                unstudied and self.remains["message"] == crasher.finding.symptom.message
            )
        return self.id == crasher.id

    def summary(self) -> dict[str, str]:
        return {"id": self.id, "path": str(self.path), "state": "damaged", "detail": self.reason}


@dataclass
class Contents:
    """`crashers` has one for each cause, which holds its variants."""

    crashers: list[Crasher] = field(default_factory=list)
    damaged: list[Damaged] = field(default_factory=list)

    @property
    def all(self) -> list[Crasher]:
        return [each for crasher in self.crashers for each in (crasher, *crasher.variants)]


def crasher_folders(folder: Path) -> list[Path]:
    if is_crasher(folder):
        return [folder]
    shelves = sorted(folder.glob("[!.]*"))
    return [
        path
        for each in shelves
        for path in ([each] if is_crasher(each) else filter(_is_shelved, sorted(each.glob("[!.]*"))))
    ]


def _is_shelved(path: Path) -> bool:
    """One of a store that only lies in this one's folder is not."""
    return is_crasher(path) and root_of(path) == path.parent.parent


def read_folder(folder: Path) -> Contents:
    """The crashers in a folder, or the one that it is."""
    contents = Contents()
    for path in crasher_folders(folder):
        try:
            crasher, inner = load_crasher(path), read_folder(path / VARIANTS)
            crasher.variants = inner.all
            for variant in crasher.variants:
                variant.cause = crasher.id
            contents.crashers.append(crasher)
            contents.damaged += inner.damaged
        except DamagedCrasher as error:
            contents.damaged.append(Damaged(path, error.args[1]))
            with contextlib.suppress(OSError, ValueError, TypeError):
                contents.damaged[-1].remains = dict(json.loads((path / MANIFEST).read_bytes()))
    return contents
