"""Words a gate's result: its verdict, and a comment for the pull request."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.files import write_output
from ortfuzz.fuzz.gate.costs import TIMED, UNSURE
from ortfuzz.fuzz.gate.lists import CHANGED, FIXED, HEADINGS, INTRODUCED
from ortfuzz.fuzz.report.templates import render
from ortfuzz.generators.printing import graph_text


def verdict(data: Mapping[str, Any]) -> tuple[int, str]:
    """With the exit status."""
    files, timed = data["files"], data.get("timed_cases", {})
    ran = sum(each["ran"] for each in files)
    if not data[INTRODUCED] and not (ran if files else data["valid_cases"]):
        return 125, "None of the changed code ran, so this says nothing of the change."
    said = [
        ", ".join(f"{len(data[each])} {each}" for each in (INTRODUCED, FIXED, CHANGED)),
        f", in {data['cases']:,} cases on both builds and {timed.get(TIMED, 0):,} timed ones. Seed {data['seed']}.",
    ]
    if files:
        said.append(f" {ran} of {len(files)} changed files ran.")
    if timed.get(UNSURE):
        said.append(f" Of {timed[UNSURE]} costs it could not tell.")
    if data["pending_sightings"]:
        said.append(f" There was no time for {data['pending_sightings']} more sightings.")
    return int(bool(data[INTRODUCED])), "".join(said)


def write_comment(path: Path, data: Mapping[str, Any], bugs: Mapping[str, Sequence[Bug]]) -> None:
    graphs = {heading: [graph_text(bug.case.model) for bug in own] for heading, own in bugs.items()}
    text = render(Path(__file__).with_name("comment.md.j2"), headings=HEADINGS, data=data, graphs=graphs)
    try:
        write_output(path, text.encode(errors="replace"))
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error
