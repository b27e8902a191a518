"""Tries a case on one target of one build, and tells what happened."""

import contextlib
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ortfuzz.fuzz.builds.build import Build
from ortfuzz.fuzz.harness import wire
from ortfuzz.fuzz.harness.breakpoints import Breakpoints
from ortfuzz.fuzz.harness.death import outcome_of_death, stack_environment
from ortfuzz.fuzz.harness.process import Limits, WorkerDied, WorkerProcess
from ortfuzz.fuzz.harness.relay import Relay
from ortfuzz.fuzz.harness.scratch import ScratchFile
from ortfuzz.fuzz.harness.worker import EXTERNAL_DATA, LOADED_MARK
from ortfuzz.fuzz.providers.provider import Provider
from ortfuzz.generators import stretching
from ortfuzz.generators.attributes import applied
from ortfuzz.generators.case import Case, at_step
from ortfuzz.generators.steps import SAVED_FORMS, other_feeds, steps_taken, without_steps
from ortfuzz.generators.tensor_type import Shape, TensorType
from ortfuzz.generators.value import Feeds
from ortfuzz.oracles import logs
from ortfuzz.oracles.outcome import HOST, LEVEL_NAMES, NO_BLOCKS, Outcome, Status, Target

VERBOSE, INFO, ERRORS = 0, 1, 3
# The cores that a process had before it was pinned to one.
CORES_VARIABLE = "ORTFUZZ_CORES"
SAVED_MODEL, _VALUES = "saved.onnx", "values"

# A worker is replaced after this many sessions, so that whatever ORT leaks stays bounded.
_SESSIONS_PER_WORKER = 5000
# Steps load a model up to three times, and run it several times.
_SLOWDOWN_BY_STEPS = 5
# For repeating, running and comparing the elements of a stretched case.
_SECONDS_PER_ELEMENT = 1e-7
# For meeting some thousands of breakpoints.
_BREAKPOINT_SECONDS = 0.25
# The processor time for threaded runs: in a hurry, and otherwise.
_BRIEF_THREAD_SECONDS, _THREAD_SECONDS = 0.02, 2.0


class OutOfTime(Exception):
    """A session was asked for after its caller's deadline."""


class Traced(NamedTuple):
    """A session that met `blocks`."""

    case: Case
    blocks: frozenset[int]


class Cost(NamedTuple):
    """In seconds and bytes. With a profile, `nodes` has each one's name, operator, seconds and bytes of output."""

    load: float
    run: float
    memory: float
    nodes: Sequence[tuple[str, str, float, int]] = ()


