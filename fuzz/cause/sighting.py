"""Where an investigation starts."""

from typing import NamedTuple

from ortfuzz.generators.case import Case
from ortfuzz.generators.recipe import Recipe
from ortfuzz.oracles.symptom import Symptom


class Sighting(NamedTuple):
    """A symptom in a case, which a source made if it has a `recipe`."""

    case: Case
    symptom: Symptom
    recipe: Recipe | None = None
