"""One saved bug, and its `finding.json`."""

from __future__ import annotations

import base64
import io
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import onnx

from ortfuzz.fuzz.bug import Bug, Record, summary
from ortfuzz.fuzz.errors import BadInput, DamagedCrasher
from ortfuzz.fuzz.external_data import external_tensors
from ortfuzz.fuzz.severity import rated
from ortfuzz.fuzz.store.npz import NPZ_ERRORS, load_npz, npz_bytes
from ortfuzz.fuzz.store.onnx_layout import data_sets
from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.known_options import TABLES
from ortfuzz.generators.protos import all_nodes, domain_of, opsets
from ortfuzz.generators.value import Feeds
from ortfuzz.oracles.finding import Finding, Kind, Severity, Symptom
from ortfuzz.oracles.frames import Frame
from ortfuzz.oracles.given import GIVEN, GivenOutputs, Tolerance
from ortfuzz.oracles.outcome import Target

FORMAT = 1
MANIFEST = "finding.json"
_SYMPTOM = ("message", "at_load", "witness", "output", "tolerance", "part", "doubt")
_CAUSE = ("jointly", "operator", "pattern", "themes", "twists", "outline", "stray", "trigger", "form", "quote", "needs")
# Before doubts were stored, there was one.
_OLDEST_DOUBT = "no provider or level agrees with the reference, which can be wrong too"
_WITHHELD = "(withheld)"
_FOLDER = re.compile(rf".+-({'|'.join(Kind)})-(.+-)?[0-9a-f]{{8}}")
# What a whole file holds near its end.
_ENDINGS = {"repro.py": b"The bug did not show.", "README.md": b" fresh processes."}


@dataclass(eq=False)
class Crasher(Bug):
    """A bug in a store. `variants` are the other repros of its cause. `script` is its `repro.py`, once it has one."""

    id: str = ""
    path: Path | None = None
    variants: list[Crasher] = field(default_factory=list)
    script: bytes = b""

    @classmethod
    def of(cls, bug: Bug) -> Crasher:
        """A copy, whose record has all its keys, and whose settings may be stored."""
        record = replace(bug.record, keys=list(dict.fromkeys([*bug.finding.keys, *bug.record.keys])))
        if isinstance(bug, Crasher):
            return _harmless(replace(bug, record=record, variants=[]))
        return _harmless(cls(bug.finding, bug.case, record, bug.expected, bug.finding.id))

    def bare(self) -> Crasher:
        """A copy to hand to a driver. What comes back of it gets a new script."""
        return replace(self, variants=[], script=b"")

    @property
    def folder_name(self) -> str:
        """Named for the cause, in ASCII letters, digits and dashes alone."""
        finding = self.finding
        cause = [finding.symptom.kind.value, *finding.themes[:2]]
        return re.sub(r"[^A-Za-z0-9]+", "-", f"{finding.culprit} {' '.join(cause)}")[:90].strip("-") + f"-{self.id}"

    @property
    def severity(self) -> Severity:
        return rated(self)[0]

    def summary(self) -> dict[str, Any]:
        path = str(self.path) if self.path else None
        variants = [{"id": each.id, "title": each.finding.title, "path": str(each.path)} for each in self.variants]
        own = {"id": self.id, "path": path, "variants": variants, "device": self.record.device}
        return {**summary(self.finding, self.record.cuda), **own, "severity": self.severity.value}

    def manifest(self) -> dict[str, Any]:
        finding, symptom = self.finding, self.finding.symptom
        head = {key: value for key, value in self.summary().items() if key not in ("path", "variants")}
        seen = {name: getattr(symptom, name) for name in _SYMPTOM}
        cause = {name: getattr(finding, name) for name in _CAUSE}
        return {
            "format": FORMAT,
            **head,
            **seen,
            **cause,
            "settings": self.case.settings.to_json(),
            **asdict(self.record),
            **({"given": _packed(self.case.expected)} if self.case.expected and symptom.witness == GIVEN else {}),
        }


def _harmless(crasher: Crasher) -> Crasher:
    """A user's own option may be a path, and is left out. If the bug needs it, its name stays, as a refused one."""
    own, screened = crasher.case.settings.refused, crasher.case.settings.screened()
    if not (typed := screened.refused[len(own) :]):
        return crasher
    needed = [each._replace(value=_WITHHELD) for each in typed] if crasher.record.minimized else []
    notes = [f"It was found with the {TABLES[each.table].entry} {each.key}, which is not stored." for each in typed]
    return replace(
        crasher,
        case=replace(crasher.case, settings=replace(screened, refused=(*own, *needed))),
        record=replace(crasher.record, notes=list(dict.fromkeys([*crasher.record.notes, *notes]))),
    )


