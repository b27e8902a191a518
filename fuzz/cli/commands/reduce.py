"""`ortfuzz reduce`."""

import hashlib
from pathlib import Path
from typing import Annotated

import typer

from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.opening import open_build, open_model, requested
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.cli.signals import stopper
from ortfuzz.fuzz.cli.triaging import run_triage, show_triage
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.files import staged_folder
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.reduce import reducer, values
from ortfuzz.fuzz.reduce.problem import Problem, node_count
from ortfuzz.fuzz.store.npz import npz_bytes
from ortfuzz.fuzz.store.store import Store
from ortfuzz.fuzz.triage.interestingness import SameStatus
from ortfuzz.fuzz.triage.parts import MAX_WHOLE_BYTES, with_weights
from ortfuzz.fuzz.triage.subject import Subject
from ortfuzz.generators.printing import size_in_words


def reduce(
    model: o.Model,
    inputs: o.Inputs = None,
    out: o.Out = o.STORE,
    command: Annotated[
        str | None,
        typer.Option(
            "--check", metavar="COMMAND", help="Your own test, whose exit status each step must keep. {} is the model."
        ),
    ] = None,
    time: o.TimeLimit = None,
    jobs: o.Jobs = None,
    shape: o.Shapes = None,
    session_option: o.SessionOptions = None,
    provider_option: o.ProviderOptions = None,
    free_dimension: o.FreeDimensions = None,
    runs: o.Runs = None,
    state: o.State = None,
    ort: o.Ort = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    provider: o.Providers = None,
    processor: o.Processor = None,
    timeout: o.Timeout = None,
    memory: o.Memory = None,
    as_json: o.Json = False,
    config: o.Config = None,
) -> int:
    output, store = Output(as_json), Store(out)
    with open_model(
        output, model, inputs, shape, session_option, provider_option, free_dimension, state, runs=runs
    ) as subject:
        limits = subject.limits(timeout, memory)
        if command:
            if session_option or provider_option:
                output.note("session and provider options do not reach the command of --check")
            return _by_command(output, subject, command, out, limits, jobs=jobs or 1, seconds=time)
        runtime = open_build(output, ort, cuda, named=requested(provider, subject.crasher, processor), subject=subject)
        result = run_triage(
            runtime, subject, store, limits, jobs=jobs, seconds=time, spent=output.clock.seconds, limit=1
        )
    output.result(show_triage(output, runtime, result) | {"workaround": None})
    return min(result.diagnosis.fault.exit_status, 2)


def _by_command(
    output: Output, subject: Subject, command: str, out: Path, limits: Limits, *, jobs: int, seconds: float | None
) -> int:
    case = with_weights(subject, subject.case, MAX_WHOLE_BYTES) if subject.case.path else subject.case
    if case is None:
        raise BadInput("--check needs a model whose weights fit in one file of 1.5 GiB")
    test = SameStatus(command, case, limits.seconds)
    output.note(
        f"on the original, the command {'times out' if test.status is None else f'exits with {test.status}'}; "
        "each step keeps that"
    )
    with stopper(seconds, output.clock.seconds) as should_stop:
        reduction = reducer.reduce(Problem(case, [test] * jobs, values.observe, should_stop), private=True)
    best = reduction.case
    folder = out / f"reduced-{hashlib.sha256(best.serialized).hexdigest()[:8]}"
    with Store(out).writing():
        if not folder.exists():
            with staged_folder(folder) as staging:
                (staging / "model.onnx").write_bytes(best.serialized)
                (staging / "inputs.npz").write_bytes(npz_bytes(best.feeds or {}))
    nodes, size = node_count(best), len(best.serialized)
    for line in [f"{folder}: {size_in_words(nodes, size)}", *reduction.notes]:
        output.say(line)
    output.result({"findings": [], "path": str(folder), "nodes": nodes, "bytes": size, "notes": reduction.notes})
    return 1
