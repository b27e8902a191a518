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
from ortfuzz.fuzz.harness.breakpoints import Breakpoints
from ortfuzz.fuzz.harness.harness import ERRORS
from ortfuzz.fuzz.harness.process import Limits
from ortfuzz.fuzz.harness.runtime import open_runtime
from ortfuzz.fuzz.triage.subject import Request, open_subject
from ortfuzz.generators.case import Case
from ortfuzz.oracles.outcome import HOST, Target

ORTFUZZ = [sys.executable, "-m", "ortfuzz.fuzz"]
KNOWN_BUGS = Path(os.environ.get("ORTFUZZ_KNOWN_BUGS") or Path(__file__).parents[2] / "shared" / "known-bugs")


@dataclass
class Run:
    status: int
    result: dict
    seconds: float
    peak_bytes: int


def tree_memory(pid):
    """The memory of a process and its descendants, with shared pages counted once."""
    total = 0
    try:
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            total += process.memory_full_info().pss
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


def known_bugs(*groups):
    if not KNOWN_BUGS.is_dir():
        sys.exit(f"{KNOWN_BUGS} is absent. Set ORTFUZZ_KNOWN_BUGS to a folder of known bugs with an index.json")
    index = json.loads((KNOWN_BUGS / "index.json").read_text())
    return {name: record for name, record in index.items() if record["group"] in groups}


def known_files(name):
    inputs = KNOWN_BUGS / f"{name}.npz"
    return [KNOWN_BUGS / f"{name}.onnx", *(["--inputs", inputs] if inputs.exists() else [])]


def known_case(name):
    model, *inputs = known_files(name)
    with open_subject(Request(model, *inputs[1:])) as subject:
        return subject.case


def runtime(build, cuda="auto", named=()):
    return open_runtime(resolve_build(build), cuda, named)


def drawn(of, count, seed=0, generators=()):
    """(recipe, case) pairs, the same as `ortfuzz run --no-feedback` tries."""
    driver = Driver(Plan(of, seed, generators=tuple(generators), feedback=False))
    try:
        return [(recipe, evidence.case) for recipe, evidence in driver.draw(Batch(range(count)), Tally())]
    finally:
        driver.close()


def plain_reach(of, cases):
    """After each case, the blocks reached so far: on the CPU, unoptimized and at ENABLE_ALL, with default settings."""
    code, reached = of.code_map(), set()
    breakpoints = Breakpoints(code)
    breakpoints.seek(~code.none())
    with of.harness(Limits(3)) as harness:
        for case in cases:
            with harness.tracing(breakpoints, []):
                for level in ("disable", "all"):
                    plain = Case(case.model, case.runs()[0] if case.feeds is not None else None)
                    reached |= harness.session(plain, Target(HOST, level), severity=ERRORS).blocks
            yield len(reached)
    breakpoints.close()
