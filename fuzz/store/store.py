"""A folder of crashers that survives kills, full disks and other processes."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

from filelock import FileLock

from ortfuzz.fuzz.cause.bug import Bug, Record, Setup
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.files import json_bytes, staged_folder, sweep_staging, write_atomically, write_durably
from ortfuzz.fuzz.store.crasher import MANIFEST, VARIANTS, Crasher, load_crasher, root_of
from ortfuzz.fuzz.store.history import History, State
from ortfuzz.fuzz.store.intake import Intake, plainness
from ortfuzz.fuzz.store.npz import npz_bytes
from ortfuzz.fuzz.store.reading import Contents, Damaged, read_folder
from ortfuzz.fuzz.store.readme import readme
from ortfuzz.fuzz.store.repro_script import repro_script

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


def _told_apart(first: Crasher, second: Crasher, states: Mapping[str, Mapping[str, str]]) -> bool:
    """Whether some release is known to have one and not the other."""

    def shown(crasher: Crasher) -> dict[str, bool]:
        history = {Setup(build).version: state != State.FIXED for build, state in states.get(crasher.id, {}).items()}
        return {Setup(crasher.record.build).version: True, **crasher.record.shown_by_release, **history}

    ours, theirs = shown(first), shown(second)
    return any(ours[release] != theirs[release] for release in ours.keys() & theirs.keys())


def _first_marked(leaders: Sequence[Crasher]) -> tuple[Crasher, Crasher] | None:
    """The crasher of a group that holds a mark, and that of the other group which the mark names."""
    leader_of = {each.id: leader for leader in leaders for each in (leader, *leader.variants)}
    marks = (
        (leader, leader_of.get(each.record.same_as or "")) for leader in leaders for each in (leader, *leader.variants)
    )
    return next(((leader, other) for leader, other in marks if other and other is not leader), None)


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
        return cls(root_of(crasher.absolute()))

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
            contents, history = read_folder(self.root), self.history()
            fixed = {each.id for each in contents.all if history.latest(each.id) is State.FIXED}
            intake = Intake(contents.crashers, fixed, {each.id for each in contents.damaged})
            leaders: dict[Bug, Crasher] = {}
            new, renamed = set[str](), dict[str | None, str]()
            for bug in sorted(bugs, key=lambda each: (each.cause is not None, plainness(each))):
                crasher = Crasher.of(bug)
                wanted = crasher.id
                if twin := intake.twin_of(crasher):
                    crasher = self._improve(twin, crasher)
                elif damaged := next((each for each in contents.damaged if each.was(crasher)), None):
                    contents.damaged.remove(damaged)
                    self._mend(damaged, crasher)
                    for each in (crasher, *crasher.variants):
                        intake.take(each, crasher)
                else:
                    causes = [renamed.get(bug.cause, bug.cause), *(each.id for each in intake.alike(crasher))]
                    leader, crasher.id = next(filter(None, map(intake.leader_of, causes)), None), intake.free_id(wanted)
                    new.update([] if leader else [crasher.id])
                    if to_report and not leader:
                        history.unreported.add(crasher.id)
                        history.save()
                    self._shelve(crasher, leader)
                    intake.take(crasher, leader or crasher)
                renamed[wanted], leaders[bug] = crasher.id, intake.leader_of(crasher.id) or crasher
            if any(each.record.same_as for each in leaders.values()):
                moved = {each.id: leader for leader in self.regroup() for each in (leader, *leader.variants)}
                leaders = {bug: moved[each.id] for bug, each in leaders.items()}
            return [(leaders[bug], leaders[bug].id in new) for bug in bugs]

    def regroup(self) -> list[Crasher]:
        """Move each repro to where its mark puts it, and part a variant from a crasher that a release tells it from."""
        with self.writing():
            states = self.history().crashers
            for leader in read_folder(self.root).crashers:
                for variant in leader.variants:
                    is_marked = variant.record.same_as or leader.record.same_as == variant.id
                    if not is_marked and _told_apart(variant, leader, states):
                        self._move(variant, None)
            while marked := _first_marked(read_folder(self.root).crashers):
                self._move(*marked)
            return read_folder(self.root).crashers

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
            write_atomically(folder / MANIFEST, json_bytes(crasher.manifest()))
            if crasher.script:
                write_atomically(folder / "README.md", readme(crasher).encode())
            sweep_staging(folder)
            return crasher

    def holds(self, crasher: Crasher) -> bool:
        return crasher.path is not None and root_of(crasher.path) == self.root

    def _folder_for(self, crasher: Crasher, leader: Crasher | None) -> Path:
        parent = leader.path / VARIANTS if leader and leader.path else self.root / crasher.shelf
        parent.mkdir(exist_ok=True)
        return parent / crasher.id

    def _shelve(self, crasher: Crasher, leader: Crasher | None) -> None:
        crasher.path = self._write(crasher, self._folder_for(crasher, leader), bare=leader is not None)
        if leader:
            leader.variants.append(crasher)

    def _move(self, crasher: Crasher, leader: Crasher | None) -> None:
        """Each move is one rename, so a kill leaves every repro whole, and the next write goes on from there."""
        for variant in crasher.variants:
            self._move(variant, leader)
        assert crasher.path
        if not (leader or crasher.script):
            self._replace(crasher.path, crasher, bare=False)
        before, crasher.path = crasher.path, crasher.path.rename(self._folder_for(crasher, leader))
        if before.parent != self.root and not any(before.parent.iterdir()):
            before.parent.rmdir()

    def _improve(self, known: Crasher, new: Crasher) -> Crasher:
        """`new` has the same evidence. Its marks carry over, and its repro if that is plainer."""
        old, more = known.record, new.record
        # A confirmation on a GPU is worth more than a few bytes.
        plainer = plainness(new)[:-1] < plainness(known)[:-1] and (old.cuda != "gpu" or more.cuda == "gpu")
        same_folder = known.path is not None and new.path == known.path
        better = plainer or same_folder
        marks = {name: getattr(old, name) or getattr(more, name) for name in _KEPT}
        known.record = replace(more if better else old, **marks)
        if better:
            known.finding, known.case, known.expected, known.script = new.finding, new.case, new.expected, new.script
        if known.path and self.holds(known):
            if better:
                self._replace(known.path, known, bare=known.is_variant)
            elif known.record != old:
                self.update(known.path, lambda record: vars(record).update(vars(known.record)))
        return known

    def _mend(self, damaged: Damaged, crasher: Crasher) -> None:
        """Put a crasher in a damaged one's place, with its id, marks and variants."""
        crasher.id, crasher.record = damaged.id, replace(crasher.record, **damaged.marks)
        (self.state / "damaged").mkdir(exist_ok=True)
        aside = tempfile.mkdtemp(dir=self.state / "damaged", prefix=f"{damaged.path.name}-")
        shutil.copytree(damaged.path, aside, symlinks=True, ignore=shutil.ignore_patterns(VARIANTS), dirs_exist_ok=True)
        self._replace(damaged.path, crasher, bare=False)
        crasher.variants = read_folder(damaged.path / VARIANTS).crashers

    def _replace(self, folder: Path, crasher: Crasher, *, bare: bool) -> None:
        # Once the new folder is whole under `replacing`, recovery completes the swap whatever happens next.
        self._write(crasher, self.state / "replacing" / "|".join(folder.relative_to(self.root).parts), bare=bare)
        self._recover()
        crasher.path = folder

    def _recover(self) -> None:
        for folder in (self.root, *self.root.glob("[!.]*/"), self.state, self.state / "replacing"):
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

    def _write(self, crasher: Crasher, folder: Path, *, bare: bool) -> Path:
        """A variant is `bare`: its model, inputs and record alone."""
        case = crasher.case
        # A crasher that was stored brings its script, whose expected values are nowhere else.
        if not bare:
            crasher.script = crasher.script or repro_script(crasher).encode()
        contents = {"model.onnx": case.serialized}
        if crasher.script:
            contents |= {"repro.py": crasher.script, "README.md": readme(crasher).encode()}
        if case.feeds is not None and crasher.finding.symptom.needs_inputs:
            contents["inputs.npz"] = npz_bytes(case.feeds)
        contents[MANIFEST] = json_bytes(crasher.manifest())
        with staged_folder(folder) as staging:
            for name, content in contents.items():
                write_durably(staging / name, content)
        return folder
