"""`ortfuzz triage`."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ortfuzz.fuzz.bisect.probe import Probe
from ortfuzz.fuzz.bug import summary
from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.commands.bisect import Scope, over_builds
from ortfuzz.fuzz.cli.opening import open_build, open_model, reducer_jobs, requested
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.cli.places import show_place
from ortfuzz.fuzz.cli.signals import stopper
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.fuzz.reduce.problem import node_count
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.store import Store, shipped_records
from ortfuzz.fuzz.triage.log_reading import read_log, read_text
from ortfuzz.fuzz.triage.subject import Subject
from ortfuzz.fuzz.triage.triage import MAX_BUGS, Saved, Triage
from ortfuzz.oracles.optimizers import anchors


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
    ort: o.Ort = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    provider: o.Providers = None,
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
    with open_model(output, model, inputs, shape, session_option, provider_option) as subject:
        runtime = open_build(output, ort, cuda, named=requested(provider, subject.crasher))
        from_log = _explain_log(output, runtime, log, store) if log else {}
        limits, suspects = subject.limits(timeout, memory), from_log.get("optimizers", ())
        result = triaged(
            runtime, subject, store, limits, jobs=jobs, seconds=time, spent=output.clock.seconds, suspects=suspects
        )
    data = {**shown(output, runtime, result), "workaround": _workaround(output, result), "log": from_log or None}
    for saved, finding in zip(result.bugs, data["findings"], strict=True):
        if and_bisect and saved.crasher:
            probe = Probe(saved.crasher.case, str(cuda), Limits(), saved.crasher, named=runtime.named)
            finding["ranges"] = over_builds(output, probe, Scope(jobs=reducer_jobs(jobs)))[1]["ranges"]
            data.setdefault("ranges", finding["ranges"])
    output.result(data)
    return min(result.diagnosis.fault.exit_status, 2)


def triaged(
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


def shown(output: Output, runtime: Runtime, result: Triage) -> dict[str, Any]:
    """Print it for people, and return it for `--json`."""
    if result.diagnosis.grid:
        output.grid(result.diagnosis.grid, runtime.cuda)
    data = {"build": runtime.name, "cuda": runtime.cuda, "device": runtime.device, **result.diagnosis.summary()}
    data["findings"] = [_show_bug(output, runtime, each) for each in result.bugs]
    data["also_found"] = [_show_bug(output, runtime, each, "Also met on the way: ") for each in result.side_bugs]
    output.verdict(data)
    return data


def _workaround(output: Output, result: Triage) -> dict[str, Any] | None:
    if not result.disabled:
        if result.bugs:
            output.say("No workaround is known: no optimizer that can be disabled is to blame.")
        return None
    output.say(
        f"Workaround, {'verified' if result.workaround_verified else 'NOT verified'} on the original model:", "bold"
    )
    output.say(f"  onnxruntime.InferenceSession(..., disabled_optimizers={list(result.disabled)!r})")
    return {"disabled_optimizers": list(result.disabled), "verified": result.workaround_verified}


def _show_bug(output: Output, runtime: Runtime, saved: Saved, prefix: str = "") -> dict[str, Any]:
    crasher, data = saved.crasher, summary(saved.finding, runtime.cuda)
    data |= {"known": saved.known_as is not None, "known_as": None, "upstream": None, "fixed_in": None, "notes": []}
    if saved.known_as:
        data |= {"known_as": str(saved.known_as.path), **_history(saved.known_as)}
    size = "no repro is saved: it could not be brought into memory"
    if crasher:
        data |= {"id": crasher.id, "path": str(crasher.path), "notes": crasher.record.notes}
        data |= {"nodes": node_count(crasher.case), "bytes": len(crasher.case.serialized)}
        size = f"{data['nodes']} nodes, {data['bytes']} bytes"
    output.finding({**data, "title": prefix + data["title"]})
    plot = crasher.path.parent / f"error-{crasher.id}.svg" if crasher and crasher.path else None
    data |= show_place(output, saved.place, plot)
    known = "Not among the known crashers."
    if saved.known_as:
        known = f"Already known: {saved.known_as.path}. {_history_in_words(saved.known_as)}"
    data["similar"] = [
        {"path": str(each.path), "title": each.finding.title, **_history(each)} for each in saved.similar
    ]
    similar = (f"It may be this one: {each.finding.title}. {_history_in_words(each)}" for each in saved.similar)
    for line in (size, *data["notes"], known, *similar):
        output.say(f"  {line}")
    return data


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
        output.say(f"  matches {crasher.path}: {crasher.finding.title}. {_history_in_words(crasher)}")
    matches = [{**crasher.summary(), **_history(crasher)} for crasher in reading.matches]
    return {"optimizers": reading.optimizers, "matches": matches}


def _history(known: Crasher) -> dict[str, str | None]:
    ranges = known.record.ranges
    return {"upstream": known.record.upstream, "fixed_in": ranges[-1]["fixed_in"] if ranges else None}


def _history_in_words(known: Crasher) -> str:
    upstream = f"Upstream: {known.record.upstream}" if known.record.upstream else "No upstream report is known."
    return " ".join([*(each["summary"] for each in known.record.ranges), upstream])
