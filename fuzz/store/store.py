"""A folder of crashers that survives kills, full disks and other processes."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

from filelock import FileLock

from ortfuzz.fuzz.bug import Bug, Record
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.files import json_bytes, staged_folder, sweep_staging, write_atomically, write_durably
from ortfuzz.fuzz.store.crasher import MANIFEST, Crasher, load_crasher
from ortfuzz.fuzz.store.grouping import Intake, grouped, plainness
from ortfuzz.fuzz.store.history import History
from ortfuzz.fuzz.store.npz import npz_bytes
from ortfuzz.fuzz.store.reading import VARIANTS, Contents, Damaged, read_folder
from ortfuzz.fuzz.store.readme import readme
from ortfuzz.fuzz.store.repro_script import repro_script
from ortfuzz.oracles.finding import Symptom

STATE = ".state"
# What a crasher keeps when its repro is replaced.
_KEPT = ("found", "upstream", "muted", "same_as", "releases", "ranges", "wheels")


def shipped_corpus() -> list[Crasher]:
    return read_folder(Path(str(files("ortfuzz.corpus")))).crashers


@cache
def shipped_records() -> list[Crasher]:
    """The corpus and the catalogue, variants included. Only the corpus is replayed; these serve to know a bug."""
    folders = (Path(str(files(f"ortfuzz.{name}"))) for name in ("corpus", "crashers"))
    return [crasher for folder in folders for crasher in read_folder(folder).all]


def _root_of(crasher: Path) -> Path:
    return crasher.parent.parent.parent if crasher.parent.name == VARIANTS else crasher.parent


def _is_variant(bug: Bug) -> bool:
    """What stood for its group in another store does so here too."""
    return isinstance(bug, Crasher) and bug.path is not None and bug.path.parent.name == VARIANTS


class Store:
    """Nothing is written until something is saved."""

    def __init__(self, root: Path) -> None:
        if root.exists() and not root.is_dir():
            raise BadInput(f"{root} is a file, so it cannot hold crashers")
        self.root, self.state = root, root / STATE
        self._lock = FileLock(self.state / "lock")

    @classmethod
    def existing(cls, root: Path) -> Store:
        if not root.is_dir():
            raise BadInput(f"{root} is not a store of crashers: there is no such folder")
        return cls(root)

    @classmethod
    def holding(cls, crasher: Path) -> Store:
        return cls(_root_of(crasher.absolute()))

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

    def read(self) -> Contents:
        if any(self.state.glob("replacing/*")):
            with self.writing():
                return read_folder(self.root)
        return read_folder(self.root)

    def history(self) -> History:
        return History(self.state)

    @contextmanager
    def changing_history(self) -> Iterator[History]:
        with self.writing():
            yield (history := self.history())
            history.save()

    def add(self, bugs: Sequence[Bug], *, to_report: bool = False) -> list[tuple[Crasher, bool]]:
        """Save each bug in its cause's group. Returns that group's crasher for each, and whether the cause is new.

        A bug that is one of this store's crashers takes its place. With `to_report`, the history keeps a new cause
        as new until a run has ended with it, however this process ends.
        """
        with self.writing():
            contents, states = read_folder(self.root), self.history().crashers
            intake = Intake(sorted(contents.all, key=lambda each: (not self._leads(each), each.record.found)), states)
            known, reserved = {each.id for each in intake.crashers}, {each.id for each in contents.damaged}
            homes: dict[Bug, Crasher] = {}
            for bug in sorted(bugs, key=lambda each: (_is_variant(each), plainness(each))):
                crasher = homes[bug] = Crasher.of(bug)
                if twin := intake.twin_of(crasher):
                    homes[bug] = self._improve(twin, crasher)
                elif damaged := next((each for each in contents.damaged if each.was(crasher)), None):
                    contents.damaged.remove(damaged)
                    mended = self._mend(damaged, crasher)
                    intake.take(*mended)
                    known.update(each.id for each in mended)
                else:
                    crasher.id = intake.free_id(crasher.id, reserved)
                    intake.take(crasher)
            groups = grouped(intake.crashers, states)
            new = {group[0].id for group in groups if known.isdisjoint(each.id for each in group)}
            if to_report and new:
                with self.changing_history() as history:
                    history.unreported |= new
            for leader, *variants in groups:
                self._arrange(leader, variants)
            leaders = {each: group[0] for group in groups for each in group}
            return [(leaders[homes[bug]], leaders[homes[bug]].id in new) for bug in bugs]

    def regroup(self) -> None:
        """Move each repro to where what is now known of it puts it."""
        self.add([])

    def update(self, folder: Path, change: Callable[[Record], object]) -> Crasher:
        """Edit what is recorded of a crasher. Its model, inputs and script stay as they are."""
        return self._edit(folder, lambda crasher: change(crasher.record))

    def record_stack(self, folder: Path, seen: Symptom) -> Crasher:
        """Give a crasher the stack, and the sanitizer's report, with which it has shown again."""

        def change(crasher: Crasher) -> None:
            symptom = replace(crasher.finding.symptom, stack=seen.stack, report=seen.report)
            crasher.finding = replace(crasher.finding, symptom=symptom)

        return self._edit(folder, change)

    def _edit(self, folder: Path, change: Callable[[Crasher], object]) -> Crasher:
        with self.writing():
            crasher = load_crasher(folder)
            change(crasher)
            write_atomically(folder / MANIFEST, json_bytes(crasher.manifest()))
            write_atomically(folder / "README.md", readme(crasher).encode())
            sweep_staging(folder)
            return crasher

    def _leads(self, crasher: Crasher) -> bool:
        return crasher.path is not None and crasher.path.parent == self.root and not crasher.record.same_as

    def _holds(self, crasher: Crasher) -> bool:
        return crasher.path is not None and _root_of(crasher.path) == self.root

    def _arrange(self, leader: Crasher, variants: list[Crasher]) -> None:
        """Each move is one rename, so a kill leaves every repro whole, and the next write goes on from there."""
        for crasher in (leader, *variants):
            parent = self.root if crasher is leader or leader.path is None else leader.path / VARIANTS
            if not self._holds(crasher):
                crasher.path = self._write(crasher, parent / crasher.folder_name)
            elif crasher.path and crasher.path.parent != parent:
                for inner in crasher.variants:
                    if inner.path and inner.path.parent.parent == crasher.path:
                        inner.path = inner.path.rename(self.root / inner.path.name)
                parent.mkdir(exist_ok=True)
                crasher.path = crasher.path.rename(parent / crasher.path.name)
        leader.variants = variants

    def _improve(self, known: Crasher, new: Crasher) -> Crasher:
        """`new` has the same evidence. Its keys and marks carry over, and its repro if that is plainer."""
        old, more = known.record, new.record
        # A confirmation on a GPU is worth more than a few bytes.
        plainer = plainness(new)[:-1] < plainness(known)[:-1] and (old.cuda != "gpu" or more.cuda == "gpu")
        same_folder = known.path is not None and new.path == known.path
        better = plainer or same_folder
        marks = {name: getattr(old, name) or getattr(more, name) for name in _KEPT}
        known.record = replace(more if better else old, **marks, keys=list(dict.fromkeys([*old.keys, *more.keys])))
        if better:
            known.finding, known.case, known.expected, known.script = new.finding, new.case, new.expected, new.script
        if known.path and self._holds(known):
            if better:
                self._replace(known.path, known)
            elif known.record != old:
                self.update(known.path, lambda record: vars(record).update(vars(known.record)))
        return known

    def _mend(self, damaged: Damaged, crasher: Crasher) -> list[Crasher]:
        """Put a crasher in a damaged one's place, with its id and marks. Returns it, and the variants that it gains."""
        crasher.id, crasher.record = damaged.id, replace(crasher.record, **damaged.marks)
        (self.state / "damaged").mkdir(exist_ok=True)
        aside = tempfile.mkdtemp(dir=self.state / "damaged", prefix=f"{damaged.path.name}-")
        shutil.copytree(damaged.path, aside, symlinks=True, ignore=shutil.ignore_patterns(VARIANTS), dirs_exist_ok=True)
        self._replace(damaged.path, crasher)
        crasher.variants = read_folder(damaged.path / VARIANTS).crashers
        return [crasher, *crasher.variants]

    def _replace(self, folder: Path, crasher: Crasher) -> None:
        # Once the new folder is whole under `replacing`, recovery completes the swap whatever happens next.
        self._write(crasher, self.state / "replacing" / "|".join(folder.relative_to(self.root).parts))
        self._recover()
        crasher.path = folder

    def _recover(self) -> None:
        for folder in (self.root, self.state, self.state / "replacing"):
            sweep_staging(folder)
        shutil.rmtree(self.state / "removed", ignore_errors=True)
        for new in self.state.glob("replacing/*"):
            old = self.root / new.name.replace("|", "/")
            if (old / VARIANTS).exists():
                (old / VARIANTS).rename(new / VARIANTS)
            if old.exists():
                old.rename(self.state / "removed")
            new.rename(old)
            shutil.rmtree(self.state / "removed", ignore_errors=True)

    def _write(self, crasher: Crasher, folder: Path) -> Path:
        case = crasher.case
        # A crasher that was stored brings its script, whose expected values are nowhere else.
        contents = {"model.onnx": case.serialized, "repro.py": crasher.script or repro_script(crasher).encode()}
        if case.feeds is not None and crasher.finding.symptom.needs_inputs:
            contents["inputs.npz"] = npz_bytes(case.feeds)
        contents |= {"README.md": readme(crasher).encode(), MANIFEST: json_bytes(crasher.manifest())}
        with staged_folder(folder) as staging:
            for name, content in contents.items():
                write_durably(staging / name, content)
        return folder
