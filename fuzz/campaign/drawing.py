"""Draws the cases of a batch. One that would test little is drawn again."""

from ortfuzz.fuzz.campaign.batch import Batch
from ortfuzz.fuzz.campaign.feedback import BitSet, tried_feature
from ortfuzz.fuzz.campaign.gpu_batch import BATCH_CASES
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.errors import UnusableBuild
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.mixed_source import MixedSource
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.source import Steering
from ortfuzz.oracles.evidence import Evidence

# A user's own pattern may never be sound, as when the reference lacks its operators.
_DRAWS_FOR_SOUNDNESS, _MAX_DRAWS = 8, 200


def draw(
    plan: Plan, source: MixedSource, examiner: Examiner, batch: Batch, tally: Tally
) -> list[tuple[Recipe, Evidence]]:
    tried, seed, drawn = BitSet(1, batch.tried), plan.seed, []
    kinds, parents, replays, mutating = batch.hand
    source.steer(Steering(parents, lambda name, twist: tried_feature(name, twist) in tried, kinds, mutating))
    recipes = [*replays, *source.draw(seed, batch.indices[len(replays) :])]
    for index, recipe in zip(batch.indices, recipes, strict=True):
        for attempt in range(1, _MAX_DRAWS):
            recipe = source.aligned(recipe, seed, index // BATCH_CASES) if plan.runtime.on_gpu else recipe
            edges = source.seeks_edges(recipe)
            evidence = examiner.evidence(case) if (case := source.case(recipe)) else None
            if evidence and (_is_telling(evidence, edges) or attempt > _DRAWS_FOR_SOUNDNESS):
                break
            tally.counts["redrawn"] += 1
            tally.not_valid[recipe.pattern] += evidence is None and edges
            (recipe,) = source.draw(seed, range(index, index + 1), attempt)
        else:
            raise UnusableBuild(f"no valid case could be drawn for {plan.runtime.name}")
        drawn.append((recipe, evidence))
    return drawn


def _is_telling(evidence: Evidence, edges: bool) -> bool:
    """A result that is undefined tests nothing. To an optimizer's test, NaN and overflow are only in the way."""
    return not evidence.meaningless if edges else bool(evidence.sound and evidence.arbiter and evidence.arbiter.finite)
