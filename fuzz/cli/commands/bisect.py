"""`ortfuzz bisect`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ortfuzz.fuzz.bisect.cost_probe import CostProbe
from ortfuzz.fuzz.bisect.probe import Probe
from ortfuzz.fuzz.bisect.scope import Scope
from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.builds.resolve import parse_version
from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.changes import over_changes
from ortfuzz.fuzz.cli.opening import open_model, reducer_jobs, requested
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.cli.ranges import over_builds, over_commits, over_store
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.store.crasher import Crasher, is_crasher
from ortfuzz.fuzz.store.reading import crasher_folders
from ortfuzz.fuzz.store.store import Store
from ortfuzz.oracles.symptom import Kind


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
    changed: Annotated[
        bool, typer.Option("--changed", help="Find each build at which the outputs change, bug or no bug.")
    ] = False,
    cost: Annotated[
        bool, typer.Option("--cost", help="Find the builds on which the model takes more time or memory.")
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
    free_dimension: o.FreeDimensions = None,
    runs: o.Runs = None,
    state: o.State = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    provider: o.Providers = None,
    processor: o.Processor = None,
    timeout: o.Timeout = None,
    index_url: o.IndexUrl = None,
    pre: o.Pre = False,
    as_json: o.Json = False,
    config: o.Config = None,
) -> int:
    output, flavour = Output(as_json), ort[0] if ort in (["cpu"], ["gpu"]) else None
    oldest, newest = (parse_version(text) if text else None for text in (first, last))
    builds, index = [] if flavour else ort or [], Index(index_url, pre)
    if cost and processor:
        raise BadInput("--cost cannot go with --processor: time under emulation says nothing")
    if cost and changed:
        raise BadInput("--cost and --changed are two searches; give one of them")
    scope = Scope(flavour, oldest, newest, builds, index, every_build, reducer_jobs(jobs))
    if _is_store(model):
        if builds or changed or cost or repo or inputs or session_option or provider_option or free_dimension:
            raise BadInput("a whole store is bisected over releases, and with its own inputs and settings")
        limits = Limits().overridden(timeout, None)

        def probe_for(crasher: Crasher) -> Probe:
            return Probe(crasher.case, str(cuda), limits, crasher, named=requested(provider, crasher, processor))

        status, data = over_store(output, Store(model), scope, probe_for)
        output.result(data)
        return status
    with open_model(
        output, model, inputs, shape, session_option, provider_option, free_dimension, state, runs=runs
    ) as subject:
        first_case, *others = subject.cases().values()
        named, limits = requested(provider, subject.crasher, processor), subject.limits(timeout)
        other_feeds = [each.feeds or {} for each in others]
        probe = Probe(
            first_case,
            str(cuda),
            limits,
            subject.crasher,
            other_feeds,
            named=named,
            typed=subject.typed,
            later_runs=lambda examiner, case: subject.runs.unrolled(examiner, case).cases.values(),
        )
        if cost or (subject.crasher and subject.crasher.finding.symptom.kind in (Kind.SLOW, Kind.MEMORY)):
            probe = CostProbe(first_case, str(cuda), limits, named=named, typed=subject.typed)
            # One build is timed at a time.
            scope = replace(scope, flavour=flavour or ("gpu" if cuda is o.CudaMode.GPU else "cpu"), jobs=1)
        by_commits = repo or good or bad or build
        if changed and by_commits:
            raise BadInput("--changed searches releases and local builds, and not commits")
        if repo and good and bad and build:
            status, data = over_commits(output, repo, good, bad, build, probe)
        elif by_commits:
            raise BadInput("bisecting commits needs all of --repo, --good, --bad and --build")
        elif changed:
            status, data = over_changes(output, subject, scope, cuda, named, limits)
        else:
            status, data = over_builds(output, probe, scope)
    output.result(data)
    return status


def _is_store(path: Path) -> bool:
    return path.is_dir() and not is_crasher(path) and bool(crasher_folders(path))
