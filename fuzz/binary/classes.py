"""The classes of a library and their virtual methods, from the run-time type information that stripping leaves."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ortfuzz.fuzz.binary.library import Library, Section
from ortfuzz.fuzz.binary.names import demangled, qualified

_WORD = 8
_TYPE_NAME = re.compile(r"\*?(N\d+\w+E|\d+\w+)")
# The first two slots of an abstract class, those of its destructors, are empty.
DESTRUCTORS = 2


class Method(NamedTuple):
    """`owner` is the address of its class's type information."""

    owner: int
    slot: int


@dataclass(frozen=True)
class Classes:
    """`methods` are by the address of their code. One that unrelated classes share is left out."""

    names: dict[int, str]
    bases: dict[int, int]
    slots: dict[int, int]
    methods: dict[int, Method]

    def lineage(self, kind: int) -> Iterator[int]:
        """The class, its first base, and so on. Data that only looks like type information can lead in a circle."""
        seen = set()
        while kind not in seen:
            yield kind
            seen.add(kind)
            kind = self.bases.get(kind, kind)

    def method_names(self, known: Mapping[int, str]) -> dict[int, str]:
        """From the qualified names of some methods, those of the others that override the same slot."""
        shared: dict[int, int] = {}
        for kind, count in self.slots.items():
            shared.update({base: min(count, shared.get(base, count)) for base in self.lineage(kind)})
        votes: dict[Method, Counter[str]] = defaultdict(Counter)
        for address, name in known.items():
            owner, slot = self.methods[address]
            for base in (base for base in self.lineage(owner) if slot < shared[base]):
                votes[Method(base, slot)][name.rpartition("::")[2]] += 1
        names = {}
        for address, (owner, slot) in self.methods.items():
            voted = (votes[key] for base in self.lineage(owner) if (key := Method(base, slot)) in votes)
            if widest := [*voted][-1:]:
                names[address] = f"{self.names[owner]}::{widest[0].most_common(1)[0][0]}"
        return names


def classes(library: Library) -> Classes:
    pointers, constants = library.pointers(), library.constants
    mangled = {
        place - _WORD: name.lstrip("*")
        for place, target in pointers.items()
        if target in constants and place - _WORD in pointers and _TYPE_NAME.fullmatch(name := constants.string(target))
    }
    # One base follows the name directly. Of several, the first comes after a word of counts.
    firsts = {kind: pointers.get(kind + 2 * _WORD, pointers.get(kind + 3 * _WORD, 0)) for kind in mangled}
    bases = {kind: base for kind, base in firsts.items() if base in mangled and base != kind}
    found = Classes({kind: qualified(demangled(name)) for kind, name in mangled.items()}, bases, {}, {})
    tables, holders = library.section(".data.rel.ro"), defaultdict(list)
    for place, kind in pointers.items():
        if kind in mangled and _heads_a_table(tables, pointers, place):
            table = [*_table(library, pointers, place + _WORD)]
            if any(table):
                found.slots[kind] = len(table)
            for slot, address in enumerate(table):
                holders[address].append(Method(kind, slot))
    for address, each in holders.items():
        lineages = [{*found.lineage(method.owner)} for method in each]
        if address and (own := [method for method in each if all(method.owner in line for line in lineages)]):
            found.methods[address] = own[0]
    return found


def _heads_a_table(tables: Section, pointers: Mapping[int, int], place: int) -> bool:
    """In a class's primary table of virtual methods, the type information follows an offset of 0."""
    return place in tables and place - _WORD not in pointers and not tables.word(place - _WORD, _WORD)


def _table(library: Library, pointers: Mapping[int, int], start: int) -> Iterator[int]:
    """The addresses in a table of virtual methods, with 0 for one that has no code here."""
    for slot in itertools.count():
        target = pointers.get(start + slot * _WORD, None if slot >= DESTRUCTORS else 0)
        if target is None or (target and target not in library.text):
            return
        yield target
