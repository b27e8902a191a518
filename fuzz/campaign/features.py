"""What a case shows of the optimizers: each twist with those that fired despite it, and what they left of the graph."""

from ortfuzz.fuzz.campaign.feedback import feature
from ortfuzz.fuzz.examine.dry_results import saved_graph
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.mixed_source import MixedSource
from ortfuzz.generators.recipe import Recipe
from ortfuzz.oracles.evidence import Evidence
from ortfuzz.oracles.outcome import HOST, Target

# One case in this many costs an extra load, to see which operators the host's optimizers leave.
_INSPECT = 4


def features_of(source: MixedSource, examiner: Examiner, index: int, recipe: Recipe, evidence: Evidence) -> list[int]:
    outcomes = evidence.outcomes.values()
    fired = sorted({name for each in outcomes for name in {*each.fired} - {*examiner.mandatory(each)}})
    if source.seeks_edges(recipe):
        themes = () if fired else source.origin(recipe).themes
        return [feature(recipe.pattern, each) for each in (*themes, *fired)]
    if not fired and source.aims(recipe):
        return []
    saving = next((outcome for outcome in outcomes if outcome.optimized and outcome.target.optimized), None)
    if saving is None and fired and index % _INSPECT == 0:
        saving = examiner.harness.session(evidence.case, Target(HOST, "all"), run=False, save=True)
    saved = saved_graph(saving) if saving and fired else None
    left = sorted({node.op_type for node in saved.graph.node}) if saved else []
    features = [feature(recipe.pattern, *twist, fired) for twist in recipe.twists]
    return features + [feature(recipe.pattern, name, op) for name in fired for op in left]
