"""One of ORT's shared libraries, as a file. Addresses are offsets from where it is loaded."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from ortfuzz.fuzz.errors import Unavailable
from ortfuzz.generators.value import Array

# The index of `.eh_frame_hdr` as linkers write it: version 1, and a table of 32-bit offsets from the index itself.
_INDEX_HEADER = bytes([1, 0x1B, 0x03, 0x3B])
# pyelftools takes seconds over these tables, an entry at a time.
_RELOCATION = np.dtype([("place", "<i8"), ("kind", "<u4"), ("symbol", "<u4"), ("target", "<i8")])
_SYMBOL = np.dtype([("name", "<u4"), ("info", "u1"), ("rest", "V3"), ("address", "<i8"), ("size", "<i8")])
_FUNCTION = 2


@dataclass(frozen=True)
class Section:
    address: int
    data: bytes

    @property
    def end(self) -> int:
        return self.address + len(self.data)

    def __contains__(self, address: int) -> bool:
        return self.address <= address < self.end

    def word(self, address: int, size: int) -> int:
        start = address - self.address
        return int.from_bytes(self.data[start : start + size], "little")

    def string(self, address: int) -> str:
        start = address - self.address
        return self.data[start : self.data.find(0, start)].decode(errors="replace")


class Library:
    """Its methods raise Unavailable unless it is an ELF file for x86-64."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def stamp(self) -> str:
        """Changes when the file does, and so names what is cached about it."""
        status = self.path.stat()
        return hashlib.sha256(repr((str(self.path), (status.st_size, status.st_mtime_ns))).encode()).hexdigest()[:16]

    @contextmanager
    def _opened(self) -> Iterator[ELFFile]:
        try:
            with self.path.open("rb") as file:
                elf = ELFFile(file)
                if elf["e_machine"] != "EM_X86_64":
                    raise Unavailable(f"{self.path.name} is not built for x86-64")
                yield elf
        except (ELFError, OSError) as error:
            raise Unavailable(f"{self.path.name} is not a readable ELF library: {error}") from None

    def section(self, name: str) -> Section:
        """Empty if there is none."""
        with self._opened() as elf:
            found = elf.get_section_by_name(name)
            return Section(found["sh_addr"], found.data()) if found else Section(0, b"")

    @property
    def text_offset(self) -> int:
        """Where `text` is in the file."""
        with self._opened() as elf:
            return int(next(elf.address_offsets(self.text.address)))

    @property
    def has_lines(self) -> bool:
        with self._opened() as elf:
            return elf.get_section_by_name(".debug_line") is not None

    @cached_property
    def text(self) -> Section:
        return self.section(".text")

    @cached_property
    def constants(self) -> Section:
        return self.section(".rodata")

    @cached_property
    def functions(self) -> tuple[Array, Array]:
        """Where each starts and ends, in order. They come from the unwind tables, which stripping leaves."""
        index, frames = self.section(".eh_frame_hdr"), self.section(".eh_frame")
        if not index.data.startswith(_INDEX_HEADER):
            raise Unavailable(f"{self.path.name} has no index of its functions")
        count = index.word(index.address + 8, 4)
        table = np.frombuffer(index.data, "<i4", 2 * count, 12).reshape(-1, 2).astype(np.int64) + index.address
        starts, entries = table[(table[:, 0] >= self.text.address) & (table[:, 0] < self.text.end)].T
        return starts, starts + [frames.word(entry + 12, 4) for entry in entries.tolist()]

    def function_at(self, addresses: Array) -> Array:
        """The position of each one's function, or -1."""
        starts, ends = self.functions
        found = np.searchsorted(starts, addresses, "right") - 1
        return np.where((found >= 0) & (addresses < ends[found]), found, -1)

    def pointers(self) -> dict[int, int]:
        """What the loader writes at each address. It is 0 for a symbol of another library."""
        table = np.frombuffer(self.section(".rela.dyn").data, _RELOCATION)
        return dict(zip(table["place"].tolist(), np.where(table["symbol"], 0, table["target"]).tolist(), strict=True))

    def symbols(self) -> dict[int, str]:
        """The mangled name of each function, by its address. Empty if the library is stripped."""
        table, names = np.frombuffer(self.section(".symtab").data, _SYMBOL), self.section(".strtab")
        functions = table[table["info"] & 0xF == _FUNCTION]
        return {address: names.string(name) for name, address in functions[["name", "address"]].tolist()}
