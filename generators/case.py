"""A test case: a model, the values fed to it, and the session settings it needs."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from ortfuzz.generators.known_options import TABLES
from ortfuzz.generators.script import STEP_NAMES, Bind, Pass, Run, Step
from ortfuzz.generators.value import Array as Array  # Users' patterns import it from here.
from ortfuzz.generators.value import Feeds, Value, fingerprint, parts

_STEP = re.compile(r"(.*)@step(\d+)", re.DOTALL)
_LARGE_BYTES = 1 << 24
_last_large: list[Any] = [None, b""]


class InvalidGraph(Exception):
    """A graph or its feeds break a rule of the ONNX spec or of a kernel."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise InvalidGraph(rule)


@dataclass(frozen=True)
class Carry:
    """An output that becomes an input of the next run; with `shared`, both are bound to one buffer."""

    input: str
    output: str
    shared: bool


class Entry(NamedTuple):
    table: str
    key: str
    value: Any


@dataclass(frozen=True)
class Settings:
    """What a session is given besides its model, provider and level.

    `steps` names what it is taken through on the way to its results. None of them may change those.
    `attributes` are those of ORT's SessionOptions, as text. `refused` has what a file held beyond the harmless:
    it is written back, and reaches no session. `stretched` has the sizes that stretching.py describes.
    """

    config: Mapping[str, str] = field(default_factory=dict)
    cuda_options: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    carries: tuple[Carry, ...] = ()
    free_dimensions: Mapping[str, str] = field(default_factory=dict)
    disabled: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    attributes: Mapping[str, str] = field(default_factory=dict)
    stretched: Mapping[str, str] = field(default_factory=dict)
    refused: tuple[Entry, ...] = ()

    def overridden(self, other: Settings) -> Settings:
        """With the entries of another's tables, which also replace refused ones, and its disabled optimizers too."""
        tables: dict[str, Any] = {name: {**getattr(self, name), **getattr(other, name)} for name in TABLES}
        refused = tuple(each for each in self.refused if each.key not in tables[each.table])
        return replace(self, **tables, disabled=self.disabled + other.disabled, refused=refused)

    def screened(self) -> Settings:
        """With each entry that is not known to be harmless moved to `refused`."""
        tables: dict[str, Any] = {name: {} for name in TABLES}
        refused = list(self.refused)
        for name, table in TABLES.items():
            for key, value in getattr(self, name).items():
                if isinstance(value, str) and table.is_harmless(key, value):
                    tables[name][key] = value
                else:
                    refused.append(Entry(name, key, value))
        return replace(self, **tables, refused=tuple(refused))

    def to_json(self) -> dict[str, Any]:
        data = asdict(self)
        for table, key, value in data.pop("refused"):
            data[table][key] = value
        return {key: value for key, value in data.items() if value}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Settings:
        """They come `screened`. Raises KeyError or TypeError."""
        carries = tuple(Carry(**carry) for carry in data.get("carries", ()))
        names = {key: tuple(map(str, data.get(key, ()))) for key in ("disabled", "steps")}
        if unknown := set(names["steps"]) - STEP_NAMES:
            raise KeyError(min(unknown))
        if not all(isinstance(data.get(name, {}), dict) for name in TABLES):
            raise TypeError("its options are no tables")
        return cls(**{**data, "carries": carries, **names}, refused=()).screened()


@dataclass(frozen=True, eq=False)
class Case:
    """`model` is never edited in place. A case without `feeds` is loaded and not run.

    Feeds for runs after the first are keyed by `at_step`. `path` is set when ORT has to read the model from
    disk, beside its external data. `expected` has the outputs that a user gave for this very model and these feeds.
    """

    model: onnx.ModelProto
    feeds: Feeds | None = None
    settings: Settings = field(default_factory=Settings)
    path: Path | None = None
    expected: Feeds | None = None

    @cached_property
    def serialized(self) -> bytes:
        """Many cases share one large model, which takes a second to write out."""
        model, content = _last_large
        if model is not self.model:
            content = self.model.SerializeToString(deterministic=True)
            if len(content) > _LARGE_BYTES:
                _last_large[:] = self.model, content
        return bytes(content)

    @cached_property
    def digest(self) -> bytes:
        """Equal for two cases only if no trial can tell them apart."""
        digest = hashlib.sha256(self.serialized)
        digest.update(ascii((self.settings, self.feeds and [*self.feeds], bool(self.expected), self.path)).encode())
        for dtype, shape, content in fingerprint(list((self.feeds or {}).values())):
            digest.update(f"{dtype.type} {shape}".encode())
            digest.update(json.dumps(content, default=repr).encode() if dtype.hasobject else content)
        return digest.digest()

    @property
    def nbytes(self) -> int:
        """Of the model and its feeds, without external data."""
        return len(self.serialized) + sum(array.nbytes for array in parts(list((self.feeds or {}).values())))

    def runs(self) -> list[dict[str, Value]]:
        """The feeds of each run. A later run holds only those that change."""
        runs: dict[int, dict[str, Value]] = {0: {}}
        for key, value in (self.feeds or {}).items():
            name, step = split_step(key) if self.settings.carries else (key, 0)
            runs.setdefault(step, {})[name] = value
        return [runs[step] for step in sorted(runs)]

    def script(self) -> list[Step]:
        carries = self.settings.carries
        steps: list[Step] = [Bind(carry.input, carry.output) for carry in carries if carry.shared]
        for feeds in self.runs():
            steps += [Run(feeds), *(Pass(carry.input, carry.output) for carry in carries)]
        return steps


def at_step(name: str, step: int) -> str:
    """The key of an input or output in the given run of a case."""
    return f"{name}@step{step}" if step else name


def split_step(key: str) -> tuple[str, int]:
    match = _STEP.fullmatch(key)
    return (match[1], int(match[2])) if match else (key, 0)
