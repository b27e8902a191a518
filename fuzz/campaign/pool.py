"""Runs a campaign's drivers in local processes."""

from __future__ import annotations

import multiprocessing
import multiprocessing.util
import os
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, Protocol

from ortfuzz.fuzz.campaign.driver import Driver
from ortfuzz.fuzz.campaign.plan import Plan

_driver: Driver | None = None


class Pool(Protocol):
    """Calls methods of Driver somewhere."""

    jobs: int

    def submit(self, method: str, *arguments: Any) -> Future[Any]: ...

    def interrupt(self) -> None:
        """Ask the drivers to wind up."""

    def close(self) -> None: ...


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalPool:
    def __init__(self, plan: Plan, jobs: int) -> None:
        self.jobs = jobs
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self._stop = context.RawValue("b", 0)
        arguments = plan, jobs, os.getpid(), context.Value("i", 0), self._stop
        self._executor = ProcessPoolExecutor(jobs, context, _start, arguments)
        # The processes fork at the first call. That has to come before a progress display starts its thread.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._executor.submit(int)

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        return self._executor.submit(_call, method, *arguments)

    def interrupt(self) -> None:
        self._stop.value = 1

    def close(self) -> None:
        self.interrupt()
        self._executor.shutdown(cancel_futures=True)


def _start(plan: Plan, jobs: int, parent: int, slots: Any, stop: Any) -> None:
    global _driver
    # Ctrl-C and SIGTERM may reach the whole process group. The campaign alone answers them.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    with slots.get_lock():
        slot, slots.value = slots.value, slots.value + 1
    if sys.platform == "linux" and jobs == cores():
        # A driver and its worker take turns. On one core, neither waits for another core to wake up.
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[slot]])
    _driver = Driver(plan, slot, lambda: bool(stop.value))
    multiprocessing.util.Finalize(None, _driver.close, exitpriority=1)


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_driver, method)(*arguments)
