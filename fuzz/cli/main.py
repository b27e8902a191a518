"""The commands and their options. Each imports what it needs when it runs, so that `--help` is quick."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.errors import BadInput, OrtfuzzError

if TYPE_CHECKING:
    from ortfuzz.fuzz.cli.output import Output
    from ortfuzz.fuzz.harness.runtime import Runtime

app = typer.Typer(
    help="Finds ONNX Runtime bugs, and saves each as a repro of a few hundred bytes.\n\n"
    "Exit status: 0 nothing new; 1 findings; 2 the job could not be done; 125 this build can't tell.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _read_config(context: typer.Context, path: Path | None) -> None:
    if path:
        from ortfuzz.fuzz.cli.config import read_defaults

        group: Any = context.find_root().command
        context.default_map = read_defaults(path, group.commands)[context.info_name or ""]


Config = Annotated[
    Path | None, typer.Option(metavar="FILE", is_eager=True, callback=_read_config, help="A TOML file of options.")
]


def _output(as_json: bool) -> "Output":
    from ortfuzz.fuzz.cli.output import Output

    return Output(as_json)


def _runtime(output: "Output", ort: str | None, cuda: str, index_url: str | None = None, pre: bool = False) -> "Runtime":
    from ortfuzz.fuzz.builds.index import Index
    from ortfuzz.fuzz.builds.resolve import resolve_build
    from ortfuzz.fuzz.harness.runtime import open_runtime

    runtime = open_runtime(resolve_build(ort, Index(index_url, pre)), str(cuda))
    output.note(runtime.summary())
    return runtime


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise BadInput(f"--shard takes I/N with I from 1 to N, such as 2/4; not {text!r}")
    return int(match[1]), int(match[2])


@app.command()
def run(
    time: Annotated[float | None, typer.Option(min=0, metavar="SECONDS", help="How long to run, minimizing included. 60 unless --cases is given.")] = None,
    cases: Annotated[int | None, typer.Option(min=0, help="How many cases to try, over all shards.")] = None,
    seed: Annotated[int | None, typer.Option(help="The default is a random one.")] = None,
    generator: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this pattern or family of patterns.")] = None,
    optimizer: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only the patterns that make this optimizer fire.")] = None,
    patterns: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="A Python file with more patterns.")] = None,
    from_model: Annotated[Path | None, typer.Option("--from", metavar="MODEL", help="Carve the patterns out of this model.")] = None,
    baseline: Annotated[str | None, typer.Option(metavar="BUILD", help="Report only what this older build does not show.")] = None,
    feedback: Annotated[bool, typer.Option(help="Steer by what fires, and keep a corpus in the store.")] = True,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with an interrupted campaign, if there is one.")] = False,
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
    config: Config = None,
) -> int:
    """Fuzz a build: recheck the store, then find, minimize and save new bugs."""
    from ortfuzz.fuzz.campaign.campaign import Budget
    from ortfuzz.fuzz.campaign.plan import Plan
    from ortfuzz.fuzz.campaign.pool import LocalPool, Pool, cores
    from ortfuzz.fuzz.campaign.ray_pool import RayPool
    from ortfuzz.fuzz.cli import campaign_commands
    from ortfuzz.fuzz.harness.process import Limits
    from ortfuzz.fuzz.store.store import Store

    output, store, share = _output(as_json), Store(out), _shard(shard)
    carved = ()
    if from_model:
        from ortfuzz.fuzz.triage.carving import carve_patterns

        carved = carve_patterns(from_model)
    # The GPUs of a Ray cluster need not be on this machine.
    remote_gpu = bool(ray) and cuda is o.CudaMode.GPU
    mode = "auto" if remote_gpu else cuda
    plan = Plan(
        _runtime(output, ort, mode, index_url, pre),
        seed=0,
        generators=tuple(generator or ()),
        optimizers=tuple(optimizer or ()),
        pattern_files=tuple(path.absolute() for path in patterns or ()),
        carved=carved,
        feedback=feedback,
        shard=share,
        baseline=_runtime(output, baseline, mode, index_url, pre) if baseline else None,
        limits=Limits().overridden(timeout, memory),
    )

    def make_pool(plan: Plan) -> Pool:
        if ray:
            return RayPool(plan, ray, jobs, gpu=remote_gpu or plan.runtime.cuda == "gpu")
        return LocalPool(plan, jobs or cores())

    budget = Budget(60 if time is None and cases is None else time, cases)
    return campaign_commands.run(output, plan, store, budget, make_pool, seed=seed, resume=resume)


@app.command()
def replay(
    folders: Annotated[list[Path] | None, typer.Argument(metavar="[DIR]...", help="Stores or crashers. The default is the store and the shipped corpus.")] = None,
    out: o.Out = o.STORE,
    jobs: o.Jobs = None,
    ort: o.Ort = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    as_json: o.Json = False,
    config: Config = None,
) -> int:
    """Recheck saved crashers: each is known, fixed or regressed on this build."""
    from ortfuzz.fuzz.cli.campaign_commands import replay_folders

    output = _output(as_json)
    return replay_folders(output, _runtime(output, ort, cuda), folders or [], out, jobs)


#MORE
def main() -> None:
    # Tiny arrays gain nothing from threads, and a campaign has a process on every core already.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        status = app(standalone_mode=False)
    except OrtfuzzError as error:
        status = _fail(str(error))
    except (KeyboardInterrupt, typer.Abort):
        status = _fail("interrupted")
    except Exception as error:
        if hasattr(error, "show"):  # a usage error
            error.show()
        else:
            # Python's own status for an uncaught error is 1, which would read as "findings".
            import traceback

            traceback.print_exc()
        status = 2
    sys.exit(status or 0)


def _fail(message: str) -> int:
    from ortfuzz.fuzz.store.templates import one_line

    print(f"error: {one_line(message)}", file=sys.stderr)
    if "--json" in sys.argv:
        import json

        print(json.dumps({"error": message, "findings": []}))
    return 2
