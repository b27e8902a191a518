"""Runs a campaign's drivers in local processes."""

import contextlib
import gc
import importlib
import multiprocessing
import os
import queue
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Protocol

from ortfuzz.fuzz.campaign.driver import Driver
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.errors import Interrupted, OrtfuzzError
from ortfuzz.fuzz.harness.harness import CORES_VARIABLE

_driver: Driver | None = None
_in_task = threading.Lock()
_ENDING_SECONDS, _RESTARTS_FOR_EACH_JOB = 3, 8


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
    """Each driver has an executor of its own, since one that loses a process fails all its tasks."""

    def __init__(self, plan: Plan, jobs: int, kind: type[Driver] = Driver) -> None:
        self.jobs, self._plan, self._kind, self._restarts = jobs, plan, kind, 0
        # Every driver needs it, and forked ones then share it.
        importlib.import_module("onnx.reference.ops")
        self._executors = [self._started(slot) for slot in range(jobs)]
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(jobs):
            self._idle.put(slot)
        self._callers, self._restarting = ThreadPoolExecutor(jobs), threading.Lock()

    def _started(self, slot: int) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        executor = ProcessPoolExecutor(1, context, _start, (self._kind, self._plan, self.jobs, slot))
        # The process forks at the first call. That has to come before a progress display starts its thread.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            executor.submit(int)
        return executor

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        """If its driver dies, as of a fault in onnx's own checker, that task alone is lost."""
        return self._callers.submit(self._on_an_idle_driver, method, *arguments)

    def _on_an_idle_driver(self, method: str, *arguments: Any) -> Any:
        slot = self._idle.get()
        try:
            try:
                future = self._executors[slot].submit(_call, method, *arguments)
            except BrokenProcessPool:
                future = self._restarted(slot).submit(_call, method, *arguments)
            return future.result()
        finally:
            self._idle.put(slot)

    def _restarted(self, slot: int) -> ProcessPoolExecutor:
        with self._restarting:
            self._restarts += 1
            if self._restarts > _RESTARTS_FOR_EACH_JOB * self.jobs:
                raise OrtfuzzError(
                    "driver processes keep dying, perhaps for memory. What was found is saved; --resume goes on"
                )
            self._executors[slot] = self._started(slot)
            return self._executors[slot]

    def close(self) -> None:
        self._callers.shutdown(wait=False, cancel_futures=True)
        # A driver that is killed while it sends a result would leave its executor waiting for the rest.
        for driver in multiprocessing.active_children():
            driver.terminate()
        ending = threading.Thread(target=self._shut_down, daemon=True)
        ending.start()
        ending.join(_ENDING_SECONDS)
        for driver in multiprocessing.active_children():
            driver.kill()

    def _shut_down(self) -> None:
        for executor in (self._callers, *self._executors):
            executor.shutdown()


def _start(kind: type[Driver], plan: Plan, jobs: int, slot: int) -> None:
    global _driver
    # Ctrl-C may reach the whole process group. The campaign alone answers it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _stop)
    # What a user's patterns print does not belong in the result.
    sys.stdout = sys.stderr
    threading.Thread(target=_exit_with_parent, daemon=True).start()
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
    _driver, was_running = None, _driver and _in_task.locked()
    if was_running:
        raise Interrupted


def _call(method: str, *arguments: Any) -> Any:
    with _in_task:
        if _driver is None:
            raise Interrupted
        return getattr(_driver, method)(*arguments)
