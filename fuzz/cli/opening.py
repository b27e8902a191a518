"""Turns the options that commands share into the things that they name."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.campaign.pool import cores
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.harness.runtime import Runtime, open_runtime
from ortfuzz.fuzz.triage.subject import Request, Subject, open_subject


def open_build(output: Output, ort: str | None, cuda: str, index_url: str | None = None, pre: bool = False) -> Runtime:
    with output.clock.paused():
        build = resolve_build(ort, Index(index_url, pre))
    runtime = open_runtime(build, str(cuda))
    output.note(runtime.summary())
    return runtime


@contextlib.contextmanager
def open_model(output: Output, path: Path, inputs: Path | None, *options: list[str] | None) -> Iterator[Subject]:
    """`options` are --shape, --session-option and --provider-option."""
    with open_subject(Request(path, inputs, *(each or [] for each in options))) as subject:
        for note in subject.notes:
            output.note(note)
        yield subject


def reducer_jobs(jobs: int | None) -> int:
    return jobs or min(cores(), 8)
