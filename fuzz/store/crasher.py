"""One saved bug, and the files of its folder."""

from __future__ import annotations

import io
import json
import re
from dataclasses import asdict, dataclass, field, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import onnx

from ortfuzz.fuzz.cause.bug import Bug, Record
from ortfuzz.fuzz.cause.severity import Severity, rated
from ortfuzz.fuzz.errors import BadInput, DamagedCrasher
from ortfuzz.fuzz.external_data import external_tensors
from ortfuzz.fuzz.files import json_bytes
from ortfuzz.fuzz.report.readme import MAX_SPELLED_VALUES, readme
from ortfuzz.fuzz.report.summary import summary
from ortfuzz.fuzz.store.layout import ID, MANIFEST, SCRIPT, VARIANTS, slug
from ortfuzz.fuzz.store.manifest import array_in, array_text, finding_in, finding_json, given_in, given_json
from ortfuzz.fuzz.store.migration import OLD_FOLDER, upgraded
from ortfuzz.fuzz.store.npz import NPZ_ERRORS, load_npz, npz_bytes
from ortfuzz.fuzz.store.onnx_layout import data_sets
from ortfuzz.generators.case import Case, Settings
from ortfuzz.generators.known_options import TABLES
from ortfuzz.generators.protos import all_nodes, domain_of, opsets
from ortfuzz.generators.value import Feeds
from ortfuzz.oracles.outcome import Witness

FORMAT = 2
MARKS = ("upstream", "muted", "same_as")
# What reading a corrupt file can raise.
CORRUPTION = (*NPZ_ERRORS, LookupError, TypeError, AttributeError, RecursionError)
_SMALL_BYTES = 1 << 14
_WITHHELD = "(withheld)"
# What a whole file holds near its end.
_ENDINGS = {SCRIPT: b"The bug did not show.", "README.md": b" fresh processes."}


@dataclass(eq=False)
class Crasher(Bug):
    """A bug in a store. `variants` are the other repros of its cause. `script` is its `repro.py`, if it has one.

    `stem` is the start of its name, and is fixed once it is stored.
    """

    id: str = ""
    path: Path | None = None
    variants: list[Crasher] = field(default_factory=list)
    script: bytes = b""
    stem: str = ""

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
        """The folder for the crashers of its culprit."""
        return slug(self.finding.culprit, 60) or "ORT"

    @property
    def name(self) -> str:
        """That of its exported test case, and of its test in JUnit XML."""
        return slug(f"{self.stem or f'{self.shelf}-{self.finding.symptom.kind}'}-{self.id}", 120)

    @property
    def severity(self) -> Severity:
        return rated(self).severity

    def summary(self) -> dict[str, Any]:
        path = str(self.path) if self.path else None
        variants = [{"id": each.id, "title": each.finding.title, "path": str(each.path)} for each in self.variants]
        own: dict[str, Any] = {"id": self.id, "path": path, "variants": variants, "device": self.record.device}
        own |= {"contrast": self.record.contrast} if self.record.contrast else {}
        own |= {"emulated": self.record.emulated} if self.record.emulated else {}
        return {**summary(self.finding, self.record.cuda), **own, "severity": self.severity.value}

    def manifest(self) -> dict[str, Any]:
        data = {
            "format": FORMAT,
            **{key: value for key, value in self.summary().items() if key not in ("path", "variants")},
            "name": self.name,
            **finding_json(self.finding),
            "settings": self.case.settings.to_json(),
            **asdict(self.record),
            "has_script": bool(self.script),
        }
        # A script and a README that are written later need the right result.
        if self.expected is not None and (not self.script or self.expected.size <= MAX_SPELLED_VALUES):
            data["expected"] = array_text(self.expected)
        # A bug whose only witness is a user's outputs cannot be seen again without them.
        if self.case.expected and self.finding.symptom.rests_on == Witness.GIVEN:
            data["given"] = given_json(self.case.expected)
        return data

    def records(self) -> dict[str, bytes]:
        """The files that change with what is known of it."""
        words = {"README.md": readme(self).encode()} if self.script else {}
        return {MANIFEST: json_bytes(self.manifest()), **words}

    def files(self) -> dict[str, bytes]:
        files = {"model.onnx": self.case.serialized, **self.records()}
        if self.script:
            files[SCRIPT] = self.script
        if self.case.feeds is not None and self.finding.symptom.needs_inputs:
            files["inputs.npz"] = npz_bytes(self.case.feeds)
        return files


