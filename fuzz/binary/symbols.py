"""Where in ORT's source each function of a library is, as far as the file tells. It is worked out once, and cached."""

import bisect
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ortfuzz.fuzz.binary.classes import classes
from ortfuzz.fuzz.binary.inference import inferred_names, spread_files, stated_files
from ortfuzz.fuzz.binary.library import Library
from ortfuzz.fuzz.binary.names import demangled, qualified
from ortfuzz.fuzz.binary.references import references
from ortfuzz.fuzz.builds import cache as build_cache

_FILE = "symbols.json"
# Raise it when the same library would give another table.
METHOD = 2


@dataclass(frozen=True)
class Symbols:
    """Each list has an item for each function. `stated` says whether its code names its file."""

    starts: list[int]
    ends: list[int]
    names: list[str | None]
    files: list[str | None]
    stated: list[bool]
    stripped: bool
    has_lines: bool

    def function_at(self, offset: int) -> int | None:
        found = bisect.bisect_right(self.starts, offset) - 1
        return found if found >= 0 and offset < self.ends[found] else None


def read_symbols(library: Library) -> Symbols:
    """Raises Unavailable."""
    starts, ends = (each.tolist() for each in library.functions)
    found, kinds, table = references(library), classes(library), library.symbols()
    stated = stated_files(found)
    files = spread_files(stated, found, kinds, starts)
    wholes = [found.owners.get(function, function) for function in range(len(starts))]
    if table:
        names = [qualified(demangled(table[start])) if start in table else None for start in starts]
    else:
        names = [*map(inferred_names(found, kinds, starts).get, wholes)]
    is_stated = [each in stated for each in wholes]
    return Symbols(starts, ends, names, [*map(files.get, wholes)], is_stated, not table, library.has_lines)


def symbols_of(path: Path) -> Symbols:
    """Raises Unavailable."""
    return _cached(path, Library(path).stamp)


@cache
def _cached(path: Path, stamp: str) -> Symbols:
    def fill(folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(vars(read_symbols(Library(path)))))

    return Symbols(**json.loads((build_cache.entry("symbols", f"{stamp}-{METHOD}", fill) / _FILE).read_bytes()))
