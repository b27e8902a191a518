"""The verdict on a case that shows no bug, with what it rests on and what it leaves untested."""

from dataclasses import dataclass, field

from ortfuzz.oracles import given
from ortfuzz.oracles.arbiter import Judgement
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.excuses import LIMITS, OPTIONS, is_absent, is_unsupported
from ortfuzz.oracles.given import GIVEN
from ortfuzz.oracles.outcome import HOST, LEVELS, Outcome, Status, Verdict
from ortfuzz.oracles.registry import screened
from ortfuzz.oracles.witnesses import SAME_GRAPH, judged, verdict_of

_GIVEN_DIFFERS = "the given outputs seem wrong, since ORT and the reference agree with each other and not with them"


@dataclass(frozen=True)
class Assessment:
    """`witnesses` has the outputs that each vouches for. `untested` has a reason for each output or provider."""

    verdict: Verdict
    reason: str = ""
    witnesses: dict[str, list[str]] = field(default_factory=dict)
    untested: dict[str, str] = field(default_factory=dict)


def assess(evidence: Evidence) -> Assessment:
    outcomes = evidence.outcomes.values()
    if all(each.outputs is None for each in outcomes):
        return _without_results(evidence)
    witnesses: dict[str, dict[str, None]] = {}
    untested = {f"output {value.name!r}": "ORT cannot hand it over" for value in evidence.case.model.graph.output}
    for name in dict.fromkeys(name for outcome in outcomes for name in outcome.outputs or ()):
        judgements = [judged(evidence, outcome)[name] for outcome in outcomes if name in (outcome.outputs or ())]
        witnessed = [each for each in judgements if each.witness]
        if doubt := next((each for each in witnessed if each.verdict is not Verdict.CLEAN), None):
            return Assessment(Verdict.UNJUDGED, f"output {name!r} cannot be judged: {doubt.message}")
        for each in witnessed:
            witnesses.setdefault(each.witness, {})[name] = None
        if witnessed and (agreement := _with_given(evidence, name)):
            if agreement.verdict is Verdict.CLEAN:
                witnesses.setdefault(GIVEN, {})[name] = None
            elif _refutes_given(evidence, name):
                return Assessment(Verdict.UNJUDGED, f"{_GIVEN_DIFFERS}: {agreement.message} as given")
        untested[f"output {name!r}"] = (witnessed or judgements)[0].message
    untested = {what: why for what, why in {**untested, **untested_providers(evidence)}.items() if why}
    if not witnesses:
        return Assessment(Verdict.UNJUDGED, f"no output has a witness: {next(iter(untested.values()), '')}")
    return Assessment(Verdict.CLEAN, "", {witness: list(names) for witness, names in witnesses.items()}, untested)


def independently_judged(evidence: Evidence) -> bool:
    """Whether a kernel that ran was found right on some output, by more than another session of the same graph."""
    ran = (outcome for outcome in evidence.outcomes.values() if not outcome.evaluated_by)
    judgements = (each for outcome in ran for each in judged(evidence, outcome).values())
    return any(each.verdict is Verdict.CLEAN and each.witness not in ("", *SAME_GRAPH) for each in judgements)


def _with_given(evidence: Evidence, name: str) -> Judgement | None:
    """How the first session that has an output compares with the given one."""
    outputs = next(each.outputs for each in evidence.outcomes.values() if each.outputs and name in each.outputs)
    return given.judge(evidence.given, name, outputs[name]) if name in evidence.given else None


def _refutes_given(evidence: Evidence, name: str) -> bool:
    """A given output may differ from ORT's and be right too, by rounding or where the spec leaves elements open."""
    reference = evidence.arbiter
    return reference is not None and reference.judge(name, evidence.given[name]).verdict is Verdict.FAILS


def untested_providers(evidence: Evidence) -> dict[str, str]:
    def gap(outcome: Outcome) -> str:
        if outcome.status is not Status.OK:
            return outcome.message
        if outcome.target.provider != HOST and not outcome.placed:
            return "no node was placed there"
        return "its kernels did not run" if outcome.outputs is None or outcome.evaluated_by else ""

    gaps = {name.upper(): gap(outcome) for name, outcome in evidence.baselines.items()}
    for target, outcome in evidence.outcomes.items():
        if target.optimized and (outcome.status is not Status.OK or (outcome.evaluated_by and not outcome.outputs)):
            gaps.setdefault(f"{target.provider.upper()}'s optimizers", outcome.message or "their graph gave no result")
    return gaps


def _without_results(evidence: Evidence) -> Assessment:
    refusals = [(symptom, excuse) for symptom, excuse in screened(evidence) if not symptom.optimized]
    loads = next((each for each in evidence.baselines.values() if each.status is Status.OK and each.placed), None)
    if not refusals or (loads and all(is_unsupported(symptom.message) for symptom, _ in refusals)):
        why = evidence.gaps[0] if evidence.case.feeds is None else "only a provider whose kernels do not run takes it"
        return Assessment(Verdict.UNJUDGED, f"it loads, and was not run: {why}")
    # What a build lacks says least about the model.
    symptom, excuse = min(refusals, key=lambda each: is_absent(each[0].message))
    if excuse is OPTIONS:
        return Assessment(Verdict.INVALID, f"ORT refuses its options: {symptom.message}")
    if not is_absent(symptom.message) and evidence.broken_rule:
        return Assessment(Verdict.INVALID, evidence.broken_rule)
    # A demand is a limit of ORT's only where the model is known to be valid.
    if excuse in LIMITS and (is_unsupported(symptom.message) or not evidence.may_fail):
        return Assessment(Verdict.UNSUPPORTED, symptom.message)
    return Assessment(Verdict.UNJUDGED, f"ORT fails on it, and nothing shows whether it is valid: {symptom.message}")


def grid(evidence: Evidence) -> dict[str, dict[str, str]]:
    """The provider × level table, in a word per cell."""
    table: dict[str, dict[str, str]] = {}
    for target in sorted(evidence.outcomes, key=lambda each: (each.provider, LEVELS.index(each.level))):
        table.setdefault(target.provider, {})[target.level] = _cell(evidence, evidence.outcomes[target])
    return table


def _cell(evidence: Evidence, outcome: Outcome) -> str:
    if outcome.status is Status.ERROR:
        unsupported = not outcome.target.optimized and is_unsupported(outcome.message)
        return "unsupported" if unsupported else "run fails" if outcome.loaded else "load fails"
    if outcome.status is not Status.OK:
        return outcome.status.value
    if outcome.placement and not outcome.placed:
        return "on the CPU"
    if outcome.outputs is None:
        return "loads"
    words = {Verdict.CLEAN: "ok", Verdict.FAILS: "wrong", Verdict.UNJUDGED: "unstable", None: "runs"}
    return words[verdict_of(evidence, outcome)]
