"""Turns the options that commands share into the things that they name."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from ortfuzz.fuzz.builds.emulation import NATIVE
from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.campaign.pool import cores
from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.harness.runtime import Runtime, open_runtime
from ortfuzz.fuzz.harness.vetting import vet
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.fuzz.providers.provider import Named
from ortfuzz.fuzz.triage.subject import Request, Subject, open_subject
from ortfuzz.oracles.outcome import HOST


def requested(provider: Sequence[str] | None, bug: Bug | None = None, processor: str | None = None) -> list[Named]:
    """What --provider and --processor name. A crasher brings its own, but for the two providers that need no naming."""
    own = [bug.finding.symptom.target.provider] if bug else []
    own = [name for name in own if name not in (HOST, CUDA.name)]
    processor = processor or (bug.record.emulated if bug else None)
    on_host = [Named(HOST, processor=processor)] if processor and processor != NATIVE else []
    return [*map(Named.parse, [*own, *(provider or ())]), *on_host]


def open_build(
    output: Output,
    ort: str | None,
    cuda: str,
    index_url: str | None = None,
    pre: bool = False,
    *,
    named: Sequence[Named] = (),
    subject: Subject | None = None,
) -> Runtime:
    """Raises BadInput if the build lacks an option that was typed for the `subject`."""
    with output.clock.paused():
        build = resolve_build(ort or ("cpu" if any(each.processor for each in named) else None), Index(index_url, pre))
    runtime = open_runtime(build, str(cuda), named)
    output.note(runtime.summary())
    if subject:
        vet(subject.typed, runtime)
    return runtime


@contextlib.contextmanager
def open_model(
    output: Output, path: Path, inputs: Path | None, *options: list[str] | None, runs: int | None = None
) -> Iterator[Subject]:
    """`options` are --shape, --session-option, --provider-option, --free-dimension and --state."""
    shapes, session, provider, dimensions, state = (each or [] for each in options)
    with open_subject(Request(path, inputs, shapes, session, provider, dimensions, state, runs)) as subject:
        for note in subject.notes:
            output.note(note)
        yield subject


def reducer_jobs(jobs: int | None) -> int:
    return jobs or min(cores(), 8)
