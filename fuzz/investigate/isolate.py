"""Shrinks a generated case through its source, to the fewest changes that still show a symptom."""

from collections.abc import Callable

from ortfuzz.fuzz.cause.sighting import Sighting
from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.generators.case import Case
from ortfuzz.generators.recipe import Recipe, Twist
from ortfuzz.generators.source import Source
from ortfuzz.generators.steps import without_steps
from ortfuzz.oracles.registry import symptoms
from ortfuzz.oracles.signatures import belies_inference
from ortfuzz.oracles.symptom import Effect, Kind

# A change that matters is told from data that happens to hide a wrong result by trying other data.
_DATA_SEEDS = 3
# Below this, the reducer's own passes do as well as a source's sizes.
_WORTHWHILE_BYTES = 1200
_MAX_RESIZINGS = 12


def unbound(examiner: Examiner, sighting: Sighting) -> Sighting:
    """A bound output is refused if its shape is not the inferred one. Where that shape is wrong, that is the bug."""
    case, symptom, recipe = sighting
    if case.settings.steps and belies_inference(symptom.message):
        plain = without_steps(case)
        for seen in symptoms(examiner.examine(plain)):
            if (seen.effect, seen.target) == (Effect.WRONG_SHAPE, symptom.target):
                steps = [each for each in recipe.twists if each.where in case.settings.steps] if recipe else []
                return Sighting(plain, seen, recipe and recipe.without(steps))
    return sighting


def isolated(examiner: Examiner, source: Source, sighting: Sighting) -> Sighting | None:
    """None if the symptom does not show again."""
    symptom, was_sound = sighting.symptom, examiner.evidence(sighting.case).sound
    # A pattern's last twists name its cause, so they have to be the fewest. Any other case need only get simpler.
    is_exact = not (sighting.recipe and source.seeks_edges(sighting.recipe))
    seeds = _DATA_SEEDS if symptom.kind is Kind.MISMATCH and is_exact else 1
    needed: list[set[Twist]] = []
    passing: set[bytes] = set()

    def showing(recipe: Recipe) -> Sighting | None:
        for each in (recipe._replace(seed=recipe.seed + more) for more in range(seeds)):
            if (case := source.case(each)) is None:
                return None
            if case.digest in passing:
                continue
            answer = examiner.ask(case, symptom)
            if answer.symptom and (answer.evidence.sound or not was_sound):
                return Sighting(case, answer.symptom, source.tidied(each))
            passing.add(case.digest)
        return None

    def simplified(recipe: Recipe) -> Sighting | None:
        # One wrong result looks like another, so only a symptom with words of its own can be followed to other shapes.
        for candidate in source.simpler(recipe, other_shapes=bool(symptom.signature)):
            dropped = {*recipe.twists} - {*candidate.twists}
            if is_exact or not any(each <= dropped for each in needed):
                if found := showing(candidate):
                    return found
                needed.append(dropped)
        return None

    lost = examiner.harness.workers_lost
    best = showing(sighting.recipe) if sighting.recipe else sighting
    while best and best.recipe:
        if examiner.runtime.on_gpu and examiner.harness.workers_lost > lost:
            # Each try that shows it would cost a CUDA context, and hold up the other drivers.
            break
        if (simpler := simplified(best.recipe)) is None:
            break
        best = simpler
    return best


def resized(source: Source, recipe: Recipe, case: Case, still_shows: Callable[[Case], bool]) -> Case:
    """The smallest case that the source's other sizes lead to."""
    for _ in range(_MAX_RESIZINGS):
        worthwhile = len(case.serialized) >= _WORTHWHILE_BYTES and source.case(recipe)
        candidates = [(each, source.case(each)) for each in source.resized(recipe)] if worthwhile else []
        smaller = [(each, made) for each, made in candidates if made and _is_smaller(made, case)]
        smaller.sort(key=lambda pair: len(pair[1].serialized))
        found = next((pair for pair in smaller[:_MAX_RESIZINGS] if still_shows(pair[1])), None)
        if found is None:
            break
        recipe, case = found
    return case


def _is_smaller(candidate: Case, case: Case) -> bool:
    """With the same operators, so that the changes that name the cause all stay in effect."""
    ours, theirs = ([node.op_type for node in each.model.graph.node] for each in (candidate, case))
    return ours == theirs and len(candidate.serialized) < 0.9 * len(case.serialized)
