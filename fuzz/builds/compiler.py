"""Finds the C compiler, and makes shared libraries of the package's own C files."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

from ortfuzz.fuzz.builds import cache
from ortfuzz.fuzz.errors import Unavailable


def compiler() -> list[str] | None:
    """The command of the C compiler: $CC, or else the first of the usual ones."""
    commands = [shlex.split(os.environ["CC"])] if os.environ.get("CC") else [["cc"], ["gcc"], ["clang"]]
    return next((command for command in commands if shutil.which(command[0])), None)


def compiled(source: Path) -> Path:
    """The library, from the cache if it was compiled before. Raises Unavailable."""

    def fill(folder: Path) -> None:
        if (cc := compiler()) is None:
            raise Unavailable("there is no C compiler; install gcc or clang, or set CC")
        command = [*cc, "-shared", "-fPIC", "-O2", "-o", "library.so", str(source)]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise Unavailable(f"the C compiler failed on {source.name}: {result.stderr.strip()[-400:]}")

    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:8]
    return cache.entry("native", f"{source.stem}-{platform.machine()}-{digest}", fill) / "library.so"
