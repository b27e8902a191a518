"""A build that has passed the canary, with the providers that work on this machine."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ortfuzz.fuzz import providers
from ortfuzz.fuzz.binary.code_map import CodeMap
from ortfuzz.fuzz.builds import cache, emulation
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.builds.compiler import compiler
from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.errors import BadInput, DamagedBuild, ProviderUnavailable, UnusableBuild
from ortfuzz.fuzz.harness.canary import canary, prove
from ortfuzz.fuzz.harness.harness import Harness
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.survey import survey
from ortfuzz.fuzz.harness.worker import PRELOAD_VARIABLE
from ortfuzz.fuzz.providers import cuda, gpus
from ortfuzz.fuzz.providers.provider import CPU, LIBRARY_PATH, Named, Provider
from ortfuzz.generators.capabilities import Capabilities
from ortfuzz.oracles.outcome import Target

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Runtime:
    """`loaded` has the host provider first. If it lacks CUDA, `why_off` says why. It can go to other processes.

    `named` has the providers that the user asked for by name. `asked` has their names, and CUDA's if its mode was
    chosen.
    """

    build: Build
    loaded: tuple[Provider, ...]
    why_off: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)
    named: tuple[Named, ...] = ()
    asked: tuple[str, ...] = ()

    @cached_property
    def capabilities(self) -> Capabilities:
        return Capabilities.from_description(self.facts, self.providers)

    @property
    def cuda(self) -> str:
        """`gpu`, `dry` or `off`."""
        return next((each.mode for each in self.loaded if each.mode), "off")

    @property
    def on_gpu(self) -> bool:
        return any(each.devices for each in self.loaded)

    @property
    def aims(self) -> list[str]:
        """The providers, other than the host, whose own kernels are under test."""
        names = {each.name for each in self.named}
        return [each.name for each in self.loaded[1:] if each.runs_kernels or each.name in names]

    @property
    def runner(self) -> str:
        """The last provider whose kernels really run."""
        return [each.name for each in self.loaded if each.runs_kernels][-1]

    def provider(self, name: str) -> Provider:
        return self.loaded[self.providers.index(name)]

    @property
    def version(self) -> str:
        return str(self.facts["version"])

    @property
    def name(self) -> str:
        """The flavour and version, which say nothing about this machine."""
        return f"{self.build.flavour}@{self.version}"

    @cached_property
    def providers(self) -> tuple[str, ...]:
        return tuple(provider.name for provider in self.loaded)

    @property
    def environment(self) -> dict[str, str]:
        merged = {name: value for provider in self.loaded for name, value in provider.environment.items()}
        paths = os.pathsep.join(filter(None, (each.environment.get(LIBRARY_PATH) for each in self.loaded)))
        return merged | ({LIBRARY_PATH: paths} if paths else {})

    @property
    def levels(self) -> list[str]:
        return list(self.facts["levels"])

    @property
    def device(self) -> str | None:
        return self.loaded[-1].device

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

    @property
    def switches(self) -> list[str]:
        """The build's config keys that choose another kernel of a loaded provider."""
        areas = ("mlas.", *(f"ep.{name}." for name in self.providers))
        return [key for key in self.facts["config_keys"] if key.startswith(areas) and not key.endswith(".")]

    def in_a_campaign(self, *, shortcuts: bool = False) -> "Runtime":
        loaded = (
            replace(
                each, environment={**each.environment, **each.in_campaigns, **(each.shortcuts if shortcuts else {})}
            )
            for each in self.loaded
        )
        return replace(self, loaded=tuple(loaded))

    def summary(self) -> str:
        if self.build.emulator:
            return f"ONNX Runtime {self.name}: CPU, on {self.build.emulator.words}"
        untested = f" only. CUDA is untested: {self.why_off}" if self.why_off else ""
        return f"ONNX Runtime {self.name}: {', and '.join(each.summary for each in self.loaded)}{untested}"

    def code_map(self) -> CodeMap:
        """Raises Unavailable."""
        libraries = [self.build.cuda_provider if each.mode else each.library for each in self.loaded]
        return CodeMap(self.build, list(filter(None, libraries)))

    def harness(self, limits: Limits | None = None, slot: int = 0, wrapper: Sequence[str] = ()) -> Harness:
        """A new harness. Harnesses with consecutive slots take the devices in turn."""
        environment, limits = self.environment, limits or Limits()
        for provider in self.loaded:
            if provider.devices:
                environment[provider.device_variable] = list(provider.devices)[slot % len(provider.devices)]
            # A forked worker also inherits the code that qemu has translated.
            if not provider.runs_kernels or self.build.emulator:
                environment[PRELOAD_VARIABLE] = f"{provider.ort_name} {canary().serialized.hex()}"
            limits = Limits(limits.seconds + provider.start_seconds, limits.memory + provider.start_bytes)
        slow = [(canary(), Target(each.name, "disable")) for each in self.loaded if each.devices and not wrapper]
        return Harness(self.build, self.loaded, environment, limits, wrapper, *slow[:1])


