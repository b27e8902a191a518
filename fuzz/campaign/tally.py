"""The counts that say how much a campaign tested."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ortfuzz.oracles import logs, workspace
from ortfuzz.oracles.assessment import assess
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import Status, Verdict


def category(evidence: Evidence) -> str:
    """What a case that shows no bug is counted as."""
    verdict = assess(evidence).verdict
    # To refuse an illegal bound is the right result.
    if verdict is Verdict.CLEAN or workspace.rulings(evidence).get(workspace.ILLEGAL_BOUND) == "":
        return "judged"
    if verdict is not Verdict.UNJUDGED or any(each.outputs is not None for each in evidence.outcomes.values()):
        return verdict.value
    loaded = any(each.status is Status.OK and each.placed for each in evidence.baselines.values())
    return "loaded only" if loaded else "invalid"


@dataclass
class Tally:
    """`counts` has `cases`, `sessions`, `redrawn`, `refed`, `on` each provider, and each `category`.

    The others count by name. `digest` is the sum of the models' hashes, so two runs with the same one tried the same.
    """

    counts: Counter[str] = field(default_factory=Counter)
    fired: Counter[str] = field(default_factory=Counter)
    backends: Counter[str] = field(default_factory=Counter)
    workspace: Counter[str] = field(default_factory=Counter)
    discarded: Counter[str] = field(default_factory=Counter)
    operators: Counter[str] = field(default_factory=Counter)
    placed: Counter[str] = field(default_factory=Counter)
    dry_runs: Counter[str] = field(default_factory=Counter)
    not_valid: Counter[str] = field(default_factory=Counter)
    forms: Counter[str] = field(default_factory=Counter)
    digest: int = 0

    @property
    def cases(self) -> int:
        return self.counts["cases"]

    @property
    def valid(self) -> int:
        return self.cases - self.counts["unsupported"] - self.counts["invalid"]

    def count(self, evidence: Evidence, *, failing: bool) -> str:
        """Returns its category."""
        placed, kind = bool(evidence.device and evidence.device.placed), "judged" if failing else category(evidence)
        self.counts.update(["cases", kind, *(f"on {name}" for name, each in evidence.baselines.items() if each.placed)])
        self.digest += int.from_bytes(hashlib.sha256(evidence.case.serialized).digest()[:8])
        self.fired.update({name for outcome in evidence.outcomes.values() for name in outcome.fired})
        ran = [each for each in evidence.outcomes.values() if each.outputs and not each.evaluated_by]
        self.backends.update({name for outcome in ran if placed for name in logs.attention_backends(outcome.log)})
        self.dry_runs.update(each.dry_run for each in evidence.baselines.values() if each.dry_run)
        self.workspace.update(
            f"{rule}: {'yes' if broken else 'no'}" for rule, broken in workspace.rulings(evidence).items()
        )
        return kind

    def add(self, other: Tally) -> None:
        for name in vars(self).keys() - {"digest"}:
            getattr(self, name).update(getattr(other, name))
        self.digest = (self.digest + other.digest) % 2**64

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Tally:
        return cls(**{name: value if name == "digest" else Counter(value) for name, value in data.items()})  # type: ignore[arg-type]
