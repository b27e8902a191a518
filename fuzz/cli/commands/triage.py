"""`ortfuzz triage`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ortfuzz.fuzz.bisect.probe import Probe
from ortfuzz.fuzz.bisect.scope import Scope
from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.opening import open_build, open_model, reducer_jobs, requested
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.cli.ranges import over_builds
from ortfuzz.fuzz.cli.triaging import history, history_in_words, run_triage, show_triage
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.files import write_atomically
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.fuzz.store.store import Store, shipped_records
from ortfuzz.fuzz.triage.log_reading import read_log, read_text
from ortfuzz.fuzz.triage.triage import Triage
from ortfuzz.generators.attributes import applied, python_source


def triage(
    model: Annotated[
        Path | None, typer.Argument(metavar="MODEL", help="A model file, or a folder or zip that holds one.")
    ] = None,
    inputs: o.Inputs = None,
    out: o.Out = o.STORE,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A pasted ORT log or traceback; enough without a model.")
    ] = None,
    and_bisect: Annotated[bool, typer.Option("--bisect", help="Also find the releases that have each bug.")] = False,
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
    if model is None:
        if log is None:
            raise BadInput("give a model, a --log, or both")
        from_log = _explain_log(output, open_build(output, ort, cuda), log, store)
        output.result({"findings": from_log["matches"], "log": from_log})
        return 1 if any(from_log.values()) else 2
    with open_model(
        output, model, inputs, shape, session_option, provider_option, free_dimension, state, runs=runs
    ) as subject:
        runtime = open_build(output, ort, cuda, named=requested(provider, subject.crasher, processor), subject=subject)
        from_log = _explain_log(output, runtime, log, store) if log else {}
        limits, suspects = subject.limits(timeout, memory), from_log.get("optimizers", ())
        result = run_triage(
            runtime, subject, store, limits, jobs=jobs, seconds=time, spent=output.clock.seconds, suspects=suspects
        )
    data = {**show_triage(output, runtime, result), "workaround": _workaround(output, result), "log": from_log or None}
    data["rewrite"] = _rewrite(output, result, store)
    for saved, finding in zip(result.bugs, data["findings"], strict=True):
        if and_bisect and saved.crasher:
            probe = Probe(saved.crasher.case, str(cuda), Limits(), saved.crasher, named=runtime.named)
            finding["ranges"] = over_builds(output, probe, Scope(jobs=reducer_jobs(jobs)))[1]["ranges"]
            data.setdefault("ranges", finding["ranges"])
    output.result(data)
    return min(result.diagnosis.fault.exit_status, 2)


def _rewrite(output: Output, result: Triage, store: Store) -> dict[str, Any] | None:
    """It has the user's weights, so it stays out of the crasher's own folder, which is made to be posted."""
    first = next((each.crasher for each in result.bugs if each.crasher), None)
    if not (result.rewrite and first):
        return None
    path = store.root / f"rewritten-{first.id}.onnx"
    with store.writing():
        write_atomically(path, result.rewrite.case.serialized)
    output.say(f"A rewrite of your model avoids it, and is verified: {path}", "bold")
    for change in result.rewrite.changes:
        output.say(f"  {change}")
    return {"path": str(path), "changes": list(result.rewrite.changes), "verified": True}


def _workaround(output: Output, result: Triage) -> dict[str, Any] | None:
    workaround, settings = result.workaround, result.workaround.settings
    if not workaround:
        if result.bugs and not result.rewrite:
            output.say("No workaround is known: no optimizer is to blame, and no option for threads or memory helps.")
        return None
    output.say(f"Workaround, {'verified' if workaround.verified else 'NOT verified'} on the original model:", "bold")
    for name, value in applied(settings.attributes).items():
        output.say(f"  session_options.{name} = {python_source(value)}")
    if settings.disabled:
        output.say(f"  onnxruntime.InferenceSession(..., disabled_optimizers={list(settings.disabled)!r})")
    if not workaround.verified:
        output.say(f"  {workaround.outcome[:1500]}")
    return {
        "disabled_optimizers": list(settings.disabled),
        "session_options": dict(settings.attributes),
        "verified": workaround.verified,
        "outcome": workaround.outcome,
    }


def _explain_log(output: Output, runtime: Runtime, path: Path, store: Store) -> dict[str, Any]:
    # In a checkout, the catalogue is the store too.
    known = list({each.id: each for each in [*reversed(shipped_records()), *store.read().all]}.values())
    reading = read_log(read_text(path), runtime.transformer_order, known)
    if reading.optimizers:
        output.say(
            f"The log points to {' or '.join(reading.optimizers)}: {reading.reason}. Only the model can prove it."
        )
    else:
        output.say(
            "The log names no optimizer. Log the failing load again with log_severity_level = 0, or give the model."
        )
    for crasher in reading.matches:
        output.say(f"  matches {crasher.path}: {crasher.finding.title}. {history_in_words(crasher)}")
    matches = [{**crasher.summary(), **history(crasher)} for crasher in reading.matches]
    return {"optimizers": reading.optimizers, "matches": matches}