def open_runtime(build: Build, mode: str = "auto", named: Sequence[Named] = ()) -> Runtime:
    """`mode` is CUDA's. Where providers are `named`, each works or raises, and `auto` adds no other."""
    for each in named:
        if each.library and each.name in (CPU.name, cuda.CUDA.name):
            raise BadInput(
                f"--provider {each.name} takes no library: ortfuzz tests the one in the build, and not a plugin. "
                "Give --ort a build that has it"
            )
    for processor in [each.processor for each in named if each.processor][-1:]:
        build = emulation.emulated(build, processor)
    if build.emulator and (mode in ("gpu", "dry") or any(each.name != CPU.name for each in named)):
        raise BadInput("only the CPU provider runs on an emulated processor")
    others = {each.name: each for each in named if each.name not in (CPU.name, cuda.CUDA.name)}
    if build.complete and "tensorrt" in others:
        build.complete()
    wants_cuda = any(each.name == cuda.CUDA.name for each in named)
    asked = [each.name for each in named] + ([cuda.CUDA.name] if mode in ("gpu", "dry") else [])
    runtime = _opened(build, "off" if named and mode == "auto" and not wants_cuda else mode)
    runtime = replace(runtime, named=(*named,), asked=tuple(dict.fromkeys(asked)))
    if wants_cuda and runtime.why_off:
        raise ProviderUnavailable(f"{runtime.name} cannot run CUDA here: {runtime.why_off}")
    added = [providers.load(each, runtime.facts["providers"]) for each in others.values()]
    return _proved(replace(runtime, loaded=(*runtime.loaded, *added))) if added else runtime


def _opened(build: Build, mode: str) -> Runtime:
    """`auto` takes a GPU if one works, else dry CUDA, else the CPU alone. Any other mode works or raises."""
    if mode == "off":
        return _cpu_only(build, "it was not asked for")
    if mode != "auto":
        return _proved(Runtime(build, (CPU, cuda.load(build, mode))))
    if build.cuda_provider and gpus.gpus():
        try:
            return _opened(build, "gpu")
        except UnusableBuild as error:
            log.warning("the GPU cannot be used: %s", error)
    try:
        return _opened(build, "dry")
    except DamagedBuild:
        raise
    except UnusableBuild as error:
        return _cpu_only(build, str(error))


def _cpu_only(build: Build, why: str) -> Runtime:
    try:
        return _proved(Runtime(build, (CPU,), why))
    except UnusableBuild as error:
        if "libcu" not in str(error):
            raise
        # Some GPU wheels link the CUDA runtime into the Python module itself.
        if compiler():
            return _proved(Runtime(build, (replace(CPU, environment=cuda.stand_ins(build)),), why))
        if not build.label.startswith("gpu@"):
            raise
        log.warning("%s; taking the CPU wheel of the same release", error)
        return _cpu_only(resolve_build(build.label.replace("gpu@", "cpu@")), why)


def _proved(runtime: Runtime) -> Runtime:
    with runtime.harness(Limits(120)) as harness:
        try:
            for provider in runtime.loaded:
                prove(harness, provider)
        except UnusableBuild:
            cache.verify(runtime.build.package.parent, runtime.build.label, content=True)
            raise
        return replace(runtime, facts=survey(runtime.build, harness))
