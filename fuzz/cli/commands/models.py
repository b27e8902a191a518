"""`check`, `reduce`, `triage` and `bisect`."""

from pathlib import Path
from typing import Annotated

import typer

from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.commands.opening import make_output, open_build, open_model, reducer_jobs
from ortfuzz.fuzz.errors import BadInput, CudaUnavailable, UnusableBuild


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
    config: o.Config = None,
) -> int:
    """Judge one model or crasher on one build. Its exit status suits `git bisect run`."""
    from ortfuzz.fuzz.cli import model_commands

    output = make_output(as_json)
    with open_model(output, model, inputs, shape, session_option, provider_option) as subject:
        try:
            runtime = open_build(output, ort, cuda, index_url, pre)
        except CudaUnavailable:
            raise
        except UnusableBuild as error:
            output.say(f"This build is unusable, so it can't tell: {error}")
            output.result({"fault": "unknown", "verdict": str(error), "findings": []})
            return 125
        return model_commands.check(output, runtime, subject, subject.limits(timeout, memory), sanitized=sanitize)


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
    config: o.Config = None,
) -> int:
    """Shrink a failing model, and save it as a crasher."""
    from ortfuzz.fuzz.cli import model_commands as commands
    from ortfuzz.fuzz.store.store import Store

    output, store = make_output(as_json), Store(out)
    with open_model(output, model, inputs, shape, session_option, provider_option) as subject:
        limits = subject.limits(timeout, memory)
        if command:
            return commands.reduce_by_command(output, subject, command, out, limits, jobs=jobs or 1, seconds=time)
        runtime = open_build(output, ort, cuda)
        result = commands.investigate(runtime, subject, store, limits, jobs=reducer_jobs(jobs), seconds=time, limit=1)
        output.result(commands.show_triage(output, runtime, result, workaround=False))
        return min(result.diagnosis.fault.exit_status, 2)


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
    config: o.Config = None,
) -> int:
    """Get a culprit, a repro and a workaround for a failing model."""
    from ortfuzz.fuzz.bisect.probe import Probe
    from ortfuzz.fuzz.cli import bisect_command
    from ortfuzz.fuzz.cli import model_commands as commands
    from ortfuzz.fuzz.harness.process import Limits
    from ortfuzz.fuzz.store.store import Store

    output, store = make_output(as_json), Store(out)
    if model is None:
        if log is None:
            raise BadInput("give a model, a --log, or both")
        reading, from_log = commands.explain_log(output, open_build(output, ort, cuda), log, store)
        output.result({"findings": from_log["matches"], "log": from_log})
        return 1 if reading.optimizers or reading.matches else 2
    with open_model(output, model, inputs, shape, session_option, provider_option) as subject:
        runtime = open_build(output, ort, cuda)
        explained = commands.explain_log(output, runtime, log, store) if log else (None, None)
        limits = subject.limits(timeout, memory)
        result = commands.investigate(
            runtime, subject, store, limits, jobs=reducer_jobs(jobs), seconds=time, reading=explained[0]
        )
    data = {**commands.show_triage(output, runtime, result), "log": explained[1]}
    for bug, shown in zip(result.bugs, data["findings"], strict=True):
        if and_bisect and bug.saved:
            probe, scope = (
                Probe(bug.saved.case, str(cuda), Limits(), bug.saved),
                bisect_command.Scope(jobs=reducer_jobs(jobs)),
            )
            shown["ranges"] = bisect_command.over_builds(output, bug.saved.case, bug.saved, probe, scope)[1]["ranges"]
            data.setdefault("ranges", shown["ranges"])
    output.result(data)
    return min(result.diagnosis.fault.exit_status, 2)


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
    config: o.Config = None,
) -> int:
    """Find the releases, local builds or commits that have a bug."""
    from ortfuzz.fuzz.bisect.probe import Probe
    from ortfuzz.fuzz.builds.index import Index
    from ortfuzz.fuzz.builds.resolve import parse_version
    from ortfuzz.fuzz.cli import bisect_command

    output = make_output(as_json)
    with open_model(output, model, inputs, shape, session_option, provider_option) as subject:
        probe = Probe(subject.case, str(cuda), subject.limits(timeout), subject.crasher)
        if repo and good and bad and build:
            return bisect_command.over_commits(output, repo, good, bad, build, probe)
        if repo or good or bad or build:
            raise BadInput("bisecting commits needs all of --repo, --good, --bad and --build")
        flavour = ort[0] if ort in (["cpu"], ["gpu"]) else None
        oldest, newest = (parse_version(text) if text else None for text in (first, last))
        scope = bisect_command.Scope(
            flavour,
            oldest,
            newest,
            [] if flavour else ort or [],
            Index(index_url, pre),
            every_build,
            reducer_jobs(jobs),
        )
        status, data = bisect_command.over_builds(output, subject.case, subject.crasher, probe, scope)
    output.result(data)
    return status
