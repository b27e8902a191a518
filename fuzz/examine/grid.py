"""The provider × level table of a case, in a word per cell."""

from ortfuzz.oracles.arbiter import Ruling
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.mismatch import judged
from ortfuzz.oracles.outcome import LEVELS, Outcome, Status
from ortfuzz.oracles.signatures import is_unsupported


def grid(evidence: Evidence) -> dict[str, dict[str, str]]:
    table: dict[str, dict[str, str]] = {}
    for target in sorted(evidence.outcomes, key=lambda each: (each.provider, LEVELS.index(each.level))):
        table.setdefault(target.provider, {})[target.level] = _cell(evidence, evidence.outcomes[target])
    return table


def _cell(evidence: Evidence, outcome: Outcome) -> str:
    if outcome.status is Status.ERROR:
        unsupported = outcome.target.level == "disable" and is_unsupported(outcome.message)
        return "unsupported" if unsupported else "run fails" if outcome.loaded else "load fails"
    if outcome.status is not Status.OK:
        return outcome.status.value
    if outcome.target.provider == "cuda" and outcome.placement and "cuda" not in outcome.placement:
        return "on the CPU"
    if outcome.outputs is None:
        return "loads"
    judgement = judged(evidence, outcome)
    return (
        {Ruling.RIGHT: "ok", Ruling.WRONG: "wrong", Ruling.UNSTABLE: "unstable"}[judgement.ruling]
        if judgement
        else "runs"
    )
