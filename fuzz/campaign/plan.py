"""What a campaign is asked to do."""

import importlib.util
import sys
from dataclasses import dataclass
from pathlib import Path

from ortfuzz.fuzz.campaign.gpu_batch import BATCH_CASES
from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import Runtime
from ortfuzz.generators.mixed_source import TURN
from ortfuzz.generators.patterns import Pattern, all_patterns


@dataclass(frozen=True)
class Plan:
    """Everything that decides which cases are drawn and how they are judged. It is sent to each driver.

    `generators` are names of sources, of patterns or of their families. `extracted` are patterns taken from a user's
    model. So are `seeds`, which only graphs grow from. `files` are parts of paths in ORT's tree, to steer towards.
    With `catalogue`, the bugs that ship in the package are known. `types` and the keys in `switches` are drawn more
    often. Where it `seeks_fixes`, the `baseline` is the newer build.
    """

    runtime: Runtime
    seed: int
    generators: tuple[str, ...] = ()
    optimizers: tuple[str, ...] = ()
    pattern_files: tuple[Path, ...] = ()
    extracted: tuple[Pattern, ...] = ()
    feedback: bool = True
    shard: tuple[int, int] = (1, 1)
    baseline: Runtime | None = None
    limits: Limits = Limits()  # noqa: RUF009
    operators: tuple[str, ...] = ()
    seeds: tuple[Pattern, ...] = ()
    coverage: bool = False
    files: tuple[str, ...] = ()
    catalogue: bool = True
    types: tuple[str, ...] = ()
    switches: tuple[str, ...] = ()
    seeks_fixes: bool = False

    @property
    def batch_size(self) -> int:
        """On a GPU a batch shares its sessions, so it is larger."""
        return BATCH_CASES if self.runtime.on_gpu else TURN

    def library(self) -> dict[str, Pattern]:
        for path in self.pattern_files:
            _import_file(path)
        return {**all_patterns(), **{pattern.name: pattern for pattern in self.extracted}}


def _import_file(path: Path) -> None:
    name = f"ortfuzz_patterns.{path.stem}"
    if name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise BadInput(f"{path} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:  # the user's own code
        del sys.modules[name]
        raise BadInput(f"cannot load patterns from {path}: {type(error).__name__}: {error}") from error
