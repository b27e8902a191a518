"""How much a bug matters: by what it does, by whether real models meet it, and by how new it is."""

from __future__ import annotations

import re
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from packaging.version import InvalidVersion, Version

from ortfuzz.fuzz.cause.exposure import Exposure, exposure
from ortfuzz.oracles.symptom import Kind, Symptom

if TYPE_CHECKING:
    from ortfuzz.fuzz.cause.bug import Bug


class Severity(StrEnum):
    """How much a bug harms those who meet it, the gravest first. docs/findings.md describes the scale."""

    CRITICAL = "critical"
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


ORDER = tuple(Severity)
# A bad address, a heap or stack that was found damaged, or an index that only a library's assertion stopped.
_MEMORY_ERROR = re.compile(
    r"SIGSEGV|SIGBUS|compute-sanitizer|AddressSanitizer|stack smashing|corrupted|double free"
    r"|(free|alloc|munmap_chunk)\(\): |< .*size\(\)|the run wrote (past|before)"
)
_RECENT_RELEASES = 3


def of_symptom(symptom: Symptom) -> Severity:
    if symptom.kind in (Kind.CRASH, Kind.RUN_FAILURE) and _MEMORY_ERROR.search(symptom.message):
        return Severity.CRITICAL
    if symptom.kind in (Kind.MISMATCH, Kind.CRASH, Kind.HANG):
        return Severity.HIGH
    return Severity.LOW if symptom.kind in (Kind.WORKSPACE, Kind.CHANGE) else Severity.MEDIUM


class Rating(NamedTuple):
    """`reasons` are those for any step away from the symptom's own severity."""

    severity: Severity
    reasons: str
    exposure: Exposure
    is_regression: bool

    @property
    def rank(self) -> tuple[bool, bool, bool, int]:
        """What matters most sorts first."""
        return not self.exposure.model, bool(self.exposure.lack), not self.is_regression, ORDER.index(self.severity)


def rated(bug: Bug) -> Rating:
    finding = bug.finding
    step, reasons, medium = ORDER.index(of_symptom(finding.symptom)), [], ORDER.index(Severity.MEDIUM)
    # Only a minimized case is known to need what is in it.
    is_known = bug.record.minimized and finding.conditions is not None and not bug.case.path
    model, lack = exposure(finding, bug.case) if is_known else Exposure()
    if model:
        if step == medium:
            step -= 1
        reasons.append(f"its known conditions all occur in {model}")
    if lack:
        step = max(medium, step + 1)
        reasons.append(f"no real model that was read has {lack}")
    if finding.symptom.doubt:
        step += 1
        reasons.append("the finding has lower confidence")
    starts = [each["first_bad"] for each in bug.record.ranges if each.get("last_good") and not each.get("fixed_in")]
    if starts:
        step = min(step, len(ORDER) - 1) - _is_recent(starts[0], bug.record.found_on.version)
        reasons.append(f"it is a regression in {starts[0]}")
    return Rating(ORDER[min(max(step, 0), len(ORDER) - 1)], "; ".join(reasons), Exposure(model, lack), bool(starts))


def _is_recent(release: str, found_on: str) -> bool:
    try:
        first, found = Version(release), Version(found_on)
    except InvalidVersion:
        return False
    return first.major == found.major and found.minor - first.minor < _RECENT_RELEASES
