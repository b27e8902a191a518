"""Reads a folder of crashers. What is damaged is set apart as such, and never read as something else."""

import contextlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ortfuzz.fuzz.errors import DamagedCrasher
from ortfuzz.fuzz.store.crasher import MANIFEST, Crasher, is_crasher, load_crasher
from ortfuzz.oracles.finding import id_of

VARIANTS = "variants"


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
        """Whether a crasher has its cause, by the keys that remain, or by the one that its id was made from."""
        keys = {*crasher.finding.keys, *crasher.record.keys}
        if self.remains:
            return not keys.isdisjoint(self.remains.get("keys") or ())
        named_alike = re.sub(r"-\w+$", "", self.path.name) == re.sub(r"-\w+$", "", crasher.folder_name)
        return self.id in map(id_of, keys) or (named_alike and bool(crasher.finding.themes))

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


def read_folder(folder: Path) -> Contents:
    """The crashers in a folder, or the one that it is."""
    contents = Contents()
    for path in [folder] if is_crasher(folder) else filter(is_crasher, sorted(folder.glob("[!.]*"))):
        try:
            crasher, inner = load_crasher(path), read_folder(path / VARIANTS)
            crasher.variants = inner.all
            contents.crashers.append(crasher)
            contents.damaged += inner.damaged
        except DamagedCrasher as error:
            contents.damaged.append(Damaged(path, error.args[1]))
            with contextlib.suppress(OSError, ValueError, TypeError):
                contents.damaged[-1].remains = dict(json.loads((path / MANIFEST).read_bytes()))
    return contents
