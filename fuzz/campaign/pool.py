"""Runs a campaign's drivers in local processes."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Protocol

import psutil

from ortfuzz.fuzz.campaign.driver import Driver
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.errors import Interrupted, OrtfuzzError
from ortfuzz.fuzz.harness.harness import CORES_VARIABLE

_driver: Driver | None = None
_in_task = threading.Lock()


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
        raise OrtfuzzError(
            "a driver process was killed, perhaps for memory. What was found is saved; --resume goes on"
        ) from error
    finally:
        pool.close()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalPool:
    def __init__(self, plan: Plan, jobs: int, kind: type[Driver] = Driver) -> None:
        self.jobs = jobs
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        arguments = kind, plan, jobs, os.getpid(), context.Value("i", 0)
        self._executor = ProcessPoolExecutor(jobs, context, _start, arguments)
        # The processes fork at the first call. That has to come before a progress display starts its thread.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._executor.submit(int)

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        return self._executor.submit(_call, method, *arguments)

    def close(self) -> None:
        # A driver that is killed while it sends a result would leave the executor waiting for the rest.
        for driver in multiprocessing.active_children():
            with contextlib.suppress(psutil.Error):
                psutil.Process(driver.pid).terminate()
        self._executor.shutdown(cancel_futures=True)


def _start(kind: type[Driver], plan: Plan, jobs: int, parent: int, slots: Any) -> None:
    global _driver
    # Ctrl-C may reach the whole process group. The campaign alone answers it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _stop)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    with slots.get_lock():
        slot, slots.value = slots.value, slots.value + 1
    if sys.platform == "linux" and jobs == cores():
        # A driver and its worker take turns. On one core, neither waits for another core to wake up.
        os.environ[CORES_VARIABLE] = " ".join(map(str, os.sched_getaffinity(0)))
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[slot]])
    _driver = kind(plan, slot)


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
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
