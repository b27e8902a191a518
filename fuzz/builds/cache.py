"""The folder of unpacked builds and of what is derived from them. An entry is either whole or absent."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from ortfuzz.fuzz.errors import BuildUnavailable
from ortfuzz.fuzz.files import staged_folder, sweep_staging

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
        with staged_folder(home / "removed") as staging:
            (home / _CONTENT).rename(staging / _CONTENT)
            shutil.rmtree(staging / _CONTENT)
        (home / "removed").rmdir()
        sweep_staging(home)


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
