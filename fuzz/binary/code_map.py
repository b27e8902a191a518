"""The blocks of all of a build's libraries, in one numbering."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ortfuzz.fuzz.binary.blocks import blocks_of
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.errors import Unavailable
from ortfuzz.fuzz.system import IS_LINUX_X86, ONLY_LINUX_X86
from ortfuzz.generators.value import Array
from ortfuzz.oracles.frames import is_generic


class CodeMap:
    """Of a build's bindings, and of `providers`, the libraries of its providers. Raises Unavailable."""

    def __init__(self, build: Build, providers: Sequence[Path] = ()) -> None:
        if build.emulator or not IS_LINUX_X86:
            raise Unavailable("the processor is emulated" if build.emulator else ONLY_LINUX_X86)
        paths = [*build.bindings, *providers]
        self.libraries = {path: blocks_of(path) for path in paths}
        tables = self.libraries.values()
        self.spans = [span for each in tables for span in each.spans]
        if not self.spans:
            raise Unavailable(f"no code of {build.label} could be found")
        self.hashing = np.concatenate([each.hashing for each in tables])
        self.size, self.digest = len(self.hashing), " ".join(each.digest for each in tables)

    @cached_property
    def specific(self) -> Array:
        """The blocks that are known to be of a kernel or an optimizer."""
        return self.in_files(lambda file: bool(file) and not is_generic(file))

    def in_files(self, chosen: Callable[[str], bool]) -> Array:
        return np.repeat([chosen(file) for file, _ in self.spans], [count for _, count in self.spans])

    def none(self) -> Array:
        """A set of blocks is an array with a truth value for each."""
        return np.zeros(self.size, bool)
