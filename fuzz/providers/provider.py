"""What the rest of ortfuzz knows of a provider."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ortfuzz.generators.case import Settings
from ortfuzz.oracles.outcome import HOST


@dataclass(frozen=True)
class Provider:
    """`mode` says how it was loaded, where there is a choice. `devices` has the name of each, by its selector.

    A worker gets `environment`, and one selector in the variable `device_variable`. It is allowed `start_seconds` and
    `start_bytes` more, and is replaced after an error that matches `poison`.
    """

    name: str
    ort_name: str
    summary: str
    options: Mapping[str, str] = field(default_factory=dict)
    mode: str | None = None
    runs_kernels: bool = True
    environment: Mapping[str, str] = field(default_factory=dict)
    devices: Mapping[str, str] = field(default_factory=dict)
    device_variable: str = ""
    start_seconds: float = 0
    start_bytes: int = 0
    poison: re.Pattern[str] | None = None

    @property
    def device(self) -> str | None:
        return next(iter(self.devices.values()), None)

    def options_for(self, settings: Settings) -> dict[str, str]:
        return {} if self.name == HOST else {**self.options, **settings.cuda_options}


CPU = Provider(HOST, "CPUExecutionProvider", "CPU")
