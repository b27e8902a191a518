"""Wrong values, shapes or types, and which side has them."""

from collections.abc import Iterator
from dataclasses import replace

from ortfuzz.generators.value import Feeds
from ortfuzz.oracles import doubt
from ortfuzz.oracles.arbiter import REFERENCE
from ortfuzz.oracles.evidence import OLDER_BUILD, Evidence
from ortfuzz.oracles.finding import WITHOUT_STEPS, Kind, Symptom
from ortfuzz.oracles.given import GIVEN
from ortfuzz.oracles.outcome import HOST, Outcome, Verdict
from ortfuzz.oracles.witnesses import UNOPTIMIZED, judged, peer_of, verdict_of


def mismatches(evidence: Evidence) -> Iterator[Symptom]:
    for outcome in evidence.outcomes.values():
        for name, each in judged(evidence, outcome).items():
            if each.verdict is not Verdict.FAILS:
                continue
            if each.witness == REFERENCE:
                witness = _seconded(evidence, outcome, name)
            else:
                witness = None if _is_inherited(evidence, outcome, name) else each.witness
            if witness:
                seen = Symptom(
                    Kind.MISMATCH, outcome.target, each.message, False, witness, name, each.tolerance, each.part
                )
                yield replace(seen, doubt=doubt.about_result(evidence, seen))


def _is_inherited(evidence: Evidence, wrong: Outcome, name: str) -> bool:
    """Whether an unoptimized session has the fault, and reports it."""
    own = evidence.baselines.get(wrong.target.provider) if wrong.target.optimized else None
    return Verdict.FAILS in (verdict_of(evidence, own, name), verdict_of(evidence, peer_of(evidence, wrong), name))


def _seconded(evidence: Evidence, wrong: Outcome, name: str) -> str | None:
    """What sides with the reference against a wrong output. None if another session has the fault, and reports it."""
    if wrong.target.optimized and _is_inherited(evidence, wrong, name):
        return None
    plain = evidence.without_steps.get(wrong.target)
    if plain and _is_right(evidence, plain.outputs, name, plain.fired):
        return f"{REFERENCE} and {WITHOUT_STEPS}"
    if wrong.target.optimized:
        if (peer := peer_of(evidence, wrong)) is None:
            return f"{REFERENCE} on the original graph" if wrong.evaluated_by else None
        return f"{REFERENCE} and {UNOPTIMIZED}" if verdict_of(evidence, peer, name) is Verdict.CLEAN else None
    for other in evidence.outcomes.values():
        if other.evaluated_by is None and verdict_of(evidence, other, name) is Verdict.CLEAN:
            return f"{REFERENCE} and {other.target.provider.upper()} at level {other.target.level}"
    before = evidence.previous.get(wrong.target.provider)
    if before and _is_right(evidence, before.outputs, name):
        return f"{REFERENCE} and {OLDER_BUILD}"
    on_host = evidence.baselines.get(HOST)
    if on_host is not wrong and verdict_of(evidence, on_host, name):
        return None
    return f"{REFERENCE} and {GIVEN}" if _is_right(evidence, evidence.given, name) else REFERENCE


def _is_right(evidence: Evidence, outputs: Feeds | None, name: str, fired: tuple[str, ...] = ()) -> bool:
    if not (evidence.arbiter and outputs and name in outputs):
        return False
    return evidence.arbiter.judge(name, outputs[name], fired).verdict is Verdict.CLEAN
