"""Whether two symptoms are the same one."""

from ortfuzz.oracles.signatures import is_shape_conflict, loses_value, same, similar
from ortfuzz.oracles.symptom import Kind, Symptom


def same_symptom(first: Symptom, second: Symptom) -> bool:
    """On one build."""
    alike = (first.kind, first.optimized) == (second.kind, second.optimized)
    return alike and same(first.signature, second.signature)


def same_words(first: Symptom, second: Symptom) -> bool:
    """On two builds, between which messages drift. An index past the end aborts in one and segfaults in another."""
    alike = (first.kind, first.optimized) == (second.kind, second.optimized)
    return alike and (first.kind is Kind.CRASH or similar(first.signature, second.signature))


def same_damage(first: Symptom, second: Symptom) -> bool:
    """Whether one broken graph could show as both: as a wrong shape in one build, say, and as an error in the next."""
    both = first, second
    return (
        not any(each.at_load for each in both)
        or all(each.miscomputes for each in both)
        or all(loses_value(each.message) for each in both)
    )


def may_move_to_run_time(symptom: Symptom) -> bool:
    """A broken graph that one release refuses to load, another may load and then fail on."""
    return symptom.at_load and (is_shape_conflict(symptom.message) or loses_value(symptom.message))


def gist(symptom: Symptom) -> object:
    """What stays the same when one model fails likewise on other inputs."""
    return symptom.target, symptom.output, symptom.effect, symptom.signature
