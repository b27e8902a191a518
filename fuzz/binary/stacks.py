"""Turns the addresses of a native stack into frames."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ortfuzz.fuzz.binary.debug_lines import debug_lines
from ortfuzz.fuzz.binary.names import demangled, qualified
from ortfuzz.fuzz.binary.symbols import symbols_of
from ortfuzz.fuzz.errors import Unavailable
from ortfuzz.oracles.frames import Frame

_MOST_FRAMES = 32


class Address(NamedTuple):
    """`exported` is the function's mangled name, if the loader knows it."""

    module: Path
    offset: int
    exported: str = ""

    @property
    def is_orts(self) -> bool:
        return "onnxruntime" in self.module.name


def frames_at(addresses: Sequence[Address]) -> tuple[Frame, ...]:
    """The innermost ones, without the interpreter that called ORT."""
    last = max((at for at, each in enumerate(addresses) if each.is_orts), default=_MOST_FRAMES)
    kept = addresses[: min(last + 1, _MOST_FRAMES)]
    known: dict[Address, list[Frame]] = {}
    for module in {each.module for each in kept if each.is_orts}:
        with contextlib.suppress(Unavailable):
            offsets = tuple(each.offset for each in kept if each.module == module)
            by_offset = _in_ort(module, offsets)
            known |= {each: by_offset[each.offset] for each in kept if each.module == module}
    return tuple(frame for each in kept for frame in known.get(each) or [_as_loaded(each)])


def _as_loaded(address: Address) -> Frame:
    return Frame(address.module.name, address.offset, function=qualified(demangled(address.exported)) or None)


def _in_ort(module: Path, offsets: tuple[int, ...]) -> dict[int, list[Frame]]:
    symbols = symbols_of(module)
    exact = debug_lines(module, offsets) if symbols.has_lines else {}

    def frame(offset: int) -> Frame:
        if (at := symbols.function_at(offset)) is None:
            return Frame(module.name, offset)
        file, name = symbols.files[at], symbols.names[at]
        guesses = {"file": file and not symbols.stated[at], "function": name and symbols.stripped}
        return Frame(module.name, offset, file, None, name, tuple(filter(guesses.get, guesses)))

    return {offset: exact.get(offset) or [frame(offset)] for offset in offsets}
