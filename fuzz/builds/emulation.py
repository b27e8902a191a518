"""Runs a build's workers on another processor, under qemu. ORT then picks that processor's kernels."""

import logging
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ortfuzz.fuzz import system
from ortfuzz.fuzz.builds import cache
from ortfuzz.fuzz.builds.build import Build, Emulator
from ortfuzz.fuzz.builds.index import ARM, install
from ortfuzz.fuzz.builds.interpreters import RUNNING
from ortfuzz.fuzz.errors import BadInput, BuildUnavailable, ProviderUnavailable

NATIVE = "native"
# With the host's choice of kernels, numpy would die on an older processor.
_UNSET = "-U", "OPENBLAS_CORETYPE"


class Processor(NamedTuple):
    """`model` is qemu's. `extensions` are named as Linux names them."""

    machine: str
    model: str
    extensions: str


PROCESSORS = {
    "sse4": Processor("x86_64", "Nehalem", "sse4_2"),
    "avx": Processor("x86_64", "SandyBridge", "avx"),
    "avx2": Processor("x86_64", "Haswell", "avx2"),
    "aarch64-v8": Processor(ARM, "cortex-a72", "asimd"),
    "aarch64": Processor(ARM, "neoverse-n1", "asimddp"),
    # Pointer authentication is very slow to emulate, and chooses no kernel.
    "aarch64-i8mm": Processor(ARM, "max,sve=off,sme=off,pauth=off", "asimddp, i8mm"),
    "aarch64-sve": Processor(ARM, "max,sme=off,sve-default-vector-length=32,pauth=off", "asimddp, i8mm, sve"),
    "aarch64-sme": Processor(ARM, "max,sme-default-vector-length=64,pauth=off", "asimddp, i8mm, sve, sme"),
}


def emulated(build: Build, name: str) -> Build:
    """Raises ProviderUnavailable if this machine can emulate no build so, and BuildUnavailable if not this one."""
    if name == NATIVE or name == system.MACHINE or (build.emulator and build.emulator.name == name):
        return build
    if name not in PROCESSORS:
        raise BadInput(f"there is no processor {name!r}. There are: {', '.join([NATIVE, *PROCESSORS])}")
    if not system.IS_LINUX_X86:
        raise ProviderUnavailable(f"the processor {name} cannot be emulated here: {system.ONLY_LINUX_X86}")
    machine, model, extensions = PROCESSORS[name]
    words = f"{machine} ({extensions}), emulated"
    if machine != ARM:
        qemu = _program("qemu-x86_64", name, "apt-get install qemu-user")
        return replace(build, emulator=Emulator(name, words, (qemu, "-cpu", model, *_UNSET)), native=build)
    native = build if build.for_arm else None
    if build.for_arm:
        build = build.for_arm()
    elif not any(map(_is_for_arm, build.bindings)):
        raise BuildUnavailable(f"{build.label} is not built for Arm. Give a release, or a wheel for Linux on aarch64")
    home = cache.entry("emulators", f"{ARM}-{RUNNING.tag}", lambda folder: _set_up_arm(name, folder))
    roots = "-L", str(home / "python/aarch64-conda-linux-gnu/sysroot"), "-E", f"LD_LIBRARY_PATH={home / 'python/lib'}"
    emulator = Emulator(name, words, (str(home / "qemu/bin/qemu-execve-aarch64"), "-cpu", model, *roots), foreign=True)
    python, paths = str(home / f"python/bin/python{RUNNING.version}"), (build.package.parent, home / "numpy")
    return replace(build, python=python, paths=paths, emulator=emulator, native=native)


def _is_for_arm(library: Path) -> bool:
    with library.open("rb") as file:
        return file.read(20)[18:] == b"\xb7\0"


def _program(command: str, processor: str, remedy: str) -> str:
    if found := shutil.which(command):
        return found
    raise ProviderUnavailable(f"--processor {processor} needs {command}. Install it with: {remedy}")


def _set_up_arm(name: str, folder: Path) -> None:
    micromamba = _program("micromamba", name, "conda install -c conda-forge micromamba")
    logging.getLogger(__name__).info("fetching qemu and a Python for Arm, which is done once and takes 1 GB")
    for prefix, platform, *packages in (
        ("qemu", "linux-64", "qemu-execve-aarch64"),
        ("python", "linux-aarch64", f"python={RUNNING.version}", "sysroot_linux-aarch64=2.28"),
    ):
        command = [micromamba, "create", "--quiet", "--yes", "--prefix", str(folder / prefix), "--platform", platform]
        result = subprocess.run(
            [*command, "--channel", "conda-forge", *packages],
            capture_output=True,
            text=True,
            env={**os.environ, "CONDA_OVERRIDE_GLIBC": "2.28"},
        )
        if result.returncode:
            raise ProviderUnavailable(f"micromamba could not fetch {packages[0]}: {result.stderr.strip()[-400:]}")
    install("numpy", RUNNING, folder / "numpy", ARM)
