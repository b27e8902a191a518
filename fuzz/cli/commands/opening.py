"""Turns the options that commands share into the things that they name."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ortfuzz.fuzz.cli.output import Output
    from ortfuzz.fuzz.harness.runtime import Runtime
    from ortfuzz.fuzz.triage.subject import Subject


def make_output(as_json: bool) -> "Output":
    from ortfuzz.fuzz.cli.output import Output

    return Output(as_json)


def open_build(
    output: "Output", ort: str | None, cuda: str, index_url: str | None = None, pre: bool = False
) -> "Runtime":
    from ortfuzz.fuzz.builds.index import Index
    from ortfuzz.fuzz.builds.resolve import resolve_build
    from ortfuzz.fuzz.harness.runtime import open_runtime

    runtime = open_runtime(resolve_build(ort, Index(index_url, pre)), str(cuda))
    output.note(runtime.summary())
    return runtime


@contextlib.contextmanager
def open_model(output: "Output", path: Path, inputs: Path | None, *options: list[str] | None) -> Iterator["Subject"]:
    """`options` are --shape, --session-option and --provider-option."""
    from ortfuzz.fuzz.triage.subject import Request, open_subject

    with open_subject(Request(path, inputs, *(each or [] for each in options))) as subject:
        for note in subject.notes:
            output.note(note)
        yield subject


def reducer_jobs(jobs: int | None) -> int:
    from ortfuzz.fuzz.campaign.pool import cores

    return jobs or min(cores(), 8)
