"""What a campaign has reached so far, and the recipes that got there."""

import base64
import random
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ortfuzz.generators.recipe import Recipe, Twist

FORMAT = 1
_PARENTS_PER_PATTERN = 80
_MAX_PARENT_TWISTS = 5


def feature(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())


class Reached(NamedTuple):
    """A `drafted` recipe has a twist for every choice, where a pattern's has a few that are each worth trying once.

    `blocks` are the sought ones that it meets every time. `replay` is the case of the corpus that it stood for.
    """

    recipe: Recipe
    features: Sequence[int]
    drafted: bool
    blocks: Sequence[int] = ()
    cost: float = 1
    replay: Recipe | None = None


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

    `parents` is the corpus: recipes that reached something new.
    """

    def __init__(self, data: dict[str, Any] | None = None) -> None:
        data = data or {}
        self.tried = BitSet(1 << 15, _unpack(data.get("tried")))
        self._reached = BitSet(1 << 18, _unpack(data.get("reached")))
        self.parents: dict[str, list[Recipe]] = {}
        for recipe in map(Recipe.from_json, data.get("recipes", ())):
            self.parents.setdefault(recipe.pattern, []).append(recipe)

    def learn(self, reached: Reached, *, guided: bool = False) -> bool:
        """Returns whether it has a new feature. Where coverage guides, that chooses the drafted parents."""
        recipe, drafted = reached.recipe, reached.drafted
        self.tried.add(tried_feature(recipe.pattern, twist) for twist in recipe.twists if not drafted)
        is_new = self._reached.add(reached.features)
        if is_new and recipe.twists and (not guided if drafted else len(recipe.twists) <= _MAX_PARENT_TWISTS):
            self._keep(recipe)
        return is_new

    def absorb(self, other: "Feedback") -> None:
        """Take another's recipes, as far as there is room."""
        for kind, theirs in other.parents.items():
            self.parents[kind] = list(dict.fromkeys([*self.parents.get(kind, ()), *theirs]))[:_PARENTS_PER_PATTERN]

    def _keep(self, recipe: Recipe) -> None:
        parents = self.parents.setdefault(recipe.pattern, [])
        if len(parents) < _PARENTS_PER_PATTERN:
            parents.append(recipe)
        else:
            parents[feature(recipe) % len(parents)] = recipe

    def sample(self, menu: Sequence[str], count: int, seed: str) -> list[Recipe]:
        rng = random.Random(seed)
        return [rng.choice(self.parents[name]) for name in rng.choices(menu, k=count) if name in self.parents]

    def to_json(self) -> dict[str, Any]:
        recipes = [recipe.to_json() for parents in self.parents.values() for recipe in parents]
        return {"format": FORMAT, "recipes": recipes, "tried": _pack(self.tried), "reached": _pack(self._reached)}


def tried_feature(pattern: str, twist: Twist) -> int:
    return feature(pattern, *twist)


def _pack(bits: BitSet) -> str:
    return base64.b64encode(zlib.compress(bits.bits, 1)).decode()


def _unpack(text: str | None) -> bytes:
    return zlib.decompress(base64.b64decode(text)) if text else b""
