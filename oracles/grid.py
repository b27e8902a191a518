"""The provider × level table, in a word for each cell."""

from collections.abc import Iterable

from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.excuses import LIMITS, excuse_for
from ortfuzz.oracles.failure import differs, symptom_of
from ortfuzz.oracles.outcome import LEVELS, Outcome, Status, Verdict
from ortfuzz.oracles.witnesses import judged, verdict_of

Grid = dict[str, dict[str, str]]

OK, LOSSY, WRONG, LOADS = "ok", "lossy", "wrong", "loads"
# Where several sessions stand for one cell, a failure counts most. Any result counts more than the lack of one.
_GRAVEST_FIRST = (
    *("crash", "hang", "load fails", "run fails", WRONG, LOSSY, OK),
    *("unstable", "runs", LOADS, "on the CPU", "unsupported"),
)


def grid(evidence: Evidence) -> Grid:
    return merged(
        {each.provider: {each.level: _cell(evidence, outcome)}} for each, outcome in evidence.outcomes.items()
    )


def merged(grids: Iterable[Grid]) -> Grid:
    """The gravest word of each cell."""
    cells = [(provider, level, word) for each in grids for provider, row in each.items() for level, word in row.items()]
    table: Grid = {}
    for provider, level, word in sorted(cells, key=lambda e: (e[0], LEVELS.index(e[1]), _GRAVEST_FIRST.index(e[2]))):
        table.setdefault(provider, {}).setdefault(level, word)
    return table


def _cell(evidence: Evidence, outcome: Outcome) -> str:
    if outcome.status is Status.ERROR:
        baseline = evidence.outcomes.get(outcome.target.baseline)
        first = baseline if baseline and not differs(outcome, baseline) else outcome
        if baseline and excuse_for(symptom_of(first), evidence) in LIMITS:
            return "unsupported"
        return "run fails" if outcome.loaded else "load fails"
    if outcome.status is not Status.OK:
        return outcome.status.value
    if outcome.placement and not outcome.placed:
        return "on the CPU"
    if outcome.outputs is None:
        return "unsupported" if outcome.declined else LOADS
    verdict = verdict_of(evidence, outcome)
    if verdict is not Verdict.FAILS and any(each.losses for each in judged(evidence, outcome).values()):
        return LOSSY
    return {Verdict.CLEAN: OK, Verdict.FAILS: WRONG, Verdict.UNJUDGED: "unstable", None: "runs"}[verdict]
