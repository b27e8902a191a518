"""`ortfuzz run`."""

import contextlib
import math
import random
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.campaign import checkpoint, sources
from ortfuzz.fuzz.campaign.blocks import with_coverage
from ortfuzz.fuzz.campaign.campaign import Budget, Campaign
from ortfuzz.fuzz.campaign.catalogue import records
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.pool import LocalPool, closing, cores
from ortfuzz.fuzz.campaign.ray_pool import RayPool
from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.opening import open_build, requested
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.cli.progress import run_watched
from ortfuzz.fuzz.cli.totals import show_totals
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.store.store import Store
from ortfuzz.fuzz.triage.extraction import extract_patterns, extract_seeds


def run(
    time: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="SECONDS", help="How long to run, minimizing included. 60 unless --cases is given."
        ),
    ] = None,
    cases: Annotated[int | None, typer.Option(min=0, help="How many cases to try, over all shards.")] = None,
    seed: Annotated[int | None, typer.Option(help="The default is a random one.")] = None,
    generator: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this source (patterns, operators, graphs), pattern or family."),
    ] = None,
    operator: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this operator, as Name or domain.Name.")
    ] = None,
    optimizer: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only the patterns that make this optimizer fire.")
    ] = None,
    source: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Steer towards ORT's files with this in their path, and say how much ran."),
    ] = None,
    patterns: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A Python file with more patterns.")
    ] = None,
    from_model: Annotated[
        Path | None, typer.Option("--from", metavar="MODEL", help="Extract the patterns from this model.")
    ] = None,
    seeds: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="Also grow graphs from this model, or folder of models.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="BUILD", help="Report only what this older build does not show.")
    ] = None,
    feedback: Annotated[bool, typer.Option(help="Steer by what fires, and keep a corpus in the store.")] = True,
    coverage: Annotated[bool, typer.Option(help="Count the blocks of ORT's code that run.")] = True,
    catalogue: Annotated[bool, typer.Option(help="Take the bugs that ship with ortfuzz for known.")] = True,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with an interrupted campaign, if there is one.")
    ] = False,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Try only this share of the cases.")] = "1/1",
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    jobs: o.Jobs = None,
    out: o.Out = o.STORE,
    ort: o.Ort = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    provider: o.Providers = None,
    processor: o.Processor = None,
    timeout: o.Timeout = None,
    memory: o.Memory = None,
    index_url: o.IndexUrl = None,
    pre: o.Pre = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="End with all that was counted.")] = False,
    as_json: o.Json = False,
    config: o.Config = None,
) -> int:
    output, store, share = Output(as_json), Store(out), _shard(shard)
    if source and not coverage:
        raise BadInput("--source needs coverage, so it cannot go with --no-coverage")
    budget = Budget(60 if time is None and cases is None else time, cases)
    # Whatever it takes to get ready, the campaign has half of the time.
    preparation = math.inf if budget.seconds is None else budget.seconds / 2

    def is_late() -> bool:
        return output.clock.seconds > preparation

    extracted = extract_patterns(from_model, is_late) if from_model else ()
    # The GPUs of a Ray cluster need not be on this machine.
    remote_gpu = bool(ray) and cuda is o.CudaMode.GPU
    mode, named = "auto" if remote_gpu else cuda, requested(provider, processor=processor)
    plan = Plan(
        open_build(output, ort, mode, index_url, pre, named=named),
        seed=0,
        generators=tuple(generator or ()),
        optimizers=tuple(optimizer or ()),
        pattern_files=tuple(path.absolute() for path in patterns or ()),
        extracted=extracted,
        feedback=feedback,
        shard=share,
        baseline=open_build(output, baseline, mode, index_url, pre, named=named) if baseline else None,
        limits=Limits().overridden(timeout, memory),
        operators=tuple(operator or ()),
        seeds=extract_seeds(seeds or (), is_late),
        files=tuple(source or ()),
        catalogue=catalogue,
    )
    with output.clock.paused():
        plan = with_coverage(plan) if coverage else plan

    progress = checkpoint.load_progress(store, plan) if resume else None
    if progress and seed not in (None, progress.seed):
        progress = None
    seed = progress.seed if progress else seed
    plan = replace(plan, seed=random.randrange(2**31) if seed is None else seed)
    output.note(f"seed {plan.seed}" + (f", resuming after {progress.tally.cases:,} cases" if progress else ""))
    # Ray reports a lost node on stdout, and a user's patterns may print. Neither belongs in the result.
    with contextlib.redirect_stdout(sys.stderr):
        plan.library()
        with output.clock.paused():
            sources.prepare(plan)
        # Drivers that are forked after this share one copy.
        records(plan)
        on_gpu = remote_gpu or plan.runtime.on_gpu
        pool = RayPool(plan, ray, jobs, Index(index_url, pre), gpu=on_gpu) if ray else LocalPool(plan, jobs or cores())
        with closing(pool):
            campaign = Campaign(plan, store, pool, budget, progress, min(output.clock.seconds, preparation))
            run_watched(output, budget, campaign)
    totals = campaign.summary()
    entries = [*campaign.entries.values(), *(each for each in campaign.shipped if each.alarming)]
    listing = output.entries(entries, campaign.damaged, brief=True)
    show_totals(output, campaign, totals, verbose=verbose)
    output.result({**totals, **listing})
    if any(entry.alarming for entry in entries):
        return 1
    idle = [
        name.upper() for name, own in totals["providers"].items() if name in plan.runtime.asked and not own["cases"]
    ]
    if not totals["valid_cases"]:
        output.note("error: no valid case was run, so nothing was tested")
    elif idle:
        output.note(f"error: no case was placed on {' or '.join(idle)}, so that was not tested")
    return 2 if campaign.damaged or idle or not totals["valid_cases"] else 0


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise BadInput(f"--shard takes I/N with I from 1 to N, such as 2/4; not {text!r}")
    return int(match[1]), int(match[2])
