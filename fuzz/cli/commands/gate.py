"""`ortfuzz gate`."""

import contextlib
import random
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ortfuzz.fuzz.campaign import sources
from ortfuzz.fuzz.campaign.blocks import with_coverage
from ortfuzz.fuzz.campaign.campaign import Budget
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.pool import cores
from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.opening import open_build, requested
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.cli.progress import run_watched
from ortfuzz.fuzz.gate.aims import Mapper, aimed
from ortfuzz.fuzz.gate.comment import verdict, write_comment
from ortfuzz.fuzz.gate.diff import read_diff
from ortfuzz.fuzz.gate.exercise import exercise, why_unreachable
from ortfuzz.fuzz.gate.lists import HEADINGS, INTRODUCED
from ortfuzz.fuzz.gate.repository import Repository
from ortfuzz.fuzz.gate.search import Searched, search
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.store.store import Store


def gate(
    baseline: Annotated[str, typer.Option(metavar="BUILD", help="The build before the change.")],
    ort: o.Ort = None,
    diff: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The change, or a list of its files. Else everything is tried.")
    ] = None,
    repo: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A checkout of ORT, for its registrations and includes.")
    ] = None,
    time: Annotated[float, typer.Option(min=1, metavar="SECONDS", help="How long to search.")] = 120,
    seed: Annotated[int | None, typer.Option(help="The default is a random one.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a comment for the pull request.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="It gets a store of repros for each list.")] = Path("gate"),
    jobs: o.Jobs = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    provider: o.Providers = None,
    processor: o.Processor = None,
    timeout: o.Timeout = None,
    memory: o.Memory = None,
    index_url: o.IndexUrl = None,
    pre: o.Pre = False,
    as_json: o.Json = False,
    config: o.Config = None,
) -> int:
    output, changed, repository = Output(as_json), read_diff(diff) if diff else {}, Repository(repo) if repo else None
    stores = {heading: Store(Store(out).root / heading) for heading in HEADINGS}
    new, old = (
        open_build(output, each, cuda, index_url, pre, named=requested(provider, processor=processor))
        for each in (ort, baseline)
    )
    if new.cuda != old.cuda:
        why = "only one of the two builds can run it"
        new, old = (replace(open_runtime(each.build, "off", each.named), why_off=why) for each in (new, old))
    seed = random.randrange(2**31) if seed is None else seed
    plan = Plan(new, seed, baseline=old, limits=Limits().overridden(timeout, memory), catalogue=False)
    mapper = Mapper.of(plan, repository)
    aims = [mapper.aim(path, hunks) for path, hunks in changed.items()]
    reachable, searched = [each for each in aims if not why_unreachable(each, new)], Searched()
    if reachable or not aims:
        with contextlib.redirect_stdout(sys.stderr):
            with output.clock.paused():
                plan = with_coverage(aimed(plan, reachable, mapper.operators))
                sources.prepare(plan)
            watch = partial(run_watched, output, Budget(time))
            searched = search(plan, jobs or cores(), time, min(output.clock.seconds, time / 2), watch)
    saved = {heading: searched.saved(heading, stores[heading]) for heading in HEADINGS}
    data = {"build": new.name, "baseline": old.name, "seed": seed, **searched.totals}
    data |= {heading: [searched.summary(*each) for each in saved[heading].items()] for heading in HEADINGS}
    data["files"] = [exercise(each, new, searched.tally, searched.blocks) for each in aims]
    status, data["verdict"] = verdict(data)
    _show(output, data)
    if markdown:
        write_comment(markdown, data, {heading: list(own) for heading, own in saved.items()})
    output.result({**data, "findings": data[INTRODUCED]})
    return status


def _show(output: Output, data: dict[str, Any]) -> None:
    def how_much(file: dict[str, Any]) -> str:
        blocks = f", {file['blocks_reached']:,} of {file['blocks_known']:,} blocks" if file["blocks_known"] else ""
        return f"{file['cases']:,} cases{blocks}" if file["ran"] else f"did not run: {file['why_not']}"

    rows = [(heading, each["id"], each["title"], each["path"]) for heading in HEADINGS for each in data[heading]]
    if rows:
        output.table(("", "id", "finding", "repro"), rows)
        output.say()
    for file in data["files"]:
        output.say(f"{file['path']}: {how_much(file)}")
    output.say(data["verdict"], "bold")
