"""Runs a triage and tells the user of each bug, for `triage` and `reduce`."""

import contextlib
from collections.abc import Sequence
from typing import Any

from ortfuzz.fuzz.cli.opening import reducer_jobs
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.cli.places import show_place
from ortfuzz.fuzz.cli.signals import stopper
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.fuzz.reduce.problem import node_count
from ortfuzz.fuzz.report.summary import summary
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.layout import laid_out_from
from ortfuzz.fuzz.store.store import Store
from ortfuzz.fuzz.triage.subject import Subject
from ortfuzz.fuzz.triage.triage import MAX_BUGS, Saved, Triage
from ortfuzz.generators.printing import size_in_words
from ortfuzz.oracles.optimizers import anchors

_RELATED_SHOWN = 3


def run_triage(
    runtime: Runtime,
    subject: Subject,
    store: Store,
    limits: Limits,
    *,
    jobs: int | None,
    seconds: float | None,
    spent: float,
    suspects: Sequence[str] = (),
    limit: int = MAX_BUGS,
) -> Triage:
    with contextlib.ExitStack() as stack:
        examiners = [stack.enter_context(Examiner(runtime, limits, slot)) for slot in range(reducer_jobs(jobs))]
        result = Triage(subject, examiners, store, stack.enter_context(stopper(seconds, spent)), limit)
        result.run(frozenset(operator for name in suspects for operator in anchors(name)))
    return result


def show_triage(output: Output, runtime: Runtime, result: Triage) -> dict[str, Any]:
    """Print it for people, and return it for `--json`."""
    if result.diagnosis.grid:
        output.grid(result.diagnosis.grid, runtime.cuda)
    data = {"build": runtime.name, "cuda": runtime.cuda, "device": runtime.device, **result.diagnosis.summary()}
    data["findings"] = [_show_bug(output, runtime, each) for each in result.bugs]
    data["also_found"] = [_show_bug(output, runtime, each, "Also met on the way: ") for each in result.side_bugs]
    output.verdict(data)
    return data


def _show_bug(output: Output, runtime: Runtime, saved: Saved, prefix: str = "") -> dict[str, Any]:
    crasher, data = saved.crasher, summary(saved.finding, runtime.cuda)
    data |= {"known": saved.known_as is not None, "known_as": None, "upstream": None, "fixed_in": None, "notes": []}
    if saved.known_as:
        data |= {"known_as": str(saved.known_as.path), **history(saved.known_as)}
    size = "no repro is saved: it could not be brought into memory"
    if crasher:
        data |= {"id": crasher.id, "path": str(crasher.path), "notes": crasher.record.notes}
        data |= {"nodes": node_count(crasher.case), "bytes": len(crasher.case.serialized)}
        size = size_in_words(data["nodes"], data["bytes"])
    output.finding({**data, "title": prefix + data["title"]})
    plot = laid_out_from(crasher.path) / f"error-{crasher.id}.svg" if crasher and crasher.path else None
    data |= show_place(output, saved.place, plot)
    known = "Not among the known crashers."
    if saved.known_as:
        known = f"Already known: {saved.known_as.path}. {history_in_words(saved.known_as)}"
    data["similar"] = [{"path": str(each.path), "title": each.finding.title, **history(each)} for each in saved.related]
    related = [f"Related: {each.finding.title} ({each.path})" for each in saved.related[:_RELATED_SHOWN]]
    for line in (size, *data["notes"], known, *related):
        output.say(f"  {line}")
    return data


def history(known: Crasher) -> dict[str, str | None]:
    ranges = known.record.ranges
    return {"upstream": known.record.upstream, "fixed_in": ranges[-1]["fixed_in"] if ranges else None}


def history_in_words(known: Crasher) -> str:
    upstream = f"Upstream: {known.record.upstream}" if known.record.upstream else "No upstream report is known."
    return " ".join([*(each["summary"] for each in known.record.ranges), upstream])
