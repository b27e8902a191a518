"""What `bisect` does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.version import Version

from ortfuzz.fuzz.bisect.bisection import NOT_TESTED, Bisection, bisect
from ortfuzz.fuzz.bisect.candidates import local_candidates, release_candidates
from ortfuzz.fuzz.bisect.commits import bisect_commits
from ortfuzz.fuzz.bisect.probe import Probe
from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.builds.resolve import default_flavour
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.examine.examiner import Verdict
from ortfuzz.fuzz.examine.recheck import Result
from ortfuzz.fuzz.store.crasher import Crasher, Record, summary
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.case import Case
from ortfuzz.generators.protos import all_nodes

_MARKS = {Result.SAME: "X", Result.OTHER: "!", Result.CLEAN: "o", Result.NOT_FIRED: "o", NOT_TESTED: "."}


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


def _flavours(case: Case, crasher: Crasher | None, scope: Scope) -> list[str]:
    if scope.flavour:
        return [scope.flavour]
    if crasher:
        return ["gpu" if crasher.finding.symptom.target.provider == "cuda" else "cpu"]
    # A GPU wheel tests both providers, but is 15 times the size. It comes first only for ORT's own operators.
    own_operators = any(node.domain == "com.microsoft" for node in all_nodes(case.model))
    return list(dict.fromkeys([*["cpu"] * (not own_operators), default_flavour()]))


def over_builds(
    output: Output, case: Case, crasher: Crasher | None, probe: Probe, scope: Scope
) -> tuple[int, dict[str, Any]]:
    """The exit status, and the result for `--json`."""
    notes: list[str] = []
    for flavour in [""] if scope.builds else _flavours(case, crasher, scope):
        if scope.builds:
            candidates = local_candidates(scope.builds, scope.index)
        else:
            candidates, notes = release_candidates(flavour, scope.index, scope.first, scope.last)
        result = bisect(candidates, probe, jobs=scope.jobs, every_build=scope.every_build)
        if result.ranges():
            break
    ranges = result.ranges()
    _show(output, result, notes)
    if crasher and crasher.path and ranges and not scope.builds:

        def remember(record: Record) -> None:
            record.ranges, record.releases = ranges, {each["build"]: each["result"] for each in result.builds()}

        Store(crasher.path.absolute().parent).update(crasher.path, remember)
    findings = (
        [crasher.summary() if crasher else summary(probe.finding, probe.found_with)] if probe.finding and ranges else []
    )
    told = any(answer.result.verdict is not Verdict.UNKNOWN for answer in result.answers.values())
    if not ranges:
        output.say("No build that was tested shows a bug." if told else "No build could tell.")
    data = {
        "findings": findings,
        "ranges": ranges,
        "flavour": flavour or None,
        "builds": result.builds(),
        "notes": notes,
    }
    return 1 if ranges else 0 if told else 2, data


def _show(output: Output, result: Bisection, notes: list[str]) -> None:
    builds = result.builds()
    output.table(("build", "result", ""), ((each["build"], each["result"], each["detail"][:110]) for each in builds))
    strip = "".join(_MARKS.get(each["result"], "?") for each in builds)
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


def over_commits(output: Output, repo: Path, good: str, bad: str, command: str, probe: Probe) -> int:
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
        {"build": commit, "result": each.result.value, "detail": each.detail} for commit, each in search.answers.items()
    ]
    findings = [summary(probe.finding, probe.found_with)] if probe.finding else []
    output.result(
        {"findings": findings, "ranges": [span], "commit": single, "suspects": search.suspects, "builds": builds}
    )
    return 1