def _packed(given: Feeds) -> dict[str, Any]:
    """A bug whose only witness is a user's outputs cannot be seen again without them."""
    tolerance = given.tolerance if isinstance(given, GivenOutputs) else None
    return {"npz": base64.b64encode(npz_bytes(given)).decode(), "tolerance": tolerance}


def _given(data: Mapping[str, Any], model: onnx.ModelProto) -> GivenOutputs | None:
    if (given := data.get("given")) is None:
        return None
    outputs = load_npz(io.BytesIO(base64.b64decode(given["npz"])), model)
    return GivenOutputs(outputs, given["tolerance"] and Tolerance(*given["tolerance"]))


def is_crasher(path: Path) -> bool:
    """Whether it is one, or what is left of one. A test case that was exported from one has its name too."""
    return (path / MANIFEST).is_file() or bool(_FOLDER.fullmatch(path.name) and path.is_dir() and not data_sets(path))


def refuse_newer_format(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise BadInput(f"{path} has format {found}, and this ortfuzz reads up to {newest}. Upgrade ortfuzz")


def load_crasher(folder: Path) -> Crasher:
    name = MANIFEST
    try:
        data = json.loads((folder / name).read_bytes())
        refuse_newer_format(folder, data["format"], FORMAT)
        finding, settings = _finding(data), Settings.from_json(data["settings"])
        record = Record(**{each.name: data[each.name] for each in fields(Record) if each.name in data})
        # The one goes into paths, and the other is read as --provider is.
        if not re.fullmatch(r"[\w-]+ \w+", f"{data['id']} {data['provider']}"):
            raise DamagedCrasher(folder, f"the id or the provider in {name} is no plain name")
        for name, ending in _ENDINGS.items():
            if ending not in (folder / name).read_bytes():
                raise EOFError
        model = _whole_model((folder / (name := "model.onnx")).read_bytes())
        if next(external_tensors(model), None):
            raise DamagedCrasher(folder, f"{name} has external data, which ortfuzz never writes")
        has_inputs = finding.symptom.needs_inputs or (folder / "inputs.npz").exists()
        feeds = load_npz(folder / (name := "inputs.npz"), model) if has_inputs else None
        script = (folder / "repro.py").read_bytes()
        name = MANIFEST
        case = Case(model, feeds, settings, expected=_given(data, model))
        return Crasher(finding, case, record, None, str(data["id"]), folder, script=script)
    except OSError as error:
        reason = "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({error.strerror})"
        raise DamagedCrasher(folder, f"{name} {reason}") from error
    except (*NPZ_ERRORS, KeyError, TypeError, AttributeError) as error:
        raise DamagedCrasher(folder, f"{name} is truncated or corrupt") from error


def _whole_model(content: bytes) -> onnx.ModelProto:
    """Cut between two fields, a model still parses. Its opsets and functions come last."""
    model = onnx.ModelProto.FromString(content)
    domains, functions = {domain_of(node) for node in all_nodes(model)}, {each.name for each in model.functions}
    calls = {node.op_type for node in all_nodes(model) if node.domain == "local"}
    if not (model.opset_import and domains - {""} <= opsets(model).keys() and calls <= functions):
        raise EOFError
    return model


def _finding(data: Mapping[str, Any]) -> Finding:
    target = Target(data["provider"], data["level"])
    seen = {name: data[name] for name in _SYMPTOM if name in data}
    if "doubt" not in data and data.get("confidence") == "low":
        seen["doubt"] = _OLDEST_DOUBT
    # The lines that a message names are read from it again.
    stack = tuple(Frame.from_json(each) for each in data.get("frames", ()) if each["module"])
    return Finding(
        Symptom(Kind(data["kind"]), target, **seen, stack=stack, report=data.get("sanitizer_report") or ""),
        tuple(data["optimizers"]),
        data["jointly"],
        data["operator"],
        data["pattern"],
        tuple(data["themes"]),
        tuple(data["twists"]),
        data["outline"],
        data.get("stray", False),
        None if data.get("trigger") is None else tuple(data["trigger"]),
        data.get("form", ""),
        data.get("quote", ""),
        tuple(data.get("needs", ())),
    )
