"""`ortfuzz bisect`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from packaging.version import Version

from ortfuzz.fuzz.bisect import bisection
from ortfuzz.fuzz.bisect.bisection import NOT_TESTED, Bisection
from ortfuzz.fuzz.bisect.candidates import Candidate, local_candidates, release_candidates
from ortfuzz.fuzz.bisect.changes import find_changes
from ortfuzz.fuzz.bisect.commits import bisect_commits
from ortfuzz.fuzz.bisect.probe import Probe
from ortfuzz.fuzz.bisect.stores import bisect_all, move_to_gpu_wheels
from ortfuzz.fuzz.bug import Record, summary
from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.builds.resolve import default_flavour, parse_version
from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.commands.compare import show_comparison
from ortfuzz.fuzz.cli.opening import open_model, reducer_jobs, requested
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.investigate.comparison import NEW, OLD
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.fuzz.providers.provider import Named
from ortfuzz.fuzz.store.crasher import Crasher, is_crasher
from ortfuzz.fuzz.store.store import Store
from ortfuzz.fuzz.triage.subject import Subject
from ortfuzz.generators.protos import all_nodes

_MARKS = {"same bug": "X", "another failure": "!", "clean": "o", NOT_TESTED: "."}


@dataclass(frozen=True)
class Scope:
    """Which builds to search. `flavour` is None to let the bug decide."""

    flavour: str | None = None
    first: Version | None = None
    last: Version | None = None
    builds: Sequence[str] = ()
    index: Index = field(default_factory=Index)
    every_build: bool = False
    jobs: int = 1

    def candidates(self, flavour: str) -> tuple[list[Candidate], list[str]]:
        """With notes on what had to be left out."""
        if self.builds:
            return local_candidates(self.builds, self.index), []
        return release_candidates(flavour, self.index, self.first, self.last)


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
    provider: o.Providers = None,
    timeout: o.Timeout = None,
    index_url: o.IndexUrl = None,
    pre: o.Pre = False,
    as_json: o.Json = False,
    config: o.Config = None,
) -> int:
    output, flavour = Output(as_json), ort[0] if ort in (["cpu"], ["gpu"]) else None
    oldest, newest = (parse_version(text) if text else None for text in (first, last))
    builds, index = [] if flavour else ort or [], Index(index_url, pre)
    scope = Scope(flavour, oldest, newest, builds, index, every_build, reducer_jobs(jobs))
    if model.is_dir() and not is_crasher(model) and any(map(is_crasher, model.iterdir())):
        if builds or changed or repo or inputs:
            raise BadInput("a whole store is bisected over releases, and with its own inputs")
        return _over_store(output, Store(model), scope, str(cuda), provider, Limits().overridden(timeout, None))
    with open_model(output, model, inputs, shape, session_option, provider_option) as subject:
        first_case, *others = subject.cases().values()
        named = requested(provider, subject.crasher)
        probe = Probe(
            first_case,
            str(cuda),
            subject.limits(timeout),
            subject.crasher,
            [each.feeds or {} for each in others],
            named=named,
        )
        if changed and (repo or good or bad or build):
            raise BadInput("--changed searches releases and local builds, and not commits")
        if repo and good and bad and build:
            return _over_commits(output, repo, good, bad, build, probe)
        if repo or good or bad or build:
            raise BadInput("bisecting commits needs all of --repo, --good, --bad and --build")
        if changed:
            status, data = _over_changes(output, subject, scope, cuda, named, subject.limits(timeout))
        else:
            status, data = over_builds(output, probe, scope)
    output.result(data)
    return status


def _flavours(probe: Probe, scope: Scope) -> list[str]:
    if scope.flavour:
        return [scope.flavour]
    if probe.bug:
        on_cuda, record = probe.bug.finding.symptom.target.provider == CUDA.name, probe.bug.record
        return ["gpu"] if on_cuda or record.wheels == "gpu" else ["cpu"]
    if probe.named:
        return ["gpu" if any(each.name == CUDA.name for each in probe.named) else "cpu"]
    # A GPU wheel tests both providers, but is 15 times the size. It comes first only for ORT's own operators.
    own_operators = any(node.domain == "com.microsoft" for node in all_nodes(probe.case.model))
    return list(dict.fromkeys([*["cpu"] * (not own_operators), default_flavour()]))


def over_builds(output: Output, probe: Probe, scope: Scope) -> tuple[int, dict[str, Any]]:
    """The exit status, and the result for `--json`."""
    for flavour in [""] if scope.builds else _flavours(probe, scope):
        candidates, notes = scope.candidates(flavour)
        result = bisection.bisect(candidates, probe, jobs=scope.jobs, every_build=scope.every_build)
        if result.ranges():
            break
    ranges = result.ranges()
    _show(output, result, notes)
    if isinstance(crasher := probe.bug, Crasher) and crasher.path and ranges and not scope.builds:

        def remember(record: Record) -> None:
            record.ranges, record.releases = ranges, {each["build"]: each["result"] for each in result.builds()}

        Store.holding(crasher.path).update(crasher.path, remember)
    told = any(answer.verdict.decisive for answer in result.answers.values())
    if not ranges:
        output.say("No build that was tested shows a bug." if told else "No build could tell.")
    data = {
        "findings": _findings(probe) if ranges else [],
        "ranges": ranges,
        "flavour": flavour or None,
        "builds": result.builds(),
        "notes": notes,
    }
    return 1 if ranges else 0 if told else 2, data


def _over_store(output: Output, store: Store, scope: Scope, cuda: str, named: list[str] | None, limits: Limits) -> int:
    def bisect_these(crashers: Sequence[Crasher]) -> Iterator[str]:
        alike: dict[tuple[str, str], list[Probe]] = defaultdict(list)
        for crasher in crashers:
            probe = Probe(crasher.case, cuda, limits, crasher, named=requested(named, crasher))
            alike[_flavours(probe, scope)[0], crasher.finding.symptom.target.provider].append(probe)
        for (flavour, _), probes in alike.items():
            candidates, notes = scope.candidates(flavour)
            bisect_all(store, probes, candidates, scope.jobs)
            yield from notes

    notes = [*bisect_these(store.read().all)]
    notes += () if scope.flavour else bisect_these(move_to_gpu_wheels(store))
    store.regroup()
    contents = store.read()
    rows = [(each, " ".join(span["summary"] for span in each.record.ranges)) for each in contents.crashers]
    output.table(("id", "finding", "releases"), ((each.id, each.finding.title, words) for each, words in rows))
    for note in notes:
        output.say(f"Note: {note}")
    findings = [{**each.summary(), "ranges": each.record.ranges} for each in contents.crashers]
    output.result({"findings": findings, "notes": notes, "damaged": output.damaged(contents.damaged)})
    return 1 if any(words for _, words in rows) else 2 if contents.damaged else 0


def _findings(probe: Probe) -> list[dict[str, Any]]:
    bug = probe.bug
    return [bug.summary() if isinstance(bug, Crasher) else summary(bug.finding, bug.record.found_with)] if bug else []


def _show(output: Output, result: Bisection, notes: list[str]) -> None:
    builds = result.builds()
    output.table(("build", "result", ""), ((each["build"], each["result"], each["detail"][:110]) for each in builds))
    strip = "".join(_MARKS.get(each["result"].partition(",")[0], "?") for each in builds)
    output.say()
    output.say(
        f"{builds[0]['build']} {strip} {builds[-1]['build']}    X bad, o clean, ! another failure, ? can't tell, . "
        "not tested"
    )
    for note in notes:
        output.say(f"Note: {note}")
    for each in result.ranges():
        output.say(each["summary"], "bold")
        for words, link in each["links"].items():
            output.say(f"  {words}: {link}")
    if any(each["result"] == NOT_TESTED for each in builds):
        output.say("--all also tests the builds that the search passed over, which could hold another range.")


def _over_changes(
    output: Output, subject: Subject, scope: Scope, cuda: o.CudaMode, named: list[Named], limits: Limits
) -> tuple[int, dict[str, Any]]:
    flavour = "" if scope.builds else scope.flavour or ("gpu" if cuda is o.CudaMode.GPU else "cpu")
    # Dry CUDA has no outputs of its own.
    mode = "gpu" if cuda is o.CudaMode.GPU else "off"
    (name, case), *_ = subject.cases_to_run().items()
    output.note(f"running on {name}")
    candidates, notes = scope.candidates(flavour)
    result = find_changes(
        candidates,
        case,
        partial(open_runtime, mode=mode, named=named),
        limits,
        jobs=scope.jobs,
        every_build=scope.every_build,
    )
    words = {**dict.fromkeys(result.outputs, "same outputs"), **dict.fromkeys(result.failures, "fails")}
    words |= {new: "changed" for _, new in result.found} | dict.fromkeys(sorted(result.outputs)[:1], "first outputs")
    builds = [
        {"build": each.name, "result": words.get(at, NOT_TESTED), "detail": result.failures.get(at, "")}
        for at, each in enumerate(candidates)
    ]
    output.table(("build", "result", ""), ((each["build"], each["result"], each["detail"][:110]) for each in builds))
    changes = []
    for (old, new), comparison in result.found.items():
        before, after = candidates[old].name, candidates[new].name
        output.say()
        output.say(f"From {before} to {after}:", "bold")
        changes.append(
            {"before": before, "after": after, **show_comparison(output, comparison, {NEW: after, OLD: before})}
        )
    for note in notes:
        output.say(f"Note: {note}")
    told = len(result.outputs) > 1
    if not changes:
        output.say(
            "The outputs never change." if told else "Under two builds ran the model, so none could be compared."
        )
    if len(words) < len(candidates):
        output.say("--all also tests the builds that the search passed over, where a change could come and go.")
    findings = [finding for change in changes for finding in change["findings"]]
    data = {"findings": findings, "ranges": [], "changes": changes, "flavour": flavour or None, "builds": builds}
    return 1 if changes else 0 if told else 2, {**data, "notes": notes}


def _over_commits(output: Output, repo: Path, good: str, bad: str, command: str, probe: Probe) -> int:
    search = bisect_commits(repo, good, bad, command, probe)
    what = "fixed" if search.finds_fix else "brought"
    single = search.suspects[0] if len(search.suspects) == 1 else None
    output.say(
        f"This commit {what} the bug:" if single else f"One of these commits {what} the bug; some could not be tested:",
        "bold",
    )
    for commit in search.suspects:
        output.say(f"  {commit} {search.subjects[commit]}")
    span = {
        "first_bad": bad if search.finds_fix else single,
        "last_bad": None if search.finds_fix else bad,
        "fixed_in": single if search.finds_fix else None,
    }
    builds = [
        {"build": commit, "result": each.result, "detail": each.detail} for commit, each in search.answers.items()
    ]
    output.result(
        {
            "findings": _findings(probe),
            "ranges": [span],
            "commit": single,
            "suspects": search.suspects,
            "builds": builds,
        }
    )
    return 1
