"""Reads which files a diff changes, and its text for each."""

import re
from pathlib import Path

from ortfuzz.fuzz.errors import BadInput

_LONGEST = 256 << 20
_HEADER = re.compile(r"^(?:diff --git (.*)|--- (.*)\n\+\+\+ (.*))$", re.MULTILINE)
_PATH = re.compile(r"[\w./\\+-]+\.\w+")


def read_diff(path: Path) -> dict[str, str]:
    """From a unified diff, or from a list of paths as `git diff --name-only` prints it."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_LONGEST + 1)
    except OSError as error:
        raise BadInput(f"cannot read the diff {path}: {error.strerror}") from error
    if len(text) > _LONGEST:
        raise BadInput(f"the diff {path} is over the limit of {_LONGEST >> 20} MiB. Give `git diff --name-only`")
    text = re.sub(r"\x1b\[[0-9;]*m", "", text)
    headers, files = list(_HEADER.finditer(text)), dict[str, str]()
    for header, end in zip(headers, [*(each.start() for each in headers[1:]), len(text)], strict=False):
        name = _name(header)
        files[name] = files.get(name, "") + text[header.end() : end]
    if not headers and all(map(_PATH.fullmatch, text.split())):
        files = dict.fromkeys((each.replace("\\", "/") for each in text.split()), "")
    if not files:
        why = "it is UTF-16 or binary; save it as UTF-8" if "\0" in text else "it is no unified diff or list of paths"
        raise BadInput(f"the diff {path} names no file: {why if text.strip() else 'it is empty'}")
    return files


def _name(header: re.Match[str]) -> str:
    """The new one, unless the file is deleted."""
    if header[1]:
        *before, name = re.split(r' "?b/', header[1])
        return (name if before else name.split(" ")[-1]).strip('"')
    old, new = (header[at].partition("\t")[0].strip().strip('"').replace("\\", "/") for at in (2, 3))
    return re.sub(r"^[ab]/", "", old if new == "/dev/null" else new)
