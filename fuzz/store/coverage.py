"""Which blocks of a build's code a store's campaigns have reached, and the cases that got there."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ortfuzz.fuzz.files import write_atomically
from ortfuzz.fuzz.store.history import read_state
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.value import Array

FORMAT = 1
FILE = "coverage.json"


class Kept(NamedTuple):
    """A case of the corpus. Its recipe stays JSON until it is needed, since a corpus has many thousands."""

    kind: str
    text: str

    @classmethod
    def of(cls, recipe: Recipe) -> Kept:
        return cls(recipe.pattern, json.dumps(recipe.to_json(), separators=(",", ":")))

    @property
    def recipe(self) -> Recipe:
        return Recipe.from_json(json.loads(self.text))


def packed(blocks: Array) -> bytes:
    return np.packbits(blocks).tobytes()


def unpacked(data: bytes, size: int) -> Array:
    return np.unpackbits(np.frombuffer(data, np.uint8), count=size).view(bool)


@dataclass(eq=False)
class Coverage:
    """Of the code that has this `digest`. `spans` has a source file, or "", for each run of blocks, with its length.

    `cases` has each case's own blocks: those that no earlier one reaches. `waiting` cases have yet to be tried on
    this code. `yields` has, for each kind of case, its recent finds and tries.
    """

    build: str
    digest: str
    spans: Sequence[tuple[str, int]]
    reached: Array
    cases: dict[Kept, list[int]] = field(default_factory=dict)
    waiting: dict[Kept, None] = field(default_factory=dict)
    yields: dict[str, tuple[float, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.owned = np.zeros_like(self.reached)
        self.owned[[block for blocks in self.cases.values() for block in blocks]] = True

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.reached))

    def admit(self, case: Kept, blocks: Sequence[int]) -> list[int]:
        """Keep the case if some of its blocks have no case yet. Returns those."""
        own = [block for block in blocks if not self.owned[block]]
        if own:
            self.cases[case] = [*self.cases.get(case, ()), *own]
            self.owned[own] = self.reached[own] = True
            self.waiting.pop(case, None)
        return own

    def reopen(self, blocks: Array) -> None:
        """Have the cases that own any of these blocks wait again."""
        for case in [case for case, own in self.cases.items() if blocks[own].any()]:
            self.owned[self.cases.pop(case)] = False
            self.waiting[case] = None

    def plus(self, other: Coverage) -> Coverage:
        """Cases that come from other code wait. Of the rest, those that add no block are dropped."""
        same = other.digest == self.digest
        waiting = {**other.waiting, **dict.fromkeys(() if same else other.cases), **self.waiting}
        both = replace(
            self,
            reached=self.reached | (other.reached if same else False),
            cases=dict(self.cases),
            waiting={case: None for case in waiting if case not in self.cases},
            yields={**other.yields, **self.yields},
        )
        for case, blocks in other.cases.items() if same else ():
            both.admit(case, blocks)
        return both

    def by_file(self, blocks: Array) -> dict[str, tuple[int, int]]:
        """How many of each file's blocks are among these, and how many it has."""
        counts, start = dict[str, tuple[int, int]](), 0
        for file, count in self.spans:
            among, known = counts.get(file, (0, 0))
            counts[file] = among + int(np.count_nonzero(blocks[start : start + count])), known + count
            start += count
        return dict(sorted(counts.items()))

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            **{name: getattr(self, name) for name in ("build", "digest", "spans", "yields")},
            "reached": base64.b64encode(zlib.compress(packed(self.reached), 1)).decode(),
            "cases": [[*case, blocks] for case, blocks in self.cases.items()],
            "waiting": list(self.waiting),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Coverage:
        size = sum(count for _, count in data["spans"])
        reached = unpacked(zlib.decompress(base64.b64decode(data["reached"])), size)
        cases = {Kept(kind, text): blocks for kind, text, blocks in data["cases"]}
        waiting = dict.fromkeys(map(Kept._make, data["waiting"]))
        return cls(data["build"], data["digest"], data["spans"], reached, cases, waiting, data["yields"])


def load_coverage(store: Store) -> Coverage | None:
    data = read_state(store.state / FILE, FORMAT)
    return Coverage.from_json(data) if data else None


def save_coverage(store: Store, coverage: Coverage) -> None:
    with store.writing():
        write_atomically(store.state / FILE, json.dumps(coverage.to_json(), separators=(",", ":")).encode())
