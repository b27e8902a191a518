"""Takes a session through a case's steps, inside the worker. generators/steps.py names them."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnxruntime as ort

from . import worker_memory, worker_stretch
from .worker import ENDS_ALIKE, EXTERNAL_DATA, LATER_RUNS, mark
from .worker_session import NATIVE, Script, load, run, run_in_place

_QUIET = 3
_MORE_RUNS = 3
_RUNS_TO_CAPTURE = 3
_THREADS = 4
# A thread that spins takes a core from those that have work, and then they seldom race.
_NO_SPINNING = {"session.intra_op.allow_spinning": "0"}
_MAX_THREADED_RUNS = 1000
# ORT keeps less work than this on one thread, so a few runs show all that many would.
_PARALLEL_SECONDS = 2e-4
_RUNS_IF_SERIAL = 20
_BEYOND_ROUNDING = 0.02
_SAVED_AS = {"onnx": "model.onnx", "external": "model.onnx", "ort": "model.ort"}


def take(request: dict[str, Any], on_loaded: Callable[[], object]) -> list[dict[str, Any]]:
    """The results of each of the case's runs, after its steps."""
    heap = worker_memory.poisoned_heap() if "poison" in request["steps"] else contextlib.nullcontext()
    with heap, _unpinned(request["cores"] if request["attributes"] else []):
        steps = _Steps(request)
        on_loaded()
        return steps.results()


