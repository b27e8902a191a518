"""The text in a build's binaries, which is the only list of the options that it reads."""

import difflib
import mmap
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

_AREAS = ("session", "optimization", "ep", "mlas")
# A compiler may keep a string only as the vectors and the last word with which its code writes it.
_VECTOR, _WORD = 16, 8
_SLIP = 0.9


class Strings:
    def __init__(self, binaries: Sequence[Path]) -> None:
        self._contents = list(map(_mapped, binaries))

    def _holds(self, text: bytes) -> bool:
        return any(each.find(text) >= 0 for each in self._contents)

    def has(self, text: str) -> bool:
        """As a whole string."""
        return self._holds(b"\0" + text.encode(errors="replace") + b"\0")

    def names(self, form: str) -> set[str]:
        """The ends of strings that match. It is quick if `form` starts with plain text."""
        pattern = re.compile(f"({form})\0".encode())
        return {match[1].decode() for each in self._contents for match in pattern.finditer(each)}

    @cached_property
    def config_keys(self) -> set[str]:
        """One that ends with a dot is the start of keys that ORT composes."""
        return {key for area in _AREAS for key in self.names(area + r"\.[\w.]+")}

    def reads_config(self, key: str) -> bool:
        if key.endswith(".") or not key.startswith(tuple(f"{area}." for area in _AREAS)):
            return False
        start, _, name = key.rpartition(".")
        if key in self.config_keys or (f"{start}." in self.config_keys and self.has(name)):
            return True
        return self._has_pieces(key.encode(errors="replace")) and not difflib.get_close_matches(
            key, self.config_keys, 1, _SLIP
        )

    def _has_pieces(self, text: bytes) -> bool:
        vectors = [text[end - _VECTOR : end] for end in range(_VECTOR, len(text) + 1, _VECTOR)]
        return bool(vectors) and all(map(self._holds, [*vectors, text[-_WORD:]]))


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
