"""The basic blocks of a library, and the source file of each. They are found once, and cached."""

import itertools
import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ortfuzz.fuzz.binary import symbols
from ortfuzz.fuzz.binary.debug_lines import debug_files
from ortfuzz.fuzz.binary.library import Library
from ortfuzz.fuzz.builds import cache
from ortfuzz.generators.value import Array

_ARRAYS, _FACTS = "blocks.npz", "facts.json"
# Raise it when the same library would give another table.
_METHOD = 1
# A bucket is read within this many bytes of the division that chose it.
_BUCKET_READ = 24
_TAG_MASKS = (b"\x01" * 8, b"\x80" * 8)


@dataclass(frozen=True)
class Blocks:
    """`hashing` marks those in a function that searches a hash table, whose path depends on addresses.

    `spans` has a file, or "", for each run of blocks, with its length. `digest` is the same on any machine.
    """

    addresses: Array
    hashing: Array
    spans: list[tuple[str, int]]
    digest: str


def sweep(code: bytes, start: int) -> tuple[set[int], bool]:
    """Where the blocks of one function start, and whether it searches a hash table.

    A block starts with the function, at each target of a branch within it, and after each conditional branch.
    """
    from iced_x86 import Decoder, FlowControl, Mnemonic

    instructions, leaders, hashing, after_division = set(), {start}, False, 0
    for each in Decoder(64, code, ip=start):
        instructions.add(address := each.ip)
        if (flow := each.flow_control) == FlowControl.CONDITIONAL_BRANCH:
            leaders.update((each.near_branch_target, each.next_ip))
        elif flow == FlowControl.UNCONDITIONAL_BRANCH:
            leaders.add(each.near_branch_target)
        elif (mnemonic := each.mnemonic) == Mnemonic.DIV:
            after_division = address + _BUCKET_READ
        # Abseil's tables compare 16 tags at once. Those of libstdc++ take a remainder, and index pointers with it.
        elif mnemonic == Mnemonic.PMOVMSKB or (address < after_division and each.memory_index_scale == 8):
            hashing = True
    # Or they compare 8 tags in one word.
    hashing = hashing or any(mask in code for mask in _TAG_MASKS)
    # A breakpoint in the middle of an instruction would change it.
    return leaders & instructions, hashing


def _find(library: Library, folder: Path) -> None:
    text, known = library.text, symbols.symbols_of(library.path)
    exact = debug_files(library.path, known.starts) if known.has_lines else {}
    addresses, hashing, files = list[int](), list[bool](), list[str]()
    for start, end, guess in zip(known.starts, known.ends, known.files, strict=True):
        leaders, hashes = sweep(text.data[start - text.address : end - text.address], start)
        addresses += sorted(leaders)
        hashing += [hashes] * len(leaders)
        files += [exact.get(start, guess) or ""] * len(leaders)
    np.savez(folder / _ARRAYS, addresses=np.array(addresses, np.uint32), hashing=np.array(hashing, bool))
    spans = [(file, len(list(run))) for file, run in itertools.groupby(files)]
    (folder / _FACTS).write_text(json.dumps({"spans": spans, "digest": f"{zlib.crc32(text.data):08x}-{_METHOD}"}))


def blocks_of(path: Path) -> Blocks:
    """Raises Unavailable."""
    library = Library(path)
    folder = cache.entry("blocks", f"{library.stamp}-{symbols.METHOD}-{_METHOD}", lambda new: _find(library, new))
    with np.load(folder / _ARRAYS) as arrays:
        return Blocks(**arrays, **json.loads((folder / _FACTS).read_bytes()))
