"""Names a stripped library's functions and their source files, from what ORT's error macros and its classes leave."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from ortfuzz.fuzz.binary.classes import DESTRUCTORS, Classes
from ortfuzz.fuzz.binary.names import qualified
from ortfuzz.fuzz.binary.references import References
from ortfuzz.oracles.frames import source_file

_SIGNATURE = re.compile(r"[^(]*\bonnxruntime::.*\w\(.*\)")
_SHORT_NAME = re.compile(r"[A-Z]\w+|operator\(\)")
_UNITS = (".cc", ".cu", ".cpp")
_ROUNDS = 3


def stated_files(found: References) -> dict[int, str]:
    """Those of the functions that name one `.cc` file and no other. A header's code is inlined anywhere."""
    named = {
        function: {file for each in strings if each.endswith(_UNITS) and (file := source_file(each))}
        for function, strings in found.strings.items()
    }
    return {function: files.pop() for function, files in named.items() if len(files) == 1}


def spread_files(stated: Mapping[int, str], found: References, kinds: Classes, starts: Sequence[int]) -> dict[int, str]:
    """The stated files, and those that follow from them and from the names of classes.

    The linker keeps the functions of a file together. So one between two of a file is of that file, and one at the
    border between two files is of that which alone uses it or has the rest of its class. A file with no error macro
    may lie at any border, so nothing follows from a neighbour there.
    """
    methods = {function: kinds.methods[start] for function, start in enumerate(starts) if start in kinds.methods}
    # Destructors are mostly inline, and the linker puts those anywhere.
    owners = {function: kinds.names[each.owner] for function, each in methods.items() if each.slot >= DESTRUCTORS}
    files = {**_namesakes(found, owners), **stated}
    anchors, by_class, borders = sorted(files), defaultdict(set), {}
    for function in owners.keys() & files.keys():
        by_class[owners[function]].add(files[function])
    for left, right in itertools.pairwise(anchors):
        if files[left] == files[right]:
            files.update(dict.fromkeys(range(left, right), files[left]))
        else:
            borders.update(dict.fromkeys(range(left + 1, right), frozenset([files[left], files[right]])))
    for _ in range(_ROUNDS):
        for function, sides in borders.items():
            users = {files.get(each, "") for each in found.users.get(function, ())}
            hints = by_class[owners[function]] if function in owners else users
            if len(hints) == 1 and hints <= sides:
                (files[function],) = hints
    return {function: file for function, file in files.items() if function not in found.owners}


def _namesakes(found: References, owners: Mapping[int, str]) -> dict[int, str]:
    """For each method of a class such as TopK, the one file that is called top_k.cc, if there is one."""
    by_stem = defaultdict(set)
    paths = {each for strings in found.strings.values() for each in strings if each.endswith(_UNITS)}
    for file in filter(None, map(source_file, paths)):
        by_stem[PurePosixPath(file).stem.replace("_", "")].add(file)
    fitting = {function: by_stem[name.rpartition("::")[2].lower()] for function, name in owners.items()}
    return {function: min(files) for function, files in fitting.items() if len(files) == 1}


def inferred_names(found: References, kinds: Classes, starts: Sequence[int]) -> dict[int, str]:
    """A function holds its own signature, and those of the functions that were inlined into it."""
    own = {function: names for function, strings in found.strings.items() if (names := _signatures(strings))}
    virtual = {
        starts[function]: name
        for function, names in own.items()
        if (method := kinds.methods.get(starts[function]))
        for name in map(qualified, (each for each in names if each.startswith("virtual ")))
        if name.rpartition("::")[0] == kinds.names[method.owner]
    }
    methods = kinds.method_names(virtual)
    named = {function: methods[start] for function, start in enumerate(starts) if start in methods}
    holders = Counter(each for names in own.values() for each in names)
    for function, names in own.items():
        strings = found.strings[function]
        mine = {each for each in names if _is_in_a_unit(each, strings)}
        if starts[function] not in kinds.methods and len(mine) == 1:
            (signature,) = mine
            name = qualified(signature)
            # One that two functions hold was inlined. So was one beside whose file the code names another function.
            short = {each for at, each in enumerate(strings) if _is_short_name(at, strings)}
            if holders[signature] == 1 and short <= {name.rpartition("::")[2]} and not _is_mostly_inlined(signature):
                named[function] = name
    return named


def _signatures(strings: Sequence[str]) -> set[str]:
    return {each for each in strings if _SIGNATURE.match(each) and "lambda" not in each}


def _file_beside(at: int, strings: Sequence[str]) -> str:
    near = (strings[each] for each in (at + 1, at - 1, at + 2, at - 2) if 0 <= each < len(strings))
    return next(filter(None, map(source_file, near)), "")


def _is_in_a_unit(signature: str, strings: Sequence[str]) -> bool:
    return _file_beside(strings.index(signature), strings).endswith(_UNITS)


def _is_short_name(at: int, strings: Sequence[str]) -> bool:
    """`ORT_RETURN_IF_ERROR` logs the bare name of its function, just before or after its file."""
    beside = strings[max(at - 1, 0) : at + 2]
    return bool(_SHORT_NAME.fullmatch(strings[at])) and any(each.endswith(_UNITS) for each in beside)


def _is_mostly_inlined(signature: str) -> bool:
    """A kernel's constructor, or an instance of a function template: each tends to have one caller."""
    *scopes, name = qualified(signature).split("::")
    is_member = bool(scopes) and scopes[-1][:1].isupper()
    return scopes[-1:] == [name] or ("[with " in signature and not is_member)
