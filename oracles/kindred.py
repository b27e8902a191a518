"""Evidence that joins findings which are blamed on different places. It is worked out afresh, and never stored."""

from ortfuzz.oracles.finding import Finding
from ortfuzz.oracles.signatures import loses_value
from ortfuzz.oracles.themes import CONTROL_FLOW, families


def kindred_keys(finding: Finding) -> list[str]:
    return [*_by_words(finding), *_by_needs(finding)]


def _by_words(finding: Finding) -> list[str]:
    """Tidying, a subgraph or a function may only uncover what an operator of the graph says in any setting."""
    symptom, provider = finding.symptom, finding.symptom.target.provider
    if not symptom.words or not (finding.operator or finding.is_incidental):
        return []
    if finding.kernel and loses_value(symptom.message):
        # Whichever node reads it next has its own words for that.
        return [f"{place} on {provider} leaves an output out" for place in (finding.kernel, *families(finding.kernel))]
    if finding.operator.endswith("Transformer") and not finding.optimizers and loses_value(symptom.message):
        return [f"{finding.operator} loses a value"]
    speakers = [finding.operator] if finding.operator else []
    if finding.is_incidental:
        speakers += finding.operator_names
    speakers += [CONTROL_FLOW for name in speakers if CONTROL_FLOW in families(name)]
    return [f"{name} on {provider} says {symptom.words}" for name in speakers]


def _by_needs(finding: Finding) -> list[str]:
    """Two cases that pass by the same changes to one operator, or to two that share their code."""
    if not finding.needs or finding.optimizers:
        return []
    (operator, *needs), symptom = finding.needs, finding.symptom
    places = [operator, *families(operator)]
    return [f"{place} on {symptom.target.provider} {symptom.effect} for {', '.join(needs)}" for place in places]
