"""Keeps a second worker ready, where starting one takes seconds."""

import contextlib
from collections.abc import Callable, Mapping
from threading import Thread
from typing import Any

from ortfuzz.fuzz.errors import UnusableBuild
from ortfuzz.fuzz.harness.process import Limits, WorkerDied, WorkerProcess


class Relay:
    """Two processes take turns. While one serves, the other loses its old worker, and a new one is put to `warm_up`.

    That begins with the first worker that is spent, since most harnesses never need a second.
    """

    def __init__(self, make: Callable[[], WorkerProcess], warm_up: Callable[[WorkerProcess], object]) -> None:
        self._serving, self._spare, self._warm_up = make(), make(), warm_up
        self._warming: Thread | None = None
        self._used = self._spent = False

    def request(self, message: Mapping[str, Any], limits: Limits) -> Any:
        if self._spent:
            self._wait()
            self._serving, self._spare, self._spent = self._spare, self._serving, False
            self._warming = Thread(target=self._renew, args=(self._spare,), daemon=True)
            self._warming.start()
        self._used = True
        try:
            return self._serving.request(message, limits)
        except WorkerDied:
            self._spent = True
            raise

    def take_log(self) -> str:
        return self._serving.take_log()

    def replace(self) -> None:
        self._spent = self._used

    def close(self) -> None:
        self._serving.close()
        self._wait()
        self._spare.close()

    def _wait(self) -> None:
        if self._warming:
            self._warming.join()

    def _renew(self, process: WorkerProcess) -> None:
        process.replace()
        # Whatever stops this will stop the next request too, and is reported there.
        with contextlib.suppress(WorkerDied, UnusableBuild):
            self._warm_up(process)
        process.take_log()
