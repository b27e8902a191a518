"""What a finding's frames say of its cause. Offsets and lines hold within one build alone."""

import re

from ortfuzz.oracles.finding import Finding, Kind
from ortfuzz.oracles.frames import Frame
from ortfuzz.oracles.optimizers import is_enabler
from ortfuzz.oracles.signatures import failing_operator

# The allocator notices damage long after it was done, wherever it is called next.
_DAMAGED_HEAP = re.compile(r"corrupted|double free|(free|alloc|munmap_chunk)\(\): ")
_IN_A_KERNEL = re.compile(r"onnxruntime/(contrib_ops|core/providers)/\w+/")
# So many frames stand for a crash that has none with a telling file: under one culprit, and under any.
_INNERMOST, _DEEP = 3, 5


def _addresses(frames: list[Frame]) -> str:
    return " ".join(each.address for each in frames)


def _in_ort(finding: Finding) -> list[Frame]:
    symptom = finding.symptom
    if symptom.kind is not Kind.CRASH or _DAMAGED_HEAP.search(symptom.message) or "memory use" in symptom.message:
        return []
    return [each for each in symptom.stack if "onnxruntime" in (each.module or "")]


def _traps_in_a_helper(finding: Finding) -> bool:
    """A division that traps is the helper's own, whoever called it."""
    symptom = finding.symptom
    is_innermost = _in_ort(finding)[:1] == [*symptom.stack[:1]]
    return symptom.message.startswith("SIGFPE") and is_innermost and symptom.source != symptom.stack[0]


def _own_line(finding: Finding) -> Frame | None:
    """Where the kernel at fault gives up. Any other kernel may only be refusing what that one made."""
    symptom, raiser = finding.symptom, failing_operator(finding.symptom.message)
    if symptom.stack or not (symptom.source and _IN_A_KERNEL.match(symptom.source.file or "")):
        return None
    return symptom.source if all(map(is_enabler, finding.optimizers)) and raiser in (None, finding.operator) else None


def sites(finding: Finding) -> list[str]:
    """Findings of one build that share any of these have one cause, whatever they are blamed on."""
    if line := _own_line(finding):
        return [f"gives up at {line.place}"]
    if finding.symptom.kind is Kind.HANG and (source := finding.symptom.source):
        # It is stopped at any address of its loop.
        return [f"hangs in {source.file}"]
    if not (frames := _in_ort(finding)):
        return []
    if _traps_in_a_helper(finding):
        return [f"dies at {_addresses(frames[:1])}"]
    if (telling := finding.symptom.source) not in frames:
        return [f"{finding.code} dies at {_addresses(frames[:_INNERMOST])}", f"dies at {_addresses(frames[:_DEEP])}"]
    # A helper can die of each caller's own bad pointer, so the caller has to be the same too, or else the culprit.
    # A division that traps is the helper's own.
    depth = frames.index(telling) + 1
    shared = frames[: depth + (not finding.symptom.message.startswith("SIGFPE"))]
    return [f"{finding.code} dies at {_addresses(frames[:depth])}", f"dies at {_addresses(shared)}"]


def complaint(finding: Finding) -> set[str]:
    """The file in which it dies, or where and what its kernel says. A macro says the same on many lines.

    Findings of one build that share nothing of this differ in cause.
    """
    symptom, source = finding.symptom, finding.symptom.source
    if _in_ort(finding):
        return {source.file} if source and source.file and not _traps_in_a_helper(finding) else set()
    speaks = not finding.optimizers and failing_operator(symptom.message) == finding.operator
    if not (speaks or _own_line(finding) or finding.is_incidental):
        return set()
    return {source.place, f"{source.file} {symptom.words}"} if source else {symptom.words} - {""}
