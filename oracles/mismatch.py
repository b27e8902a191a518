"""Wrong values, shapes or types, and which side has them."""

from collections.abc import Iterator

from ortfuzz.oracles.arbiter import REFERENCE
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import REFERENCE_ALONE, Kind, Symptom
from ortfuzz.oracles.outcome import HOST, Outcome, Verdict
from ortfuzz.oracles.witnesses import UNOPTIMIZED, judged, peer_of, verdict_of


def mismatches(evidence: Evidence) -> Iterator[Symptom]:
    for outcome in evidence.outcomes.values():
        for name, each in judged(evidence, outcome).items():
            if each.verdict is Verdict.FAILS:
                witness = _seconded(evidence, outcome, name) if each.witness == REFERENCE else each.witness
                if witness:
                    yield Symptom(
                        Kind.MISMATCH, outcome.target, each.message, False, witness, name, each.tolerance, each.part
                    )


def _seconded(evidence: Evidence, wrong: Outcome, name: str) -> str | None:
    """What sides with the reference against a wrong output. None if another session has the fault, and reports it."""
    if wrong.target.optimized:
        own, peer = evidence.baselines.get(wrong.target.provider), peer_of(evidence, wrong)
        if Verdict.FAILS in (verdict_of(evidence, own, name), verdict_of(evidence, peer, name)):
            return None
        if peer is None:
            return f"{REFERENCE} on the original graph" if wrong.evaluated_by else None
        return f"{REFERENCE} and {UNOPTIMIZED}" if verdict_of(evidence, peer, name) is Verdict.CLEAN else None
    for other in evidence.outcomes.values():
        if other.evaluated_by is None and verdict_of(evidence, other, name) is Verdict.CLEAN:
            return f"{REFERENCE} and {other.target.provider.upper()} at level {other.target.level}"
    before, arbiter = evidence.previous.get(wrong.target.provider), evidence.arbiter
    if arbiter and before and before.outputs and arbiter.judge(name, before.outputs[name]).verdict is Verdict.CLEAN:
        return f"{REFERENCE} and the older build"
    on_host = evidence.baselines.get(HOST)
    return None if on_host is not wrong and verdict_of(evidence, on_host, name) else REFERENCE_ALONE
