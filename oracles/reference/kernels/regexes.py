"""The part of RE2's syntax that Python's `re` reads the same way, and matches in reasonable time."""

import re
from collections.abc import Sequence

from ortfuzz.oracles.reference.kernel import Unevaluable

_ESCAPE = r"\\[dDwWsSnt!-/:-@\[-`{-~]"
_SINGLE = rf"{_ESCAPE}|\[\^?(?:{_ESCAPE}|(?!--|&&|~~|\|\|)[^][\\])+\]|[^][\\(){{}}|*+?^$]"
_REPEAT = r"(?:[*+?]|\{\d{1,2}(?:,\d{0,2})?\})\??"
_FLAT = rf"(?:(?:{_SINGLE})(?:{_REPEAT})?|[|^$]|\\b)"
_COMMON = re.compile(rf"(?:\(\?[is]+\))?(?:{_FLAT}|\((?:\?:)?{_FLAT}*\)(?:{_REPEAT})?)*")
_REPEATED_CHOICE = re.compile(r"\((?:\?:)?+[^()]*[|*+?{][^()]*\)[*+{]")
_STEPS = 10**8


def compiled(pattern: str, texts: Sequence[str]) -> re.Pattern[str]:
    """Raises Unevaluable unless it gives RE2's answers for these texts."""
    if not _COMMON.fullmatch(pattern):
        raise Unevaluable("there is no reference for this part of RE2's syntax")
    longest, letters = max(map(len, texts), default=0), {*"".join(texts), *pattern}
    steps = 2**longest if _REPEATED_CHOICE.search(pattern) else 1
    if steps * (longest + 1) ** len(re.findall(r"[*+{]", pattern)) * 2 ** len(re.findall(r"[?|]", pattern)) > _STEPS:
        raise Unevaluable("backtracking could take too long on this pattern")
    folds = re.match(r"\(\?s*i", pattern) and any(
        not each.isascii() and each.lower() != each.upper() for each in letters
    )
    if folds or "\v" in letters or ("$" in pattern[:-1] and "\n" in letters):
        raise Unevaluable("RE2 and Python differ on these characters")
    return re.compile(pattern, re.ASCII)


def longest_match(pattern: re.Pattern[str], text: str, start: int) -> int | None:
    """The end of the longest match at `start`."""
    if "$" in pattern.pattern or r"\b" in pattern.pattern:
        raise Unevaluable("there is no reference for a longest match with an anchor at its end")
    if not pattern.match(text, start):
        return None
    return next(end for end in range(len(text), start - 1, -1) if pattern.fullmatch(text, start, end))
