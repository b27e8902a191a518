"""Finds the fewest twists that still show a symptom. They name its cause."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from ortfuzz.fuzz.examine.blame import blame
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.case import Case
from ortfuzz.generators.catalog import Catalog, Draft
from ortfuzz.generators.protos import subgraphs
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.finding import Finding, Kind, Symptom, code_of

# A twist that matters is told from data that happens to hide a wrong result by trying other data.
_DATA_SEEDS, _THOROUGH_DATA_SEEDS = 2, 10


@dataclass(frozen=True)
class Suspect:
    recipe: Recipe
    finding: Finding


def isolate(
    examiner: Examiner, catalog: Catalog, recipe: Recipe, symptom: Symptom, *, thorough: bool = False
) -> Suspect | None:
    """None if the symptom does not show again, or is no bug. A cause that seems new is worth a `thorough` look."""
    showing = partial(_showing, examiner, catalog, symptom, _THOROUGH_DATA_SEEDS if thorough else _DATA_SEEDS)
    # One wrong result looks like another, so only a symptom with words of its own can be followed to other shapes.
    steps = (_simpler, _reshaped) if thorough and symptom.signature else (_simpler,)
    best = showing(recipe)
    if best is None:
        return None
    while simpler := next(filter(None, (showing(each) for step in steps for each in step(catalog, best[0]))), None):
        best = simpler
    recipe, case, symptom = best
    draft = catalog.draft(recipe)
    assert draft
    finding = blame(examiner, case, symptom)
    if finding.is_declared_limit:
        return None
    control_flow = next((node.op_type for node in case.model.graph.node if subgraphs(node)), None)
    if control_flow and not symptom.optimized and finding.operator in {node.op for node in draft.graph.nodes}:
        # The same nodes are right outside a subgraph, or that twist would be gone.
        finding = replace(finding, operator=control_flow)
    themes, twists = draft.themes, tuple(draft.words)
    guilty = next((node for node in draft.graph.nodes if node.op == finding.operator and not node.domain), None)
    if guilty and not symptom.optimized:
        # Whatever else was twisted only served to bring a standard operator into the graph.
        own = {name for name, _ in guilty.attributes}
        own |= {draft.graph.slot_name(guilty, slot) for slot in range(len(guilty.inputs))}
        themes = tuple(theme for theme in themes if theme.startswith("attribute ") and theme.split()[1] in own)
        others = {node.op for node in draft.graph.nodes} - {guilty.op}
        twists = tuple(says for says in twists if others.isdisjoint(re.findall(r"\w+", says)))
    aims = set(map(code_of, draft.pattern.optimizers))
    stray = bool(finding.optimizers) and aims.isdisjoint(map(code_of, finding.optimizers))
    return Suspect(recipe, replace(finding, pattern=recipe.pattern, themes=themes, twists=twists, stray=stray))


def _simpler(catalog: Catalog, recipe: Recipe) -> Iterator[Recipe]:
    twists = recipe.twists
    if len(twists) > 2:
        yield from (recipe._replace(twists=kept) for kept in ((), twists[-1:]))
    yield from (recipe.without([twist]) for twist in reversed(twists))
    yield from filter(None, (catalog.in_default_type(recipe), catalog.second_pattern_alone(recipe)))
    whole = catalog.draft(recipe)
    for twist in twists:
        rest = catalog.draft(recipe.without([twist]))
        for plainer in _plainer(catalog, whole, rest, twist) if whole and rest else ():
            yield recipe._replace(twists=tuple(plainer if each == twist else each for each in twists))
    # Some twists are valid only together.
    if len(twists) <= 5:
        yield from (recipe.without([a, b]) for at, a in enumerate(twists) for b in twists[:at])


def _reshaped(catalog: Catalog, recipe: Recipe) -> Iterator[Recipe]:
    """A shape fits the sizes around it. Without the twist that set those, another shape may do the same."""
    for shaping in (twist for twist in recipe.twists if twist.kind in ("broadcast", "axis")):
        for other in (twist for twist in recipe.twists if twist != shaping):
            rest = catalog.draft(recipe.without([shaping, other]))
            offers = [*catalog.offers(rest, "broadcast"), *catalog.offers(rest, "axis")] if rest else []
            yield from (recipe.without([shaping, other]).plus(each) for each in offers if each.where == shaping.where)


def _plainer(catalog: Catalog, whole: Draft, rest: Draft, twist: Twist) -> Iterator[Twist]:
    """Twists that do a part of what this one does. Where that part is enough, it is the better name for the cause."""
    if twist.kind in ("edge", "share") and twist.how[0] is not None:
        yield Twist("split", twist.where, twist.how[0])
    if twist.kind == "edge" and twist.how[1] != "an Identity":
        yield Twist("edge", twist.where, (twist.how[0], "an Identity", twist.how[2]))
    if twist.kind == "precision":
        yield from (Twist("split", twist.where, slot) for slot in (0, 1))
    if twist.kind == "computed" or (twist.kind, twist.how) == ("form", "overridable"):
        # Feeding a constant may matter only because it changes the value.
        yield from [each for each in catalog.offers(rest, "constant") if each.where == twist.where][-2:]
        yield Twist("form", twist.where, "input")
    if twist.kind == "nest":
        # Inlining puts the nodes in another order.
        yield from catalog.offers(rest, "order")[:6]
    if twist.kind == "option":
        # Some options raise the opset.
        offers = catalog.offers(rest, "opset")
        yield from [*(each for each in offers if each.how == whole.graph.opset), *offers[-1:]]


def _showing(
    examiner: Examiner, catalog: Catalog, symptom: Symptom, data_seeds: int, recipe: Recipe
) -> tuple[Recipe, Case, Symptom] | None:
    draft = catalog.draft(recipe)
    for seed in range(recipe.seed, recipe.seed + (data_seeds if symptom.kind is Kind.MISMATCH else 1)):
        case = catalog.case(recipe._replace(seed=seed))
        if not (draft and case):
            return None
        answer = examiner.ask(case, symptom)
        if answer.symptom and is_sound(answer.evidence):
            return draft.recipe(seed), case, answer.symptom
    return None


def is_sound(evidence: Evidence) -> bool:
    """Whether the reference gives a generated case a result that is defined and finite throughout."""
    return evidence.arbiter is not None and not evidence.arbiter.overflows
