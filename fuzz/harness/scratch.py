"""A file that the harness and its worker both open."""

import os
import tempfile
from pathlib import Path


class ScratchFile:
    """A file that the worker can open by name. On Linux it lives in memory, and goes even if we are killed."""

    def __init__(self) -> None:
        self._in_memory = hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir()
        if self._in_memory:
            self._descriptor = os.memfd_create("scratch")
            self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        else:
            # On Windows, ORT cannot write to a file that we hold open.
            self._descriptor, self.path = tempfile.mkstemp(".onnx")
            os.close(self._descriptor)

    def read(self) -> bytes:
        return Path(self.path).read_bytes()

    def close(self) -> None:
        if self._in_memory:
            os.close(self._descriptor)
        else:
            Path(self.path).unlink(missing_ok=True)
