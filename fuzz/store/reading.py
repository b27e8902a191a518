"""Reads a folder of crashers. What is damaged is set apart as such, and never read as something else."""

import contextlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.cause.likeness import agree, same_cause
from ortfuzz.fuzz.cause.outline import outline
from ortfuzz.fuzz.errors import DamagedCrasher
from ortfuzz.fuzz.store.crasher import CORRUPTION, MARKS, Crasher, is_crasher, load_crasher, whole_model
from ortfuzz.fuzz.store.layout import ID, MANIFEST, STATE, VARIANTS, group_folder, laid_out_from
from ortfuzz.fuzz.store.manifest import finding_in
from ortfuzz.fuzz.store.migration import folded_duplicates, upgraded


@dataclass(eq=False)
class Damaged:
    """`variants` are its own that are whole. If it is a variant itself, `cause` is the id of its crasher."""

    path: Path
    reason: str
    variants: list[Crasher] = field(default_factory=list)
    cause: str | None = None

    @property
    def id(self) -> str:
        recorded = str(self._remains.get("id"))
        return recorded if ID.fullmatch(recorded) else self.path.resolve().name.rpartition("-")[2]

    @property
    def marks(self) -> dict[str, Any]:
        return {name: self._remains[name] for name in MARKS if isinstance(self._remains.get(name), str)}

    def was(self, crasher: Crasher) -> bool:
        """Whether a crasher has its cause, by what remains: conditions, or else its id, its message or its graph."""
        before, now = self._finding, crasher.finding
        if before and before.conditions is not None:
            return same_cause(before, now)
        same_graph = self._model is not None and outline(self._model) == outline(crasher.case.model)
        if before:
            same_message = before.symptom.message == now.symptom.message
            return self.id == crasher.id or (agree(before, now) and (same_graph or same_message))
        named_for_it = self.path.parent.name == crasher.shelf or self.path.name.startswith(f"{crasher.shelf}-")
        return self.id == crasher.id or (named_for_it and same_graph)

    def summary(self) -> dict[str, str]:
        return {"id": self.id, "path": str(self.path), "state": "damaged", "detail": self.reason}

    @cached_property
    def _remains(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, *CORRUPTION):
            return dict(json.loads((self.path / MANIFEST).read_bytes()))
        return {}

    @cached_property
    def _model(self) -> onnx.ModelProto | None:
        with contextlib.suppress(OSError, *CORRUPTION):
            return whole_model((self.path / "model.onnx").read_bytes())
        return None

    @cached_property
    def _finding(self) -> Finding | None:
        with contextlib.suppress(*CORRUPTION):
            return finding_in(upgraded(self._remains, self._model or onnx.ModelProto()))
        return None


@dataclass
class Contents:
    """`crashers` has one for each cause, which holds its variants."""

    crashers: list[Crasher] = field(default_factory=list)
    damaged: list[Damaged] = field(default_factory=list)

    @property
    def all(self) -> list[Crasher]:
        return [each for crasher in self.crashers for each in (crasher, *crasher.variants)]


def crasher_folders(folder: Path) -> list[Path]:
    """Without those of another store that lies in this one's folder."""
    if is_crasher(folder):
        return [folder]
    found: list[Path] = []
    for each in sorted(folder.glob("[!.]*")):
        shelved = (path for path in sorted(each.glob("*")) if ID.fullmatch(path.name))
        found += [each] if is_crasher(each) else filter(is_crasher, shelved)
    return found


def root_of(crasher: Path) -> Path:
    """The store that holds a crasher or a variant. That of one which was copied elsewhere is the folder it is in."""
    leader = group_folder(crasher.resolve())
    root = laid_out_from(leader)
    if root == leader.parent or (root / STATE).is_dir():
        return root
    shelves = (each.shelf for path in crasher_folders(leader.parent) for each in read_folder(path).crashers)
    return root if leader.parent.name in shelves else leader.parent


def read_folder(folder: Path) -> Contents:
    """The crashers in a folder, or the one that it is."""
    contents, folded = Contents(), folded_duplicates(folder)
    for path in crasher_folders(folder):
        inner = read_folder(path / VARIANTS) if (path / VARIANTS).is_dir() else Contents()
        leader: Crasher | Damaged
        try:
            contents.crashers.append(leader := load_crasher(path))
            contents.damaged += inner.damaged
        except DamagedCrasher as error:
            contents.damaged.append(leader := Damaged(path, error.args[1]))
        leader.variants = inner.all
        for duplicate in (each for each in folded if each.into == path):
            for variant in read_folder(duplicate.path).crashers:
                variant.record.same_as = duplicate.same_as
                leader.variants.append(variant)
        members: list[Crasher | Damaged] = [*leader.variants, *inner.damaged]
        for member in members:
            member.cause = leader.id
    return contents
