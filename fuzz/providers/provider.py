"""What the rest of ortfuzz knows of a provider."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.generators.case import Settings
from ortfuzz.oracles.outcome import HOST

LIBRARY_PATH = "LD_LIBRARY_PATH"


class Plugin(NamedTuple):
    """A package whose `module` has a `get_library_path`."""

    package: str
    module: str


@dataclass(frozen=True)
class Provider:
    """`mode` says how it was loaded, where there is a choice. `devices` has the name of each, by its selector.

    A worker gets `environment`, and one selector in the variable `device_variable`. It is allowed `start_seconds`,
    `start_bytes` and `busy_seconds` more, and is replaced after an error that matches `poison`. With a `library`, the
    provider is registered from that. IO binding puts its buffers in `memory`. A campaign's workers also get the
    environment `in_campaigns`. So do `shortcuts`, which make sessions cheaper. No finding rests on those alone.

    A repro sets `variables`, takes the library from `plugin`, and says what else it `needs`. A provider that ortfuzz
    has no file for has no `ort_name` until it is loaded.

    `variants` has the options that choose another kernel, each as `key=value`, with the operators that they bear on.
    One that `checks_options` refuses an option that it lacks. Others ignore it.
    """

    name: str
    ort_name: str
    summary: str
    options: Mapping[str, str] = field(default_factory=dict)
    checks_options: bool = False
    mode: str | None = None
    runs_kernels: bool = True
    environment: Mapping[str, str] = field(default_factory=dict)
    in_campaigns: Mapping[str, str] = field(default_factory=dict)
    shortcuts: Mapping[str, str] = field(default_factory=dict)
    devices: Mapping[str, str] = field(default_factory=dict)
    device_variable: str = ""
    adapter: str | None = None
    start_seconds: float = 0
    start_bytes: int = 0
    busy_seconds: float = 0
    poison: re.Pattern[str] | None = None
    library: Path | None = None
    memory: str = HOST
    plugin: Plugin | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    needs: str = ""
    variants: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def device(self) -> str | None:
        return next(iter(self.devices.values()), self.adapter)

    def options_for(self, settings: Settings) -> dict[str, str]:
        return {} if self.name == HOST else {**self.options, **settings.cuda_options}


CPU = Provider(HOST, "CPUExecutionProvider", "CPU")


@dataclass(frozen=True)
class Named:
    """A provider that a user asked for. `built_in` says that the build has it. The host may have a `processor`."""

    name: str
    library: Path | None = None
    built_in: bool = False
    processor: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        name, has_library, library = text.partition("=")
        if not re.fullmatch(r"\w+", short_name(name), re.ASCII):
            raise BadInput(f"--provider takes NAME or NAME=LIBRARY, and {name!r} is no provider's name")
        if has_library and not Path(library).is_file():
            raise BadInput(f"the library of {name}, {library!r}, is not a file")
        return cls(short_name(name), Path(library).absolute() if has_library else None)


def short_name(name: str) -> str:
    return name.lower().removesuffix("executionprovider")


def library_path(before: Sequence[Path] = (), after: Sequence[Path] = ()) -> dict[str, str]:
    """The environment in which the loader also searches these folders, around those that it searches already."""
    folders = [*map(str, before), os.environ.get(LIBRARY_PATH, ""), *map(str, after)]
    return {LIBRARY_PATH: os.pathsep.join(filter(None, folders))}
