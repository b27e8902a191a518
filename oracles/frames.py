"""Places in ORT's code: the frames of a native stack, and the lines that ORT's errors name."""

import itertools
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

REPOSITORY = "https://github.com/microsoft/onnxruntime"
NO_FILE = "No source file below ORT's generic code could be found for it."
# Builds differ in where their checkout was.
_IN_TREE = re.compile(
    r"(?:.*/)?((?:include|orttraining)/(?:onnxruntime|orttraining)/.+)|.*/(onnxruntime/(?:core|contrib_ops|python|lora)/.+)"
)
_IN_MESSAGE = re.compile(r"([/\\]\S+\.(?:cc|h|cu|cuh|cpp))[:(](\d+)\b")
# The code through which every kernel and optimizer is reached.
_GENERIC = re.compile(
    r"(include/)?onnxruntime/(python|core/(session|common|platform|framework))/"
    r"|.*/graph/(graph|model)\.cc|.*/graph_transformer(_mgr)?\.cc|.*/providers/webgpu/\w+\.(cc|h)"
)


@dataclass(frozen=True)
class Frame:
    """`file` is a path in ORT's tree. `inferred` names those of `file` and `function` that may be wrong.

    A line from an error's message has no module or offset.
    """

    module: str | None = None
    offset: int | None = None
    file: str | None = None
    line: int | None = None
    function: str | None = None
    inferred: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{**data, "inferred": tuple(data["inferred"])})

    @property
    def place(self) -> str:
        line = f":{self.line}" if self.line else ""
        return self._marked("file", self.file and self.file + line)

    @property
    def name(self) -> str:
        return self._marked("function", self.function)

    @property
    def address(self) -> str:
        return f"{self.module}+{self.offset:#x}" if self.module else ""

    def link(self, build: str) -> str | None:
        """To the file at the tag of a build such as `cpu@1.32.0`. A nightly has no tag."""
        if not self.file or not (release := re.fullmatch(r"\w+@(\d+\.\d+\.\d+)", build)):
            return None
        return f"{REPOSITORY}/blob/v{release[1]}/{quote(self.file)}" + (f"#L{self.line:d}" if self.line else "")

    def _marked(self, part: str, text: str | None) -> str:
        return f"{text or ''} (inferred)" if part in self.inferred else text or ""


def source_file(path: str) -> str | None:
    """The path in ORT's tree of a file that a build was compiled from, or None for another project's."""
    found = _IN_TREE.fullmatch(posixpath.normpath(path.replace("\\", "/")))
    return found and (found[1] or found[2])


def is_generic(file: str) -> bool:
    return bool(_GENERIC.match(file))


def frames_in_message(message: str) -> tuple[Frame, ...]:
    """An error wraps those that it was caused by, so the innermost is its last."""
    places = [(source_file(path), int(line)) for path, line in _IN_MESSAGE.findall(message)]
    return tuple(Frame(file=file, line=line) for file, line in dict.fromkeys(reversed(places)) if file)


def telling_frame(frames: Sequence[Frame]) -> Frame | None:
    """The innermost one with a file that is not on every session's way. One whose file is in doubt comes second.

    A line that an error names is where ORT gave up, so it tells something in any file.
    """
    own = [each for each in frames if each.file and not is_generic(each.file)]
    sure = (each for each in own if each.function or not each.inferred)
    return next(itertools.chain(sure, own, (each for each in frames if not each.module)), None)
