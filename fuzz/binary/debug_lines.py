"""Reads a local build's DWARF with binutils' addr2line, which takes seconds where pyelftools takes minutes."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ortfuzz.fuzz.binary.names import qualified
from ortfuzz.oracles.frames import Frame, source_file

_ADDRESS = re.compile(r"^0x([0-9a-f]+)\n", re.MULTILINE)
_PLACE = re.compile(r"^(.+)\n(.+):([1-9]\d*)", re.MULTILINE)


def debug_files(module: Path, offsets: Sequence[int]) -> dict[int, str | None]:
    """The file of the function at each offset, where DWARF has one. None for another project's."""
    return {offset: frames[-1].file for offset, frames in _read(module, offsets).items() if frames}


@cache
def debug_lines(module: Path, offsets: tuple[int, ...]) -> dict[int, list[Frame]]:
    """For each offset, the functions that were inlined there and then their host. Empty without the tool."""
    return _read(module, offsets)


def _read(module: Path, offsets: Sequence[int]) -> dict[int, list[Frame]]:
    if (tool := shutil.which("addr2line")) is None:
        return {}
    command = [tool, "--addresses", "--functions", "--demangle", "--inlines", f"--exe={module}"]
    result = subprocess.run(
        command, input="\n".join(map(hex, offsets)), capture_output=True, text=True, errors="replace"
    )
    _, *parts = _ADDRESS.split(result.stdout)
    return {
        int(offset, 16): [_frame(module, int(offset, 16), *place) for place in _PLACE.findall(text)]
        for offset, text in zip(parts[::2], parts[1::2], strict=True)
    }


def _frame(module: Path, offset: int, function: str, path: str, line: str) -> Frame:
    file = source_file(path)
    return Frame(module.name, offset, file, int(line) if file else None, qualified(function))
