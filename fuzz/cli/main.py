"""The commands and their options. Each imports what it needs when it runs, so that `--help` is quick."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.errors import BadInput, CudaUnavailable, OrtfuzzError, UnusableBuild

if TYPE_CHECKING:
    from ortfuzz.fuzz.cli.output import Output
    from ortfuzz.fuzz.harness.runtime import Runtime
    from ortfuzz.fuzz.triage.subject import Subject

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


def _runtime(
    output: "Output", ort: str | None, cuda: str, index_url: str | None = None, pre: bool = False
) -> "Runtime":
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
    from ortfuzz.fuzz.triage.carving import carve_patterns

    output, store, share = _output(as_json), Store(out), _shard(shard)
    carved = carve_patterns(from_model) if from_model else ()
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
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DIR]...", help="Stores or crashers. The default is the store and the shipped corpus."),
    ] = None,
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


@contextlib.contextmanager
def _subject(output: "Output", path: Path, inputs: Path | None, *options: list[str] | None) -> Iterator["Subject"]:
    """`options` are --shape, --session-option and --provider-option."""
    from ortfuzz.fuzz.triage.subject import Request, open_subject

    with open_subject(Request(path, inputs, *(each or [] for each in options))) as subject:
        for note in subject.notes:
            output.note(note)
        yield subject


def _jobs(jobs: int | None) -> int:
    from ortfuzz.fuzz.campaign.pool import cores

    return jobs or min(cores(), 8)


@app.command()
def check(
    model: o.Model,
    inputs: o.Inputs = None,
    sanitize: Annotated[
        bool, typer.Option("--sanitize", help="Also run it under compute-sanitizer, on a real GPU.")
    ] = False,
    shape: o.Shapes = None,
    session_option: o.SessionOptions = None,
    provider_option: o.ProviderOptions = None,
    ort: o.Ort = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    timeout: o.Timeout = None,
    memory: o.Memory = None,
    index_url: o.IndexUrl = None,
    pre: o.Pre = False,
    as_json: o.Json = False,
    config: Config = None,
) -> int:
    """Judge one model or crasher on one build. Its exit status suits `git bisect run`."""
    from ortfuzz.fuzz.cli import model_commands

    output = _output(as_json)
    with _subject(output, model, inputs, shape, session_option, provider_option) as subject:
        try:
            runtime = _runtime(output, ort, cuda, index_url, pre)
        except CudaUnavailable:
            raise
        except UnusableBuild as error:
            output.say(f"This build is unusable, so it can't tell: {error}")
            output.result({"fault": "unknown", "verdict": str(error), "findings": []})
            return 125
        return model_commands.check(output, runtime, subject, subject.limits(timeout, memory), sanitized=sanitize)


@app.command()
def reduce(
    model: o.Model,
    inputs: o.Inputs = None,
    out: o.Out = o.STORE,
    command: Annotated[
        str | None,
        typer.Option(
            "--check", metavar="COMMAND", help="Your own test, whose exit status each step must keep. {} is the model."
        ),
    ] = None,
    time: o.TimeLimit = None,
    jobs: o.Jobs = None,
    shape: o.Shapes = None,
    session_option: o.SessionOptions = None,
    provider_option: o.ProviderOptions = None,
    ort: o.Ort = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    timeout: o.Timeout = None,
    memory: o.Memory = None,
    as_json: o.Json = False,
    config: Config = None,
) -> int:
    """Shrink a failing model while it keeps its finding, and save it as a crasher."""
    from ortfuzz.fuzz.cli import model_commands as commands
    from ortfuzz.fuzz.store.store import Store

    output, store = _output(as_json), Store(out)
    with _subject(output, model, inputs, shape, session_option, provider_option) as subject:
        limits = subject.limits(timeout, memory)
        if command:
            return commands.reduce_by_command(output, subject, command, out, limits, jobs=jobs or 1, seconds=time)
        runtime = _runtime(output, ort, cuda)
        result = commands.investigate(runtime, subject, store, limits, jobs=_jobs(jobs), seconds=time, limit=1)
        output.result(commands.show_triage(output, runtime, result, workaround=False))
        return min(result.diagnosis.fault.exit_status, 2)


@app.command()
def triage(
    model: Annotated[
        Path | None, typer.Argument(metavar="MODEL", help="A model file, or a folder or zip that holds one.")
    ] = None,
    inputs: o.Inputs = None,
    out: o.Out = o.STORE,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A pasted ORT log or traceback; enough without a model.")
    ] = None,
    and_bisect: Annotated[bool, typer.Option("--bisect", help="Also find the releases that have each bug.")] = False,
    time: o.TimeLimit = None,
    jobs: o.Jobs = None,
    shape: o.Shapes = None,
    session_option: o.SessionOptions = None,
    provider_option: o.ProviderOptions = None,
    ort: o.Ort = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    timeout: o.Timeout = None,
    memory: o.Memory = None,
    as_json: o.Json = False,
    config: Config = None,
) -> int:
    """Turn a user's failing model into a named culprit, a tiny repro and a verified workaround."""
    from ortfuzz.fuzz.bisect.probe import Probe
    from ortfuzz.fuzz.cli import bisect_command
    from ortfuzz.fuzz.cli import model_commands as commands
    from ortfuzz.fuzz.harness.process import Limits
    from ortfuzz.fuzz.store.store import Store

    output, store = _output(as_json), Store(out)
    if model is None:
        if log is None:
            raise BadInput("give a model, a --log, or both")
        reading, from_log = commands.explain_log(output, _runtime(output, ort, cuda), log, store)
        output.result({"findings": from_log["matches"], "log": from_log})
        return 1 if reading.optimizers or reading.matches else 2
    with _subject(output, model, inputs, shape, session_option, provider_option) as subject:
        runtime = _runtime(output, ort, cuda)
        explained = commands.explain_log(output, runtime, log, store) if log else (None, None)
        limits = subject.limits(timeout, memory)
        result = commands.investigate(
            runtime, subject, store, limits, jobs=_jobs(jobs), seconds=time, reading=explained[0]
        )
    data = {**commands.show_triage(output, runtime, result), "log": explained[1]}
    for bug, shown in zip(result.bugs, data["findings"], strict=True):
        if and_bisect and bug.saved:
            probe, scope = Probe(bug.saved.case, str(cuda), Limits(), bug.saved), bisect_command.Scope(jobs=_jobs(jobs))
            shown["ranges"] = bisect_command.over_builds(output, bug.saved.case, bug.saved, probe, scope)[1]["ranges"]
            data.setdefault("ranges", shown["ranges"])
    output.result(data)
    return min(result.diagnosis.fault.exit_status, 2)


