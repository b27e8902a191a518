"""`ortfuzz compare`."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from ortfuzz.fuzz.cli import options as o
from ortfuzz.fuzz.cli.comparisons import show_comparison
from ortfuzz.fuzz.cli.costs import show_costs
from ortfuzz.fuzz.cli.opening import open_build, open_model, requested
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.vetting import vet
from ortfuzz.fuzz.investigate import comparison
from ortfuzz.fuzz.investigate.comparison import NEW, OLD, Comparison, Side
from ortfuzz.fuzz.investigate.diagnosis import diagnose
from ortfuzz.fuzz.investigate.investigator import Investigator
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.case import Case
from ortfuzz.oracles.declarations import is_absent
from ortfuzz.oracles.outcome import HOST


def compare(
    model: o.Model,
    inputs: o.Inputs = None,
    ort: o.Ort = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="BUILD", help="The build to set it against. The default is the same one.")
    ] = None,
    provider: Annotated[str, typer.Option(metavar="NAME[=LIBRARY]", help="The provider to run on.")] = HOST,
    baseline_provider: Annotated[
        str | None,
        typer.Option(
            metavar="NAME[=LIBRARY]", help="That of the other side: by default the same, or without --baseline the CPU."
        ),
    ] = None,
    processor: o.Processor = None,
    baseline_processor: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="That of the other side: by default the same, or without --baseline native."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A store for the plot, and for a repro if one side is wrong.")
    ] = None,
    cost: Annotated[
        bool, typer.Option("--cost", help="A sure change in time or memory is a finding, as one in the outputs is.")
    ] = False,
    shape: o.Shapes = None,
    session_option: o.SessionOptions = None,
    provider_option: o.ProviderOptions = None,
    free_dimension: o.FreeDimensions = None,
    runs: o.Runs = None,
    state: o.State = None,
    cuda: o.Cuda = o.CudaMode.AUTO,
    timeout: o.Timeout = None,
    memory: o.Memory = None,
    index_url: o.IndexUrl = None,
    pre: o.Pre = False,
    as_json: o.Json = False,
    config: o.Config = None,
) -> int:
    output, store = Output(as_json), Store(out) if out else None
    named = requested([provider, baseline_provider or (provider if baseline else HOST)])
    providers = [each.name for each in named]
    processors = processor, baseline_processor or (processor if baseline else None)
    ours, theirs = ([each, *requested((), processor=on)] for each, on in zip(named, processors, strict=True))
    is_apart = bool(baseline) or ours[1:] != theirs[1:]
    if not is_apart and providers[0] == providers[1]:
        raise BadInput("there is nothing to compare: give a --baseline, a --processor, or a --provider besides the CPU")
    if cost and any(processors):
        raise BadInput("--cost cannot go with --processor: time under emulation says nothing")
    with open_model(
        output, model, inputs, shape, session_option, provider_option, free_dimension, state, runs=runs
    ) as subject:
        cases, limits = subject.cases_to_run(), subject.limits(timeout, memory)
        ort = ort or ("cpu" if any(processors) else None)
        newer = open_build(output, ort, cuda, index_url, pre, named=ours if is_apart else ours + theirs)
        older = open_build(output, baseline or ort, cuda, index_url, pre, named=theirs) if is_apart else newer
        vet(subject.typed, newer, older)
        with Examiner(newer, limits) as first, Examiner(older, limits) as second:
            sides = {NEW: Side(first, providers[0]), OLD: Side(second, providers[1])}
            if idle := next((side for side in sides.values() if side.is_idle(subject.case)), None):
                raise BadInput(f"they cannot be compared: {idle.name} got no node of the model")
            later = subject.runs.unrolled(second, next(iter(cases.values()))).cases
            numbers = {f"run {number}": number for number in later}
            cases |= {name: later[number] for name, number in numbers.items()}
            data_set, result = _first_to_differ(output, cases, sides, cases.keys() if subject.invented else numbers)
            if later and (result.differing or result.failed):
                output.say(f"They part at run {numbers.get(data_set, 1)}.")
            names = {key: side.name for key, side in sides.items()}
            data = show_comparison(output, result, names, out and out / "divergence.svg")
            for (key, bug), finding in zip(result.bugs.items(), data["findings"], strict=True):
                investigator = Investigator([sides[key].examiner])
                if store and (shrunk := investigator.shrink(bug, private=subject.is_private)):
                    stored = store.add([shrunk])[0][0]
                    finding |= {"id": stored.id, "path": str(stored.path)}
                    output.say(f"Its repro is {stored.path}")
            costs = show_costs(output, cases[data_set], sides, judge=cost, store=store, private=subject.is_private)
    data |= {"cost": costs["cost"], "findings": data["findings"] + costs["findings"]}
    if costs["findings"]:
        titles = "; ".join(each["title"] for each in costs["findings"])
        data |= {"agree": False, "verdict": f"{data['verdict']} They differ in cost: {titles}."}
        output.say()
        output.say("They differ in cost.", "bold")
    run = numbers.get(data_set, 1) if result.differing or result.failed else None
    output.result({"build": newer.name, "baseline": older.name, "data_set": data_set, "run": run, **data})
    return 0 if data["agree"] else 1


def _first_to_differ(
    output: Output, cases: dict[str, Case], sides: dict[str, Side], invented: Collection[str]
) -> tuple[str, Comparison]:
    """Or else the first data set of all. Raises BadInput if that cannot be compared."""
    agreeing: dict[str, Comparison] = {}
    for name, case in cases.items():
        output.note(f"comparing on {name}")
        result = comparison.compare(case, sides[NEW], sides[OLD])
        if reason := _why_not(result, sides):
            if not (name in invented and agreeing):
                raise BadInput(f"they cannot be compared: {reason}")
            output.note(f"these invented inputs do not suit it: {reason}")
        elif result.differing or result.failed:
            _blame_failure(result, case, sides, invented=name in invented)
            return name, result
        else:
            agreeing[name] = result
    return next(iter(agreeing.items()))


def _why_not(result: Comparison, sides: dict[str, Side]) -> str:
    for key, outcome in result.failed.items():
        if len(result.failed) == len(sides) or is_absent(outcome.message):
            return f"{sides[key].name} does not run the model: {outcome.message}"
    return "every output is random" if not result.failed and len(result.random) == len(result.errors) else ""


def _blame_failure(result: Comparison, case: Case, sides: dict[str, Side], *, invented: bool) -> None:
    for key in result.failed:
        bugs = diagnose(Investigator([sides[key].examiner]), case, invented=invented).bugs
        if bug := next((each for each in bugs if each.finding.symptom.target.provider == sides[key].provider), None):
            result.bugs, result.right = {key: bug}, OLD if key == NEW else NEW
