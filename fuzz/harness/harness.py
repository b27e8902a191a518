"""Tries a case on one target of one build, and tells what happened."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.harness import wire
from ortfuzz.fuzz.harness.process import Limits, WorkerDied, WorkerProcess
from ortfuzz.fuzz.harness.worker import LOADED_MARK
from ortfuzz.fuzz.providers import PROVIDERS
from ortfuzz.generators.case import Case, at_step
from ortfuzz.oracles import logs
from ortfuzz.oracles.outcome import LEVEL_NAMES, Outcome, Status, Target

VERBOSE, INFO, ERRORS = 0, 1, 3

# A worker is replaced after this many sessions, so that whatever ORT leaks stays bounded.
_SESSIONS_PER_WORKER = 5000
_LAST_WORDS = re.compile(r"Assertion .* failed|what\(\): .*|terminate called.*|stack smashing.*|^\w+\(\): .*|"
                         r"^(?:double free|corrupted).*", re.MULTILINE)  # fmt: skip


class Harness:
    """A warm worker for one build. Signals, hangs and memory blow-ups come back as outcomes."""

    def __init__(
        self, build: Build, environment: Mapping[str, str], limits: Limits, wrapper: Sequence[str] = ()
    ) -> None:
        self.limits = limits
        self.sessions = 0
        self._process = WorkerProcess(build, environment, wrapper)
        self._saved = _ScratchFile()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.close()
        self._saved.close()

    def refresh(self) -> None:
        """Give the next session a fresh worker."""
        self._process.replace()

    def describe(self) -> dict[str, Any]:
        description: dict[str, Any] = self._process.request({"do": "describe"}, Limits(60))
        try:
            kernels = self._process.request({"do": "kernels"}, Limits(60))
        except WorkerDied:
            # GPU wheels segfault here unless TensorRT is installed. Their kernels are found by trial.
            kernels = []
        return {**description, "kernels": kernels}

    def session(
        self, case: Case, target: Target, *, run: bool = True, save: bool = False, severity: int = INFO
    ) -> Outcome:
        """Load the case and, if it has feeds and `run` is set, run it. With `save`, keep the optimized graph."""
        self.sessions += 1
        if self.sessions % _SESSIONS_PER_WORKER == 0:
            self.refresh()
        settings, provider = case.settings, PROVIDERS[target.provider]
        request = {
            "do": "session",
            "model": str(case.path) if case.path else case.serialized,
            "provider": provider.ort_name,
            "device": provider.name,
            "provider_options": provider.options_for(settings),
            "level": LEVEL_NAMES[target.level],
            "disabled": settings.disabled + target.disabled,
            "config": dict(settings.config),
            "environment": dict(settings.environment),
            "free_dimensions": dict(settings.free_dimensions),
            "script": list(map(wire.encoded, case.script())) if run and case.feeds is not None else [],
            "severity": severity,
            "save": self._saved.path if save else None,
        }
        try:
            reply = self._process.request(request, self.limits)
        except WorkerDied as death:
            return self._death(target, death.cause)
        log = self._process.take_log()
        loaded = LOADED_MARK in log
        placement = logs.placement(log) if severity == VERBOSE else {}
        if "error" in reply:
            if provider.poison and provider.poison.search(reply["error"]):
                self.refresh()
            return Outcome(target, Status.ERROR, loaded, reply["error"].strip(), None, log, placement)
        runs = enumerate(reply["outputs"])
        results = {at_step(name, step): wire.decoded(value) for step, each in runs for name, value in each.items()}
        outputs = results if reply["outputs"] else None
        return Outcome(target, Status.OK, True, "", outputs, log, placement, self._saved.read() if save else None)

    def _death(self, target: Target, cause: str) -> Outcome:
        log = self._process.take_log()
        if cause == "deadline":
            status, message = Status.HANG, f"no answer within {self.limits.seconds:g} s"
        elif cause == "memory":
            status, message = Status.CRASH, f"memory use passed {self.limits.memory >> 20} MiB"
        else:
            status, message = Status.CRASH, ": ".join([cause, *_LAST_WORDS.findall(log[-4000:])[-1:]])
        return Outcome(target, status, LOADED_MARK in log, message, log=log)


class _ScratchFile:
    """A file that the worker can write by name. On Linux it lives in memory, and goes even if we are killed."""

    def __init__(self) -> None:
        self._in_memory = hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir()
        if self._in_memory:
            self._descriptor = os.memfd_create("optimized")
            self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        else:
            self._descriptor, self.path = tempfile.mkstemp(".onnx")

    def read(self) -> bytes:
        return Path(self.path).read_bytes()

    def close(self) -> None:
        os.close(self._descriptor)
        if not self._in_memory:
            Path(self.path).unlink(missing_ok=True)
