"""Draws the cases of a batch. One that would test little is drawn again."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence

from ortfuzz.fuzz.campaign.batch import Batch
from ortfuzz.fuzz.campaign.feedback import BitSet, tried_feature
from ortfuzz.fuzz.campaign.gpu_batch import BATCH_CASES
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.errors import UnusableBuild
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.mixed_source import TURN, MixedSource
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.source import Steering
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.likeness import gist
from ortfuzz.oracles.symptom import Symptom

# A user's own pattern may never be sound, as when the reference lacks its operators.
_DRAWS_FOR_SOUNDNESS, _MAX_DRAWS = 8, 200
_SAME_MODEL = "its model fails likewise on its first inputs"


def draw(
    plan: Plan, source: MixedSource, examiner: Examiner, batch: Batch, tally: Tally
) -> list[tuple[Recipe, Evidence]]:
    """A model is followed by a few cases that give it other inputs, since they can share its sessions."""
    tried, drawn, refed = BitSet(1, batch.tried), [], iter(list[Recipe]())
    parents = [Recipe.from_text(text) for text in batch.parents]
    source.steer(
        Steering(parents, lambda name, twist: not plan.feedback or tried_feature(name, twist) in tried, batch.kinds)
    )
    for index in batch.indices:
        again = (_if_telling(source, examiner, recipe) for recipe in (refed if index % TURN else ()))
        if case := next(filter(None, again), None):
            tally.counts["refed"] += 1
        else:
            case = _fresh(plan, source, examiner, index, tally)
            refed = source.refed(case[0], random.Random(f"{plan.seed} {index} inputs"))
        drawn.append(case)
    return drawn


def without_repeats(
    drawn: Sequence[tuple[Recipe, Evidence]], sighted: Sequence[list[Symptom]], tally: Tally
) -> Iterator[list[Symptom]]:
    """Each case's symptoms, less those that a refed case has in common with the one that it was made from."""
    firsts: dict[tuple[int, bytes], list[Symptom]] = {}
    for (recipe, evidence), seen in zip(drawn, sighted, strict=True):
        first = firsts.setdefault((recipe.seed, evidence.case.serialized), seen)
        own = seen if first is seen else [each for each in seen if gist(each) not in map(gist, first)]
        tally.discarded += Counter({_SAME_MODEL: len(seen) - len(own)})
        yield own


def _fresh(plan: Plan, source: MixedSource, examiner: Examiner, index: int, tally: Tally) -> tuple[Recipe, Evidence]:
    for attempt in range(_MAX_DRAWS):
        recipe = source.draw(plan.seed, index, attempt)
        recipe = source.aligned(recipe, plan.seed, index // BATCH_CASES) if plan.runtime.on_gpu else recipe
        edges = source.seeks_edges(recipe)
        evidence = examiner.evidence(case) if (case := source.case(recipe)) else None
        if evidence and (_is_telling(evidence, edges) or attempt >= _DRAWS_FOR_SOUNDNESS):
            return recipe, evidence
        tally.counts["redrawn"] += 1
        if edges and evidence is None:
            tally.not_valid[recipe.pattern] += 1
    raise UnusableBuild(f"no valid case could be drawn for {plan.runtime.name}")


def _if_telling(source: MixedSource, examiner: Examiner, recipe: Recipe) -> tuple[Recipe, Evidence] | None:
    """Other inputs are of use only where the reference can judge them."""
    evidence = examiner.evidence(case) if (case := source.case(recipe)) else None
    judged = evidence and evidence.sound and evidence.arbiter and evidence.arbiter.has_fixed_values
    return (recipe, evidence) if evidence and judged else None


def _is_telling(evidence: Evidence, edges: bool) -> bool:
    """A result that is undefined tests nothing. To an optimizer's test, NaN and overflow are only in the way."""
    return not evidence.meaningless if edges else bool(evidence.sound and evidence.arbiter and evidence.arbiter.finite)
