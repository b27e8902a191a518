"""What `report`, `merge` and `mark` do."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.files import write_atomically
from ortfuzz.fuzz.report.report import Report
from ortfuzz.fuzz.store.crasher import Record, is_crasher, load_crasher
from ortfuzz.fuzz.store.merging import merge_stores
from ortfuzz.fuzz.store.store import Store


def _existing(folder: Path) -> Store:
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a store of crashers: there is no such folder")
    return Store(folder)


def report(output: Output, folder: Path, paths: Mapping[str, Path | None]) -> int:
    """`paths` is keyed by format: html, md or xml."""
    content = Report(_existing(folder))
    written = {kind: path for kind, path in paths.items() if path}
    for kind, path in written.items():
        try:
            write_atomically(path, content.render(kind).encode(errors="replace"))
        except OSError as error:
            raise OrtfuzzError(f"cannot write {path}: {error.strerror}") from error
        output.say(str(path))
    output.result(
        {"findings": [entry.summary() for entry in content.entries], "files": list(map(str, written.values()))}
    )
    return 0


def merge(output: Output, sources: Sequence[Path], out: Path) -> int:
    entries = merge_stores([_existing(source) for source in sources], Store(out))
    new = sum(entry.alarming for entry in entries)
    output.say(f"{len(entries)} causes in {out}, {new} of them new or regressed")
    output.result({"findings": [entry.summary() for entry in entries]})
    return int(new > 0)


def mark(folder: Path, upstream: str | None, mute: str | None, same_as: Path | None = None) -> int:
    if not is_crasher(folder):
        raise BadInput(f"{folder} is not a crasher: it has no finding.json")
    if (same_as is None) == (upstream is None and mute is None):
        raise BadInput("give --upstream, --mute or both; or else --same-as")
    if same_as:
        duplicate, original = load_crasher(folder.resolve()), load_crasher(same_as.resolve())
        if folder.resolve() == same_as.resolve() or folder.resolve().parent != same_as.resolve().parent:
            raise BadInput("--same-as takes another crasher of the same store")
        Store(folder.resolve().parent).fold(duplicate, original)
        return 0
    if upstream and not re.fullmatch(r"https?://\S+", upstream):
        raise BadInput(f"--upstream takes an http or https address; not {upstream!r}")

    def change(record: Record) -> None:
        record.upstream = record.upstream if upstream is None else upstream or None
        record.muted = record.muted if mute is None else mute or None

    Store(folder.absolute().parent).update(folder, change)
    return 0
