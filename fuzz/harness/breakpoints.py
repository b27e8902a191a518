"""An image of a build's code with a breakpoint on each block that is sought. Workers run it in place of theirs."""

import mmap
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ortfuzz.fuzz.binary.code_map import CodeMap
from ortfuzz.fuzz.binary.library import Library
from ortfuzz.fuzz.builds.compiler import compiled
from ortfuzz.fuzz.errors import Unavailable
from ortfuzz.fuzz.harness.scratch import ScratchFile
from ortfuzz.generators.value import Array
from ortfuzz.oracles.outcome import NO_BLOCKS

_BREAKPOINT = 0xCC


def helper_library() -> Path:
    """Raises Unavailable."""
    return compiled(Path(__file__).with_name("breakpoints.c"))


class Breakpoints:
    """Each goes when a session has met it. A worker sees every change at its next session. Raises Unavailable."""

    def __init__(self, code: CodeMap) -> None:
        helper = str(helper_library())
        self._file, parts, places = ScratchFile(), [], []
        with open(self._file.path, "wb") as image:
            for path, blocks in code.libraries.items():
                library, position = Library(path), image.tell()
                before = library.text.address % mmap.PAGESIZE
                address, offset = library.text.address - before, library.text_offset - before
                size = -(-(library.text.end - address) // mmap.PAGESIZE) * mmap.PAGESIZE
                image.write(np.memmap(path, mode="r")[offset : offset + size].data)
                image.truncate(image.seek(position + size))
                parts.append((str(path), address, offset, size, position))
                places.append(blocks.addresses - np.uint32(address) + np.uint32(position))
        self.image = {"helper": helper, "path": self._file.path, "parts": parts}
        self._bytes, self._places = np.memmap(self._file.path, np.uint8), np.concatenate(places)
        self._original, self._armed = self._bytes[self._places], code.none()

    def close(self) -> None:
        self._file.close()

    def seek(self, wanted: Array) -> None:
        """Have breakpoints on these blocks, and on no others."""
        changed = np.flatnonzero(wanted != self._armed)
        self._set(changed, wanted[changed])

    def arm(self, blocks: Collection[int]) -> None:
        self._set(np.fromiter(blocks, int), True)

    def met_in(self, reply: Mapping[str, Any]) -> frozenset[int]:
        if "untraced" in reply:
            raise Unavailable(f"ORT's code cannot be made writable: {reply['untraced']}")
        if not reply["hits"]:
            return NO_BLOCKS
        # A stray write may have reached the worker's list.
        hits = np.frombuffer(reply["hits"], np.uint32)
        blocks = np.searchsorted(self._places, hits) % len(self._places)
        blocks = blocks[(self._places[blocks] == hits) & self._armed[blocks]]
        self._set(blocks, False)
        return frozenset(blocks.tolist())

    def _set(self, blocks: Array, armed: Array | bool) -> None:
        self._bytes[self._places[blocks]] = np.where(armed, _BREAKPOINT, self._original[blocks])
        self._armed[blocks] = armed
