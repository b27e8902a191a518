"""What each function of a library refers to: strings, and other functions.

Instructions are matched by their bytes, over the whole library at once. A chance match has to land on the start of a
string or function to count, and few do.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from ortfuzz.fuzz.binary.library import Library
from ortfuzz.generators.value import Array

_CALL, _JUMP, _LEA, _WIDE, _ESCAPE = 0xE8, 0xE9, 0x8D, 0x48, 0x0F


@dataclass(frozen=True)
class References:
    """Functions go by their positions in the library.

    GCC moves the code that throws into a function of its own, with the strings that tell where it is. `owners` has
    the function that each such part came from, and the other fields count a part as its owner.
    """

    owners: dict[int, int]
    strings: dict[int, list[str]]
    users: dict[int, set[int]]


def references(library: Library) -> References:
    code, constants = np.frombuffer(library.text.data, np.uint8), library.constants
    before, opcodes, after = code[:-7], code[1:-6], code[2:-5]
    relative_leas = np.flatnonzero((before & 0xFB == _WIDE) & (opcodes == _LEA) & (after & 0xC7 == 5))
    leas = _operands(library, code, relative_leas + 3)
    calls, jumps = (_operands(library, code, np.flatnonzero(opcodes == each) + 2) for each in (_CALL, _JUMP))
    branches = _operands(library, code, np.flatnonzero((before == _ESCAPE) & (opcodes & 0xF0 == 0x80)) + 2)
    owners = _owners(library, branches, jumps)
    strings, users = defaultdict(list), defaultdict(set)
    for function, target in leas[(leas[:, 1] >= constants.address) & (leas[:, 1] < constants.end)].tolist():
        strings[owners.get(function, function)].append(constants.string(target))
    for function, used in _to_starts(library, np.concatenate([calls, jumps, leas])).tolist():
        users[used].add(owners.get(function, function))
    return References(owners, dict(strings), dict(users))


def _operands(library: Library, code: Array, places: Array) -> Array:
    """For the 32-bit displacement at each place in the code, its function and the address that it means."""
    displacements = code[places[:, None] + np.arange(4)].view("<i4")[:, 0]
    addresses = places + library.text.address
    pairs = np.stack([library.function_at(addresses), addresses + 4 + displacements], 1)
    return pairs[pairs[:, 0] >= 0]


def _to_starts(library: Library, operands: Array) -> Array:
    """Pairs of functions, of which the first refers to the start of the second."""
    targets = library.function_at(operands[:, 1])
    exact = (library.functions[0][targets] == operands[:, 1]) & (targets != operands[:, 0])
    return np.stack([operands[exact, 0], targets[exact]], 1)


def _owners(library: Library, branches: Array, jumps: Array) -> dict[int, int]:
    # Only such a part is the target of another function's conditional jump, and the linker puts them all first.
    sure = _to_starts(library, branches)[:, 1]
    if not sure.size:
        return {}
    last, both = np.percentile(sure, 99, method="higher"), np.concatenate([branches, jumps])
    parts = library.function_at(both[:, 1])
    inwards = (parts >= 0) & (parts <= last) & (both[:, 0] > last)
    votes: dict[int, Counter[int]] = defaultdict(Counter)
    for part, function in zip(parts[inwards].tolist(), both[inwards, 0].tolist(), strict=True):
        votes[part][function] += 1
    return {part: each.most_common(1)[0][0] for part, each in votes.items()}
