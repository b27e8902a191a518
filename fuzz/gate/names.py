"""Tells from the name of a file in ORT's tree which operators or optimizers run it.

`kernel_files.json` has the operators that were measured to run each kernel file. tools/source_files.py writes it.
"""

import json
import re
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from ortfuzz.generators.mlas import CALLERS, uses_mlas
from ortfuzz.generators.operators import all_entries, key_of, name_of

_FILLERS = frozenset(
    "attribute attributes base common cpu cuda defs elimination eliminate functions fuse fusion helper helpers impl "
    "kernel kernels l1 l2 op ops optimizer optimization parameters rewrite shared transformer util utils".split()
)
_SHORTEST_WORD = 4


@cache
def _measured() -> dict[PurePosixPath, list[str]]:
    table = json.loads(Path(__file__).with_name("kernel_files.json").read_bytes())
    return {PurePosixPath(path): names.split() for path, names in table.items()}


def words(name: str) -> list[str]:
    """Those of a file's stem or of a class, that say what it is about."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|base$", "_", name).lower()
    return [each for each in re.split(r"[\W_]+", spaced) if each and each not in _FILLERS]


def _core(path: PurePosixPath) -> str:
    return "".join(words(path.name.partition(".")[0]))


def _short(name: str) -> str:
    return name.removeprefix("com.microsoft.")


def operators_of_mlas(path: PurePosixPath, known: Collection[str]) -> list[str]:
    wanted = next((operators for stem, operators in CALLERS if re.search(stem, path.stem.lower())), None)
    return [name for name in known if (re.search(wanted, _short(name)) if wanted else uses_mlas(name))]


def operators_of_kernel(path: PurePosixPath, known: Collection[str]) -> list[str]:
    """By the surest guess that gives any. A header, or another provider's file, serves what its namesake does."""
    guesses = ([name for name in dict.fromkeys(each) if name in known] for each in _guesses(path, known))
    return next(filter(None, guesses), [])


def _guesses(path: PurePosixPath, known: Collection[str]) -> Iterator[list[str]]:
    core, measured = _core(path), _measured()

    def users(files: Collection[PurePosixPath]) -> list[str]:
        return [name for file in files for name in measured[file]]

    def containing(word: str) -> list[str]:
        return [name for name in known if len(word) >= _SHORTEST_WORD and word in key_of(name)[1].lower()]

    def family(word: str) -> list[str]:
        """The entries' modules are named as ORT's folders and shared files are."""
        modules = {key: each.describe.__module__.rpartition(".")[2] for key, each in all_entries().items()}
        return [name_of(key) for key, module in modules.items() if module.removesuffix("s") in word]

    namesakes = [each for each in measured if core and _core(each) == core]
    beside = [each for each in namesakes if path.parent.as_posix().endswith(each.parent.as_posix())]
    named = [name for name in known if key_of(name)[1].lower() in (core, core + "alization")]
    if named or namesakes:
        yield [
            *named,
            *users(beside or namesakes),
            *(each for each in containing(core) if each.lower().startswith(core)),
        ]
    yield containing(core)
    yield family(core)
    own = words(path.stem)
    for count in reversed(range(1, len(own))):
        yield users([each for each in measured if _core(each) == "".join(own[:count])])
    yield from map(containing, reversed(own))
    for folder in (each.name for each in path.parents[:3] if words(each.name)):
        inside = [each for each in measured if each.parent.name == folder]
        yield [*family(folder), *containing(words(folder)[-1]), *users(inside)]


def optimizers_of(path: PurePosixPath, known: Collection[str]) -> list[str]:
    """Those that have all the words of its name, or else of its folder's, or else its first word."""
    own = words(path.name.partition(".")[0])
    folders = [words(each.name) for each in path.parents[:2] if "optimizer" in each.parent.parts]
    for sought in filter(None, (own, *folders, own[:1])):
        if found := [name for name in known if all(each in name.lower().replace("_", "") for each in sought)]:
            return found
    return []
