"""`ortfuzz replay`."""

from pathlib import Path
from typing import Annotated

import typer

from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.pool import LocalPool, closing, cores
from ortfuzz.fuzz.campaign.replay import replay as replay_crashers
from ortfuzz.fuzz.campaign.revising import give_conditions, record_stacks, reduce_again
from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.opening import open_build, requested
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError
from ortfuzz.fuzz.store.crasher import is_crasher
from ortfuzz.fuzz.store.history import LISTING_ORDER, Entry, State
from ortfuzz.fuzz.store.reading import Contents, Damaged, read_folder
from ortfuzz.fuzz.store.store import Store, shipped_corpus


def replay(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DIR]...", help="Stores or crashers. The default is the store and the shipped corpus."),
    ] = None,
    frames: Annotated[
        bool, typer.Option("--frames", help="Also store the stack of each crash or hang that has none.")
    ] = False,
    reduce: Annotated[
        bool, typer.Option("--reduce", help="First reduce, blame and describe each crasher again. Ids and marks stay.")
    ] = False,
    out: o.Out = o.STORE,
    jobs: o.Jobs = None,
    ort: o.Ort = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    provider: o.Providers = None,
    processor: o.Processor = None,
    as_json: o.Json = False,
    config: o.Config = None,
) -> int:
    output, entries, damaged = Output(as_json), list[Entry](), list[Damaged]()
    runtime = open_build(output, ort, cuda, named=requested(provider, processor=processor))
    with closing(LocalPool(Plan(runtime, 0), jobs or cores())) as pool:
        for folder in folders or [out]:
            store = Store.holding(folder) if is_crasher(folder) else Store(folder)
            contents = _read(folder, store)
            if folders and not (contents.crashers or contents.damaged):
                raise BadInput(f"{folder} holds no crashers")
            if reduce:
                rewritten = reduce_again(pool, contents.all, store, on_gpu=runtime.on_gpu)
                output.note(f"rewritten in {folder}: {rewritten} of {len(contents.all)}")
                contents = _read(folder, store)
            if frames:
                given = record_stacks(pool, contents.all, store, runtime.name)
                output.note(f"stacks recorded in {folder}: {len(given)}")
                contents = _read(folder, store)
            shipped, own = [] if folders else shipped_corpus(), {each.id for each in contents.all}
            crashers = contents.crashers + [each for each in shipped if each.id not in own]
            entries += (replayed := replay_crashers(pool, crashers, store, runtime.name))
            live = [entry.crasher for entry in replayed if entry.seen]
            give_conditions(pool, [each for leader in live for each in (leader, *leader.variants)], store)
            damaged += contents.damaged
            try:
                with store.changing_history() as history:
                    history.record(runtime.name, replayed)
            except OrtfuzzError as error:
                output.note(f"warning: {error}; these results will not be remembered")
    listing = output.entries(entries, damaged)
    output.say(", ".join(f"{sum(entry.state is state for entry in entries)} {state}" for state in LISTING_ORDER))
    output.result({"build": runtime.name, "cuda": runtime.cuda, **listing})
    if all(entry.state is State.SKIPPED for entry in entries):
        output.note("error: this build could test none of the crashers")
        return 2
    return 1 if any(entry.alarming for entry in entries) else 2 if damaged else 0


def _read(folder: Path, store: Store) -> Contents:
    return read_folder(folder) if is_crasher(folder) else store.read_to_edit()
