"""One saved bug, and its `finding.json`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.store.npz import read_npz
from ortfuzz.generators.case import Array, Case, Settings
from ortfuzz.oracles.finding import Finding, Kind, Symptom
from ortfuzz.oracles.outcome import Target

FORMAT = 1
MANIFEST = "finding.json"


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass
class Record:
    """What is known of a bug beyond its finding. docs/crashers.md describes each field."""

    build: str
    cuda: str | None = None
    device: str | None = None
    processor: str | None = None
    reproduced: list[int] = field(default_factory=lambda: [1, 1])
    minimized: bool = True
    notes: list[str] = field(default_factory=list)
    grid: dict[str, dict[str, str]] = field(default_factory=dict)
    optimized_nodes: list[list[Any]] | None = None
    found: str = field(default_factory=now)
    keys: list[str] = field(default_factory=list)
    recipe: dict[str, Any] | None = None
    releases: dict[str, str] = field(default_factory=dict)
    ranges: list[dict[str, Any]] = field(default_factory=list)
    upstream: str | None = None
    muted: str | None = None
    shows_dry: bool = False

    @property
    def found_with(self) -> str | None:
        """The least CUDA mode that is known to show the bug."""
        return "dry" if self.shows_dry else self.cuda

    def confirm(self, device: str | None) -> None:
        """Note that a GPU shows what dry CUDA found."""
        self.cuda, self.device, self.shows_dry = "gpu", device, True


@dataclass(eq=False)
class Crasher:
    """`expected` is the reference's value of a wrong output; only `repro.py` keeps it. `path` is set once saved."""

    id: str
    finding: Finding
    case: Case
    record: Record
    expected: Array | None = None
    path: Path | None = None

    @property
    def folder_name(self) -> str:
        """Named for the cause, in ASCII letters, digits and dashes alone."""
        finding = self.finding
        cause = [finding.symptom.kind.value, *finding.themes[:2]]
        return re.sub(r"[^A-Za-z0-9]+", "-", f"{finding.culprit} {' '.join(cause)}")[:90].strip("-") + f"-{self.id}"

    def summary(self) -> dict[str, Any]:
        path = str(self.path) if self.path else None
        return {**summary(self.finding, self.record.cuda), "id": self.id, "path": path}

    def manifest(self) -> dict[str, Any]:
        finding, symptom = self.finding, self.finding.symptom
        head = {key: value for key, value in self.summary().items() if key != "path"}
        seen = {name: getattr(symptom, name) for name in ("at_load", "witness", "output", "tolerance")}
        cause = {
            name: getattr(finding, name)
            for name in ("jointly", "operator", "pattern", "themes", "twists", "outline", "stray")
        }
        return {
            "format": FORMAT,
            **head,
            **seen,
            **cause,
            "settings": self.case.settings.to_json(),
            **asdict(self.record),
        }


def summary(finding: Finding, cuda: str | None) -> dict[str, Any]:
    """A finding as `--json` prints it."""
    symptom = finding.symptom
    return {
        "id": finding.id,
        "title": finding.title,
        "kind": symptom.kind.value,
        "message": symptom.message,
        "optimizers": list(finding.optimizers),
        "provider": symptom.target.provider,
        "level": symptom.target.level,
        "cuda": cuda if symptom.target.provider == "cuda" else None,
        "confidence": symptom.confidence,
        "path": None,
    }


def is_crasher(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def load_crasher(folder: Path) -> Crasher:
    try:
        data = json.loads((folder / MANIFEST).read_bytes())
        if data["format"] > FORMAT:
            raise BadInput(
                f"{folder} has format {data['format']}, and this ortfuzz reads up to {FORMAT}. Upgrade ortfuzz"
            )
        model = onnx.ModelProto.FromString((folder / "model.onnx").read_bytes())
        feeds = read_npz(folder / "inputs.npz", model) if (folder / "inputs.npz").exists() else None
        case = Case(model, feeds, Settings.from_json(data["settings"]))
        record = Record(**{each.name: data[each.name] for each in fields(Record) if each.name in data})
        return Crasher(str(data["id"]), _finding(data), case, record, path=folder)
    except (OSError, ValueError, KeyError, TypeError, DecodeError) as error:
        raise BadInput(f"{folder} is not a readable crasher: {type(error).__name__}: {error}") from error


def _finding(data: Mapping[str, Any]) -> Finding:
    target = Target(data["provider"], data["level"])
    seen = (data[name] for name in ("message", "at_load", "witness", "output", "tolerance"))
    return Finding(
        Symptom(Kind(data["kind"]), target, *seen),
        tuple(data["optimizers"]),
        data["jointly"],
        data["operator"],
        data["pattern"],
        tuple(data["themes"]),
        tuple(data["twists"]),
        data["outline"],
        data.get("stray", False),
    )
