"""The verdict on a case that shows no bug, with what it rests on and what it leaves untested."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ortfuzz.generators.case import InvalidGraph
from ortfuzz.generators.operators.node import Limit
from ortfuzz.oracles import given
from ortfuzz.oracles.allowance import Loss
from ortfuzz.oracles.caveats import caveats_for
from ortfuzz.oracles.declarations import is_absent
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.excuses import KNOWN_LIMIT, LIMITS, OPTIONS
from ortfuzz.oracles.judgement import Judgement
from ortfuzz.oracles.outcome import HOST, LEVELS, Outcome, Status, Target, Verdict, Witness
from ortfuzz.oracles.registry import screened
from ortfuzz.oracles.witnesses import SAME_GRAPH, judged

_GIVEN_DIFFERS = "the given outputs seem wrong, since ORT and the reference agree with each other and not with them"


class Lost(NamedTuple):
    """An intended loss of precision in one value. `error` is a share of its largest right element.

    Where a model is judged by regions, the `node` is known, and for the largest their `effect` on the outputs.
    """

    loss: Loss
    value: str
    target: Target
    error: float
    node: str = ""
    operator: str = ""
    effect: float | None = None


@dataclass(frozen=True)
class Assessment:
    """`witnesses` has the outputs that each vouches for. `untested` has a reason for each thing that it names.

    `providers` are those that were tested as far as this machine can.
    """

    verdict: Verdict
    reason: str = ""
    witnesses: dict[str, list[str]] = field(default_factory=dict)
    untested: dict[str, str] = field(default_factory=dict)
    providers: frozenset[str] = frozenset()
    lost: tuple[Lost, ...] = ()


def assess(evidence: Evidence) -> Assessment:
    outcomes = evidence.outcomes.values()
    if all(each.outputs is None for each in outcomes):
        return _without_results(evidence)
    witnesses: dict[str, dict[str, None]] = {}
    untested = {f"output {value.name!r}": "ORT cannot hand it over" for value in evidence.case.model.graph.output}
    lost = largest_losses(
        Lost(loss, name, outcome.target, each.error)
        for outcome in outcomes
        for name, each in judged(evidence, outcome).items()
        for loss in each.losses
    )
    for name in dict.fromkeys(name for outcome in outcomes for name in outcome.outputs or ()):
        judgements = [judged(evidence, outcome)[name] for outcome in outcomes if name in (outcome.outputs or ())]
        witnessed = [each for each in judgements if each.witness]
        if doubt := next((each for each in witnessed if each.verdict is not Verdict.CLEAN), None):
            return Assessment(Verdict.UNJUDGED, f"output {name!r} cannot be judged: {doubt.message}", lost=lost)
        for witness in (each.witness for each in witnessed if each.witness):
            witnesses.setdefault(witness, {})[name] = None
        if witnessed and (agreement := _with_given(evidence, name)):
            if agreement.verdict is Verdict.CLEAN:
                witnesses.setdefault(Witness.GIVEN, {})[name] = None
            elif _refutes_given(evidence, name):
                return Assessment(Verdict.UNJUDGED, f"{_GIVEN_DIFFERS}: {agreement.message} as given")
        independent = [each for each in witnessed if each.witness not in SAME_GRAPH]
        untested[f"output {name!r}"] = (independent or judgements)[0].message
    untested = {what: why for what, why in {**untested, **untested_providers(evidence)}.items() if why}
    vouched = {witness: list(names) for witness, names in witnesses.items()}
    if witnesses.keys() <= {*SAME_GRAPH}:
        reason = f"no output has a witness{' but ORT itself' if witnesses else ''}: {next(iter(untested.values()), '')}"
        return Assessment(Verdict.UNJUDGED, reason, vouched, untested)
    return Assessment(Verdict.CLEAN, "", vouched, untested, tested_providers(evidence), lost)


def largest_losses(losses: Iterable[Lost]) -> tuple[Lost, ...]:
    """Where each kind of loss, at each node that is known, is largest. Those that move the outputs most come first."""
    largest: dict[tuple[Loss, str], Lost] = {}
    for each in sorted(losses, key=lambda each: (-(each.effect or 0), -each.error, LEVELS.index(each.target.level))):
        largest.setdefault((each.loss, each.node), each)
    return tuple(largest.values())


def independently_judged(evidence: Evidence) -> bool:
    """Whether a kernel that ran was found right on some output, by more than another session of the same graph."""
    ran = (outcome for outcome in evidence.outcomes.values() if not outcome.evaluated_by)
    judgements = (each for outcome in ran for each in judged(evidence, outcome).values())
    return any(each.verdict is Verdict.CLEAN and each.witness not in (None, *SAME_GRAPH) for each in judgements)


def _with_given(evidence: Evidence, name: str) -> Judgement | None:
    """How the first session that has an output compares with the given one."""
    outputs = next(each.outputs for each in evidence.outcomes.values() if each.outputs and name in each.outputs)
    return given.judge(evidence.given, name, outputs[name]) if name in evidence.given else None


def _refutes_given(evidence: Evidence, name: str) -> bool:
    """A given output may differ from ORT's and be right too, by rounding or where the spec leaves elements open."""
    reference = evidence.arbiter
    return reference is not None and reference.judge(name, evidence.given[name]).verdict is Verdict.FAILS


