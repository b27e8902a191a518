"""One of ORT's shared libraries, as a file. Addresses are offsets from where it is loaded."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from iced_x86 import Decoder

from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.errors import Unavailable

# The index of `.eh_frame_hdr` as linkers write it: version 1, and a table of 32-bit offsets from the index itself.
_INDEX_HEADER = bytes([1, 0x1B, 0x03, 0x3B])


def libraries(build: Build) -> list[Path]:
    """Those that hold ORT's code: the Python module first, then the providers' own."""
    return [*build.bindings[:1], *filter(None, [build.cuda_provider])]


@dataclass(frozen=True)
class Section:
    address: int
    data: bytes

    def __contains__(self, address: int) -> bool:
        return 0 <= address - self.address < len(self.data)

    def read(self, start: int, end: int) -> bytes:
        return self.data[start - self.address : end - self.address]


class Library:
    """Its methods raise Unavailable unless it is an ELF file for x86-64."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def section(self, name: str) -> Section:
        """Empty if there is none."""
        with self.path.open("rb") as file:
            try:
                elf = ELFFile(file)
                found = elf.get_section_by_name(name)
            except ELFError as error:
                raise Unavailable(f"{self.path.name} is not a readable ELF library: {error}") from None
            if elf["e_machine"] != "EM_X86_64":
                raise Unavailable(f"{self.path.name} is not built for x86-64")
            return Section(found["sh_addr"], found.data()) if found else Section(0, b"")

    @cached_property
    def text(self) -> Section:
        return self.section(".text")

    @cached_property
    def functions(self) -> list[range]:
        """In order, from the unwind tables, which stripping leaves. Parsing those whole would take half a minute."""
        index, frames = self.section(".eh_frame_hdr"), self.section(".eh_frame")
        if not index.data.startswith(_INDEX_HEADER):
            raise Unavailable(f"{self.path.name} has no index of its functions")
        count = int.from_bytes(index.data[8:12], "little")
        table = np.frombuffer(index.data, "<i4", 2 * count, 12).reshape(-1, 2).astype(np.int64) + index.address
        return [
            range(start, start + int.from_bytes(frames.read(entry + 12, entry + 16), "little"))
            for start, entry in table.tolist()
            if start in self.text
        ]

    def disassembled(self) -> Iterator[tuple[range, Decoder]]:
        """Each function, with its instructions."""
        for function in self.functions:
            yield function, Decoder(64, self.text.read(function.start, function.stop), ip=function.start)
