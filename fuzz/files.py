"""Atomic writes: a reader sees the old content or the new, whatever happens to the writer."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

STAGING_PREFIX = ".partial-"


def _beside(path: Path) -> tempfile.TemporaryDirectory[str]:
    """Python removes it at exit, even if the thread that made it is abandoned."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=path.parent, ignore_cleanup_errors=True)


def write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, content: bytes) -> None:
    with _beside(path) as folder:
        write_durably(staging := Path(folder, "file"), content)
        if path.is_file():
            shutil.copymode(path, staging)
        staging.replace(path)


def write_output(path: Path, content: bytes) -> None:
    """Write where a user points: through a symbolic link, and into a pipe."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        path.write_bytes(content)
    else:
        write_atomically(path, content)


def json_bytes(data: Any) -> bytes:
    return (json.dumps(data, indent=2) + "\n").encode()


@contextmanager
def staged_folder(destination: Path) -> Iterator[Path]:
    """Yield an empty folder, and rename it to `destination` if the block succeeds."""
    with _beside(destination) as folder:
        (staging := Path(folder, "folder")).mkdir()
        yield staging
        staging.rename(destination)


def sweep_staging(folder: Path) -> None:
    """Remove what killed writers left in `folder`. The caller holds the lock that its writers take."""
    for path in folder.glob(f"{STAGING_PREFIX}*"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
