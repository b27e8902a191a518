"""What the benchmarks share: the command line, the known bugs, and cases drawn as a campaign draws them."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from ortfuzz.fuzz.builds.resolve import resolve_build
from ortfuzz.fuzz.campaign.batch import Batch
from ortfuzz.fuzz.campaign.driver import Driver
from ortfuzz.fuzz.campaign.plan import Plan
from ortfuzz.fuzz.campaign.tally import Tally
from ortfuzz.fuzz.harness.runtime import open_runtime

ORTFUZZ = [sys.executable, "-m", "ortfuzz.fuzz"]
KNOWN_BUGS = Path(os.environ.get("ORTFUZZ_KNOWN_BUGS") or Path(__file__).parents[2] / "shared" / "known-bugs")


@dataclass
class Run:
    status: int
    result: dict
    seconds: float
    peak_bytes: int


def tree_memory(pid):
    """What a process and its descendants hold beside files. The share of those would depend on what else runs."""
    total = 0
    try:
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            usage = process.memory_info()
            total += usage.rss - usage.shared
    except psutil.Error:
        pass
    return total


def ortfuzz(*arguments, watch=None, quiet=True):
    """Run a command with --json. `watch` is called every second with the seconds so far and the memory in use."""
    start, peak = time.monotonic(), 0
    command = [*ORTFUZZ, *map(str, arguments), "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL if quiet else None)
    while True:
        try:
            output = process.communicate(timeout=1)[0]
            return Run(process.returncode, json.loads(output), time.monotonic() - start, peak)
        except subprocess.TimeoutExpired:
            if watch:
                peak = max(peak, memory := tree_memory(process.pid))
                watch(time.monotonic() - start, memory)


def runtime(build, cuda="auto", named=()):
    return open_runtime(resolve_build(build), cuda, named)


def drawn(of, count, seed=0, generators=()):
    """(recipe, case) pairs, the same as `ortfuzz run --no-feedback` tries."""
    driver = Driver(Plan(of, seed, generators=tuple(generators), feedback=False))
    try:
        return [(recipe, evidence.case) for recipe, evidence in driver.draw(Batch(range(count)), Tally())]
    finally:
        driver.close()
