"""Runs a campaign's drivers in local processes."""

import contextlib
import gc
import importlib
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Protocol

from ortfuzz.fuzz.campaign.driver import Driver
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.errors import Interrupted, OrtfuzzError
from ortfuzz.fuzz.harness.harness import CORES_VARIABLE

_driver: Driver | None = None
_in_task = threading.Lock()
_ENDING_SECONDS, _MOST_RESTARTS = 3, 8


class Pool(Protocol):
    """Calls methods of Driver somewhere."""

    jobs: int

    def submit(self, method: str, *arguments: Any) -> Future[Any]: ...

    def close(self) -> None:
        """Stop the drivers at once."""


@contextlib.contextmanager
def closing(pool: Pool) -> Iterator[Pool]:
    try:
        yield pool
    except BrokenProcessPool as error:
        raise OrtfuzzError("a driver process died, perhaps for memory") from error
    finally:
        pool.close()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalPool:
    def __init__(self, plan: Plan, jobs: int, kind: type[Driver] = Driver) -> None:
        self.jobs, self._plan, self._kind, self._restarts = jobs, plan, kind, 0
        self._open()

    def _open(self) -> None:
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        # Every driver needs it, and forked ones then share it.
        importlib.import_module("onnx.reference.ops")
        arguments = self._kind, self._plan, self.jobs, context.Value("i", 0)
        self._executor = ProcessPoolExecutor(self.jobs, context, _start, arguments)
        # The processes fork at the first call. That has to come before a progress display starts its thread.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._executor.submit(int)

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        """onnx's own checker can take a driver down. Then the tasks under way are lost, and all start afresh."""
        try:
            return self._executor.submit(_call, method, *arguments)
        except BrokenProcessPool as error:
            self._restarts += 1
            if self._restarts > _MOST_RESTARTS:
                raise OrtfuzzError(
                    "driver processes keep dying, perhaps for memory. What was found is saved; --resume goes on"
                ) from error
        self.close()
        self._open()
        return self.submit(method, *arguments)

    def close(self) -> None:
        # A driver that is killed while it sends a result would leave the executor waiting for the rest.
        drivers = multiprocessing.active_children()
        for driver in drivers:
            driver.terminate()
        ending = threading.Thread(target=self._executor.shutdown, kwargs={"cancel_futures": True}, daemon=True)
        ending.start()
        ending.join(_ENDING_SECONDS)
        # Once one has died, nobody reads the others' results, and they would wait for ever to send them.
        for driver in drivers:
            driver.kill()


def _start(kind: type[Driver], plan: Plan, jobs: int, slots: Any) -> None:
    global _driver
    # Ctrl-C may reach the whole process group. The campaign alone answers it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _stop)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with slots.get_lock():
        slot, slots.value = slots.value, slots.value + 1
    if sys.platform == "linux" and jobs == cores():
        # A driver and its worker take turns. On one core, neither waits for another core to wake up.
        os.environ[CORES_VARIABLE] = " ".join(map(str, os.sched_getaffinity(0)))
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[slot]])
    # Collecting what it has inherited would only copy those pages.
    gc.freeze()
    _driver = kind(plan, slot)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)


def _stop(*_: object) -> None:
    global _driver
    # From Python 3.12, an executor that has lost a process takes no call until the others have ended.
    (timer := threading.Timer(_ENDING_SECONDS, os._exit, [1])).daemon = True
    timer.start()
    _driver, was_running = None, _driver and _in_task.locked()
    if was_running:
        raise Interrupted


def _call(method: str, *arguments: Any) -> Any:
    with _in_task:
        if _driver is None:
            raise Interrupted
        return getattr(_driver, method)(*arguments)
