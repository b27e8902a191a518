"""What `check`, `reduce` and `triage` do."""

import contextlib
import hashlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.cli.signals import stopping_on_signals
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.examine.examiner import Examiner, Verdict
from ortfuzz.fuzz.examine.recheck import Result, recheck_crasher
from ortfuzz.fuzz.examine.sanitizer import sanitize
from ortfuzz.fuzz.files import staged_folder
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.fuzz.reduce import values
from ortfuzz.fuzz.reduce.command_test import SameStatus
from ortfuzz.fuzz.reduce.problem import Problem, node_count
from ortfuzz.fuzz.reduce.reducer import reduce
from ortfuzz.fuzz.store.crasher import Crasher, summary
from ortfuzz.fuzz.store.npz import npz_bytes
from ortfuzz.fuzz.store.store import Store, shipped_corpus
from ortfuzz.fuzz.triage.diagnosis import Fault, diagnose
from ortfuzz.fuzz.triage.log_reading import LogReading, read_log, read_text
from ortfuzz.fuzz.triage.parts import with_weights
from ortfuzz.fuzz.triage.subject import Subject
from ortfuzz.fuzz.triage.triage import Bug, Investigation, Triage
from ortfuzz.oracles.optimizers import anchors


def _context(runtime: Runtime) -> dict[str, Any]:
    return {"build": runtime.name, "cuda": runtime.cuda, "device": runtime.device}


def check(output: Output, runtime: Runtime, subject: Subject, limits: Limits, *, sanitized: bool) -> int:
    with Examiner(runtime, limits) as examiner:
        if subject.crasher:
            fault, result = _check_crasher(output, examiner, subject, subject.crasher)
        else:
            diagnosis = diagnose(examiner, subject.case, invented=subject.invented)
            output.grid(diagnosis.grid, runtime.cuda)
            findings = [summary(finding, runtime.cuda) for finding in diagnosis.findings]
            fault, result = (
                diagnosis.fault,
                {"verdict": diagnosis.verdict, "grid": diagnosis.grid, "findings": findings},
            )
    if sanitized and (finding := sanitize(runtime, subject.case, limits)):
        fault, result["verdict"] = Fault.ORT, "compute-sanitizer found an error."
        result["findings"].append(summary(finding, runtime.cuda))
    elif sanitized:
        output.note("compute-sanitizer found no error")
    for each in result["findings"]:
        output.finding(each)
    output.say()
    output.say(result["verdict"][:900])
    output.result({**_context(runtime), "fault": fault.value, **result})
    return fault.exit_status


def _check_crasher(
    output: Output, examiner: Examiner, subject: Subject, crasher: Crasher
) -> tuple[Fault, dict[str, Any]]:
    runtime, record = examiner.runtime, crasher.record
    answer = recheck_crasher(examiner, replace(crasher, case=subject.case))
    shows = answer.result is Result.SAME
    if shows and runtime.cuda == "gpu" and record.cuda == "dry" and crasher.path:
        Store(crasher.path.absolute().parent).update(crasher.path, lambda stored: stored.confirm(runtime.device))
        output.note(f"the crasher is now marked as confirmed on {runtime.device}")
    seen = replace(crasher.finding, symptom=answer.symptom) if shows and answer.symptom else None
    findings = [{**summary(seen, runtime.cuda), "id": crasher.id, "path": str(crasher.path)}] if seen else []
    fault = {Verdict.YES: Fault.ORT, Verdict.NO: Fault.NONE, Verdict.UNKNOWN: Fault.UNKNOWN}[answer.result.verdict]
    verdict = f"{runtime.name}: {answer.result}" + (f" ({answer.detail})" if answer.detail and not shows else "")
    return fault, {"verdict": verdict, "result": answer.result.value, "findings": findings}


@contextlib.contextmanager
def _stopper(seconds: float | None) -> Iterator[Callable[[], bool]]:
    """Says when to stop: after `seconds`, or on Ctrl-C. A second Ctrl-C ends the program at once."""
    deadline = [time.monotonic() + (math.inf if seconds is None else seconds)]

    def stop() -> None:
        if deadline[0] == -math.inf:
            raise KeyboardInterrupt
        deadline[0] = -math.inf

    with stopping_on_signals(stop):
        yield lambda: time.monotonic() >= deadline[0]


def investigate(
    runtime: Runtime,
    subject: Subject,
    store: Store,
    limits: Limits,
    *,
    jobs: int,
    seconds: float | None,
    reading: LogReading | None = None,
    limit: int = 8,
) -> Triage:
    favoured = frozenset(op for name in (reading.optimizers if reading else ()) for op in anchors(name))
    with contextlib.ExitStack() as stack:
        examiners = [stack.enter_context(Examiner(runtime, limits, slot)) for slot in range(jobs)]
        should_stop = stack.enter_context(_stopper(seconds))
        return Investigation(subject, examiners, store, should_stop).triage(favoured, limit=limit)


