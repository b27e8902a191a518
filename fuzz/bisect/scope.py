"""Which builds a bisection searches, and which flavour of wheel suits a bug."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from ortfuzz.fuzz.bisect.candidates import Candidate, local_candidates, release_candidates
from ortfuzz.fuzz.bisect.probe import Probe
from ortfuzz.fuzz.builds.index import Index
from ortfuzz.fuzz.builds.resolve import default_flavour
from ortfuzz.fuzz.providers.cuda import CUDA
from ortfuzz.generators.protos import all_nodes


@dataclass(frozen=True)
class Scope:
    """Which builds to search. `flavour` is None to let the bug decide."""

    flavour: str | None = None
    first: Version | None = None
    last: Version | None = None
    builds: Sequence[str] = ()
    index: Index = field(default_factory=Index)
    every_build: bool = False
    jobs: int = 1

    def candidates(self, flavour: str) -> tuple[list[Candidate], list[str]]:
        """With notes on what had to be left out."""
        if self.builds:
            return local_candidates(self.builds, self.index), []
        return release_candidates(flavour, self.index, self.first, self.last)

    def flavours(self, probe: Probe) -> list[str]:
        """In the order in which to search them. Local builds have none, which is the empty text."""
        if self.builds:
            return [""]
        if self.flavour:
            return [self.flavour]
        if probe.bug:
            return [probe.bug.recorded_flavour]
        if probe.named:
            return ["gpu" if any(each.name == CUDA.name for each in probe.named) else "cpu"]
        # A GPU wheel tests both providers, but is 15 times the size. It comes first only for ORT's own operators.
        own_operators = any(node.domain == "com.microsoft" for node in all_nodes(probe.case.model))
        return [default_flavour()] if own_operators else list(dict.fromkeys(["cpu", default_flavour()]))
