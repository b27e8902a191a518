"""The time that a command has taken, as `--time` counts it."""

import contextlib
import time
from collections.abc import Iterator


class Clock:
    def __init__(self) -> None:
        # So far the process has only imported modules, so its processor time is its age.
        self._started = time.monotonic() - time.process_time()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For filling the cache, which happens once and may take longer than any budget."""
        before = time.monotonic()
        yield
        self._started += time.monotonic() - before
