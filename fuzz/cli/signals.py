"""Ctrl-C and SIGTERM stop any command within two seconds."""

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

from ortfuzz.fuzz.errors import Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_GRACE_SECONDS = 0.4


def _interrupt(*_: object) -> None:
    raise Interrupted


def interrupt_on_signals() -> None:
    for number in _SIGNALS:
        signal.signal(number, _interrupt)


def end_children() -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()


@contextlib.contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    before = {number: signal.signal(number, lambda *_: stop()) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def stopper(seconds: float | None) -> Iterator[Callable[[], bool]]:
    """Says when to stop: after `seconds`, or on a signal. Work that goes on too long after a signal is interrupted."""
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    timer = threading.Timer(_GRACE_SECONDS, os.kill, (os.getpid(), signal.SIGTERM))

    def stop() -> None:
        nonlocal deadline
        deadline = -math.inf
        interrupt_on_signals()
        timer.start()

    with stopping_on_signals(stop), contextlib.ExitStack() as stack:
        stack.callback(timer.cancel)
        yield lambda: time.monotonic() >= deadline
