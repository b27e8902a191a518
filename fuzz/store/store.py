"""A folder of crashers that survives kills, full disks and other processes."""

from __future__ import annotations

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from filelock import FileLock

from ortfuzz.fuzz.bug import Bug, Record
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.files import json_bytes, staged_folder, sweep_staging, write_atomically, write_durably
from ortfuzz.fuzz.store.crasher import MANIFEST, Crasher, load_crasher
from ortfuzz.fuzz.store.grouping import grouped, plainness, variant_of
from ortfuzz.fuzz.store.history import History
from ortfuzz.fuzz.store.npz import npz_bytes
from ortfuzz.fuzz.store.reading import VARIANTS, Contents, Damaged, read_folder
from ortfuzz.fuzz.store.readme import readme
from ortfuzz.fuzz.store.repro_script import repro_script
from ortfuzz.oracles.finding import id_of

STATE = ".state"


def shipped_corpus() -> list[Crasher]:
    return read_folder(Path(str(files("ortfuzz.corpus")))).crashers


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
        parent = crasher.absolute().parent
        return cls(parent.parent.parent if parent.name == VARIANTS else parent)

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
            stored = sorted(contents.all, key=lambda each: (not self._leads(each), each.record.found))
            known, taken = {each.id for each in stored}, {each.id for each in contents.damaged}
            alike = defaultdict(list)
            for each in stored:
                alike[tuple(each.finding.keys)].append(each)
            homes: dict[Bug, Crasher] = {}
            for bug in sorted(bugs, key=plainness):
                crasher = Crasher.of(bug)
                ours, same = variant_of(crasher, {}), alike[tuple(bug.finding.keys)]
                twins = (each for each in same if not variant_of(each, states).good & ours.bad)
                itself = next((each for each in stored if each.path == crasher.path), None) if crasher.path else None
                if twin := itself or next(twins, None):
                    homes[bug] = self._improve(twin, crasher, must=itself is not None)
                    continue
                if damaged := next((each for each in contents.damaged if each.was(crasher)), None):
                    contents.damaged.remove(damaged)
                    stored += self._mend(damaged, crasher)
                    known.add(crasher.id)
                while (crasher.id in taken or crasher.id in known) and not damaged:
                    crasher.id = id_of(crasher.id)
                taken.add(crasher.id)
                same.append(crasher)
                stored.append(homes.setdefault(bug, crasher))
            groups = grouped(stored, states)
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
        with self.writing():
            crasher = load_crasher(folder)
            change(crasher.record)
            write_atomically(folder / MANIFEST, json_bytes(crasher.manifest()))
            write_atomically(folder / "README.md", readme(crasher).encode())
            sweep_staging(folder)
            return crasher

    def _leads(self, crasher: Crasher) -> bool:
        return crasher.path is not None and crasher.path.parent == self.root and not crasher.record.same_as

    def _holds(self, crasher: Crasher) -> bool:
        return crasher.path is not None and self.root in (crasher.path.parent, *crasher.path.parents[2:3])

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

    def _improve(self, known: Crasher, new: Crasher, *, must: bool) -> Crasher:
        """`new` has the same evidence. Its keys and marks carry over, and its repro if that is plainer."""
        old, more = known.record, new.record
        kept = {
            "keys": list(dict.fromkeys([*old.keys, *more.keys])),
            "found": old.found,
            **{name: getattr(old, name) or getattr(more, name) for name in ("upstream", "muted", "releases", "ranges")},
            "same_as": old.same_as,
        }
        # A confirmation on a GPU is worth more than a few bytes.
        better = must or (plainness(new)[:-1] < plainness(known)[:-1] and (old.cuda != "gpu" or more.cuda == "gpu"))
        known.record = replace(more if better else old, **kept)
        if better:
            known.finding, known.case, known.expected, known.script = new.finding, new.case, new.expected, new.script
        if known.path and self._holds(known) and (better or known.record != old):
            # Once the new folder is whole under `replacing`, recovery completes the swap whatever happens next.
            self._write(known, self.state / "replacing" / str(known.path.relative_to(self.root)).replace("/", "|"))
            self._recover()
        return known

    def _mend(self, damaged: Damaged, crasher: Crasher) -> list[Crasher]:
        """Put a crasher in a damaged one's place, with its id and marks. Returns the variants that that one held."""
        crasher.id, crasher.record = damaged.id, replace(crasher.record, **damaged.marks)
        (self.state / "damaged").mkdir(exist_ok=True)
        aside = tempfile.mkdtemp(dir=self.state / "damaged", prefix=f"{damaged.path.name}-")
        shutil.copytree(damaged.path, aside, symlinks=True, ignore=shutil.ignore_patterns(VARIANTS), dirs_exist_ok=True)
        self._write(crasher, self.state / "replacing" / str(damaged.path.relative_to(self.root)).replace("/", "|"))
        self._recover()
        crasher.path = damaged.path
        return read_folder(damaged.path / VARIANTS).crashers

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
