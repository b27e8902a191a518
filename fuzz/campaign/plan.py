"""What a campaign is asked to do."""

import importlib.util
import sys
from dataclasses import dataclass
from pathlib import Path

from ortfuzz.fuzz.campaign.gpu_batch import BATCH_CASES
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.generators.catalog import Catalog
from ortfuzz.generators.pattern_source import PatternSource
from ortfuzz.generators.patterns import Pattern, all_patterns
from ortfuzz.generators.recipe import Recipe
from ortfuzz.generators.source import Source
from ortfuzz.generators.validator import KernelProbe


@dataclass(frozen=True)
class Plan:
    """Everything that decides which cases are drawn and how they are judged. It is sent to each driver.

    `generators` are names of patterns or of their families. `carved` are patterns taken from a user's model.
    """

    runtime: Runtime
    seed: int
    generators: tuple[str, ...] = ()
    optimizers: tuple[str, ...] = ()
    pattern_files: tuple[Path, ...] = ()
    carved: tuple[Pattern, ...] = ()
    feedback: bool = True
    shard: tuple[int, int] = (1, 1)
    baseline: Runtime | None = None
    limits: Limits = Limits()  # noqa: RUF009

    @property
    def batch_size(self) -> int:
        """On a GPU a batch shares its sessions, so it is larger."""
        return BATCH_CASES if self.runtime.on_gpu else 16

    def library(self) -> dict[str, Pattern]:
        for path in self.pattern_files:
            _import_file(path)
        return {**all_patterns(), **{pattern.name: pattern for pattern in self.carved}}

    def source(self, has_kernel: KernelProbe) -> Source:
        library = self.library()
        catalog = Catalog(self.runtime.capabilities, has_kernel, library)
        _check_names("generator", self.generators, {*library, *(each.family for each in library.values())})
        _check_names("optimizer", self.optimizers, {name for each in library.values() for name in each.optimizers})
        generators = self.generators or tuple(pattern.name for pattern in self.carved)
        wanted = [
            pattern
            for pattern in catalog.library.values()
            if not generators or {pattern.name, pattern.family} & {*generators}
            if not self.optimizers or {*pattern.optimizers} & {*self.optimizers}
            if catalog.case(Recipe(pattern.name))
        ]
        if not wanted:
            raise BadInput(f"{self.runtime.name} supports none of the patterns asked for, so there is nothing to test")
        weights = {each.name: 1 if each.cuda_only and self.runtime.why_off else each.weight for each in wanted}
        return PatternSource(catalog, [name for name, weight in weights.items() for _ in range(weight)])


def _check_names(what: str, given: tuple[str, ...], known: set[str]) -> None:
    for name in given:
        if name not in known:
            raise BadInput(f"there is no {what} {name!r}. There are: {', '.join(sorted(known))}")


def _import_file(path: Path) -> None:
    name = f"ortfuzz_patterns.{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if name in sys.modules:
        return
    if spec is None or spec.loader is None:
        raise BadInput(f"{path} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:  # the user's own code
        del sys.modules[name]
        raise BadInput(f"cannot load patterns from {path}: {type(error).__name__}: {error}") from error
