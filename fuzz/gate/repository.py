"""Reads from a checkout of ORT which operators a file registers, and which files use it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from ortfuzz.fuzz.errors import BadInput

_FOLDERS = ("onnxruntime/core", "onnxruntime/contrib_ops", "include")
_INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)
# ORT registers a kernel or a schema with a macro whose first argument is the operator.
_REGISTRATION = re.compile(r"\b[A-Z_]*(?:KERNEL|REGISTER|REG_|_OP|SCHEMA)[A-Z_0-9]*\(\s*([A-Z]\w*)")
_MLAS_FUNCTION = re.compile(r"^(Mlas\w+)(?:<\w+>)?\(", re.MULTILINE)
_RINGS = 3


def registered(text: str) -> list[str]:
    """Words that are no operator come too."""
    return list(dict.fromkeys(_REGISTRATION.findall(text)))


class Repository:
    def __init__(self, root: Path) -> None:
        if not (root / "onnxruntime").is_dir():
            raise BadInput(f"--repo {root} is no checkout of ONNX Runtime: it has no folder `onnxruntime`")
        self._root = root

    @cached_property
    def _texts(self) -> dict[PurePosixPath, str]:
        files = (each for folder in _FOLDERS for each in (self._root / folder).rglob("*.[ch]*") if each.is_file())
        return {PurePosixPath(each.relative_to(self._root).as_posix()): each.read_text("latin-1") for each in files}

    @cached_property
    def _includers(self) -> dict[str, list[tuple[str, PurePosixPath]]]:
        """By the name of what is included: how it is spelled, and by which file."""
        found = defaultdict(list)
        for path, text in self._texts.items():
            for name in _INCLUDE.findall(text):
                found[PurePosixPath(name).name].append((name.lstrip("./"), path))
        return found

    def text(self, path: PurePosixPath) -> str:
        return self._texts.get(path, "")

    def rings(self, path: PurePosixPath) -> Iterator[list[PurePosixPath]]:
        """The file, then those that use it, then those that use these."""
        ring, seen = [path], {path}
        for _ in range(_RINGS + 1):
            yield ring
            ring = sorted({user for each in ring for user in self._users(each)} - seen)
            seen.update(ring)

    def _users(self, path: PurePosixPath) -> Iterator[PurePosixPath]:
        """A source file is used through its header, and one of MLAS through the functions that it defines."""
        if "mlas" in path.parts:
            if names := _MLAS_FUNCTION.findall(self.text(path)):
                called = re.compile(rf"\b({'|'.join(names)})\b")
                outside = (each for each, text in self._texts.items() if "mlas" not in each.parts and "Mlas" in text)
                yield from (each for each in outside if called.search(self._texts[each]))
            return
        for header in {path, path.with_suffix(".h")}:
            for spelled, user in self._includers.get(header.name, ()):
                if header.as_posix().endswith(f"/{spelled}") and ("/" in spelled or user.parent == header.parent):
                    yield user
