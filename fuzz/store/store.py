"""A folder of crashers that survives kills, full disks and other processes."""

from __future__ import annotations

import hashlib
import logging
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from filelock import FileLock

from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.files import json_bytes, staged_folder, sweep_staging, write_atomically, write_durably
from ortfuzz.fuzz.store.crasher import MANIFEST, Crasher, Record, is_crasher, load_crasher
from ortfuzz.fuzz.store.npz import npz_bytes
from ortfuzz.fuzz.store.readme import readme
from ortfuzz.fuzz.store.repro_script import repro_script
from ortfuzz.generators.protos import all_nodes
from ortfuzz.oracles.causes import Causes
from ortfuzz.oracles.finding import Finding

log = logging.getLogger(__name__)

STATE = ".state"


def read_crashers(folder: Path) -> list[Crasher]:
    """The crashers in a folder, or the one that it is. A broken one is reported and passed over."""
    if is_crasher(folder):
        return [load_crasher(folder)]
    crashers = []
    for path in sorted(folder.glob(f"[!.]*/{MANIFEST}")):
        try:
            crashers.append(load_crasher(path.parent))
        except BadInput as error:
            log.warning("%s", error)
    return crashers


def shipped_corpus() -> list[Crasher]:
    return read_crashers(Path(str(files("ortfuzz.corpus"))))


def causes_of(crashers: list[Crasher]) -> Causes:
    causes = Causes()
    for crasher in crashers:
        causes.add(crasher.id, crasher.finding, crasher.record.keys)
    return causes


class Store:
    """Nothing is written until something is saved."""

    def __init__(self, root: Path) -> None:
        if root.exists() and not root.is_dir():
            raise BadInput(f"{root} is a file, so it cannot hold crashers")
        self.root, self.state = root, root / STATE
        self._lock = FileLock(self.state / "lock")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the lock, finish what a killed writer began, and turn a failed write into a clear error."""
        try:
            self.state.mkdir(parents=True, exist_ok=True)
            with self._lock:
                if self._lock.lock_counter == 1:
                    self._recover()
                yield
        except OSError as error:
            raise OrtfuzzError(f"cannot write to the store in {self.root}: {error.strerror or error}") from error

    def crashers(self) -> list[Crasher]:
        if any(self.state.glob("replacing/*")):
            with self.writing():
                return read_crashers(self.root)
        return read_crashers(self.root)

    def find(self, finding: Finding) -> Crasher | None:
        crashers = self.crashers()
        cause = causes_of(crashers).match(finding)
        return next((crasher for crasher in crashers if crasher.id == cause), None)

    def add(self, crasher: Crasher, apart_from: Collection[str] = ()) -> tuple[Crasher, bool]:
        """Save a new cause, or a smaller repro of a known one. Returns what is stored, and whether it is new.

        `apart_from` are the ids of crashers that the build does not show. However alike, this is another bug.
        """
        with self.writing():
            crashers = read_crashers(self.root)
            live = [each for each in crashers if each.id not in apart_from]
            cause = causes_of(live).match(crasher.finding)
            known = next((each for each in live if each.id == cause), None)
            keys = [*crasher.finding.keys, *crasher.record.keys]
            if known is None:
                crasher.record.keys = list(dict.fromkeys(keys))
                while any(each.id == crasher.id for each in crashers):
                    crasher.id = hashlib.sha256(crasher.id.encode()).hexdigest()[:8]
                return self._write(crasher, self.root / crasher.folder_name), True
            assert known.path
            keys = list(dict.fromkeys([*known.record.keys, *keys]))
            if _improves(crasher, known):
                return self._replace(known, crasher, keys), False
            return self.add_keys(known, keys), False

    def add_keys(self, crasher: Crasher, keys: Sequence[str]) -> Crasher:
        """Note other keys under which a stored crasher's cause has shown."""
        assert crasher.path
        more = [key for key in keys if key not in crasher.record.keys]
        return self.update(crasher.path, lambda record: record.keys.extend(more)) if more else crasher

    def fold(self, duplicate: Crasher, into: Crasher) -> None:
        """Make one crasher stand for another's cause too. The duplicate's folder moves to `.state/duplicates`."""
        assert duplicate.path
        with self.writing():
            self.add_keys(into, list(dict.fromkeys([*duplicate.finding.keys, *duplicate.record.keys])))
            (self.state / "duplicates").mkdir(exist_ok=True)
            duplicate.path.rename(tempfile.mkdtemp(dir=self.state / "duplicates", prefix=f"{duplicate.path.name}-"))

    def update(self, folder: Path, change: Callable[[Record], object]) -> Crasher:
        """Edit what is recorded of a crasher. Its model, inputs and script stay as they are."""
        with self.writing():
            crasher = load_crasher(folder)
            change(crasher.record)
            write_atomically(folder / MANIFEST, json_bytes(crasher.manifest()))
            write_atomically(folder / "README.md", readme(crasher).encode())
            sweep_staging(folder)
            return crasher

    def _replace(self, known: Crasher, better: Crasher, keys: list[str]) -> Crasher:
        assert known.path
        old, new = known.record, better.record
        new.keys, new.found, new.upstream, new.muted = keys, old.found, old.upstream, old.muted
        new.releases, new.ranges = new.releases or old.releases, new.ranges or old.ranges
        better.id = known.id
        # Once the new folder is whole under `replacing`, recovery completes the swap whatever happens next.
        self._write(better, self.state / "replacing" / known.path.name)
        self._recover()
        better.path = known.path
        return better

    def _recover(self) -> None:
        for folder in (self.root, self.state, self.state / "replacing"):
            sweep_staging(folder)
        shutil.rmtree(self.state / "removed", ignore_errors=True)
        for new in self.state.glob("replacing/*"):
            if (self.root / new.name).exists():
                (self.root / new.name).rename(self.state / "removed")
            new.rename(self.root / new.name)
            shutil.rmtree(self.state / "removed", ignore_errors=True)

    def _write(self, crasher: Crasher, folder: Path) -> Crasher:
        case, source = crasher.case, crasher.path
        # A crasher that comes from another store brings its script, whose expected values are nowhere else.
        script = (source / "repro.py").read_bytes() if source else repro_script(crasher).encode()
        contents = {"model.onnx": case.serialized, "repro.py": script}
        if case.feeds is not None and crasher.finding.symptom.needs_inputs:
            contents["inputs.npz"] = npz_bytes(case.feeds)
        contents |= {"README.md": readme(crasher).encode(), MANIFEST: json_bytes(crasher.manifest())}
        with staged_folder(folder) as staging:
            for name, content in contents.items():
                write_durably(staging / name, content)
        crasher.path = folder
        return crasher


def _improves(new: Crasher, known: Crasher) -> bool:
    """A smaller repro replaces one with the same symptom, unless it would lose a confirmation on a GPU."""

    def size(crasher: Crasher) -> tuple[int, int, bool]:
        return sum(1 for _ in all_nodes(crasher.case.model)), len(crasher.case.serialized), not crasher.record.minimized

    alike = (new.finding.code, new.finding.themes) == (known.finding.code, known.finding.themes)
    same = alike and new.finding.symptom.resembles(known.finding.symptom)
    return same and size(new) < size(known) and (known.record.cuda != "gpu" or new.record.cuda == "gpu")
