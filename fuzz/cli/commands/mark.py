"""`ortfuzz mark`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from ortfuzz.fuzz.cause.bug import Record
from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.store.crasher import is_crasher, load_crasher
from ortfuzz.fuzz.store.store import Store


def mark(
    crasher: Annotated[Path, typer.Argument(metavar="CRASHER")],
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="Link the upstream report; an empty text removes the link.")
    ] = None,
    mute: Annotated[
        str | None, typer.Option(metavar="REASON", help="Never fail a run for it; an empty text unmutes.")
    ] = None,
    same_as: Annotated[
        Path | None, typer.Option(metavar="CRASHER", help="Fold it into this crasher, which has the same cause.")
    ] = None,
    config: o.Config = None,
) -> int:
    folder, store = crasher.resolve(), Store.holding(crasher)
    if not is_crasher(folder):
        raise BadInput(f"{crasher} is not a crasher: it has no finding.json")
    if (same_as is None) == (upstream is None and mute is None):
        raise BadInput("give --upstream, --mute or both; or else --same-as")
    if same_as and (folder == same_as.resolve() or store.root != Store.holding(same_as).root):
        raise BadInput("--same-as takes another crasher of the same store")
    if upstream and not re.fullmatch(r"https?://\S+", upstream):
        raise BadInput(f"--upstream takes an http or https address; not {upstream!r}")
    original = load_crasher(same_as).id if same_as else None

    def change(record: Record) -> None:
        record.upstream = record.upstream if upstream is None else upstream or None
        record.muted = record.muted if mute is None else mute or None
        record.same_as = original or record.same_as

    store.update(folder, change)
    if same_as:
        store.regroup()
    return 0
