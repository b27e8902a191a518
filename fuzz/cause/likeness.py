"""What can be told of two findings without running anything: whether places and effects agree, or causes."""

import re

from ortfuzz.fuzz.cause.finding import Finding, Role
from ortfuzz.generators.conditions import Condition
from ortfuzz.oracles.frames import is_generic
from ortfuzz.oracles.optimizers import code_of, is_enabler
from ortfuzz.oracles.signatures import failing_operator, same, similar
from ortfuzz.oracles.symptom import Effect, Symptom

# The allocator notices damage long after it was done, wherever it is called next.
_DAMAGED_HEAP = re.compile(r"corrupted|double free|(free|alloc|munmap_chunk)\(\): |memory use")
_IN_A_KERNEL = re.compile(r"onnxruntime/(contrib_ops|core/providers)/\w+/")
_COPIES = ("MemcpyFromHost", "MemcpyToHost")
# So many frames stand for a crash that has none with a telling file.
_NAMELESS_FRAMES = 5
# A graph that an optimizer has broken may show in any of these ways.
_BROKEN_GRAPH = {Effect.REFUSAL, Effect.WRONG_VALUE, Effect.WRONG_SHAPE}


def death(symptom: Symptom) -> tuple[str, ...]:
    """Where it dies, within one build. A helper can die of any caller's bad pointer, so the caller counts."""
    if symptom.effect is Effect.HANG:
        # It is stopped at any address of its loop.
        return (symptom.source.file,) if symptom.source and symptom.source.file else ()
    if symptom.effect is not Effect.CRASH or _DAMAGED_HEAP.search(symptom.message):
        return ()
    frames = [each for each in symptom.stack if "onnxruntime" in (each.module or "")]
    if symptom.message.startswith("SIGFPE") and frames[:1] == [*symptom.stack[:1]]:
        # A division that traps is the function's own, whoever called it.
        frames = frames[:1]
    depth = frames.index(symptom.source) + 2 if symptom.source in frames else _NAMELESS_FRAMES
    return tuple(each.address for each in frames[:depth])


def die_alike(first: Finding, second: Finding) -> bool:
    theirs = death(second.symptom)
    return bool(theirs) and theirs == death(first.symptom)


def _own_line(finding: Finding) -> str:
    """Where the kernel at fault gives up. Any other kernel may only be refusing what that one made."""
    symptom = finding.symptom
    if symptom.stack or finding.optimizers or not (symptom.source and _IN_A_KERNEL.match(symptom.source.file or "")):
        return ""
    return symptom.source.place if failing_operator(symptom.message) in (None, finding.kernel) else ""


def worded_alike(first: Finding, second: Finding) -> bool:
    ours, theirs = first.symptom.words, second.symptom.words
    return bool(ours and theirs) and similar(ours, theirs)


def refuse_alike(first: Finding, second: Finding) -> bool:
    ours, theirs = first.symptom, second.symptom
    return ours.effect is theirs.effect is Effect.REFUSAL and bool(ours.words) and same(ours.words, theirs.words)


def _only_uncovers(finding: Finding) -> bool:
    """A subgraph or a function only holds the nodes at fault, and a copy or tidying has them checked once more."""
    if finding.optimizers:
        return all(map(is_enabler, finding.optimizers))
    return finding.piece.role in (Role.CONTROL_FLOW, Role.FUNCTION_CALL) or finding.piece.name in _COPIES


def _at_fault(finding: Finding) -> set[str]:
    return {code_of(name) for name in finding.optimizers if name == finding.culprit or not is_enabler(name)}


def places_agree(first: Finding, second: Finding) -> bool:
    """Two operators are one place where they give up on one line of ORT's."""
    ours, theirs = first.symptom.words, second.symptom.words
    if _only_uncovers(first) and _only_uncovers(second) and worded_alike(first, second):
        return True
    if first.optimizers or second.optimizers:
        is_shared = first.place[0] in _at_fault(second) or second.place[0] in _at_fault(first)
        # Where it takes several to avoid it, each may have a bug of its own.
        takes_the_same = not (first.jointly or second.jointly) or _at_fault(first) == _at_fault(second)
        return is_shared and takes_the_same and first.piece == second.piece
    if first.place == second.place or (_own_line(second) and _own_line(first) == _own_line(second)):
        return True
    # Much that is checked at load is checked before any provider has a part.
    return first.place[1:] == second.place[1:] and first.symptom.at_load and bool(ours) and same(ours, theirs)


def effects_agree(first: Finding, second: Finding) -> bool:
    ours, theirs = first.symptom, second.symptom
    is_narrow = first.is_narrow or first.conditions is None
    if first.optimizers and is_narrow and {ours.effect, theirs.effect} <= _BROKEN_GRAPH:
        return True
    worded = ours.effect in (Effect.REFUSAL, Effect.WORKSPACE)
    return ours.effect is theirs.effect and (not worded or similar(ours.words, theirs.words))


def agree(first: Finding, second: Finding) -> bool:
    return places_agree(first, second) and effects_agree(first, second)


def conditions_for(cause: Finding, other: Finding) -> list[Condition]:
    """A cause's, as they read for another operator at its place."""
    return [each.about(other.piece.name, cause.piece.name) if not cause.optimizers else each for each in cause.needs]


def needs_its_twists(cause: Finding, other: Finding) -> bool:
    """Whether a case of a pattern has proved to need every twist that a cause does."""
    if not (cause.origin and other.origin and cause.place == other.place and effects_agree(cause, other)):
        return False
    return bool(cause.origin.themes) and set(cause.origin.themes) <= set(other.origin.themes)


def _need_the_like(first: Finding, second: Finding) -> bool:
    """Whether two refusals have no firm conditions, or in a kernel a kind in common.

    What only uncovers a fault has conditions that tell how it does so, and not which fault it is.
    The words of shared code are the same whichever line of a kernel calls it, so then the part must be in common too.
    """
    files = [each.file or "" for each in first.symptom.frames]
    is_shared = bool(files) and all(map(is_generic, files))
    ours, theirs = ({(e.kind, e.part if is_shared else "") for e in one.firm_needs} for one in (first, second))
    uncover = _only_uncovers(first) and _only_uncovers(second) and first.symptom.at_load
    return uncover or not (ours or theirs) or (bool(ours & theirs) and (not first.optimizers or _only_uncovers(first)))


def same_cause(first: Finding, second: Finding) -> bool:
    """By what is recorded of two reduced cases. Without firm conditions, it takes the same words or the same graph."""
    if not agree(first, second):
        return False
    if first.symptom.effect is Effect.WORKSPACE or die_alike(first, second):
        return True
    if refuse_alike(first, second) and _need_the_like(first, second):
        return True
    ours, theirs = conditions_for(first, second) or first.traits, {each: each for each in second.traits}
    if ours and theirs:
        return set(ours) == theirs.keys() and all(
            each.admits(theirs[each].failing[0]) and theirs[each].admits(each.failing[0]) for each in ours
        )
    return not (ours or theirs) and bool(first.outline.digest) and first.outline == second.outline


def adds_nothing(finding: Finding, cause: Finding) -> bool:
    return same_cause(cause, finding) and finding.origin in (None, cause.origin)
