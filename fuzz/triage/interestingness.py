"""The user's own command as the interestingness test of a reduction, in place of a finding."""

import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from ortfuzz.fuzz.errors import BadInput
from ortfuzz.fuzz.store.npz import npz_bytes
from ortfuzz.fuzz.system import end_children, quoted
from ortfuzz.generators.case import Case
from ortfuzz.generators.validator import static_promises


class SameStatus:
    """A candidate passes if the command exits as it did on the original, whichever status means "fails" to it.

    `{}` in the command stands for the model's path and `{inputs}` for the inputs'. Without `{}` the path comes last.
    """

    def __init__(self, command: str, original: Case, seconds: float) -> None:
        self._command = command if "{}" in command else f"{command} {{}}"
        self._seconds = seconds
        self._promises: list[Callable[[Case], bool]] = static_promises(original)
        self.status = self._run(original)
        if self.status in (126, 127):
            raise BadInput(f"the --check command cannot be run (the shell gave status {self.status}): {command}")

    def __call__(self, case: Case) -> bool:
        return all(holds(case) for holds in self._promises) and self._run(case) == self.status

    def _run(self, case: Case) -> int | None:
        """None if it passes the deadline."""
        with tempfile.TemporaryDirectory(prefix="ortfuzz-") as folder:
            model, inputs = Path(folder, "model.onnx"), Path(folder, "inputs.npz")
            model.write_bytes(case.serialized)
            inputs.write_bytes(npz_bytes(case.feeds or {}))
            command = self._command.replace("{inputs}", quoted(inputs)).replace("{}", quoted(model))
            quiet, environment = subprocess.DEVNULL, {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
            with subprocess.Popen(
                command, shell=True, stdin=quiet, stdout=quiet, stderr=quiet, env=environment
            ) as process:
                try:
                    return process.wait(self._seconds)
                except subprocess.TimeoutExpired:
                    return None
                finally:
                    if process.poll() is None:
                        end_children(process.pid)
                    process.kill()
