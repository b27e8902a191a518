"""Atomic writes: a reader sees the old content or the new, whatever happens to the writer."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

STAGING_PREFIX = ".partial-"


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex}")


def write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, content: bytes) -> None:
    staging = _beside(path)
    try:
        write_durably(staging, content)
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)


def json_bytes(data: Any) -> bytes:
    return (json.dumps(data, indent=2) + "\n").encode()


@contextmanager
def staged_folder(destination: Path) -> Iterator[Path]:
    """Yield an empty folder, and rename it to `destination` if the block succeeds."""
    staging = _beside(destination)
    staging.mkdir()
    try:
        yield staging
        staging.rename(destination)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def sweep_staging(folder: Path) -> None:
    """Remove what killed writers left in `folder`. The caller holds the lock that its writers take."""
    for path in folder.glob(f"{STAGING_PREFIX}*"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