@app.command()
def bisect(
    model: o.Model,
    inputs: o.Inputs = None,
    first: Annotated[
        str | None, typer.Option("--from", metavar="VERSION", help="The oldest release. The default is 1.20.")
    ] = None,
    last: Annotated[str | None, typer.Option("--to", metavar="VERSION", help="The newest release.")] = None,
    every_build: Annotated[
        bool, typer.Option("--all", help="Test every build, and not only those that the search needs.")
    ] = False,
    ort: Annotated[
        list[str] | None,
        typer.Option(
            "--ort",
            "--builds",
            metavar="BUILD",
            help="gpu or cpu for that line of releases; else builds, oldest first, or a folder of them.",
        ),
    ] = None,
    repo: Annotated[Path | None, typer.Option(metavar="DIR", help="Bisect the commits of this git repository.")] = None,
    good: Annotated[str | None, typer.Option(metavar="COMMIT", help="A commit without the bug.")] = None,
    bad: Annotated[str | None, typer.Option(metavar="COMMIT", help="A commit with the bug.")] = None,
    build: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Builds a wheel from the checked-out commit.")
    ] = None,
    jobs: o.Jobs = None,
    shape: o.Shapes = None,
    session_option: o.SessionOptions = None,
    provider_option: o.ProviderOptions = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    timeout: o.Timeout = None,
    index_url: o.IndexUrl = None,
    pre: o.Pre = False,
    as_json: o.Json = False,
    config: Config = None,
) -> int:
    """Find the releases, local builds or commits that have a bug."""
    from ortfuzz.fuzz.bisect.probe import Probe
    from ortfuzz.fuzz.builds.index import Index
    from ortfuzz.fuzz.builds.resolve import parse_version
    from ortfuzz.fuzz.cli import bisect_command

    output = _output(as_json)
    with _subject(output, model, inputs, shape, session_option, provider_option) as subject:
        probe = Probe(subject.case, str(cuda), subject.limits(timeout), subject.crasher)
        if repo and good and bad and build:
            return bisect_command.over_commits(output, repo, good, bad, build, probe)
        if repo or good or bad or build:
            raise BadInput("bisecting commits needs all of --repo, --good, --bad and --build")
        flavour = ort[0] if ort in (["cpu"], ["gpu"]) else None
        oldest, newest = (parse_version(text) if text else None for text in (first, last))
        scope = bisect_command.Scope(
            flavour, oldest, newest, [] if flavour else ort or [], Index(index_url, pre), every_build, _jobs(jobs)
        )
        status, data = bisect_command.over_builds(output, subject.case, subject.crasher, probe, scope)
    output.result(data)
    return status


