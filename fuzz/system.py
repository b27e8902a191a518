"""What differs between Linux, macOS and Windows."""

import contextlib
import ctypes
import gc
import platform
import shlex
import signal
import struct
import sys
import threading
from functools import cache
from pathlib import Path

import psutil

MACHINE = {"AMD64": "x86_64", "ARM64": "aarch64", "arm64": "aarch64"}.get(platform.machine(), platform.machine())
# Coverage, dry CUDA and emulation need this.
IS_LINUX_X86 = sys.platform == "linux" and MACHINE == "x86_64"
ONLY_LINUX_X86 = "it takes Linux on x86-64"
PYTHON_IN_VENV = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"

# Windows' exit statuses, under the names that the same deaths have elsewhere.
_DEATHS = {
    0xC0000005: "SIGSEGV",
    0xC00000FD: "SIGSEGV",
    0xC0000094: "SIGFPE",
    0xC0000095: "SIGFPE",
    0xC000001D: "SIGILL",
    0xC0000374: "SIGABRT: corrupted heap",
    0xC0000409: "SIGABRT",
}
_EXTENDED_LIMITS, _KILL_ON_CLOSE, _MAY_ASSIGN = 9, 0x2000, 0x101


def cause_of_exit(status: int) -> str:
    return signal.Signals(-status).name if status < 0 else _DEATHS.get(status, f"exit status {status}")


def log_text(written: bytes) -> str:
    """On Windows ORT writes UTF-16, among the plain lines of others."""
    return (written.translate(None, b"\0\r") if sys.platform == "win32" else written).decode(errors="replace")


def quoted(path: Path) -> str:
    """For this system's shell."""
    return f'"{path}"' if sys.platform == "win32" else shlex.quote(str(path))


def terminate_self() -> None:
    """Run the main thread's handler of SIGTERM, even if that thread waits for a child."""
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGTERM)
        # No signal ends a read there.
        end_children()
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def end_children(pid: int | None = None) -> None:
    """Kill all that descend from a process: by default, this one."""
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()


def bind_to_us(pid: int) -> None:
    """Have Windows end it and its later children when we end, however that comes. Elsewhere a worker notices."""
    if sys.platform == "win32":
        kernel = ctypes.windll.kernel32
        process = kernel.OpenProcess(_MAY_ASSIGN, False, pid)
        kernel.AssignProcessToJobObject(_job(), process)
        kernel.CloseHandle(process)


if sys.platform == "win32":

    @cache
    def _job() -> int:
        job: int = ctypes.windll.kernel32.CreateJobObjectW(None, None)
        limits = struct.pack("16xI124x", _KILL_ON_CLOSE)
        ctypes.windll.kernel32.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, len(limits))
        return job


def collect_seldom() -> None:
    """Collecting garbage at the default pace costs a tenth of the time."""
    gc.set_threshold(50_000, 5, 2)


def return_free_memory() -> None:
    """glibc keeps the gaps in its heap, so a process would only ever grow to the size of its largest case."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
