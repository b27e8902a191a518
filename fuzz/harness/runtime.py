"""A build that has passed the canary, with the way in which CUDA works on this machine."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.errors import CudaUnavailable, UnusableBuild
from ortfuzz.fuzz.harness import canary, dry_cuda, gpus
from ortfuzz.fuzz.harness.harness import Harness
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.generators.capabilities import Capabilities

log = logging.getLogger(__name__)

_GPU_START_SECONDS = 50
_GPU_LIBRARY_BYTES = 4 << 30


@dataclass(frozen=True, eq=False)
class Runtime:
    """`cuda` is `gpu`, `dry` or `off`; with `off`, `why_off` gives the reason. It can be sent to other processes."""

    build: Build
    cuda: str
    environment: Mapping[str, str] = field(default_factory=dict)
    devices: Mapping[str, str] = field(default_factory=dict)
    why_off: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def capabilities(self) -> Capabilities:
        return Capabilities.from_description(self.facts, self.cuda)

    @property
    def version(self) -> str:
        return str(self.facts["version"])

    @property
    def name(self) -> str:
        """The flavour and version, which say nothing about this machine."""
        return f"{'gpu' if self.build.cuda_provider else 'cpu'}@{self.version}"

    @property
    def providers(self) -> tuple[str, ...]:
        return self.capabilities.providers

    @property
    def levels(self) -> list[str]:
        return list(self.facts["levels"])

    @property
    def device(self) -> str | None:
        return next(iter(self.devices.values()), None)

    @property
    def transformer_order(self) -> list[str]:
        """Every pass of a harmless load at the highest level, repeats included."""
        return list(self.facts["transformers"]["all"])

    @cached_property
    def transformer_levels(self) -> dict[str, str]:
        """The lowest level that runs each transformer."""
        found: dict[str, str] = {}
        for level in self.levels:
            for name in self.facts["transformers"][level]:
                found.setdefault(name, level)
        return found

    def summary(self) -> str:
        cuda = {
            "gpu": f"CPU, and CUDA on {self.device}",
            "dry": "CPU, and dry CUDA (no GPU: CUDA's optimizers are tested, its kernels are not)",
            "off": f"CPU only. CUDA is untested: {self.why_off}",
        }
        return f"ONNX Runtime {self.name}: {cuda[self.cuda]}"

    def harness(self, limits: Limits | None = None, slot: int = 0, wrapper: Sequence[str] = ()) -> Harness:
        """A new harness. Harnesses with consecutive slots take the GPUs in turn."""
        environment = dict(self.environment)
        if self.devices:
            environment["CUDA_VISIBLE_DEVICES"] = list(self.devices)[slot % len(self.devices)]
        limits = limits or Limits()
        if self.cuda == "gpu":
            # A worker's first session creates a CUDA context, and the first use of each library loads its kernels.
            limits = Limits(limits.seconds + _GPU_START_SECONDS, limits.memory + _GPU_LIBRARY_BYTES)
        return Harness(self.build, environment, limits, wrapper)


def open_runtime(build: Build, cuda: str = "auto") -> Runtime:
    """`auto` takes a GPU if one works, else dry CUDA, else the CPU alone. Any other mode works or raises."""
    if cuda == "off":
        return _cpu_only(build, "--cuda off was given")
    if cuda != "auto":
        return _with_cuda(build, cuda)
    if build.cuda_provider and gpus.gpus():
        try:
            return _with_cuda(build, "gpu")
        except UnusableBuild as error:
            log.warning("the GPU cannot be used: %s", error)
    try:
        return _with_cuda(build, "dry")
    except UnusableBuild as error:
        return _cpu_only(build, str(error))


def _with_cuda(build: Build, cuda: str) -> Runtime:
    if build.cuda_provider is None:
        raise CudaUnavailable(f"{build.label} has no CUDA provider; a gpu build has one")
    if cuda == "dry":
        environment = _library_path([dry_cuda.stand_in_libraries(build)], [])
        environment["ORTFUZZ_PRELOAD_PROVIDER"] = canary.canary().serialized.hex()
        return _proved(Runtime(build, cuda, environment))
    if not gpus.gpus():
        raise CudaUnavailable("no NVIDIA GPU was found (nvidia-smi lists none); --cuda dry needs none")
    environment = _library_path([], gpus.library_folders(build))
    environment["ORT_ENABLE_ATTENTION_KERNEL_DEBUG_INFO"] = "1"
    return _proved(Runtime(build, cuda, environment, gpus.gpus()))


def _cpu_only(build: Build, why: str) -> Runtime:
    try:
        return _proved(Runtime(build, "off", why_off=why))
    except UnusableBuild as error:
        if "libcu" not in str(error):
            raise
        # Some GPU wheels link the CUDA runtime into the Python module itself.
        if dry_cuda.compiler():
            return _proved(Runtime(build, "off", _library_path([dry_cuda.stand_in_libraries(build)], []), why_off=why))
        if not build.label.startswith("gpu@"):
            raise
        log.warning("%s; taking the CPU wheel of the same release", error)
        return _cpu_only(resolve_build(build.label.replace("gpu@", "cpu@")), why)


def _library_path(before: list[Path], after: list[Path]) -> dict[str, str]:
    folders = [*map(str, before), os.environ.get("LD_LIBRARY_PATH", ""), *map(str, after)]
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


def _proved(runtime: Runtime) -> Runtime:
    with runtime.harness(Limits(120)) as harness:
        canary.prove(harness, "cpu", run=True)
        if runtime.cuda != "off":
            canary.prove(harness, "cuda", run=runtime.cuda == "gpu")
        return replace(runtime, facts=canary.survey(runtime.build, harness))
