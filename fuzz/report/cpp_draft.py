"""What each style of C++ test hands to its template."""

from typing import Any, NamedTuple

from ortfuzz.oracles.outcome import Witness


class Draft(NamedTuple):
    """`outputs` has the witness of each output that the test checks."""

    style: str
    template: str
    values: dict[str, Any]
    outputs: dict[str, Witness]