def show_triage(output: Output, runtime: Runtime, result: Triage, *, workaround: bool = True) -> dict[str, Any]:
    """Print it for people, and return it for `--json`."""
    if result.diagnosis.grid:
        output.grid(result.diagnosis.grid, runtime.cuda)
    findings, others = (
        [_show_bug(output, runtime, bug, side) for bug in bugs]
        for bugs, side in ((result.bugs, False), (result.side_bugs, True))
    )
    output.say()
    output.say(result.diagnosis.verdict[:900])
    remedy = None
    if workaround and result.disabled:
        remedy = {"disabled_optimizers": list(result.disabled), "verified": result.workaround_verified}
        output.say(
            f"Workaround, {'verified' if result.workaround_verified else 'NOT verified'} on the original model:", "bold"
        )
        output.say(f"  onnxruntime.InferenceSession(..., disabled_optimizers={list(result.disabled)!r})")
    elif workaround and result.bugs:
        output.say("No workaround is known: no optimizer that can be disabled is to blame.")
    verdict = {
        "fault": result.diagnosis.fault.value,
        "verdict": result.diagnosis.verdict,
        "grid": result.diagnosis.grid,
    }
    return {**_context(runtime), **verdict, "findings": findings, "also_found": others, "workaround": remedy}


def _show_bug(output: Output, runtime: Runtime, bug: Bug, side: bool) -> dict[str, Any]:
    shown = summary(bug.finding, runtime.cuda)
    if bug.saved:
        case = bug.saved.case
        shown |= {
            "id": bug.saved.id,
            "path": str(bug.saved.path),
            "nodes": node_count(case),
            "bytes": len(case.serialized),
        }
    shown |= {
        "known": bug.known_as is not None,
        "known_as": bug.known_as,
        "notes": bug.saved.record.notes if bug.saved else [],
    }
    output.finding({**shown, "title": f"Also met on the way: {shown['title']}"} if side else shown)
    output.say(
        f"  {shown['nodes']} nodes, {shown['bytes']} bytes"
        if bug.saved
        else "  no repro is saved: it could not be brought into memory"
    )
    for note in [
        *shown["notes"],
        f"Already known: {bug.known_as}" if bug.known_as else "Not among the known crashers.",
    ]:
        output.say(f"  {note}")
    return shown


def explain_log(output: Output, runtime: Runtime, path: Path, store: Store) -> tuple[LogReading, dict[str, Any]]:
    reading = read_log(read_text(path), runtime.transformer_order, [*store.crashers(), *shipped_corpus()])
    if reading.optimizers:
        output.say(
            f"The log points to {' or '.join(reading.optimizers)}: {reading.reason}. Only the model can prove it."
        )
    else:
        output.say(
            "The log names no optimizer. Log the failing load again with log_severity_level = 0, or give the model."
        )
    for crasher in reading.matches:
        output.say(f"  matches {crasher.path}: {crasher.finding.title}")
    return reading, {"optimizers": reading.optimizers, "matches": [crasher.summary() for crasher in reading.matches]}


def reduce_by_command(
    output: Output, subject: Subject, command: str, out: Path, limits: Limits, *, jobs: int, seconds: float | None
) -> int:
    case = with_weights(subject, subject.case, 3 << 29) if subject.case.path else subject.case
    if case is None:
        raise BadInput("--check needs a model whose weights fit in one file of 1.5 GiB")
    test = SameStatus(command, case, limits.seconds)
    output.note(
        f"on the original, the command {'times out' if test.status is None else f'exits with {test.status}'}; "
        "each step keeps that"
    )
    with _stopper(seconds) as should_stop:
        reduction = reduce(Problem(case, [test] * jobs, values.observe, should_stop), private=True)
    best = reduction.case
    folder = out / f"reduced-{hashlib.sha256(best.serialized).hexdigest()[:8]}"
    with Store(out).writing():
        if not folder.exists():
            with staged_folder(folder) as staging:
                (staging / "model.onnx").write_bytes(best.serialized)
                (staging / "inputs.npz").write_bytes(npz_bytes(best.feeds or {}))
    for line in [f"{folder}: {node_count(best)} nodes, {len(best.serialized)} bytes", *reduction.notes]:
        output.say(line)
    output.result(
        {
            "findings": [],
            "path": str(folder),
            "nodes": node_count(best),
            "bytes": len(best.serialized),
            "notes": reduction.notes,
        }
    )
    return 1
