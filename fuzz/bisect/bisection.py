"""Runs the search over a list of builds, and puts its ranges into words."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from typing import Any

from ortfuzz.fuzz.bisect.candidates import Candidate, Tested
from ortfuzz.fuzz.bisect.probe import Probe
from ortfuzz.fuzz.bisect.search import Span, next_probes, spans
from ortfuzz.fuzz.investigate.recheck import Recheck
from ortfuzz.oracles.frames import REPOSITORY

log = logging.getLogger(__name__)

NOT_TESTED = "not tested"
_COMPARE = REPOSITORY + "/compare/v{}...v{}"


@dataclass(frozen=True)
class Bisection:
    candidates: Sequence[Tested]
    answers: dict[int, Recheck]

    def builds(self) -> list[dict[str, str]]:
        answers = [self.answers.get(position) for position in range(len(self.candidates))]
        return [
            {
                "build": each.name,
                "result": answer.result if answer else NOT_TESTED,
                "detail": answer.detail if answer else "",
            }
            for each, answer in zip(self.candidates, answers, strict=True)
        ]

    def ranges(self) -> list[dict[str, Any]]:
        return [self._range(span) for span in spans({at: answer.verdict for at, answer in self.answers.items()})]

    def _range(self, span: Span) -> dict[str, Any]:
        first, last, good, fixed = (None if at is None else self.candidates[at].name for at in span)
        words = [f"Bad from {first} to {last}." if first != last else f"Bad in {first}."]
        before, after = self.answers.get(span.first_bad - 1), self.answers.get(span.last_bad + 1)
        if before is None:
            words.append("No older build was tested, so it may be older.")
        elif span.last_good != span.first_bad - 1:
            words.append(f"It may be older: {self.candidates[span.first_bad - 1].name} can't tell ({before.result}).")
        elif not before.fires:
            words.append(f"In {good} the optimizer does not fire yet.")
        if after and span.fixed_in != span.last_bad + 1:
            words.append(f"It may last longer: {self.candidates[span.last_bad + 1].name} can't tell ({after.result}).")
        if span.fixed_in is None:
            words.append("No fixed build is known.")
        elif self.answers[span.fixed_in].fires:
            words.append(f"Fixed in {fixed}.")
        else:
            words.append(f"Fixed in {fixed}, where the optimizer no longer fires on this graph.")
        tagged = all(self.candidates[at].release for at in span if at is not None)
        pairs = {"what brought it": (good, first), "what fixed it": (last, fixed)}
        links = {name: _COMPARE.format(*pair) for name, pair in pairs.items() if tagged and all(pair)}
        return {
            "first_bad": first,
            "last_bad": last,
            "fixed_in": fixed,
            "last_good": good,
            "summary": " ".join(words),
            "links": links,
        }


def bisect(candidates: Sequence[Candidate], probe: Probe, *, jobs: int = 1, every_build: bool = False) -> Bisection:
    answers: dict[int, Recheck] = {}
    free = [position for position, each in enumerate(candidates) if each.free or every_build]
    blind: set[int] = set()
    probe.calibrate([each.fetch for each in candidates], free)

    def test(position: int) -> Recheck:
        if probe.bug is None:
            blind.add(position)
        answer = probe(candidates[position].fetch)
        log.info("%s: %s", candidates[position].name, answer.result)
        return answer

    with ThreadPool(jobs) as pool:
        while positions := next_probes(len(candidates), {at: each.verdict for at, each in answers.items()}, free):
            # A model can meet different bugs in different builds. The newest that fails says which is sought.
            while positions and probe.bug is None:
                newest = positions.pop()
                answers[newest] = test(newest)
            # A build that gave no result to judge can still say whether it has that bug.
            if probe.bug and (unsure := sorted(at for at in blind if not answers[at].verdict.decisive)):
                positions, blind = positions + unsure, blind - {*unsure}
            answers.update(zip(positions, pool.map(test, positions, 1), strict=True))
        # A clean build that was tried before the bug was known can now say whether the optimizer fires.
        ranges = spans({at: each.verdict for at, each in answers.items()})
        edges = {at for span in ranges for at in (span.last_good, span.fixed_in)}
        again = sorted(blind & edges)
        answers.update(zip(again, pool.map(test, again, 1), strict=True))
    if probe.bug is None and probe.met_doubtful and not probe.takes_doubtful:
        probe.takes_doubtful = True
        return bisect(candidates, probe, jobs=jobs, every_build=every_build)
    return Bisection(candidates, answers)
