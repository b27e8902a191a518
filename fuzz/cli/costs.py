"""Tells the user what a model costs on two sides, and which nodes account for a difference."""

import math
from typing import Any

from ortfuzz.fuzz.cause.bug import Bug
from ortfuzz.fuzz.cli.output import Output
from ortfuzz.fuzz.cost.excess import Excess, between
from ortfuzz.fuzz.cost.weighing import FOR_A_MODEL, Measure, Ruling, Trial, Weighing, weigh
from ortfuzz.fuzz.investigate.comparison import NEW, OLD, Side
from ortfuzz.fuzz.report.summary import summary
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.case import Case
from ortfuzz.oracles.outcome import Target

_GLANCE_SECONDS, _REDUCING_SECONDS = 2, 30
_NAMES = {Measure.LOAD: "load time", Measure.RUN: "run time", Measure.MEMORY: "peak memory"}


def show_costs(
    output: Output, case: Case, sides: dict[str, Side], *, judge: bool, store: Store | None, private: bool
) -> dict[str, Any]:
    """Print them for people, and return them for `--json`. Only if it is to `judge` does a change make a finding."""
    for side in sides.values():
        if not side.examiner.runs_kernels(Target(side.provider, "")):
            return _unmeasured(output, f"the kernels of {side.name} do not run here")
    if any(each.examiner.runtime.build.emulator for each in sides.values()):
        return _unmeasured(output, "a processor is emulated")
    ours, theirs = (Trial(each.examiner.harness, case, Target(each.provider, "all")) for each in sides.values())
    weighing = weigh(ours, theirs, FOR_A_MODEL, seconds=math.inf if judge else _GLANCE_SECONDS)
    if not weighing.rounds:
        return _unmeasured(output, "the model does not run on both sides")
    output.table(("", sides[NEW].name, sides[OLD].name, "ratio", ""), (_row(weighing, each) for each in Measure))
    cost, findings = {each.value: {**weighing.summary(each), "nodes": []} for each in Measure}, []
    for measure in weighing.telling():
        key, other = (NEW, OLD) if weighing.ratio(measure) > 1 else (OLD, NEW)
        providers = sides[key].provider, sides[other].provider
        excess = between(sides[key].examiner, sides[other].examiner, providers, measure, FOR_A_MODEL)
        cost[measure]["nodes"] = _show_nodes(output, excess, case, (key, other))
        if judge and weighing.ruling(measure) in (Ruling.MORE, Ruling.LESS):
            own = weighing if key == NEW else weighing.swapped()
            shrunk = store and not case.path and excess.shrunk(case, own, _REDUCING_SECONDS, private=private)
            finding = _finding(output, excess.bug(case, own), store, shrunk or None)
            findings.append({**finding, "side": key, "nodes": cost[measure]["nodes"], "place": _place(cost[measure])})
    return {"cost": cost, "findings": findings}


def _unmeasured(output: Output, why: str) -> dict[str, Any]:
    output.say(f"Costs are not measured: {why}.")
    return {"cost": None, "findings": []}


def _row(weighing: Weighing, measure: Measure) -> tuple[str, ...]:
    amounts = map(measure.spelled, weighing.least(measure))
    ratio = weighing.summary(measure)["ratio"]
    return _NAMES[measure], *amounts, f"{ratio:.3g}" if ratio else "", weighing.ruling(measure)


def _show_nodes(output: Output, excess: Excess, case: Case, keys: tuple[str, str]) -> list[dict[str, Any]]:
    shares, unit = excess.shares(case), Measure.MEMORY if excess.measure is Measure.MEMORY else Measure.RUN
    if shares:
        output.say(f"The {_NAMES[excess.measure]} of {excess.examiner.runtime.name} is higher at")
    for each in shares:
        amounts = ("optimized away" if amount is None else unit.spelled(amount) for amount in (each.ours, each.theirs))
        folded = f"{Measure.MEMORY.spelled(each.ours or 0)}, computed at load"
        output.say(f"  {each.node!r} ({each.operator}): {folded if each.folded else ', against '.join(amounts)}")
    return [{"node": each.node, "operator": each.operator, keys[0]: each.ours, keys[1]: each.theirs} for each in shares]


def _place(cost: dict[str, Any]) -> dict[str, Any] | None:
    nodes, operators = ([each[key] for each in cost["nodes"]] for key in ("node", "operator"))
    return {"node": nodes[0], "operator": operators[0], "nodes": nodes, "operators": operators} if nodes else None


def _finding(output: Output, bug: Bug, store: Store | None, shrunk: Bug | None) -> dict[str, Any]:
    finding = {**summary(bug.finding, bug.record.cuda), "contrast": bug.record.contrast}
    if store and shrunk:
        stored = store.add([shrunk])[0][0]
        finding |= {"id": stored.id, "path": str(stored.path)}
    output.finding(finding)
    if store and not shrunk:
        output.say("  No repro is saved: the model could not be reduced while the ratio stayed.")
    return finding
