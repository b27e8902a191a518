"""A recipe names a case: a pattern, its twists, and a seed for the data."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple


class Twist(NamedTuple):
    """`where` names a knob, node or value. `how` is a number, a string, None, or a tuple of these."""

    kind: str
    where: str
    how: Any


class Note(NamedTuple):
    """What a twist is called as a cause, and what it `says` in a title."""

    theme: str
    says: str


class Recipe(NamedTuple):
    pattern: str
    twists: tuple[Twist, ...] = ()
    seed: int = 0

    def plus(self, *twists: Twist) -> Recipe:
        return self._replace(twists=(*self.twists, *twists))

    def without(self, twists: Collection[Twist]) -> Recipe:
        return self._replace(twists=tuple(twist for twist in self.twists if twist not in twists))

    def to_json(self) -> dict[str, Any]:
        return {"pattern": self.pattern, "twists": self.twists, "seed": self.seed}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Recipe:
        return cls(data["pattern"], tuple(Twist(*_frozen(twist)) for twist in data["twists"]), data["seed"])

    def to_text(self) -> str:
        return json.dumps(self.to_json(), separators=(",", ":"))

    @classmethod
    def from_text(cls, text: str) -> Recipe:
        return cls.from_json(json.loads(text))


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