class _Steps:
    """Loads on creation. A step that runs the session has a method, which yields the results of its runs."""

    def __init__(self, request: dict[str, Any]) -> None:
        names = request["steps"]
        self.attributes: dict[str, Any] = worker_memory.WITHOUT_REUSE if "poison" in names or request["exact"] else {}
        if request["exact"] or ("poison" in names and request["on_device"]):
            # A first session brings in the library that the allocator calls.
            load({**request, "severity": _QUIET, "provider_options": {}})
            options = {**request["provider_options"], **worker_memory.exact_allocator_options()}
            request = {**request, "provider_options": options}
        for form in _SAVED_AS.keys() & names:
            request = self._saved(request, form)
        self.request = request
        try:
            self.session = load(request, **self.attributes)
        except Exception as error:
            if request["folder"] is None:
                raise
            # The folder's name differs every time.
            reason = str(error).replace(request["folder"] + os.sep, "")
            raise RuntimeError(f"ortfuzz: the saved model does not load: {reason}") from None

    def _saved(self, request: dict[str, Any], form: str) -> dict[str, Any]:
        """Save the optimized model. Returns the request for loading it, without optimizing it a second time."""
        if request["save"]:
            load({**request, "severity": _QUIET})
        path = os.path.join(request["folder"], _SAVED_AS[form])
        config = {**request["config"], **(EXTERNAL_DATA if form == "external" else {})}
        load({**request, "save": path, "config": config}, **self.attributes)
        return {**request, "model": path, "save": None, "level": "ORT_DISABLE_ALL", "severity": _QUIET}

    def _another_session(self, config: dict[str, str], **attributes: Any) -> Any:
        """It is quiet, since the log is read as that of one session."""
        quiet = {"save": None, "severity": _QUIET, "config": {**config, **self.request["config"]}}
        return load({**self.request, **quiet}, **self.attributes, **attributes)

    def results(self) -> list[dict[str, Any]]:
        path, plan = self.request["values"], self.request["stretch"]
        if plan and self.request["script"] and not self.request["runs_kernels"]:
            # A dry run ends where it would read a result, so the large one is the only one.
            return [
                run(self.session, worker_stretch.stretched(self.request["script"][0][1], plan["axes"], plan["size"]))
            ]
        if len(self.request["script"]) > 1 and not self.request["runs_kernels"]:
            return self._dry_runs([feeds for _, feeds in self.request["script"]])
        with open(path, "wb") if path else contextlib.nullcontext() as file:
            script = Script(self.session, self.request["device"], file)
            for action, *arguments in self.request["script"]:
                getattr(script, f"do_{action}")(*arguments)
        methods = [getattr(self, f"do_{name}") for name in self.request["steps"] if hasattr(self, f"do_{name}")]
        if not (methods and script.results):
            return script.results
        self.feeds, self.plain = script.feeds, script.results[0]
        later = (results for method in methods for results in method())
        return [next((results for results in later if results != self.plain), self.plain)]

    def _dry_runs(self, feeds: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Each ends in an error, unless the provider has no part in it. The first one's is the session's."""
        try:
            return [run(self.session, feeds[0])]
        except Exception as first:
            mark(LATER_RUNS)
            for number, later in enumerate(feeds[1:]):
                try:
                    run(self.session, later)
                except Exception as error:
                    if str(error) == str(first):
                        mark(f"{ENDS_ALIKE} {number}")
            raise

    def do_again(self) -> Iterator[dict[str, Any]]:
        for _ in range(_MORE_RUNS):
            yield run(self.session, self.feeds)

    def do_reshaped(self) -> Iterator[dict[str, Any]]:
        for session in (self.session, self._another_session({})):
            # The other shapes may break a rule that only the kernel knows.
            with contextlib.suppress(Exception):
                run(session, self.request["other_feeds"])
            yield run(session, self.feeds)

    def do_stretched(self) -> Iterator[dict[str, Any]]:
        yield worker_stretch.results_at_size(self.session, self.feeds, self.plain, self.request["stretch"])

    def do_overwrite(self) -> Iterator[dict[str, Any]]:
        yield run(self.session, self.feeds, worker_memory.overwrite)

    def do_binding(self) -> Iterator[dict[str, Any]]:
        return self._bound(self.session)

    def do_captured(self) -> Iterator[dict[str, Any]]:
        if self.request["on_device"]:
            with self._capturing() as session:
                yield from self._bound(session, _RUNS_TO_CAPTURE, lambda: self._run_uncaptured(session))

    def do_in_place(self) -> Iterator[dict[str, Any]]:
        """Only for a kernel that gives the plain results in place without capture, and so allows it."""
        arguments = self.feeds, self.plain, self.request["device"]
        try:
            allowed = self.request["on_device"] and run_in_place(self.session, *arguments) == self.plain
        except Exception as error:
            raise RuntimeError("ortfuzz: this model's state is not supported in place") from error
        if allowed:
            with self._capturing() as session:
                yield run_in_place(session, *arguments) or self.plain

    @contextlib.contextmanager
    def _capturing(self) -> Iterator[Any]:
        options = {**self.request["provider_options"], "enable_cuda_graph": "1"}
        try:
            yield load({**self.request, "provider_options": options, "save": None, "severity": _QUIET})
        except Exception as error:
            # ORT promises to capture only some models. The others fail in many ways, but may not damage memory.
            if "illegal" in str(error) or str(error).startswith("ortfuzz:"):
                raise
            raise RuntimeError("ortfuzz: capturing this model as a CUDA graph is not supported") from None

    def _run_uncaptured(self, session: Any) -> None:
        if self.request["other_feeds"]:
            options = ort.RunOptions()
            options.add_run_config_entry("gpu_graph_id", "-1")
            # The other shapes may break a rule that only the kernel knows.
            with contextlib.suppress(Exception):
                run(session, self.request["other_feeds"], options=options)

    def _bound(
        self, session: Any, earlier_runs: int = 0, meanwhile: Callable[[], object] = tuple
    ) -> Iterator[dict[str, Any]]:
        # For an output that is a fed input, ORT hands back the input itself, and leaves any buffer for it alone.
        # It also holds a buffer to the model's declared shape, where a plain run only warns.
        declared = self.request["declared"]
        outputs = {
            name: tensor
            for name, tensor in self.plain.items()
            if name not in self.feeds and _fits(tensor[1], declared[name])
        }
        if outputs:
            bound = worker_memory.run_guarded(
                session, self.feeds, outputs, self.request["device"], earlier_runs, meanwhile
            )
            yield {**self.plain, **bound}

    def do_threads(self) -> Iterator[dict[str, Any]]:
        """Threads may sum in another order, so the first result that differs may hide a worse one."""
        worst, furthest = self.plain, -1.0
        with _unpinned(self.request["cores"]):
            for results in self._threaded_runs():
                if results != self.plain and (distance := _distance(results, self.plain)) > furthest:
                    worst, furthest = results, distance
                if furthest > _BEYOND_ROUNDING:
                    break
        yield worst

    def _threaded_runs(self) -> Iterator[dict[str, Any]]:
        """Rounds of runs in turn and of runs all at once, until the processor time or the runs are used up."""
        start, runs, fastest = time.process_time(), 0, math.inf
        session = self._another_session(_NO_SPINNING, intra_op_num_threads=_THREADS)
        with ThreadPoolExecutor(_THREADS) as pool:
            while runs < (_MAX_THREADED_RUNS if fastest > _PARALLEL_SECONDS else _RUNS_IF_SERIAL):
                for _ in range(_THREADS):
                    began = time.perf_counter()
                    results = run(session, self.feeds)
                    fastest = min(fastest, time.perf_counter() - began)
                    yield results
                    if time.process_time() - start > self.request["thread_seconds"]:
                        return
                yield from pool.map(lambda _: run(session, self.feeds), range(_THREADS))
                runs += 2 * _THREADS


@contextlib.contextmanager
def _unpinned(cores: list[int]) -> Iterator[None]:
    """A campaign pins each worker to one core, on which threads would hardly ever race."""
    if not cores:
        yield
        return
    pinned = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, pinned)


def _fits(shape: tuple[int, ...], declared: tuple[int, ...] | None) -> bool:
    if declared is None:
        return True
    return len(shape) == len(declared) and all(size in (-1, shape[axis]) for axis, size in enumerate(declared))


def _distance(first: Any, second: Any) -> float:
    """As a share of the largest value, and at most 1. That is also the distance of what cannot be subtracted."""
    if first == second:
        return 0
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        return max(_distance(first[name], second[name]) for name in first)
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return max(map(_distance, first, second))
    alike = isinstance(first, tuple) and isinstance(second, tuple) and first[:2] == second[:2]
    if not alike or first[0] not in NATIVE or not isinstance(first[2], bytes):
        return 1
    ours, theirs = (np.frombuffer(each[2], NATIVE[each[0]][1]).astype(float) for each in (first, second))
    finite = np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True) or not np.isfinite(ours[finite]).all():
        return 1
    gap, size = (np.abs(each).max(initial=0) for each in (ours[finite] / 2 - theirs[finite] / 2, theirs[finite] / 2))
    return min(float(gap / size), 1) if size else float(gap > 0)
