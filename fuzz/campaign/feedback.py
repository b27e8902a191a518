"""What a campaign has reached so far, and the recipes that got there."""

import base64
import random
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ortfuzz.generators import stretching
from ortfuzz.generators.drafting.choices import FORMS
from ortfuzz.generators.recipe import Recipe, Twist

FORMAT = 2
_PARENTS_PER_PATTERN = 48
_MAX_PARENT_TWISTS = 5


def feature(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())


class Reached(NamedTuple):
    """A `drafted` recipe has a twist for every choice, where a pattern's has a few that are each worth trying once."""

    recipe: Recipe
    features: Sequence[int]
    drafted: bool


class BitSet:
    """A set of hashes in fixed space. It forgets everything when half full, and so never saturates."""

    def __init__(self, size: int, content: bytes = b"") -> None:
        self.bits = bytearray(content or size)
        self._count = int.from_bytes(self.bits).bit_count()

    def __contains__(self, item: int) -> bool:
        return bool(self.bits[(item >> 3) % len(self.bits)] >> (item & 7) & 1)

    def add(self, items: Iterable[int]) -> bool:
        """Returns whether any was new."""
        new = [item for item in items if item not in self]
        if self._count > 4 * len(self.bits):
            self.bits, self._count = bytearray(len(self.bits)), 0
        for item in new:
            self.bits[(item >> 3) % len(self.bits)] |= 1 << (item & 7)
        self._count += len(new)
        return bool(new)


class Feedback:
    """`tried` has the (pattern, twist) pairs drawn so far.

    `parents` is the corpus: for each kind of case, the recipes that reached something new. There are many thousands,
    so each stays text until it is needed.
    """

    def __init__(self, data: dict[str, Any] | None = None) -> None:
        data = data or {}
        self.tried = BitSet(1 << 15, _unpack(data.get("tried")))
        self._reached = BitSet(1 << 18, _unpack(data.get("reached")))
        self.parents: dict[str, list[str]] = data.get("parents", {})

    def learn(self, reached: Reached) -> None:
        recipe, drafted = reached.recipe, reached.drafted
        self.tried.add(
            tried_feature(recipe.pattern, twist)
            for twist in recipe.twists
            if not drafted or twist.kind in FORMS or twist.where == stretching.STEP
        )
        is_new = self._reached.add(reached.features)
        if is_new and recipe.twists and (drafted or len(recipe.twists) <= _MAX_PARENT_TWISTS):
            self.keep(recipe)

    def absorb(self, other: "Feedback") -> None:
        for kind, theirs in other.parents.items():
            ours = self.parents.get(kind, [])
            room = max(_PARENTS_PER_PATTERN, len(ours), len(theirs))
            self.parents[kind] = list(dict.fromkeys([*ours, *theirs]))[:room]

    def keep(self, recipe: Recipe) -> None:
        parents = self.parents.setdefault(recipe.pattern, [])
        if len(parents) < _PARENTS_PER_PATTERN:
            parents.append(recipe.to_text())
        else:
            parents[feature(recipe) % len(parents)] = recipe.to_text()

    def sample(self, menu: Sequence[str], count: int, rng: random.Random) -> list[str]:
        kinds = (kind for kind in rng.choices(menu, k=count) if kind in self.parents)
        return [rng.choice(self.parents[kind]) for kind in kinds]

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "parents": self.parents, "tried": _pack(self.tried), "reached": _pack(self._reached)}


def tried_feature(pattern: str, twist: Twist) -> int:
    return feature(pattern, *twist)


def _pack(bits: BitSet) -> str:
    return base64.b64encode(zlib.compress(bits.bits, 1)).decode()


def _unpack(text: str | None) -> bytes:
    return zlib.decompress(base64.b64decode(text)) if text else b""
