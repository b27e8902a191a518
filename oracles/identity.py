"""The one answer to "is this the same bug?", for two symptoms and for any set of findings."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ortfuzz.oracles.finding import Finding, Kind, Symptom
from ortfuzz.oracles.kindred import kindred_keys
from ortfuzz.oracles.signatures import is_shape_conflict, loses_value, same, similar
from ortfuzz.oracles.sites import complaint, sites
from ortfuzz.oracles.themes import EMPTY, corner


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
        or all(each.effect == "miscomputes" for each in both)
        or all(loses_value(each.message) for each in both)
    )


def may_move_to_run_time(symptom: Symptom) -> bool:
    """A broken graph that one release refuses to load, another may load and then fail on."""
    return symptom.at_load and (is_shape_conflict(symptom.message) or loses_value(symptom.message))


@dataclass(frozen=True)
class Variant:
    """What identity reads of one repro. `aliases` are keys that it had before it was reduced.

    It shows on the builds in `bad`, and not on those in `good`. `same_as` is the `name` of a variant that a user has
    joined it to. Variants with the same `apart` label stay apart. Its frames are those of `build`.
    """

    name: str
    finding: Finding
    aliases: Sequence[str] = ()
    bad: frozenset[str] = frozenset()
    good: frozenset[str] = frozenset()
    same_as: str | None = None
    apart: str | None = None
    build: str = ""

    @property
    def keys(self) -> list[str]:
        # Older stores hold a bare signal as a key, though it tells nothing of a cause.
        aliases = [key for key in self.aliases if not re.search(r" says SIG[A-Z]+$", key)]
        places = [f"{self.build} {site}" for site in sites(self.finding)]
        return list(dict.fromkeys([*places, *self.finding.keys, *aliases, *kindred_keys(self.finding)]))


@dataclass(eq=False)
class _Group:
    names: list[str]
    bad: set[str]
    good: set[str]
    apart: set[str]
    traits: dict[str, set[str]]

    @classmethod
    def of(cls, variant: Variant) -> _Group:
        finding = variant.finding
        traits: dict[str, Collection[str | None]] = {
            f"complaint on {variant.build}": complaint(finding),
            "corner": {corner(finding.themes)} if not (finding.optimizers or finding.symptom.words) else set(),
            "manner": {_manner(finding)},
        }
        known = {name: {*filter(None, values)} for name, values in traits.items() if any(values)}
        return cls([variant.name], {*variant.bad}, {*variant.good}, {*filter(None, [variant.apart])}, known)

    def contradicts(self, other: _Group) -> bool:
        differs = any(values.isdisjoint(other.traits.get(name, values)) for name, values in self.traits.items())
        return bool(self.bad & other.good or self.good & other.bad or self.apart & other.apart or differs)

    def absorb(self, other: _Group) -> None:
        self.names += other.names
        self.bad, self.good, self.apart = self.bad | other.bad, self.good | other.good, self.apart | other.apart
        for name, values in other.traits.items():
            self.traits[name] = self.traits.get(name, set()) | values


def _manner(finding: Finding) -> str | None:
    """A kernel's refusal and its wrong values have a cause each, though the same change may avoid both."""
    if finding.optimizers:
        return None
    return "values" if finding.symptom.is_wrong_value else "words" if finding.symptom.words else None


def groups(variants: Iterable[Variant]) -> list[list[str]]:
    """The names of each cause's variants. They depend on the set of variants alone, and not on its order.

    Variants that share a key are one cause, unless some build has one of them and not the other, or they differ in
    a trait that tells causes apart.
    """
    ordered = sorted(variants, key=lambda each: (each.keys, each.name))
    group_of = {each.name: _Group.of(each) for each in ordered}

    def join(first: _Group, second: _Group) -> None:
        small, large = sorted((first, second), key=lambda each: len(each.names))
        if small is not large:
            large.absorb(small)
            group_of.update(dict.fromkeys(small.names, large))

    for each in ordered:
        if each.same_as in group_of:
            join(group_of[each.name], group_of[each.same_as])
    for sharing in _sharers(ordered):
        apart: list[str] = []
        for name in sharing:
            fitting = next((other for other in apart if not group_of[name].contradicts(group_of[other])), None)
            if fitting is None:
                apart.append(name)
            else:
                join(group_of[name], group_of[fitting])
    return sorted(sorted(group.names) for group in set(group_of.values()))


def _sharers(variants: Sequence[Variant]) -> list[list[str]]:
    """The variants that have each key, with the keys that are strongest for their variant first."""
    sharers: dict[str, list[str]] = {}
    for rank in itertools.zip_longest(*(each.keys for each in variants)):
        for variant, key in zip(variants, rank, strict=True):
            if key:
                sharers.setdefault(key, []).append(variant.name)
    twisted = [each for each in variants if each.finding.pattern]
    own = {key for each in twisted for key in each.finding.twist_keys(each.finding.themes)}
    for variant in twisted:
        # A case that needs another's twists and more passes by the same change. It joins one such, to bridge none.
        fewer = (key for some in _fewer_themes(variant.finding) for key in variant.finding.twist_keys(some))
        if key := next((key for key in fewer if key in own), None):
            sharers[key].append(variant.name)
    return list(sharers.values())


def _fewer_themes(finding: Finding) -> Iterator[tuple[str, ...]]:
    themes, in_a_kernel = finding.themes, not finding.optimizers
    for count in range(not in_a_kernel, len(themes)):
        for some in itertools.combinations(themes, count):
            # A kernel has a path of its own for empty tensors, and often several bugs on it.
            leaves_the_path = EMPTY in themes and EMPTY not in some and not finding.symptom.stack
            if not (in_a_kernel and (leaves_the_path or some == (EMPTY,))):
                yield some
