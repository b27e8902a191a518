"""Searches builds, a whole store or commits for a bug, and tells the user which have it."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ortfuzz.fuzz.bisect import bisection
from ortfuzz.fuzz.bisect.bisection import Bisection
from ortfuzz.fuzz.bisect.commits import bisect_commits
from ortfuzz.fuzz.bisect.probe import Probe
from ortfuzz.fuzz.bisect.scope import Scope
from ortfuzz.fuzz.bisect.stores import StoreBisection, note_results
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.errors import OrtfuzzError
from ortfuzz.fuzz.report.summary import summary
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.store import Store
from ortfuzz.oracles.outcome import Verdict

_MARKS = {Verdict.FAILS: "X", Verdict.UNJUDGED: "!", Verdict.CLEAN: "o"}


def over_builds(output: Output, probe: Probe, scope: Scope) -> tuple[int, dict[str, Any]]:
    """Print it for people. Returns the exit status, and the result for `--json`."""
    for flavour in scope.flavours(probe):
        candidates, notes = scope.candidates(flavour)
        result = bisection.bisect(candidates, probe, jobs=scope.jobs, every_build=scope.every_build)
        if result.ranges():
            break
    probe.vetting.conclude()
    ranges = result.ranges()
    if isinstance(crasher := probe.bug, Crasher) and ranges and not scope.builds:
        if probe.has_own_options:
            notes.append("the results are not saved, as they were made with other options than the crasher's")
        elif flavour != crasher.recorded_flavour:
            notes.append(f"the results of the {flavour} wheels are not saved, as the record is of the other flavour")
        else:
            notes += _save(crasher, result)
    _show(output, result, notes)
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


def _save(crasher: Crasher, result: Bisection) -> list[str]:
    """Returns a note if it cannot."""
    results = {each["build"]: each["result"] for each in result.builds()}
    try:
        if crasher.path:
            Store.holding(crasher.path).update(crasher.path, partial(note_results, results))
    except OrtfuzzError as error:
        return [f"the results are not saved: {error}"]
    return []


def _show(output: Output, result: Bisection, notes: list[str]) -> None:
    builds = result.builds()
    show_builds(output, builds)
    marks = {at: _MARKS.get(answer.verdict, "?") for at, answer in result.answers.items()}
    strip = "".join(marks.get(at, ".") for at in range(len(builds)))
    output.say()
    output.say(
        f"{builds[0]['build']} {strip} {builds[-1]['build']}    X bad, o clean, ! another failure, ? can't tell, . "
        "not tested"
    )
    output.footnotes(notes)
    for each in result.ranges():
        output.say(each["summary"], "bold")
        for words, link in each["links"].items():
            output.say(f"  {words}: {link}")
    if len(marks) < len(builds):
        output.say("--all also tests the builds that the search passed over, which could hold another range.")


def show_builds(output: Output, builds: Iterable[Mapping[str, str]]) -> None:
    output.table(("build", "result", ""), ((each["build"], each["result"], each["detail"][:110]) for each in builds))


def over_store(
    output: Output, store: Store, scope: Scope, probe_for: Callable[[Crasher], Probe]
) -> tuple[int, dict[str, Any]]:
    search = StoreBisection(store, scope, probe_for)
    search.run()
    contents = store.read()
    rows = [(each, " ".join(span["summary"] for span in search.ranges(each))) for each in contents.crashers]
    output.table(("id", "finding", "releases"), ((each.id, each.finding.title, words) for each, words in rows))
    output.footnotes(search.notes)
    findings = [{**each.summary(), "ranges": search.ranges(each)} for each in contents.crashers]
    data = {"findings": findings, "notes": search.notes, "damaged": output.damaged(contents.damaged)}
    return 1 if any(words for _, words in rows) else 2 if contents.damaged else 0, data


def over_commits(
    output: Output, repo: Path, good: str, bad: str, command: str, probe: Probe
) -> tuple[int, dict[str, Any]]:
    search = bisect_commits(repo, good, bad, command, probe)
    probe.vetting.conclude()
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
    return 1, {
        "findings": _findings(probe),
        "ranges": [span],
        "commit": single,
        "suspects": search.suspects,
        "builds": builds,
    }


def _findings(probe: Probe) -> list[dict[str, Any]]:
    bug = probe.bug
    return [bug.summary() if isinstance(bug, Crasher) else summary(bug.finding, bug.record.found_with)] if bug else []
