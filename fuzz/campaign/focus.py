"""Steers a campaign towards some of ORT's source files."""

import difflib
import random
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from ortfuzz.fuzz.binary.code_map import CodeMap
from ortfuzz.fuzz.errors import BadInput

# The last of so many batches keeps looking for other ways into the files.
_ROUND = 5
# A kind of case that is named as one of the files is starts with this many finds.
_FINDS_BY_NAME = 3


def files_matching(code: CodeMap, texts: Sequence[str]) -> list[str]:
    """Raises BadInput for a text that is part of no known path."""
    known = sorted({file for file, _ in code.spans if file})
    for text in texts:
        if not text or not any(text in file for file in known):
            by_name = {PurePosixPath(file).stem: file for file in known}
            close = difflib.get_close_matches(PurePosixPath(text).stem, by_name, 1)
            raise BadInput(
                f"--source {text!r} is part of no path that this build names. A stripped build names only the .cc "
                "files that can raise an error" + "".join(f"; did you mean {by_name[name]!r}?" for name in close)
            )
    return [file for file in known if any(text in file for text in texts)]


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]|_op$|_fusion$", "", name.lower())


class Focus:
    """A find is a case that meets a new block of `files`. What a search of a hash table meets depends on addresses."""

    def __init__(self, code: CodeMap, texts: Sequence[str]) -> None:
        self.files = files_matching(code, texts)
        self.blocks = code.in_files(lambda file: file in self.files) & ~code.hashing
        self.finds: Counter[str] = Counter()
        self._stems = {_plain(PurePosixPath(file).stem) for file in self.files}

    def kinds(self, menus: Sequence[Sequence[str]], batch: int, count: int, rng: random.Random) -> list[str]:
        """Those for one batch, all of one menu. With none, the batch looks for other ways into the files."""
        claims = [
            {kind: self._claim(kind) for kind in dict.fromkeys(menu)} for menu in dict.fromkeys(map(tuple, menus))
        ]
        sums = [sum(each.values()) for each in claims]
        if batch % _ROUND == _ROUND - 1 or not any(sums):
            return []
        (chosen,) = rng.choices(claims, sums)
        return rng.choices(list(chosen), list(chosen.values()), k=count)

    def _claim(self, kind: str) -> int:
        """Any first case has a find in a file that every session passes through, so many finds count for more."""
        by_name = _FINDS_BY_NAME if _plain(kind.rpartition(".")[2]) in self._stems else 0
        return (self.finds[kind] + by_name) ** 2
