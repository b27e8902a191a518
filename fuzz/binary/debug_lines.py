"""Reads a local build's DWARF with binutils' addr2line, which takes seconds where pyelftools takes minutes."""

import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from ortfuzz.fuzz.binary.names import qualified
from ortfuzz.oracles.frames import Frame, source_file

_ADDRESS = re.compile(r"^0x([0-9a-f]+)\n", re.MULTILINE)
_PLACE = re.compile(r"^(.+)\n(.+):([1-9]\d*)", re.MULTILINE)


@cache
def debug_lines(module: Path, offsets: tuple[int, ...]) -> dict[int, list[Frame]]:
    """For each offset, the functions that were inlined there and then their host. Empty without the tool."""
    if (tool := shutil.which("addr2line")) is None:
        return {}
    command = [tool, "--addresses", "--functions", "--demangle", "--inlines", f"--exe={module}", *map(hex, offsets)]
    _, *parts = _ADDRESS.split(subprocess.run(command, capture_output=True, text=True, errors="replace").stdout)
    return {
        int(offset, 16): [_frame(module, int(offset, 16), *place) for place in _PLACE.findall(text)]
        for offset, text in zip(parts[::2], parts[1::2], strict=True)
    }


def _frame(module: Path, offset: int, function: str, path: str, line: str) -> Frame:
    file = source_file(path)
    return Frame(module.name, offset, file, int(line) if file else None, qualified(function))
