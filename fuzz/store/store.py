"""A folder of crashers that survives kills, full disks and other processes."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

from filelock import FileLock

from ortfuzz.fuzz.cause.bug import Bug, Record
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.files import staged_folder, sweep_staging, write_atomically, write_durably
from ortfuzz.fuzz.report.repro_script import repro_script
from ortfuzz.fuzz.store import groups, migration
from ortfuzz.fuzz.store.crasher import Crasher, load_crasher
from ortfuzz.fuzz.store.history import History
from ortfuzz.fuzz.store.intake import Intake
from ortfuzz.fuzz.store.layout import STATE, VARIANTS, group_folder, laid_out_from
from ortfuzz.fuzz.store.reading import Contents, read_folder, root_of

_PACKAGE = Path(__file__).resolve().parents[2]


def shipped_corpus() -> list[Crasher]:
    return read_folder(Path(str(files("ortfuzz.corpus")))).crashers


@cache
def shipped_records() -> list[Crasher]:
    """The corpus and the catalogue, variants included. Only the corpus is replayed; these serve to know a bug."""
    folders = (Path(str(files(f"ortfuzz.{name}"))) for name in ("corpus", "crashers"))
    return [crasher for folder in folders for crasher in read_folder(folder).all]


def _is_installed(root: Path) -> bool:
    """In a checkout, the catalogue is a store like any other."""
    return root.resolve().is_relative_to(_PACKAGE) and not (_PACKAGE / "pyproject.toml").exists()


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
        return cls(root_of(crasher))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the lock, finish what a killed writer began, and turn a failed write into a clear error."""
        if _is_installed(self.root):
            raise OrtfuzzError(f"cannot write to the store in {self.root}: it is a part of ortfuzz")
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

    def read_to_edit(self) -> Contents:
        """With paths that a write leaves valid. So a migration comes first, unless the store cannot be written."""
        if migration.is_due(self.root):
            with suppress(OrtfuzzError), self.writing():
                return read_folder(self.root)
        return self.read()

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
            history = self.history()
            intake = Intake(read_folder(self.root), history)
            homes = intake.admit(bugs)
            leaders, added = groups.marked(intake.leaders), set(intake.added)
            new = {leaders[each] for each in added} - {leaders[each] for each in leaders if each not in added}
            if to_report and new:
                history.unreported |= {each.id for each in new}
                history.save()
            for crasher in (each for each in leaders if each not in added):
                if crasher in intake.mended:
                    self._set_aside(_folder_of(crasher))
                if crasher in intake.mended or crasher in intake.replaced:
                    self._replace(crasher, bare=intake.leaders[crasher] is not crasher)
                elif crasher in intake.edited:
                    _write_records(crasher)
            for crasher in intake.added:
                self._shelve(crasher, intake.leaders[crasher])
            self._arrange(intake.leaders, leaders)
            return [(leaders[each], leaders[each] in new) for each in homes]

    def regroup(self) -> list[Crasher]:
        """Move each repro to where its mark puts it, and part a variant from a crasher that a release tells it from."""
        crashers = self.read().crashers
        if self._regrouped(crashers) == groups.as_stored(crashers):
            return crashers
        with self.writing():
            crashers = read_folder(self.root).crashers
            self._arrange(groups.as_stored(crashers), leaders := self._regrouped(crashers))
            return [*dict.fromkeys(leaders.values())]

    def _regrouped(self, crashers: Sequence[Crasher]) -> groups.Leaders:
        return groups.marked(groups.parted(crashers, self.history()))

    def update(self, folder: Path, change: Callable[[Record], object]) -> Crasher:
        """Edit what is recorded of a crasher. Its model, inputs and script stay as they are."""
        return self._edit(folder, lambda crasher: change(crasher.record))

    def revise(self, folder: Path, finding: Finding, neighbour: dict[str, str] | None = None) -> Crasher:
        """Give a crasher what has since been found of it: its stack, or its conditions."""

        def change(crasher: Crasher) -> None:
            crasher.finding, crasher.record.neighbour = finding, neighbour or crasher.record.neighbour

        return self._edit(folder, change)

    def _edit(self, folder: Path, change: Callable[[Crasher], object]) -> Crasher:
        with self.writing():
            crasher = load_crasher(folder)
            change(crasher)
            _write_records(crasher)
            return crasher

    def holds(self, crasher: Crasher) -> bool:
        if crasher.path is None:
            return False
        folder = crasher.path.resolve()
        return self.root.resolve() in (laid_out_from(folder), group_folder(folder).parent)

    def _shelve(self, crasher: Crasher, leader: Crasher) -> None:
        crasher.path = _write(crasher, self.state / "incoming", bare=leader is not crasher)
        self._move(crasher, leader)

    def _arrange(self, before: groups.Leaders, after: groups.Leaders) -> None:
        """Each move is one rename, and a crasher goes after its variants. So a kill leaves every repro whole."""
        moving = [each for each in after if after[each] is not before[each]]
        for crasher in sorted(moving, key=lambda each: (after[each] is not each, before[each] is each)):
            if after[crasher] is crasher and not crasher.script:
                self._replace(crasher, bare=False)
            self._move(crasher, after[crasher])
        for crasher in after:
            crasher.cause, crasher.variants = None, []
        for crasher, leader in after.items():
            if crasher is not leader:
                crasher.cause = leader.id
                leader.variants.append(crasher)

    def _move(self, crasher: Crasher, leader: Crasher) -> None:
        before = _folder_of(crasher)
        parent = self.root / crasher.shelf if leader is crasher else _folder_of(leader) / VARIANTS
        parent.mkdir(exist_ok=True)
        crasher.path = before.rename(parent / crasher.id)
        if not any(before.parent.iterdir()):
            before.parent.rmdir()

    def _set_aside(self, folder: Path) -> None:
        (self.state / "damaged").mkdir(exist_ok=True)
        aside = tempfile.mkdtemp(dir=self.state / "damaged", prefix=f"{folder.name}-")
        shutil.copytree(folder, aside, symlinks=True, ignore=shutil.ignore_patterns(VARIANTS), dirs_exist_ok=True)

    def _replace(self, crasher: Crasher, *, bare: bool) -> None:
        # Once the new folder is whole under `replacing`, recovery completes the swap whatever happens next.
        name = "+".join(_folder_of(crasher).relative_to(self.root).parts)
        _write(crasher, self.state / "replacing" / name, bare=bare)
        self._recover()

    def _recover(self) -> None:
        for folder in (self.root, self.state, self.state / "replacing"):
            sweep_staging(folder)
        for name in ("incoming", "removed"):
            shutil.rmtree(self.state / name, ignore_errors=True)
        for new in self.state.glob("replacing/*"):
            old = self.root / new.name.replace("+", "/").replace("|", "/")
            if self.root.resolve() not in (old.parent.resolve() / old.name).parents or old.name == "..":
                raise BadInput(f"{new} names a folder outside the store. Delete it to go on")
            if (old / VARIANTS).exists():
                (old / VARIANTS).rename(new / VARIANTS)
            if old.exists():
                old.rename(self.state / "removed")
            new.rename(old)
            shutil.rmtree(self.state / "removed", ignore_errors=True)
        migration.restore_duplicates(self.root)


def _folder_of(crasher: Crasher) -> Path:
    assert crasher.path
    return crasher.path


def _write(crasher: Crasher, folder: Path, *, bare: bool) -> Path:
    """A variant is `bare`: its model, inputs and record alone. A script that it brings stays, for its right result."""
    if not (bare or crasher.script):
        crasher.script = repro_script(crasher).encode()
    with staged_folder(folder) as staging:
        for name, content in crasher.files().items():
            write_durably(staging / name, content)
    return folder


def _write_records(crasher: Crasher) -> None:
    folder = _folder_of(crasher)
    for name, content in crasher.records().items():
        write_atomically(folder / name, content)
    sweep_staging(folder)
