"""The groups of findings that the report's page can be narrowed to. It has no script, so CSS does the narrowing."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ortfuzz.fuzz.cause import severity
from ortfuzz.fuzz.cause.owners import source_of
from ortfuzz.fuzz.store.history import Entry

_RANKS: dict[str, int] = {level: rank for rank, level in enumerate(severity.ORDER)}


class Choice(NamedTuple):
    """`name` is the id of its button, and a class of its findings. It has none of a user's text."""

    name: str
    label: str
    size: int


class Filters:
    def __init__(self, entries: Sequence[Entry]) -> None:
        counts = Counter(pair for entry in entries for pair in _facets(entry).items())
        self._names = {pair: f"only-{number}" for number, pair in enumerate(counts)}
        self.choices: dict[str, list[Choice]] = {facet: [] for facet, _ in counts}
        for facet, value in sorted(counts, key=lambda pair: (_RANKS.get(pair[1], 0), pair[1])):
            self.choices[facet].append(Choice(self._names[facet, value], value, counts[facet, value]))

    def classes(self, entry: Entry) -> str:
        return " ".join(self._names[pair] for pair in _facets(entry).items())


def _facets(entry: Entry) -> dict[str, str]:
    symptom, source = entry.crasher.finding.symptom, source_of(entry.crasher.finding)
    folder = posixpath.dirname(source.file or "") if source else ""
    return {
        "Severity": entry.crasher.severity,
        "State": entry.state,
        "Provider": symptom.target.provider.upper(),
        "Kind": symptom.kind,
        "Source": folder.removeprefix("onnxruntime/") or "not known",
    }
