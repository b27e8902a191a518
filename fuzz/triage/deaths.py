"""Tells how a process died, from what a shell, Python, a sanitizer, a debugger or Windows printed."""

import re
from enum import Enum, auto


class Death(Enum):
    OUT_OF_MEMORY = auto()
    OUT_OF_RANGE = auto()
    ARITHMETIC = auto()
    BAD_ACCESS = auto()
    ABORT = auto()
    OTHER = auto()


NO_MEMORY = re.compile(
    r"bad[_ ]alloc|failed to allocate|out[- ]of[- ]memory|allocation-size-too-big|memory use passed", re.I
)


def _signal(name: str, number: int) -> str:
    """By its name or number, or as the exit status that a shell or Python makes of it."""
    return rf"\bSIG{name}\b|\bsignal:? {number}\b|(?:exit(?:ed with)?|status|code)\W+(?:{128 + number}|-{number})\b"


def _windows(*statuses: int) -> str:
    """In hexadecimal, or as an exit status with or without a sign."""
    return "|".join(f"{each:x}|{each}|{each - 2**32}" for each in statuses)


# The more telling come first: an assertion ends in an abort, and so does a sanitizer's report.
_WORDS = {
    Death.OUT_OF_RANGE: [r"Assertion '[^']*< [^']*size\(\)' failed", "subscript out of range"],
    Death.ARITHMETIC: [
        r"floating[- ]point exception|Sanitizer: (?:FPE|int-divide)|int(?:eger)? (?:divide|division) by zero",
        _signal("FPE", 8),
        _windows(0xC0000094, 0xC0000095),
    ],
    Death.BAD_ACCESS: [
        r"segmentation (?:fault|violation)|segfault at|bus error|access[ _]?violation|stack[- ]overflow\b(?!\.com)",
        r"AddressSanitizer: ?(?!ABRT|ILL|DEADLY)\w|heap corruption",
        _signal("SEGV", 11),
        _signal("BUS", 7),
        _windows(0xC0000005, 0xC00000FD, 0xC0000374),
    ],
    Death.ABORT: [
        r"(?-i:\bAborted\b)|(?:zsh:|\[\d+\][ +-]+\d+) +abort\b|abort trap|IOT instruction|abort\(\) has been called",
        r"Assertion (?:.* )?failed|terminate called|Sanitizer: ABRT",
        _signal("ABRT", 6),
        _windows(0xC0000409),
    ],
    Death.OTHER: [
        r"illegal (?:hardware )?instruction|Windows fatal exception|Fatal Python error|ERROR: \w+Sanitizer",
        r"(?-i:\bKilled\b)|(?:zsh:|\[\d+\][ +-]+\d+) +killed\b",
        _signal("ILL", 4),
        _signal("KILL", 9),
        _windows(0xC000001D),
    ],
}
_DEATHS = {death: re.compile("|".join(words), re.I) for death, words in _WORDS.items()}


def death_in(text: str) -> Death | None:
    death = next((death for death, words in _DEATHS.items() if words.search(text)), None)
    return Death.OUT_OF_MEMORY if death and NO_MEMORY.search(text) else death


def could_be(known: Death | None, seen: Death) -> bool:
    """An index past the end is an assertion only in a build that checks it, and only where its words were kept."""
    unchecked = known is Death.OUT_OF_RANGE and seen in (Death.BAD_ACCESS, Death.ABORT)
    return seen is not Death.OUT_OF_MEMORY and (known is seen or unchecked)
