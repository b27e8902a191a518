"""Tells, for a few sessions, that a drawn case's symptom has a known cause. Isolating it would take dozens."""

import itertools
from collections.abc import Container, Sequence

from ortfuzz.fuzz.examine.examiner import Examiner
from ortfuzz.fuzz.investigate.blame import blame
from ortfuzz.fuzz.investigate.isolate import Sighting
from ortfuzz.fuzz.reduce.problem import node_count
from ortfuzz.generators.drafting.control_flow import CONSTRUCTS
from ortfuzz.generators.source import Source
from ortfuzz.oracles.finding import WITHOUT_STEPS, Finding, id_of
from ortfuzz.oracles.sites import sites

KNOWN = "its cause is known"
KNOWN_KERNEL = "a kernel in the graph has a known bug of that kind"
_MOST_THEMES = 3


def ids_of(finding: Finding, aliases: Sequence[str] = ()) -> set[str]:
    """Those by which a later sighting is told to repeat it. `aliases` are keys that it had before it was reduced."""
    keys = {*finding.keys, *aliases}
    if finding.symptom.words and not finding.optimizers:
        # What makes a kernel complain may give a wrong value in another place.
        keys = {key for key in keys if " says " in key}
    return {
        *map(id_of, keys),
        *_places_of_death(finding),
        *([] if finding.optimizers else [_in_kernel(finding)]),
    }


def is_known(finding: Finding, known: Container[str]) -> bool:
    return any(each in known for each in (finding.id, *_places_of_death(finding)))


def _places_of_death(finding: Finding) -> list[str]:
    return [id_of(site) for site in sites(finding)] if finding.symptom.stack else []


def _in_kernel(finding: Finding) -> str:
    return id_of(f"{finding.code} {finding.symptom.kind}")


def why_a_repeat(examiner: Examiner, source: Source, sighting: Sighting, known: Container[str]) -> str:
    """Empty if it may be new."""
    case, symptom, recipe = sighting
    assert recipe
    drafted = source.seeks_edges(recipe)
    if symptom.optimized and not (symptom.words or symptom.stack) and drafted:
        return ""
    # Each session that hangs or dies is dear, and blame would take a dozen.
    if any(each in known for each in _places_of_death(Finding(symptom))):
        return KNOWN
    finding = blame(examiner, case, symptom)
    if symptom.words or symptom.stack:
        return KNOWN * is_known(finding, known)
    in_a_graph = drafted and node_count(case) > 1 and finding.operator not in CONSTRUCTS
    if in_a_graph and not symptom.witness.endswith(WITHOUT_STEPS):
        # Single nodes find a kernel's other bugs at a fraction of the cost.
        return KNOWN_KERNEL * (_in_kernel(finding) in known)

    def is_needed(theme: str) -> bool:
        plainer = source.case(source.lacking(recipe, theme))
        return plainer is None or not examiner.ask(plainer, symptom)

    themes = source.origin(recipe, "" if symptom.optimized else finding.operator).themes
    subsets = (some for count in range(1, _MOST_THEMES + 1) for some in itertools.combinations(themes, count))
    causes = (some for some in subsets if id_of(finding.twist_keys(some)[0]) in known)
    return KNOWN * any(all(map(is_needed, some)) for some in causes)