class Harness:
    """A warm worker for one build. Signals, hangs and memory blow-ups come back as outcomes.

    With a harmless session to `warm_up` on, a device has workers of its own, and the next gets ready while one serves.
    """

    def __init__(
        self,
        build: Build,
        providers: Sequence[Provider],
        environment: Mapping[str, str],
        limits: Limits,
        wrapper: Sequence[str] = (),
        warm_up: tuple[Case, Target] | None = None,
    ) -> None:
        self.limits = limits
        self.sessions = self.workers_lost = 0
        self._providers = {each.name: each for each in providers}
        stacks = {} if build.emulator and build.emulator.foreign else stack_environment()
        process = partial(WorkerProcess, build, {**stacks, **environment}, wrapper)
        self._process = process()
        self._on_device = Relay(process, partial(self._warm_up, warm_up)) if warm_up else self._process
        self._saved = ScratchFile()
        self._breakpoints: Breakpoints | None = None
        self._traced: list[Traced] = []
        self._is_over: Callable[[], bool] = lambda: False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for process in {self._process, self._on_device}:
            process.close()
        self._saved.close()

    def refresh(self, provider: str | None = None) -> None:
        """Give the next session a fresh worker, if it is on that provider."""
        for process in {self._process_of(provider)} if provider else {self._process, self._on_device}:
            process.replace()

    def _process_of(self, provider: str) -> WorkerProcess | Relay:
        return self._process if provider == HOST else self._on_device

    @contextlib.contextmanager
    def tracing(self, breakpoints: Breakpoints, sessions: list[Traced]) -> Iterator[None]:
        """Add each session that meets some to `sessions`. A worker that starts afterwards runs ORT's code untouched."""
        self._breakpoints, self._traced = breakpoints, sessions
        try:
            yield
        finally:
            self._breakpoints, self._traced = None, []

    @contextlib.contextmanager
    def until(self, is_over: Callable[[], bool]) -> Iterator[None]:
        """From then on, a session raises OutOfTime."""
        before, self._is_over = self._is_over, is_over
        try:
            yield
        finally:
            self._is_over = before

    def describe(self) -> dict[str, Any]:
        description: dict[str, Any] = self._process.request({"do": "describe"}, Limits(60))
        try:
            kernels = self._process.request({"do": "kernels"}, Limits(60))
        except WorkerDied:
            # GPU wheels segfault here unless TensorRT is installed. Their kernels are found by trial.
            kernels = []
        return {**description, "kernels": kernels}

    def session(
        self,
        case: Case,
        target: Target,
        *,
        run: bool = True,
        save: bool = False,
        severity: int = INFO,
        exact: bool = False,
        into: Path | None = None,
        then: Sequence[Case] = (),
    ) -> Outcome:
        """Load the case and, if it has feeds and `run` is set, run it. The outputs are those after its steps.

        With `save`, keep the optimized graph. With `exact`, a device allocates each buffer alone, in its very size.
        With `into`, an empty folder, the outputs are mapped from a file there, and the graph is kept as SAVED_MODEL.
        The same session is `then` run on the inputs of other cases, whose outputs are keyed by `at_step`.
        """
        if self._is_over():
            raise OutOfTime
        self.sessions += 1
        if self.sessions % _SESSIONS_PER_WORKER == 0:
            self.refresh()
        provider, request = self._providers[target.provider], self._request(case, target, severity, run=run, then=then)
        process, limits = self._process_of(target.provider), self._limits_with(request, provider)
        if save and into:
            request["config"].update(EXTERNAL_DATA)
        request |= {
            "exact": exact,
            "save": (str(into / SAVED_MODEL) if into else self._saved.path) if save else None,
            "values": into and str(into / _VALUES),
            "image": self._breakpoints and self._breakpoints.image,
        }
        try:
            # The folder is ours, so it goes even if the worker is killed.
            with _folder_if(any(name in SAVED_FORMS for name in request["steps"])) as folder:
                reply = process.request({**request, "folder": folder}, limits)
        except WorkerDied as death:
            self.workers_lost += 1
            return outcome_of_death(target, death.cause, process.take_log(), limits)
        log = process.take_log()
        loaded = LOADED_MARK in log
        placement = logs.placement(log) if severity == VERBOSE else {}
        blocks = self._breakpoints.met_in(reply) if self._breakpoints else NO_BLOCKS
        if blocks:
            self._traced.append(Traced(case, blocks))
        saved = self._saved.read() if save and loaded and not into else None
        outcome = partial(Outcome, target, log=log, placement=placement, optimized=saved, blocks=blocks)
        if "error" not in reply:
            return outcome(Status.OK, True, outputs=_outputs(reply["outputs"], into))
        if spoilt := bool(reply["lost"] or (provider.poison and provider.poison.search(reply["error"]))):
            self.workers_lost += 1
            process.replace()
        return outcome(Status.ERROR, loaded, reply["error"].strip(), spoilt_device=spoilt)

    def cost(self, case: Case, target: Target, *, profile: bool = False) -> Cost | Outcome:
        """Of a load and of its first run, unless it fails. Memory counts only above the worker's earlier peak."""
        request, process = self._request(without_steps(case), target, ERRORS), self._process_of(target.provider)
        limits = replace(self.limits, seconds=self.limits.seconds * _SLOWDOWN_BY_STEPS)
        request |= {"measures": True, "stretch": _stretch(case)}
        try:
            with _folder_if(profile) as folder:
                reply = process.request({**request, "folder": folder}, limits)
        except WorkerDied as death:
            return outcome_of_death(target, death.cause, process.take_log(), limits)
        loaded = LOADED_MARK in process.take_log()
        if reply.get("lost"):
            process.replace()
        return Cost(**reply["cost"]) if "cost" in reply else Outcome(target, Status.ERROR, loaded, reply["error"])

    def _request(
        self, case: Case, target: Target, severity: int, *, run: bool = True, then: Sequence[Case] = ()
    ) -> dict[str, Any]:
        settings, provider = case.settings, self._providers[target.provider]
        steps, runs = steps_taken(case), run and case.feeds is not None
        return {
            "do": "session",
            "model": str(case.path) if case.path else case.serialized,
            "provider": provider.ort_name or provider.name,
            "library": provider.library and str(provider.library),
            "device": provider.memory,
            "on_device": provider.memory != HOST,
            "provider_options": provider.options_for(settings),
            "level": LEVEL_NAMES[target.level],
            "disabled": settings.disabled + target.disabled,
            "config": dict(settings.config),
            "attributes": {name: wire.attribute(value) for name, value in applied(settings.attributes).items()},
            "environment": dict(settings.environment),
            "free_dimensions": dict(settings.free_dimensions),
            "script": [wire.encoded(step) for each in (case, *then) for step in each.script()] if runs else [],
            "steps": steps,
            "other_feeds": wire.encoded_feeds(other_feeds(case) or {})
            if runs and {"reshaped", "captured"} & {*steps}
            else None,
            "declared": _declared_shapes(case) if {"binding", "captured"} & {*steps} else None,
            "stretch": _stretch(case) if stretching.STEP in steps else None,
            "runs_kernels": provider.runs_kernels,
            "thread_seconds": self._thread_seconds(),
            "cores": list(map(int, os.environ.get(CORES_VARIABLE, "").split())),
            "severity": severity,
            **dict.fromkeys(("exact", "save", "values", "image", "folder", "measures")),
        }

    def _warm_up(self, harmless: tuple[Case, Target], process: WorkerProcess) -> None:
        process.request(self._request(*harmless, ERRORS), replace(self.limits, busy_seconds=math.inf))

    def _limits_with(self, request: Mapping[str, Any], provider: Provider) -> Limits:
        limits, factor = self.limits, _SLOWDOWN_BY_STEPS if request["steps"] else 1
        more = _SECONDS_PER_ELEMENT * request["stretch"]["elements"] if request["stretch"] else 0
        busy = limits.busy_seconds * factor + provider.busy_seconds + (_BREAKPOINT_SECONDS if self._breakpoints else 0)
        return replace(limits, seconds=limits.seconds * factor + more, busy_seconds=busy + more)

    def _thread_seconds(self) -> float:
        in_a_hurry = math.isfinite(self.limits.busy_seconds)
        return _BRIEF_THREAD_SECONDS if in_a_hurry else min(_THREAD_SECONDS, self.limits.seconds / 4)


def _outputs(runs: Sequence[Mapping[str, Any]], into: Path | None) -> Feeds | None:
    file = np.memmap(into / _VALUES, mode="r") if into and (into / _VALUES).stat().st_size else None
    named = ((at_step(name, step), value) for step, each in enumerate(runs) for name, value in each.items())
    return {name: wire.decoded(value, file) for name, value in named} if runs else None


def _stretch(case: Case) -> dict[str, Any] | None:
    if not (axes := stretching.stretched_axes(case)):
        return None
    sizes = {"size": stretching.size_of(case), "probes": stretching.probes(case)}
    return {"axes": list(map(tuple, axes)), **sizes, "elements": sum(stretching.elements(case))}


def _declared_shapes(case: Case) -> dict[str, Shape | None]:
    return {value.name: TensorType.from_proto(value.type).shape for value in case.model.graph.output}


def _folder_if(needed: bool) -> contextlib.AbstractContextManager[str | None]:
    return tempfile.TemporaryDirectory(prefix="ortfuzz-") if needed else contextlib.nullcontext()
