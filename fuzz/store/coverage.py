"""Which blocks of a build's code a store's campaigns have reached."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ortfuzz.fuzz.files import write_atomically
from ortfuzz.fuzz.store import migration
from ortfuzz.fuzz.store.history import read_state
from ortfuzz.fuzz.store.layout import REACH
from ortfuzz.fuzz.store.store import Store
from ortfuzz.generators.value import Array

FORMAT = 1


@dataclass(eq=False)
class Coverage:
    """Of the code that has this `digest`. `spans` has a source file, or "", for each run of blocks, with its length."""

    build: str
    digest: str
    spans: Sequence[tuple[str, int]]
    reached: Array

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.reached))

    def plus(self, other: Coverage | None) -> Coverage:
        """The blocks of other code count for nothing."""
        return replace(self, reached=self.reached | other.reached) if other and other.digest == self.digest else self

    def by_file(self, blocks: Array) -> dict[str, tuple[int, int]]:
        """How many of each file's blocks are among these, and how many it has."""
        counts, start = dict[str, tuple[int, int]](), 0
        for file, count in self.spans:
            among, known = counts.get(file, (0, 0))
            counts[file] = among + int(np.count_nonzero(blocks[start : start + count])), known + count
            start += count
        return dict(sorted(counts.items()))

    def to_json(self) -> dict[str, Any]:
        reached = base64.b64encode(zlib.compress(np.packbits(self.reached).tobytes(), 1)).decode()
        return {"format": FORMAT, **vars(self), "reached": reached}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Coverage:
        bits = np.frombuffer(zlib.decompress(base64.b64decode(data["reached"])), np.uint8)
        reached = np.unpackbits(bits, count=sum(count for _, count in data["spans"])).view(bool)
        return cls(data["build"], data["digest"], data["spans"], reached)


def load_coverage(store: Store) -> Coverage | None:
    data = read_state(store.state / REACH, FORMAT) or read_state(store.state / migration.OLD_COVERAGE, FORMAT)
    return Coverage.from_json(data) if data else None


def add_coverage(store: Store, coverage: Coverage) -> Coverage:
    """What another campaign has saved meanwhile is kept. Returns both together."""
    with store.writing():
        both = coverage.plus(load_coverage(store))
        write_atomically(store.state / REACH, json.dumps(both.to_json(), separators=(",", ":")).encode())
    return both
