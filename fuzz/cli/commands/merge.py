"""`ortfuzz merge`."""

from pathlib import Path
from typing import Annotated

import typer

from ortfuzz.fuzz.campaign import backlog
from ortfuzz.fuzz.campaign.checkpoint import merge_feedback
from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.cli.totals import show_pending
from ortfuzz.fuzz.store.merging import merge_stores
from ortfuzz.fuzz.store.store import Store


def merge(
    sources: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="The stores to take from, such as those of shards.")
    ],
    out: o.Out = o.STORE,
    as_json: o.Json = False,
    config: o.Config = None,
) -> int:
    output = Output(as_json)
    stores, target = [Store.existing(source) for source in sources], Store(out)
    entries, damaged = merge_stores(stores, target)
    merge_feedback(stores, target)
    backlog.merge(stores, target)
    pending = len(backlog.waiting(target))
    new = sum(entry.alarming for entry in entries)
    findings = [entry.summary() for entry in entries]
    output.result({"findings": findings, "damaged": output.damaged(damaged), "pending_sightings": pending})
    show_pending(output, pending)
    output.say(f"{len(entries)} causes in {out}, {new} of them new or regressed")
    return 1 if new else 2 if damaged else 0
