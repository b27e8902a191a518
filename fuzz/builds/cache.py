"""The folder of unpacked builds and of what is derived from them. An entry is either whole or absent."""

import base64
import csv
import hashlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import platformdirs
from filelock import FileLock

from ortfuzz.fuzz.errors import BuildUnavailable, DamagedBuild
from ortfuzz.fuzz.files import STAGING_PREFIX, staged_folder, sweep_staging

_CONTENT = "content"


def cache_root() -> Path:
    return Path(os.environ.get("ORTFUZZ_CACHE") or platformdirs.user_cache_dir("ortfuzz")).absolute()


def entry(section: str, name: str, fill: Callable[[Path], None]) -> Path:
    """Return a cached folder, calling `fill` on an empty one first if need be. Other processes wait their turn."""
    home = cache_root() / section / name
    content = home / _CONTENT
    if content.is_dir():
        return content
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / "lock"):
            if not content.is_dir():
                sweep_staging(home)
                with staged_folder(content) as staging:
                    fill(staging)
    except OSError as error:
        raise BuildUnavailable(f"cannot write {name} to the cache in {cache_root()}: {error}") from error
    return content


def entries(section: str) -> dict[str, Path]:
    return {path.parent.name: path for path in sorted((cache_root() / section).glob(f"*/{_CONTENT}"))}


def remove(section: str, name: str) -> None:
    home = cache_root() / section / name
    with FileLock(home / "lock"):
        # Moved aside first, so that an interrupted removal leaves no half build under the real name.
        sweep_staging(home)
        (home / _CONTENT).rename(home / STAGING_PREFIX)
        sweep_staging(home)


def is_unused(name: str) -> bool:
    """A wheel's C library is never loaded through Python, and takes 20 to 40 MB."""
    return "capi/libonnxruntime.so" in name


def _recorded(folder: Path) -> dict[str, list[str]]:
    """The digest and size of each file that an unpacked wheel is to have."""
    rows = [row for record in folder.glob("*.dist-info/RECORD") for row in csv.reader(record.read_text().splitlines())]
    return {row[0]: row[1:] for row in rows if len(row) == 3 and row[2] and not is_unused(row[0])}


def absent_extras(folder: Path) -> list[str]:
    """TensorRT's library, where an entry was filled without it. That is no damage, since no other provider needs it."""
    return [name for name in _recorded(folder) if "providers_tensorrt" in name and not (folder / name).exists()]


def verify(folder: Path, label: str, *, content: bool = False) -> None:
    """Raise DamagedBuild unless an unpacked wheel in the cache has the sizes, and the `content`, that it records."""
    if folder.name != _CONTENT or folder.parent.parent not in (cache_root() / "releases", cache_root() / "wheels"):
        return
    damaged = partial(DamagedBuild, label, entry=(folder.parent.parent.name, folder.parent.name))
    files, absent = _recorded(folder), absent_extras(folder)
    for name in ["onnxruntime/__init__.py", *(each for each in files if each not in absent)]:
        if not (path := folder / name).is_file():
            raise damaged(f"{name} is missing")
        digest, size = files.get(name, ("", ""))
        if size and (str(path.stat().st_size) != size or (content and digest != _digest(path))):
            raise damaged(f"{name} is truncated or changed")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256=" + base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest()).decode().rstrip("=")


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
