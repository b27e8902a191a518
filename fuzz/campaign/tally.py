"""The counts that say how much a campaign tested."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ortfuzz.fuzz.examine.standing import Standing, reached_cuda, standing
from ortfuzz.oracles import logs, workspace
from ortfuzz.oracles.evidence import Evidence


@dataclass
class Tally:
    """`counts` has `cases`, `sessions`, `redrawn`, `on cuda` and each Standing. The others count cases by name.

    `digest` is the sum of the models' hashes, so two runs with the same digest tried the same cases.
    """

    counts: Counter[str] = field(default_factory=Counter)
    fired: Counter[str] = field(default_factory=Counter)
    backends: Counter[str] = field(default_factory=Counter)
    workspace: Counter[str] = field(default_factory=Counter)
    digest: int = 0

    @property
    def cases(self) -> int:
        return self.counts["cases"]

    @property
    def valid(self) -> int:
        return sum(self.counts[each] for each in Standing if each.valid)

    def count(self, evidence: Evidence) -> None:
        self.counts.update(["cases", standing(evidence).value, *["on cuda"] * reached_cuda(evidence)])
        self.fired.update({name for outcome in evidence.outcomes.values() for name in outcome.fired})
        ran_on_cuda = [each for each in evidence.outcomes.values() if each.target.provider == "cuda" and each.outputs]
        self.backends.update({name for outcome in ran_on_cuda for name in logs.attention_backends(outcome.log)})
        self.workspace.update(
            f"{rule}: {'yes' if broken else 'no'}" for rule, broken in workspace.rulings(evidence).items()
        )

    def add(self, other: Tally) -> None:
        for name in ("counts", "fired", "backends", "workspace"):
            getattr(self, name).update(getattr(other, name))
        self.digest = (self.digest + other.digest) % 2**64

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Tally:
        return cls(**{name: value if name == "digest" else Counter(value) for name, value in data.items()})  # type: ignore[arg-type]
