"""Searches builds for changes in a model's outputs, and tells the user of each."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ortfuzz.fuzz.bisect.bisection import NOT_TESTED
from ortfuzz.fuzz.bisect.candidates import Candidate
from ortfuzz.fuzz.bisect.changes import Changes, find_changes
from ortfuzz.fuzz.bisect.scope import Scope
from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.comparisons import show_comparison
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.cli.ranges import show_builds
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.harness.vetting import vet
from ortfuzz.fuzz.investigate.comparison import NEW, OLD
from ortfuzz.fuzz.providers.provider import Named
from ortfuzz.fuzz.triage.subject import Subject


def over_changes(
    output: Output, subject: Subject, scope: Scope, cuda: o.CudaMode, named: list[Named], limits: Limits
) -> tuple[int, dict[str, Any]]:
    """Print it for people. Returns the exit status, and the result for `--json`."""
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
    vet(subject.typed, *result.runtimes.values())
    builds = _builds(candidates, result)
    show_builds(output, builds)
    changes = []
    for (old, new), comparison in result.found.items():
        before, after = candidates[old].name, candidates[new].name
        output.say()
        output.say(f"From {before} to {after}:", "bold")
        changes.append(
            {"before": before, "after": after, **show_comparison(output, comparison, {NEW: after, OLD: before})}
        )
    output.footnotes(notes)
    told = len(result.outputs) > 1
    if not changes:
        output.say(
            "The outputs never change." if told else "Under two builds ran the model, so none could be compared."
        )
    if any(each["result"] == NOT_TESTED for each in builds):
        output.say("--all also tests the builds that the search passed over, where a change could come and go.")
    findings = [finding for change in changes for finding in change["findings"]]
    data = {"findings": findings, "ranges": [], "changes": changes, "flavour": flavour or None, "builds": builds}
    return 1 if changes else 0 if told else 2, {**data, "notes": notes}


def _builds(candidates: Sequence[Candidate], result: Changes) -> list[dict[str, str]]:
    words = {**dict.fromkeys(result.outputs, "same outputs"), **dict.fromkeys(result.failures, "fails")}
    words |= {new: "changed" for _, new in result.found} | dict.fromkeys(sorted(result.outputs)[:1], "first outputs")
    return [
        {"build": each.name, "result": words.get(at, NOT_TESTED), "detail": result.failures.get(at, "")}
        for at, each in enumerate(candidates)
    ]
