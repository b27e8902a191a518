"""The lists that a gate sorts its findings into."""

from typing import NamedTuple

from ortfuzz.fuzz.cause.bug import Bug

INTRODUCED, FIXED, CHANGED, STANDING = "introduced", "fixed", "changed", "standing"
HEADINGS = {
    INTRODUCED: "Introduced",
    FIXED: "Fixed",
    CHANGED: "Changed, with no side known to be wrong",
    STANDING: "Costly in both builds",
}


class Found(NamedTuple):
    """`heading` is the list that it belongs in. Of the findings with one `key`, the first is kept."""

    heading: str
    key: tuple[str, ...]
    bug: Bug
