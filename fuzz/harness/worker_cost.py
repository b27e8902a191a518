"""Measures the time and memory that a session takes, inside the worker."""

from __future__ import annotations

import ctypes
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from .worker_session import load, runner
from .worker_stretch import stretched

# The clock of Windows ticks every 16 ms.
_SHORTEST_BLOCK = 0.1 if sys.platform == "win32" else 0.001
_BLOCKS, _PROFILED_RUNS = 4, 3
_ENOUGH_SECONDS = 0.25


def measure(request: dict[str, Any], on_loaded: Callable[[], object]) -> dict[str, Any]:
    """The host's times are processor time. A device's run is timed from its launch until the device is idle."""
    feeds = request["script"][0][1] if request["script"] else None
    if feeds and request["stretch"]:
        feeds = stretched(feeds, request["stretch"]["axes"], request["stretch"]["size"])
    profiling = {"enable_profiling": True, "profile_file_prefix": os.path.join(request["folder"] or "", "profile")}
    before, start = _peak_bytes(), time.process_time()
    session = load(request, **(profiling if request["folder"] else {}))
    cost: dict[str, Any] = {"load": time.process_time() - start, "run": 0.0, "nodes": []}
    on_loaded()
    if feeds is not None:
        once = runner(session, feeds, request["device"])
        if request["folder"]:
            cost["nodes"] = _profile(session, once)
        else:
            cost["run"] = _least_seconds(once, time.perf_counter if request["on_device"] else time.process_time)
    return {**cost, "memory": _peak_bytes() - before}


def _peak_bytes() -> int:
    """The most that this process has held at once."""
    if sys.platform == "win32":
        # PROCESS_MEMORY_COUNTERS, whose second word is the peak.
        counters = (ctypes.c_size_t * 9)()
        ctypes.windll.psapi.GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
        return int(counters[1])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _least_seconds(once: Callable[[], object], clock: Callable[[], float]) -> float:
    """Whatever else happens on the machine only adds time. A first run allocates, so there is always a second."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < _BLOCKS and sum(times) < _ENOUGH_SECONDS):
        runs, start = 0, clock()
        while (spent := clock() - start) < _SHORTEST_BLOCK or not runs:
            once()
            runs += 1
        times.append(spent / runs)
    return min(times)


def _profile(session: Any, once: Callable[[], object]) -> list[tuple[str, str, float, int]]:
    """Each node's name, operator, seconds in the last run, and bytes of output."""
    for _ in range(_PROFILED_RUNS):
        once()
    with open(session.end_profiling(), errors="replace", encoding="utf-8") as file:
        # ORT does not escape the names in it.
        lines = [line.strip().rstrip(",") for line in file if "_kernel_time" in line or '"model_run"' in line]
    ends = [at for at, line in enumerate(lines) if "_kernel_time" not in line]
    nodes = []
    for line in lines[ends[-2] + 1 : ends[-1]]:
        try:
            event = json.loads(line)
        except ValueError:
            continue
        name, details = event["name"][: -len("_kernel_time")], event["args"]
        nodes.append((name, details["op_name"], event["dur"] / 1e6, int(details.get("output_size", 0))))
    return nodes
