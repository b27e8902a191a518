"""Decides which builds to test, from the verdicts so far. It installs and runs nothing."""

from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import NamedTuple

from ortfuzz.oracles.outcome import Verdict


class Span(NamedTuple):
    """Positions of the first and last bad build of a range, and of the nearest clean builds around it."""

    first_bad: int
    last_bad: int
    last_good: int | None
    fixed_in: int | None


def next_probes(count: int, verdicts: Mapping[int, Verdict], free: Collection[int] = ()) -> list[int]:
    """The positions to test next; none when the search is over. Those in `free` cost nothing, and are all tested.

    Both ends come first. Then every edge of a bad range is halved. While no bad build is known, the widest
    gap is halved, since a bug can come and go between two clean ends.
    """
    ends = [
        position for position in sorted({0, count - 1, *free}) if 0 <= position < count and position not in verdicts
    ]
    if ends:
        return ends
    gaps = [(low, high) for low, high in pairwise(sorted(verdicts)) if high - low > 1]
    if Verdict.FAILS not in verdicts.values():
        return [sum(max(gaps, key=lambda gap: gap[1] - gap[0])) // 2] if gaps else []
    decided = sorted(position for position, verdict in verdicts.items() if verdict.decisive)

    def on_an_edge(low: int, high: int) -> bool:
        before = next((verdicts[position] for position in reversed(decided) if position <= low), None)
        after = next((verdicts[position] for position in decided if position >= high), None)
        if before is None or after is None:
            # Beyond the last build that can tell, only the gap next to a bad one matters.
            return Verdict.FAILS in (verdicts[low], verdicts[high])
        return before is not after

    return [(low + high) // 2 for low, high in gaps if on_an_edge(low, high)]


def spans(verdicts: Mapping[int, Verdict]) -> list[Span]:
    """The bad ranges. A build that can't tell neither ends one nor starts one."""
    found: list[Span] = []
    last_good = None
    for position, verdict in sorted(verdicts.items()):
        is_open = bool(found) and found[-1].fixed_in is None
        if verdict is Verdict.FAILS and is_open:
            found[-1] = found[-1]._replace(last_bad=position)
        elif verdict is Verdict.FAILS:
            found.append(Span(position, position, last_good, None))
        elif verdict is Verdict.CLEAN:
            last_good = position
            if is_open:
                found[-1] = found[-1]._replace(fixed_in=position)
    return found


def next_for_changes(
    count: int,
    ran: Collection[int],
    failed: Collection[int],
    changed: Collection[tuple[int, int]],
    free: Collection[int] = (),
) -> list[int]:
    """The same, where `changed` has the neighbours among those that `ran` whose outputs differ.

    The gaps within such a pair are halved, and so is one between a build that ran and one that `failed`.
    """
    tested = {*ran, *failed}
    if ends := sorted({0, count - 1, *free} - tested):
        return ends

    def is_open(low: int, high: int) -> bool:
        return (low in ran) != (high in ran) or any(old <= low and high <= new for old, new in changed)

    return [(low + high) // 2 for low, high in pairwise(sorted(tested)) if high - low > 1 and is_open(low, high)]
