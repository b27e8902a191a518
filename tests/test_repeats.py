"""A drawn node whose bug is known is counted without being isolated again, and no other is."""

import itertools

import pytest
from support import NEW_CPU

from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.sources import source_for
from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.investigate.investigator import KNOWN, Investigator
from ortfuzz.oracles.registry import symptoms


def sightings_of(on, source, kind):
    for recipe in (source.draw(0, index) for index in range(600)):
        case = source.case(recipe)
        seen = symptoms(on.examine(case)) if case else []
        yield from (Sighting(case, each, recipe) for each in seen if each.kind == kind and not each.optimized)


@pytest.mark.parametrize(("operator", "kind"), [("NonZero", "mismatch"), ("Squeeze", "run-failure")])
def test_a_second_sighting_is_a_repeat_only_of_its_own_cause(examiner, operator, kind):
    on = examiner(NEW_CPU)
    source, elsewhere = (source_for(Plan(on.runtime, 0, operators=(name,)), [on]) for name in (operator, "LpPool"))
    first, second = itertools.islice(sightings_of(on, source, kind), 2)
    investigator = Investigator([on], source)
    known, before = [investigator.shrink(investigator.locate(first)).finding], on.harness.sessions
    assert (investigator.unexplained(second, known), investigator.discarded[KNOWN]) == (None, 1)
    assert on.harness.sessions - before < 12
    assert investigator.unexplained(second, [])
    assert Investigator([on], elsewhere).unexplained(next(sightings_of(on, elsewhere, "mismatch")), known)
