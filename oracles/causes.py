"""Tells a new cause from one that is already known."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from ortfuzz.oracles.finding import Finding


@dataclass
class Causes:
    """Known causes, by id. A cause gathers the keys of every finding that turns out to be the same."""

    findings: dict[str, Finding] = field(default_factory=dict)
    ids: dict[str, str] = field(default_factory=dict)

    def add(self, cause: str, finding: Finding, keys: Iterable[str] = ()) -> None:
        self.findings.setdefault(cause, finding)
        for key in (*finding.keys, *keys):
            self.ids.setdefault(key, cause)

    def forget(self, cause: str) -> None:
        self.findings.pop(cause, None)
        self.ids = {key: owner for key, owner in self.ids.items() if owner != cause}

    def keys_of(self, cause: str) -> list[str]:
        return [key for key, owner in self.ids.items() if owner == cause]

    def match(self, finding: Finding) -> str | None:
        """The id of the known cause that a finding has."""
        by_key = next((self.ids[key] for key in finding.keys if key in self.ids), None)
        related = (
            cause for cause, known in self.findings.items() if _is_form(finding, known) or _is_form(known, finding)
        )
        return by_key or next(related, None)

    def copy(self) -> Causes:
        return Causes(dict(self.findings), dict(self.ids))


def _is_form(one: Finding, other: Finding) -> bool:
    return one.extends(other) or one.strayed_onto(other) or one.leads_to(other)