def _harmless(crasher: Crasher) -> Crasher:
    """A user's own option may be a path, and is left out. If the bug needs it, its name stays, as a refused one."""
    own, screened = crasher.case.settings.refused, crasher.case.settings.screened()
    if not (typed := screened.refused[len(own) :]):
        return crasher
    needed = [each._replace(value=_WITHHELD) for each in typed] if crasher.record.minimized else []
    notes = [f"It was found with the {TABLES[each.table].entry} {each.key}, which is not stored." for each in typed]
    record = replace(crasher.record, notes=list(dict.fromkeys([*crasher.record.notes, *notes])))
    keys, found = {each.key for each in typed}, crasher.finding.conditions
    conditions = found and tuple(replace(each, failing=(_WITHHELD,)) if each.part in keys else each for each in found)
    if conditions and record.neighbour:
        record.neighbour = {**record.neighbour, "lacks": conditions[0].words(with_operator=True)}
    case = replace(crasher.case, settings=replace(screened, refused=(*own, *needed)))
    return replace(crasher, finding=replace(crasher.finding, conditions=conditions), case=case, record=record)


def is_crasher(path: Path) -> bool:
    """Whether it is one, or what is left of one. A date or a commit looks like an id, and a test case has its name."""
    if (path / MANIFEST).is_file():
        return True
    if not path.is_dir():
        return False
    folder = path.resolve()
    if ID.fullmatch(folder.name):
        return folder.parent.name == VARIANTS or any((folder / name).exists() for name in (SCRIPT, VARIANTS))
    return bool(OLD_FOLDER.fullmatch(folder.name)) and not data_sets(folder)


def refuse_newer_format(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise BadInput(f"{path} has format {found}, and this ortfuzz reads up to {newest}. Upgrade ortfuzz")


def load_crasher(folder: Path) -> Crasher:
    name = MANIFEST
    try:
        data = json.loads((folder / name).read_bytes())
        refuse_newer_format(folder, data["format"], FORMAT)
        # The one goes into paths, and the other is read as --provider is.
        if not re.fullmatch(r"[\w-]+ \w+", f"{data['id']} {data['provider']}"):
            raise DamagedCrasher(folder, f"the id or the provider in {name} is no plain name")
        model = whole_model((folder / (name := "model.onnx")).read_bytes())
        if next(external_tensors(model), None):
            raise DamagedCrasher(folder, f"{name} has external data, which ortfuzz never writes")
        name = MANIFEST
        data = upgraded(data, model)
        finding, settings, record = finding_in(data), Settings.from_json(data["settings"]), _record_in(data)
        given = given_in(data["given"], model) if data.get("given") else None
        expected = array_in(data["expected"]) if "expected" in data else None
        stem = data.get("name", "").removesuffix(f"-{data['id']}")
        has_script = data.get("has_script") or (folder / SCRIPT).exists()
        for name, ending in _ENDINGS.items() if has_script else ():
            if ending not in (folder / name).read_bytes():
                raise EOFError
        script = (folder / SCRIPT).read_bytes() if has_script else b""
        has_inputs = finding.symptom.needs_inputs or (folder / "inputs.npz").exists()
        feeds = _feeds_in(folder / (name := "inputs.npz"), model) if has_inputs else None
        case = Case(model, feeds, settings, expected=given)
        return Crasher(finding, case, record, expected, str(data["id"]), folder, script=script, stem=stem)
    except OSError as error:
        reason = "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({error.strerror})"
        raise DamagedCrasher(folder, f"{name} {reason}") from error
    except CORRUPTION as error:
        raise DamagedCrasher(folder, f"{name} is truncated or corrupt") from error


def _feeds_in(path: Path, model: onnx.ModelProto) -> Feeds:
    """Each save reads the whole store, and half of that time would go on parsing the same small files."""
    if max(path.stat().st_size, model.ByteSize()) > _SMALL_BYTES:
        return load_npz(path, model)
    return dict(_parsed(path.read_bytes(), model.SerializeToString()))


@lru_cache(4096)
def _parsed(inputs: bytes, model: bytes) -> Feeds:
    return load_npz(io.BytesIO(inputs), onnx.ModelProto.FromString(model))


def _record_in(data: dict[str, Any]) -> Record:
    if not all(isinstance(data.get(name), str | None) for name in MARKS):
        raise TypeError
    return Record(**{each.name: data[each.name] for each in fields(Record) if each.name in data})


def whole_model(content: bytes) -> onnx.ModelProto:
    """Cut between two fields, a model still parses. Its opsets and functions come last."""
    model = onnx.ModelProto.FromString(content)
    domains, functions = {domain_of(node) for node in all_nodes(model)}, {each.name for each in model.functions}
    calls = {node.op_type for node in all_nodes(model) if node.domain == "local"}
    if not (model.opset_import and domains - {""} <= opsets(model).keys() and calls <= functions):
        raise EOFError
    return model
