"""Finds the builds at which a model's outputs change, whether or not either side is wrong."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from multiprocessing.pool import ThreadPool

from ortfuzz.fuzz.bisect.candidates import Candidate
from ortfuzz.fuzz.bisect.search import next_for_changes
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.errors import BuildUnavailable, ProviderUnavailable, UnusableBuild
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.fuzz.investigate.comparison import Comparison, Side, compare, differing_outputs
from ortfuzz.fuzz.regions.randomness import with_fed_randomness
from ortfuzz.generators.case import Case
from ortfuzz.generators.value import Feeds
from ortfuzz.oracles.outcome import Target

log = logging.getLogger(__name__)


@dataclass
class Changes:
    """By a build's position: the `outputs` of those that ran the model, and the `failures` of those that did not.

    `found` has each pair of neighbours, among those that ran, whose outputs differ.
    """

    runtimes: dict[int, Runtime] = field(default_factory=dict)
    outputs: dict[int, Feeds] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    found: dict[tuple[int, int], Comparison] = field(default_factory=dict)


def find_changes(
    candidates: Sequence[Candidate],
    case: Case,
    opened: Callable[[Build], Runtime],
    limits: Limits,
    *,
    jobs: int,
    every_build: bool,
) -> Changes:
    """On the last provider that runs kernels, of those that a build is `opened` with."""
    case, changes = with_fed_randomness(case), Changes()
    runtimes = changes.runtimes
    free = [position for position, each in enumerate(candidates) if each.free or every_build]

    def run(position: int) -> None:
        try:
            runtime = runtimes[position] = opened(candidates[position].fetch())
        except ProviderUnavailable:
            raise
        except (UnusableBuild, BuildUnavailable) as error:
            changes.failures[position] = str(error)
            return
        with runtime.harness(limits) as harness:
            outcome = harness.session(case, Target(runtime.runner, "all"), severity=ERRORS)
        if outcome.outputs is None:
            changes.failures[position] = outcome.message
        else:
            changes.outputs[position] = outcome.outputs
        log.info("%s: %s", candidates[position].name, "fails" if outcome.outputs is None else "ran")

    def changed() -> list[tuple[int, int]]:
        ran = changes.outputs
        return [(old, new) for old, new in pairwise(sorted(ran)) if differing_outputs(case, ran[new], ran[old])]

    def explain(old: int, new: int) -> Comparison:
        log.info("comparing %s with %s", candidates[new].name, candidates[old].name)
        with Examiner(runtimes[new], limits) as newer, Examiner(runtimes[old], limits) as older:
            return compare(case, *(Side(each, each.runtime.runner) for each in (newer, older)))

    with ThreadPool(jobs) as pool:
        while positions := next_for_changes(len(candidates), changes.outputs, changes.failures, changed(), free):
            pool.map(run, positions, 1)
        pairs = changed()
        changes.found = dict(zip(pairs, pool.starmap(explain, pairs, 1), strict=True))
    return changes
