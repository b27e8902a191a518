"""Starts worker processes, talks to them, and kills those that pass their deadline or memory cap."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import psutil

from ortfuzz.fuzz import system
from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.errors import UnusableBuild
from ortfuzz.fuzz.harness import worker

_START_SECONDS = 120
_WATCH_SECONDS = 0.1
_LOG_LIMIT = 4 << 20
# Of the time on the clock, and of processor time, which includes qemu's translating.
_EMULATED_SLOWDOWN = 10, 40


@dataclass(frozen=True)
class Limits:
    """For one session. `memory` is in bytes, and counts what is resident and not backed by a file.

    `busy_seconds` is a deadline in processor time, which other work on the machine does not use up.
    """

    seconds: float = 10
    memory: int = 4 << 30
    busy_seconds: float = math.inf

    def overridden(self, seconds: float | None, mebibytes: int | None) -> Limits:
        return Limits(seconds or self.seconds, mebibytes << 20 if mebibytes else self.memory)


class WorkerDied(Exception):
    """`cause` is a signal's name, an exit status, `deadline` or `memory`."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause


def _log_file() -> IO[bytes]:
    """ORT flushes some 200 lines a case, which takes a tenth longer on a disk than in memory."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError), open(os.memfd_create("log")) as memory:
            # Opened again by name, since only that gives a descriptor that appends.
            return open(f"/proc/self/fd/{memory.fileno()}", "a+b", buffering=0)
    return tempfile.TemporaryFile("a+b", buffering=0)


class WorkerProcess:
    """One worker at a time, replaced when it dies.

    On Linux a server imports ORT once and forks each worker, so a crash costs milliseconds. Elsewhere, and
    under a `wrapper` command, each worker is a new interpreter.
    """

    def __init__(self, build: Build, environment: Mapping[str, str], wrapper: Sequence[str] = ()) -> None:
        self._build, self._wrapper = build, wrapper
        self._environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1", **environment}
        self._forks = sys.platform == "linux" and not wrapper
        self._log = _log_file()
        self._server: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None
        self._streams: tuple[IO[bytes], IO[bytes]] | None = None
        self._pid = 0
        self._watched: tuple[float, Limits] | None = None
        self._killed_for: str | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def request(self, message: Mapping[str, Any], limits: Limits) -> Any:
        """Raises WorkerDied if no reply comes."""
        requests, replies = self._streams or self._start()
        slower, busier = _EMULATED_SLOWDOWN if self._build.emulator else (1, 1)
        limits = Limits(limits.seconds * slower, limits.memory, limits.busy_seconds * busier)
        self._watched = time.monotonic() + limits.seconds, limits
        try:
            worker.send(requests, message)
            return worker.receive(replies)
        except (EOFError, OSError):
            raise WorkerDied(self._reap()) from None
        except BaseException:
            self._stop_server()
            raise
        finally:
            self._watched = None
            if self._killed_for:
                self.replace()

    def take_log(self) -> str:
        """What the worker has written since the last call; of a very long log, both ends."""
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(0)
        text = self._log.read(min(size, _LOG_LIMIT))
        if size > _LOG_LIMIT:
            self._log.seek(max(size - _LOG_LIMIT, _LOG_LIMIT))
            text += self._log.read()
        self._log.truncate(0)
        self._log.seek(0)
        return system.log_text(text)

    def replace(self) -> None:
        """Give the next request a fresh worker."""
        if self._streams:
            self._kill()
            self._reap()
        self._killed_for = None

    def close(self) -> None:
        self._closed.set()
        self._stop_server()
        self._log.close()

    def _start(self) -> tuple[IO[bytes], IO[bytes]]:
        self._watched = time.monotonic() + _START_SECONDS, Limits(memory=sys.maxsize)
        try:
            self._streams = self._fork() if self._forks else self._spawn()
            pid = worker.receive(self._streams[1])
            # What we started may be a launcher, as in a virtual environment on Windows.
            self._pid = self._pid if self._wrapper else pid
        except (EOFError, OSError) as error:
            reason = self.take_log().strip().splitlines()[-1:] or [repr(error)]
            self._stop_server()
            raise UnusableBuild(f"{self._build.label} cannot be imported: {reason[0]}") from None
        finally:
            self._watched = None
        self.take_log()
        return self._streams

    def _launch(self, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
        python = [*self._wrapper, *(self._build.emulator.command if self._build.emulator else ()), self._build.python]
        command = [*python, worker.__file__, *arguments, *map(str, self._build.paths)]
        self._server = subprocess.Popen(command, stderr=self._log, env=self._environment, **options)
        self._pid = self._server.pid
        system.bind_to_us(self._pid)
        return self._server

    def _spawn(self) -> tuple[IO[bytes], IO[bytes]]:
        process = self._launch("serve", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdin and process.stdout
        return process.stdin, process.stdout

    def _fork(self) -> tuple[IO[bytes], IO[bytes]]:
        if self._server is None or self._server.poll() is not None:
            self._stop_server()
            self._control, theirs = socket.socketpair()
            with theirs:
                quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "start_new_session": True}
                self._launch("fork", str(theirs.fileno()), pass_fds=[theirs.fileno()], **quiet)
        assert self._control
        ours, theirs = socket.socketpair()
        with ours, theirs:
            socket.send_fds(self._control, [b"f"], [theirs.fileno()])
            self._pid = self._read_control()
            return ours.makefile("wb"), ours.makefile("rb")

    def _read_control(self) -> int:
        assert self._control
        data = self._control.recv(4, socket.MSG_WAITALL)
        if len(data) < 4:
            raise EOFError
        return int(struct.unpack("<i", data)[0])

    def _reap(self) -> str:
        assert self._server
        self._close_streams()
        try:
            status = self._read_control() if self._forks else self._server.wait()
        except (EOFError, OSError):
            status = self._server.wait()
        self._pid = 0
        cause, self._killed_for = self._killed_for, None
        return cause or system.cause_of_exit(status)

    def _close_streams(self) -> None:
        for stream in self._streams or ():
            with contextlib.suppress(OSError):
                stream.close()
        self._streams = None

    def _kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            if pid := self._pid:
                if self._wrapper:
                    system.end_children(pid)
                psutil.Process(pid).kill()

    def _stop_server(self) -> None:
        self._kill()
        self._close_streams()
        if self._control:
            self._control.close()
        if self._server:
            self._server.kill()
            self._server.wait()
        self._server, self._control, self._pid = None, None, 0

    def _watch(self) -> None:
        first_seen, busy_before = None, 0.0
        while not self._closed.wait(_WATCH_SECONDS):
            watched = self._watched
            if watched is None or not self._pid:
                continue
            with contextlib.suppress(psutil.Error):
                process, (deadline, limits) = psutil.Process(self._pid), watched
                usage, busy = process.memory_info(), sum(process.cpu_times()[:2])
                if first_seen is not watched:
                    first_seen, busy_before = watched, busy
                late = time.monotonic() > deadline or busy - busy_before > limits.busy_seconds
                if (late or usage.rss - getattr(usage, "shared", 0) > limits.memory) and self._watched is watched:
                    asked, self._killed_for = self._killed_for, "deadline" if late else "memory"
                    if self._forks and not asked:
                        # It writes its stack and dies. If it cannot, the next round kills it.
                        process.send_signal(signal.SIGUSR1)
                    else:
                        self._kill()