@app.command()
def report(
    store: Annotated[Path, typer.Argument(metavar="[DIR]", help="The store of crashers.")] = o.STORE,
    html: Annotated[
        Path | None,
        typer.Option("--html", "--out", metavar="FILE", help="The page. The default is report.html in the store."),
    ] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a Markdown summary.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    as_json: o.Json = False,
    config: Config = None,
) -> int:
    """Write one static HTML page on a store."""
    from ortfuzz.fuzz.cli import store_commands

    return store_commands.report(
        _output(as_json), store, {"html": html or store / "report.html", "md": markdown, "xml": junit}
    )


@app.command()
def merge(
    sources: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="The stores to take from, such as those of shards.")
    ],
    out: o.Out = o.STORE,
    as_json: o.Json = False,
) -> int:
    """Merge stores into one, with a folder for each cause."""
    from ortfuzz.fuzz.cli import store_commands

    return store_commands.merge(_output(as_json), sources, out)


@app.command()
def mark(
    crasher: Annotated[Path, typer.Argument(metavar="CRASHER")],
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="Link the upstream report; an empty text removes the link.")
    ] = None,
    mute: Annotated[
        str | None, typer.Option(metavar="REASON", help="Never fail a run for it; an empty text unmutes.")
    ] = None,
) -> int:
    """Give a crasher an upstream link, or mute it."""
    from ortfuzz.fuzz.cli import store_commands

    return store_commands.mark(crasher, upstream, mute)


@app.command()
def builds(
    action: Annotated[
        o.BuildsAction, typer.Argument(help="Show the cache, add to it, or remove from it.")
    ] = o.BuildsAction.LIST,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[BUILD]...", help="Such as gpu@1.27.0. prune without any empties the cache."),
    ] = None,
    index_url: o.IndexUrl = None,
    pre: o.Pre = False,
    as_json: o.Json = False,
) -> int:
    """List, fetch and prune the cached builds."""
    from ortfuzz.fuzz.builds.index import Index
    from ortfuzz.fuzz.cli import machine_commands

    return machine_commands.builds(_output(as_json), action, names or [], Index(index_url, pre))


@app.command()
def doctor(ort: o.Ort = None, as_json: o.Json = False) -> int:
    """Say what works on this machine, and how to mend what does not."""
    from ortfuzz.fuzz.cli import machine_commands

    return machine_commands.doctor(_output(as_json), ort)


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
