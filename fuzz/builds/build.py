"""One build of ONNX Runtime, and how to import it."""

import hashlib
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

_LIBRARY = re.compile(r"\.(so|dll|dylib)\b")


def flavour_of(has_cuda: bool) -> str:
    return "gpu" if has_cuda else "cpu"


class Emulator(NamedTuple):
    """`name` is what `--processor` takes. A `foreign` one loads no library that is compiled here."""

    name: str
    words: str
    command: tuple[str, ...]
    foreign: bool = False


@dataclass(frozen=True)
class Build:
    """`label` is what `--ort` would take. `package` is the `onnxruntime` folder.

    `paths` go before the interpreter's own module search path. `complete` fetches what the cached copy lacks, and
    `for_arm` the same release's wheel for Arm. Under an `emulator`, `native` is the same build without, if any.
    """

    label: str
    package: Path
    python: str = sys.executable
    paths: tuple[Path, ...] = ()
    complete: Callable[[], None] | None = field(default=None, compare=False, repr=False)
    for_arm: "Callable[[], Build] | None" = field(default=None, compare=False, repr=False)
    emulator: Emulator | None = None
    native: "Build | None" = field(default=None, compare=False, repr=False)

    @property
    def cuda_provider(self) -> Path | None:
        return next(self.package.glob("capi/*onnxruntime_providers_cuda.[sd]*"), None)

    @property
    def flavour(self) -> str:
        return flavour_of(bool(self.cuda_provider))

    @property
    def bindings(self) -> list[Path]:
        return sorted(self.package.glob("capi/onnxruntime_pybind11_state*.[sp][oy]*"))

    @property
    def binaries(self) -> list[Path]:
        """The bindings, and the libraries that they may load."""
        libraries = (path for path in self.package.glob("capi/*onnxruntime*") if _LIBRARY.search(path.name))
        return sorted({*self.bindings, *libraries})

    @property
    def fingerprint(self) -> str:
        """Changes whenever the binaries do, so that what is cached about a local build never goes stale."""
        binaries = [*self.bindings, *filter(None, [self.cuda_provider])]
        stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in binaries]
        return hashlib.sha256(repr((str(self.package), stamps, *(self.emulator or ()))).encode()).hexdigest()[:16]
