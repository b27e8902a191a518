"""Says which crasher each repro belongs with, by a user's marks and by the releases that have it."""

from collections.abc import Mapping, Sequence

from ortfuzz.fuzz.cause.bug import Setup
from ortfuzz.fuzz.cause.likeness import die_alike, same_cause
from ortfuzz.fuzz.store.crasher import Crasher
from ortfuzz.fuzz.store.history import History, State

# Each repro, and the one that stands for its group.
Leaders = dict[Crasher, Crasher]


def have_one_cause(first: Crasher, second: Crasher) -> bool:
    """By their records. Until conditions have been sought, a like graph may still fail for another reason."""
    ours, theirs = first.finding, second.finding
    studied = ours.conditions is not None and theirs.conditions is not None
    return same_cause(ours, theirs) and (studied or bool(ours.symptom.words) or die_alike(ours, theirs))


def told_apart(first: Crasher, second: Crasher, history: History) -> bool:
    """Whether some release is known to have one and not the other."""

    def shown(crasher: Crasher) -> dict[str, bool]:
        states = history.crashers.get(crasher.id, {})
        replayed = {Setup(build).version: state != State.FIXED for build, state in states.items()}
        return {Setup(crasher.record.build).version: True, **crasher.record.shown_by_release, **replayed}

    ours, theirs = shown(first), shown(second)
    return any(ours[release] != theirs[release] for release in ours.keys() & theirs.keys() if release)


def as_stored(crashers: Sequence[Crasher]) -> Leaders:
    return {each: leader for leader in crashers for each in (leader, *leader.variants)}


def parted(crashers: Sequence[Crasher], history: History) -> Leaders:
    """A variant that a release tells from its crasher has another cause, which its siblings may share."""
    leaders = as_stored(crashers)
    for leader in crashers:
        own: list[Crasher] = []
        for variant in leader.variants:
            is_marked = variant.record.same_as or leader.record.same_as == variant.id
            if not is_marked and told_apart(variant, leader, history):
                alike = (
                    each for each in own if have_one_cause(each, variant) and not told_apart(each, variant, history)
                )
                leaders[variant] = next(alike, variant)
                if leaders[variant] is variant:
                    own.append(variant)
    return leaders


def marked(leaders: Mapping[Crasher, Crasher]) -> Leaders:
    """A crasher follows its mark with its variants, and a variant follows its own alone."""
    by_id = {each.id: each for each in leaders}
    marks = {each: by_id[each.record.same_as] for each in leaders if each.record.same_as in by_id}
    return {each: _leader_of(each, leaders, marks) for each in leaders}


def _leader_of(crasher: Crasher, leaders: Mapping[Crasher, Crasher], marks: dict[Crasher, Crasher]) -> Crasher:
    trail = [crasher]
    while (following := marks.get(trail[-1], leaders[trail[-1]])) not in trail:
        trail.append(following)
    circle = [each for each in trail[trail.index(following) :] if each in marks]
    if not circle:
        return following
    # Marks that lead round in a circle say the same with one fewer.
    del marks[min(circle, key=lambda each: (leaders[each] is not each, each.id))]
    return _leader_of(crasher, leaders, marks)
