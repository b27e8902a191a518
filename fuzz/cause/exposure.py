"""Says whether real models meet a bug: whether one has its operators, wired alike, and all its conditions."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.generators.case import Case
from ortfuzz.generators.conditions import KINDS, Condition, Specimen
from ortfuzz.generators.conditions.condition import Datum, Weight, frozen
from ortfuzz.generators.operators import name_of
from ortfuzz.generators.protos import all_nodes, domain_of

TABLE = Path(__file__).with_name("real_facts.json")
# These turn on how a model is run and fed, so any model can have them.
OF_ANY_MODEL = ("step", "size", "certain_size", "unit_axes", "certain_value")
_PLUMBING = ("Constant", "Identity")


class Exposure(NamedTuple):
    """A real `model` with all that a bug needs, or what they all `lack`. Neither is given if that is unknown."""

    model: str = ""
    lack: str = ""


class _Table(NamedTuple):
    """A set of models is an integer, with a bit for each."""

    models: list[str]
    operators: dict[str, int]
    facts: dict[tuple[Datum, ...], dict[Datum, int]]


@cache
def _table() -> _Table:
    """tools/real_facts.py writes it."""
    data = json.loads(TABLE.read_bytes())
    facts: dict[tuple[Datum, ...], dict[Datum, int]] = {}
    for *aspect, value, models in map(frozen, data["facts"]):
        facts.setdefault(tuple(aspect), {})[value] = models
    return _Table(data["models"], data["operators"], facts)


def operators_in(case: Case) -> list[str]:
    return list(dict.fromkeys(name_of((domain_of(node), node.op_type)) for node in all_nodes(case.model)))


def exposure(finding: Finding, case: Case) -> Exposure:
    """Of a reduced case. A model that has all of some vague conditions may still lack the true one."""
    models = _table().models
    left = (1 << len(models)) - 1
    for words, having in _needs(finding, case):
        if not left & having:
            return Exposure(lack=f"{words} beside the rest" if having else words)
        left &= having
    firm = (each for each in finding.conditions or () if each.weight < Weight.VAGUE and each.kind not in OF_ANY_MODEL)
    # Any bug of a Loop's is inside a Loop.
    if all((each.kind, each.part) == ("nested", finding.kernel) for each in firm):
        return Exposure()
    return Exposure(next(name for bit, name in enumerate(models) if left >> bit & 1))


def _needs(finding: Finding, case: Case) -> Iterator[tuple[str, int]]:
    """Where no condition tells, anything rare that reduction has left may be what it takes."""
    for name in (each for each in operators_in(case) if each not in _PLUMBING):
        yield name, _table().operators.get(name, 0)
    specimen = Specimen(case)
    kinds = [
        KINDS["producer"],
        KINDS["setting"],
        *(each for each in KINDS.values() if each.rare and not finding.is_narrow),
    ]
    left = (Condition.of(kind, fact) for kind in kinds for fact in kind.facts(specimen))
    for condition in [*(finding.conditions or ()), *(each for each in left if each.operator not in _PLUMBING)]:
        if condition.kind not in OF_ANY_MODEL:
            yield f"the case where {condition.words(with_operator=True)}", _having(condition)


def _having(condition: Condition) -> int:
    """A value that was never tried counts only where the condition is too vague to name one."""
    values = _table().facts.get((condition.kind, condition.operator, condition.part, condition.subject), {})
    models = 0
    for value, having in values.items():
        if condition.admits(value) if condition.weight >= Weight.VAGUE else value in condition.failing:
            models |= having
    return models
