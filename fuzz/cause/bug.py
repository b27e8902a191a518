"""What an investigation hands to the store: a finding, its repro, and the record of both."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ortfuzz.fuzz.builds.build import flavour_of
from ortfuzz.fuzz.cause.finding import Finding
from ortfuzz.fuzz.harness.processor import INSTALLATION, RELEASED
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.generators.case import Case
from ortfuzz.generators.value import Array

# What a record holds of a release that could tell.
SAME_BUG, CLEAN, CLEAN_UNFIRED = "same bug", "clean", "clean, the optimizer does not fire"


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Setup(NamedTuple):
    """What a bug was tried on. None is unknown, or no device. Unless it is `released`, `build` may be anyone's own."""

    build: str
    processor: str | None = None
    device: str | None = None
    released: bool = True

    @property
    def flavour(self) -> str:
        return self.build.partition("@")[0]

    @property
    def version(self) -> str:
        return self.build.partition("@")[2]


@dataclass
class Record:
    """What is known of a bug beyond its finding. docs/reference.md describes each field."""

    build: str
    cuda: str | None = None
    device: str | None = None
    processor: str | None = None
    reproduced: list[int] = field(default_factory=lambda: [1, 1])
    minimized: bool = True
    notes: list[str] = field(default_factory=list)
    grid: dict[str, dict[str, str]] = field(default_factory=dict)
    optimized_nodes: list[list[Any]] | None = None
    found: str = field(default_factory=now)
    recipe: dict[str, Any] | None = None
    releases: dict[str, str] = field(default_factory=dict)
    ranges: list[dict[str, Any]] = field(default_factory=list)
    upstream: str | None = None
    muted: str | None = None
    shows_dry: bool = False
    same_as: str | None = None
    neighbour: dict[str, str] | None = None
    optimized_text: str | None = None
    system: dict[str, str] | None = None
    wheels: str | None = None
    contrast: dict[str, Any] | None = None
    emulated: str | None = None

    @property
    def found_with(self) -> str | None:
        """The least CUDA mode that is known to show the bug."""
        return "dry" if self.shows_dry else self.cuda

    @property
    def shown_by_release(self) -> dict[str, bool]:
        """Of those that could tell."""
        known = {SAME_BUG: True, CLEAN: False, CLEAN_UNFIRED: False}
        return {release: known[result] for release, result in self.releases.items() if result in known}

    @property
    def found_on(self) -> Setup:
        released = (self.system or {}).get(INSTALLATION, RELEASED) == RELEASED
        return Setup(self.build, self.processor, self.device, released)

    def confirm(self, device: str | None) -> None:
        """Note that a GPU shows what dry CUDA found."""
        self.cuda, self.device, self.shows_dry = "gpu", device, True


@dataclass(eq=False)
class Bug:
    """`expected` is the reference's value of a wrong output. `cause` is the id of a stored crasher that explains it."""

    finding: Finding
    case: Case
    record: Record
    expected: Array | None = None
    cause: str | None = field(default=None, kw_only=True)

    @property
    def recorded_flavour(self) -> str:
        """The wheels that the `releases` and `ranges` of its record are of. No other's results may go there."""
        return flavour_of(self.finding.symptom.target.provider == CUDA.name or self.record.wheels == "gpu")
