"""Describes where a build runs: its system, and its processor, by whose instruction sets ORT chooses kernels."""

import contextlib
import platform
from functools import cache
from pathlib import Path

from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.system import MACHINE

# A field of ORT's template for bug reports, and one of its choices.
INSTALLATION, RELEASED = "ONNX Runtime Installation", "Released Package"
_EXTENSIONS = ("avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_fp16", "amx_int8", "asimddp", "i8mm", "sve")


def processor(build: Build) -> str:
    return build.emulator.words if build.emulator else _native()


def machine_of(described: str | None) -> str:
    """The architecture in a processor's description."""
    return (described or "").partition(" ")[0]


@cache
def _native() -> str:
    words: list[str] = []
    with contextlib.suppress(OSError):
        words = Path("/proc/cpuinfo").read_text().split()
    extensions = [name for name in _EXTENSIONS if name in words]
    return MACHINE + (f" ({', '.join(extensions)})" if extensions else "")


def is_release(build: Build) -> bool:
    return build.label.startswith(("cpu@", "gpu@"))


def system(build: Build) -> dict[str, str]:
    """By the fields of ORT's template for bug reports."""
    machine = machine_of(processor(build))
    try:
        version = platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        version = platform.release()
    return {
        "Platform": platform.system(),
        "OS Version": version,
        "Architecture": {"x86_64": "X64", "aarch64": "ARM64"}.get(machine, machine),
        INSTALLATION: RELEASED if is_release(build) else "A local build or package",
    }
