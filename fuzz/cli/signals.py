"""Stops a command: within two seconds of Ctrl-C or SIGTERM, or as its `--time` runs out."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator

from ortfuzz.fuzz.errors import Interrupted, OrtfuzzError
from ortfuzz.fuzz.system import terminate_self

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_GRACE_SECONDS = 0.4
# Reducing stops at this share of the time, which leaves the rest for confirming and saving the repro.
_WINDING_UP = 0.85
# However little time is given, a small model gets its verdict.
_LEAST_SECONDS = 10


def _interrupt(*_: object) -> None:
    raise Interrupted


def interrupt_on_signals() -> None:
    for number in _SIGNALS:
        signal.signal(number, _interrupt)


@contextlib.contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    before = {number: signal.signal(number, lambda *_: stop()) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def stopper(seconds: float | None, spent: float) -> Iterator[Callable[[], bool]]:
    """Says when to stop: as `seconds` run out, or on a signal. Work that goes on too long after that is interrupted."""
    budget, started = math.inf if seconds is None else seconds, time.monotonic() - spent
    deadline = started + _WINDING_UP * budget
    left = min(max(budget, _LEAST_SECONDS) - spent, threading.TIMEOUT_MAX / 2)
    grace, overdue = (threading.Timer(each, terminate_self) for each in (_GRACE_SECONDS, left))

    def stop() -> None:
        nonlocal deadline
        deadline = -math.inf
        overdue.cancel()
        interrupt_on_signals()
        grace.start()

    with stopping_on_signals(stop), contextlib.ExitStack() as stack:
        stack.callback(grace.cancel)
        stack.callback(overdue.cancel)
        overdue.start()
        try:
            yield lambda: time.monotonic() >= deadline
        except Interrupted:
            if time.monotonic() - started < max(budget, _LEAST_SECONDS):
                raise
            raise OrtfuzzError(f"--time {budget:g} ran out before there was a verdict") from None