def _why_untested(baseline: Outcome) -> str:
    if baseline.status is not Status.OK:
        return baseline.message
    return baseline.declined if baseline.target.provider == HOST or baseline.placed else "no node was placed there"


def tested_providers(evidence: Evidence) -> frozenset[str]:
    return frozenset(name for name, baseline in evidence.baselines.items() if not _why_untested(baseline))


def untested_providers(evidence: Evidence) -> dict[str, str]:
    gaps = {
        name.upper(): _why_untested(each)
        or ("its kernels did not run" if each.outputs is None or each.evaluated_by else "")
        for name, each in evidence.baselines.items()
    }
    for target, outcome in evidence.outcomes.items():
        if target.optimized and (outcome.status is not Status.OK or (outcome.evaluated_by and not outcome.outputs)):
            gaps.setdefault(f"{target.provider.upper()}'s optimizers", outcome.message or "their graph gave no result")
    return gaps


def _without_results(evidence: Evidence) -> Assessment:
    refusals = [(symptom, excuse) for symptom, excuse in screened(evidence) if not symptom.optimized]
    loads = next((each for each in evidence.baselines.values() if each.status is Status.OK and each.placed), None)
    if not refusals or (loads and all(excuse in LIMITS for _, excuse in refusals)):
        why = evidence.gaps[0] if evidence.case.feeds is None else "only a provider whose kernels do not run takes it"
        return Assessment(Verdict.UNJUDGED, f"it loads, and was not run: {why}")
    # What a build lacks says least about the model.
    symptom, excuse = min(refusals, key=lambda each: is_absent(each[0].message))
    if excuse is OPTIONS:
        return Assessment(Verdict.INVALID, f"ORT refuses its options: {symptom.message}")
    caveats = [] if is_absent(symptom.message) else caveats_for(symptom, evidence)
    if broken := next((each for each in caveats if isinstance(each.reason, InvalidGraph)), None):
        return Assessment(Verdict.INVALID, str(broken))
    if excuse is KNOWN_LIMIT:
        limit = next(each for each in caveats if isinstance(each.reason, Limit))
        return Assessment(Verdict.UNSUPPORTED, f"{limit}. {symptom.message}")
    if not is_absent(symptom.message) and evidence.broken_rule:
        return Assessment(Verdict.INVALID, evidence.broken_rule)
    if excuse in LIMITS:
        return Assessment(Verdict.UNSUPPORTED, symptom.message)
    why = f" ({caveats[0]})" if caveats else ""
    return Assessment(
        Verdict.UNJUDGED, f"ORT fails on it, and nothing shows whether it is valid{why}: {symptom.message}"
    )
