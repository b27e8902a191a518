"""`ortfuzz check`."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.opening import open_build, open_model, requested
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.cli.places import show_place
from ortfuzz.fuzz.errors import OrtfuzzError, UnusableBuild
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.diagnosis import Fault
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.investigate.recheck import recheck
from ortfuzz.fuzz.investigate.sanitizer import sanitize
from ortfuzz.fuzz.regions.place import Place
from ortfuzz.fuzz.report.summary import summary
from ortfuzz.fuzz.store.store import Store
from ortfuzz.fuzz.triage.data_sets import diagnose_each
from ortfuzz.fuzz.triage.subject import Subject
from ortfuzz.oracles.outcome import Verdict


def check(
    model: o.Model,
    inputs: o.Inputs = None,
    sanitized: Annotated[
        bool, typer.Option("--sanitize", help="Also run it under compute-sanitizer, on a real GPU.")
    ] = False,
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
    index_url: o.IndexUrl = None,
    pre: o.Pre = False,
    as_json: o.Json = False,
    config: o.Config = None,
) -> int:
    output = Output(as_json)
    with open_model(
        output, model, inputs, shape, session_option, provider_option, free_dimension, state, runs=runs
    ) as subject:
        try:
            named = requested(provider, subject.crasher, processor)
            runtime = open_build(output, ort, cuda, index_url, pre, named=named, subject=subject)
        except UnusableBuild as error:
            output.say(f"This build is unusable, so it can't tell: {error}")
            output.result({"fault": "unknown", "verdict": str(error), "error": str(error), "findings": []})
            return 125
        limits = subject.limits(timeout, memory)
        with Examiner(runtime, limits) as examiner:
            if subject.crasher:
                result, places = _of_crasher(output, examiner, subject), dict[str, Place]()
            else:
                result, places = _of_model(output, examiner, subject)
        if sanitized and (finding := sanitize(runtime, subject.case, limits)):
            result |= {"fault": Fault.ORT.value, "verdict": "compute-sanitizer found an error."}
            result["findings"].append(summary(finding, runtime.cuda))
        elif sanitized:
            output.note("compute-sanitizer found no error")
    for each in result["findings"]:
        output.finding(each)
        each |= show_place(output, places.get(each["id"]))
    output.verdict(result)
    output.result({"build": runtime.name, "cuda": runtime.cuda, "device": runtime.device, **result})
    return Fault(result["fault"]).exit_status


def _of_model(output: Output, examiner: Examiner, subject: Subject) -> tuple[dict[str, Any], dict[str, Place]]:
    diagnosis, data_sets = diagnose_each(Investigator([examiner]), subject)
    output.grid(diagnosis.grid, examiner.runtime.cuda)
    for name, each in data_sets.items() if len(data_sets) > 1 or subject.invented else ():
        output.say(f"{name}: {each.verdict[:300]}")
    return {
        **diagnosis.summary(),
        "data_sets": {name: {"fault": each.fault.value, "verdict": each.verdict} for name, each in data_sets.items()},
        "findings": [summary(bug.finding, bug.record.cuda) for bug in diagnosis.bugs],
    }, diagnosis.places


def _of_crasher(output: Output, examiner: Examiner, subject: Subject) -> dict[str, Any]:
    runtime, crasher = examiner.runtime, subject.crasher
    assert crasher and crasher.path
    answer = recheck(examiner, replace(crasher, case=subject.case))
    shows = answer.verdict is Verdict.FAILS
    if shows and runtime.on_gpu and crasher.record.cuda == "dry":
        try:
            Store.holding(crasher.path).update(crasher.path, lambda stored: stored.confirm(runtime.device))
            output.note(f"the crasher is now marked as confirmed on {runtime.device}")
        except OrtfuzzError as error:
            output.note(f"the crasher is not marked as confirmed: {error}")
    seen = replace(crasher.finding, symptom=answer.symptom) if shows and answer.symptom else None
    findings = [{**summary(seen, runtime.cuda), "id": crasher.id, "path": str(crasher.path)}] if seen else []
    verdict = f"{runtime.name}: {answer.result}" + (f" ({answer.detail})" if answer.detail and not shows else "")
    return {"fault": Fault.of(answer.verdict).value, "verdict": verdict, "result": answer.result, "findings": findings}
