"""Describes the CPU, since ORT chooses kernels and layouts by its instruction sets."""

import contextlib
import platform
from functools import cache
from pathlib import Path

_EXTENSIONS = ("avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_fp16", "amx_int8", "asimddp", "i8mm", "sve")


@cache
def processor() -> str:
    words: list[str] = []
    with contextlib.suppress(OSError):
        words = Path("/proc/cpuinfo").read_text().split()
    extensions = [name for name in _EXTENSIONS if name in words]
    return platform.machine() + (f" ({', '.join(extensions)})" if extensions else "")
