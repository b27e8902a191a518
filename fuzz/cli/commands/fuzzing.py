"""`run` and `replay`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.commands.opening import make_output, open_build
from ortfuzz.fuzz.errors import BadInput


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise BadInput(f"--shard takes I/N with I from 1 to N, such as 2/4; not {text!r}")
    return int(match[1]), int(match[2])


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
        list[str] | None, typer.Option(metavar="NAME", help="Only this pattern or family of patterns.")
    ] = None,
    optimizer: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only the patterns that make this optimizer fire.")
    ] = None,
    patterns: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A Python file with more patterns.")
    ] = None,
    from_model: Annotated[
        Path | None, typer.Option("--from", metavar="MODEL", help="Carve the patterns out of this model.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="BUILD", help="Report only what this older build does not show.")
    ] = None,
    feedback: Annotated[bool, typer.Option(help="Steer by what fires, and keep a corpus in the store.")] = True,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with an interrupted campaign, if there is one.")
    ] = False,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Try only this share of the cases.")] = "1/1",
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    jobs: o.Jobs = None,
    out: o.Out = o.STORE,
    ort: o.Ort = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    timeout: o.Timeout = None,
    memory: o.Memory = None,
    index_url: o.IndexUrl = None,
    pre: o.Pre = False,
    as_json: o.Json = False,
    config: o.Config = None,
) -> int:
    """Find, minimize and save the bugs of a build."""
    from ortfuzz.fuzz.campaign.campaign import Budget
    from ortfuzz.fuzz.campaign.plan import Plan
    from ortfuzz.fuzz.campaign.pool import LocalPool, Pool, cores
    from ortfuzz.fuzz.campaign.ray_pool import RayPool
    from ortfuzz.fuzz.cli import campaign_commands
    from ortfuzz.fuzz.harness.process import Limits
    from ortfuzz.fuzz.store.store import Store
    from ortfuzz.fuzz.triage.carving import carve_patterns

    output, store, share = make_output(as_json), Store(out), _shard(shard)
    carved = carve_patterns(from_model) if from_model else ()
    # The GPUs of a Ray cluster need not be on this machine.
    remote_gpu = bool(ray) and cuda is o.CudaMode.GPU
    mode = "auto" if remote_gpu else cuda
    plan = Plan(
        open_build(output, ort, mode, index_url, pre),
        seed=0,
        generators=tuple(generator or ()),
        optimizers=tuple(optimizer or ()),
        pattern_files=tuple(path.absolute() for path in patterns or ()),
        carved=carved,
        feedback=feedback,
        shard=share,
        baseline=open_build(output, baseline, mode, index_url, pre) if baseline else None,
        limits=Limits().overridden(timeout, memory),
    )

    def make_pool(plan: Plan) -> Pool:
        if ray:
            return RayPool(plan, ray, jobs, gpu=remote_gpu or plan.runtime.cuda == "gpu")
        return LocalPool(plan, jobs or cores())

    budget = Budget(60 if time is None and cases is None else time, cases)
    return campaign_commands.run(output, plan, store, budget, make_pool, seed=seed, resume=resume)


def replay(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DIR]...", help="Stores or crashers. The default is the store and the shipped corpus."),
    ] = None,
    out: o.Out = o.STORE,
    jobs: o.Jobs = None,
    ort: o.Ort = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    as_json: o.Json = False,
    config: o.Config = None,
) -> int:
    """Recheck saved crashers: known, fixed or regressed?"""
    from ortfuzz.fuzz.cli.campaign_commands import replay_folders

    output = make_output(as_json)
    return replay_folders(output, open_build(output, ort, cuda), folders or [], out, jobs)
