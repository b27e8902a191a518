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

import numpy as np
import onnx
from onnx import numpy_helper

from ortfuzz.fuzz.cause.bug import Bug, Record, summary
from ortfuzz.fuzz.cause.finding import Finding, Outline, Piece, Role
from ortfuzz.fuzz.cause.severity import Severity, rated
from ortfuzz.fuzz.errors import BadInput, DamagedCrasher
from ortfuzz.fuzz.external_data import external_tensors
from ortfuzz.fuzz.store.migration import OLD_FOLDER, upgraded
from ortfuzz.fuzz.store.npz import NPZ_ERRORS, load_npz, npz_bytes
from ortfuzz.fuzz.store.onnx_layout import data_sets
from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.conditions import Condition
from ortfuzz.generators.known_options import TABLES
from ortfuzz.generators.protos import all_nodes, domain_of, opsets, to_array
from ortfuzz.generators.source import Origin
from ortfuzz.generators.value import Array, Feeds
from ortfuzz.oracles.frames import Frame
from ortfuzz.oracles.given import GivenOutputs, Tolerance
from ortfuzz.oracles.outcome import Target, Witness
from ortfuzz.oracles.symptom import Kind, Symptom

FORMAT = 2
MANIFEST = "finding.json"
_SYMPTOM = ("message", "at_load", "output", "tolerance", "part", "misshapen", "doubt")
_WITHHELD = "(withheld)"
_ID = re.compile("[0-9a-f]{8}")
VARIANTS = "variants"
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
        """A copy, whose settings may be stored."""
        if isinstance(bug, Crasher):
            return _harmless(replace(bug, record=replace(bug.record), variants=[]))
        return _harmless(cls(bug.finding, bug.case, replace(bug.record), bug.expected, bug.finding.id, cause=bug.cause))

    def bare(self) -> Crasher:
        """A copy to hand to a driver. What comes back of it gets a new script."""
        return replace(self, variants=[], script=b"")

    @property
    def shelf(self) -> str:
        """The folder for the crashers of its culprit, in ASCII letters, digits and dashes alone."""
        return re.sub(r"[^A-Za-z0-9]+", "-", self.finding.culprit)[:60].strip("-") or "ORT"

    @property
    def is_variant(self) -> bool:
        return self.path is not None and self.path.parent.name == VARIANTS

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
        cause = {
            "jointly": finding.jointly,
            "piece": finding.piece._asdict(),
            "outline": finding.outline._asdict(),
            "origin": finding.origin._asdict() if finding.origin else None,
            "old_title": finding.old_title,
        }
        conditions = None if finding.conditions is None else [each.to_json() for each in finding.conditions]
        return {
            "format": FORMAT,
            **head,
            **seen,
            "witnesses": symptom.witnesses,
            **cause,
            "cause": conditions,
            **({"expected": _packed_array(self.expected)} if self.expected is not None and not self.script else {}),
            "settings": self.case.settings.to_json(),
            **asdict(self.record),
            **(
                {"given": _packed(self.case.expected)}
                if self.case.expected and symptom.rests_on == Witness.GIVEN
                else {}
            ),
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


def _packed_array(expected: Array) -> str:
    """A variant has no script to hold the right result."""
    arrays = {"values": np.ma.getdata(expected), "open": np.ma.getmaskarray(expected)}
    return base64.b64encode(
        onnx.GraphProto(initializer=[numpy_helper.from_array(a, n) for n, a in arrays.items()]).SerializeToString()
    ).decode()


def _unpacked_array(text: str) -> Array:
    values, left_open = map(to_array, onnx.GraphProto.FromString(base64.b64decode(text)).initializer)
    return np.ma.array(values, mask=left_open, fill_value=values.flat[0]) if left_open.any() else values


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
    return (path / MANIFEST).is_file() or (_is_named_as_one(path) and path.is_dir() and not data_sets(path))


def _is_named_as_one(path: Path) -> bool:
    return bool(_ID.fullmatch(path.name) or OLD_FOLDER.fullmatch(path.name))


def root_of(crasher: Path) -> Path:
    """The store that holds a crasher or a variant."""
    leader = crasher.parent.parent if crasher.parent.name == VARIANTS else crasher
    return leader.parent.parent if _ID.fullmatch(leader.name) else leader.parent


def refuse_newer_format(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise BadInput(f"{path} has format {found}, and this ortfuzz reads up to {newest}. Upgrade ortfuzz")


def load_crasher(folder: Path) -> Crasher:
    name = MANIFEST
    try:
        data = json.loads((folder / name).read_bytes())
        refuse_newer_format(folder, data["format"], FORMAT)
        settings = Settings.from_json(data["settings"])
        record = Record(**{each.name: data[each.name] for each in fields(Record) if each.name in data})
        # The one goes into paths, and the other is read as --provider is.
        if not re.fullmatch(r"[\w-]+ \w+", f"{data['id']} {data['provider']}"):
            raise DamagedCrasher(folder, f"the id or the provider in {name} is no plain name")
        is_bare = (
            data["format"] > 1
            and not any((folder / each).exists() for each in _ENDINGS)
            and folder.parent.name == VARIANTS
        )
        for name, ending in () if is_bare else _ENDINGS.items():
            if ending not in (folder / name).read_bytes():
                raise EOFError
        model = _whole_model((folder / (name := "model.onnx")).read_bytes())
        if next(external_tensors(model), None):
            raise DamagedCrasher(folder, f"{name} has external data, which ortfuzz never writes")
        name = MANIFEST
        finding = finding_in(upgraded(data, model))
        has_inputs = finding.symptom.needs_inputs or (folder / "inputs.npz").exists()
        feeds = load_npz(folder / (name := "inputs.npz"), model) if has_inputs else None
        script = b"" if is_bare else (folder / "repro.py").read_bytes()
        name = MANIFEST
        case = Case(model, feeds, settings, expected=_given(data, model))
        return Crasher(
            finding,
            case,
            record,
            _unpacked_array(data["expected"]) if "expected" in data else None,
            str(data["id"]),
            folder,
            script=script,
        )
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


def finding_in(data: Mapping[str, Any]) -> Finding:
    # The lines that a message names are read from it again.
    stack = tuple(Frame.from_json(each) for each in data.get("frames", ()) if each["module"])
    symptom = Symptom(
        Kind(data["kind"]),
        Target(data["provider"], data["level"]),
        **{name: data[name] for name in _SYMPTOM},
        witnesses=tuple(map(Witness, data["witnesses"])),
        stack=stack,
        report=data.get("sanitizer_report") or "",
    )
    piece, graph, origin = Piece(**data["piece"]), Outline(**data["outline"]), data["origin"]
    return Finding(
        symptom,
        tuple(data["optimizers"]),
        data["jointly"],
        piece._replace(role=Role(piece.role)),
        None if data["cause"] is None else tuple(map(Condition.from_json, data["cause"])),
        graph._replace(operators=tuple(graph.operators)),
        Origin(tuple(origin["themes"]), tuple(origin["words"])) if origin else None,
        data["old_title"],
    )
