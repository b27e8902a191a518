"""The workspace contract, under dry CUDA."""

from dataclasses import replace

import pytest
from support import NEW, OLD, catalog_for, recipe

from ortfuzz.oracles.outcome import Target
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.workspace import rulings

WINDOWED = {"the_cache_is_a_sliding_window": True, "the_memory_budget": "1048576,", "strict_verification": "1"}


def case(examiner, **options):
    return catalog_for(examiner(NEW)).case(recipe("gqa_workspace", **options))


@pytest.mark.parametrize(
    ("options", "held"),
    [
        (WINDOWED, {"a declaration exceeds its reservation", "strict mode refuses an honest bound"}),
        ({"the_bound": "4096", "the_memory_budget": "1,"}, {"a node stays on CUDA beyond the budget"}),
        ({"the_bound": "2147483648"}, {"an illegal bound is accepted"}),
        ({"the_bound": "many"}, {"an illegal bound is accepted"}),
    ],
)
def test_rules_hold_on_the_newest_release(examiner, options, held):
    evidence = examiner(NEW).examine(case(examiner, **options))
    assert rulings(evidence) == dict.fromkeys(held, "")
    assert symptoms(evidence) == []


def test_1_31_accepts_a_bound_beyond_int32(examiner):
    (symptom,) = symptoms(examiner("gpu@1.31.1").examine(case(examiner, the_bound="2147483648")))
    assert (symptom.kind, symptom.signature) == ("workspace", "an illegal bound is accepted")


def test_an_overrun_in_the_log_is_a_finding(examiner):
    """No release overruns, so a real log is edited."""
    evidence, target = examiner(NEW).examine(case(examiner, **WINDOWED)), Target("cuda", "disable")
    log = (
        evidence.outcomes[target]
        .log.replace("Level-2 larger=0", "Level-2 larger=1")
        .replace("2 excess=0", "2 excess=64")
    )
    evidence.outcomes[target] = replace(evidence.outcomes[target], log=log)
    assert [each.message for each in symptoms(evidence)] == ["a declaration exceeds its reservation: by 64 bytes"]


def test_a_build_without_the_options_is_not_applicable(examiner):
    assert rulings(examiner(OLD).examine(case(examiner, the_bound="many"))) == {}
